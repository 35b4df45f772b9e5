// Chooses the kernel for a scatter.
#include "kernels/scatter/plan.h"

#include <algorithm>

#include "kernels/scatter/geometry.h"

namespace fastpw::scatter {
namespace {

// Thresholds, measured on an H100.

// Up to this many bytes of sums in a row, atomics cost less than sorting the index.
constexpr int64_t kNarrowRowBytes = 64;
// Up to this many bytes of source, one launch beats the sort's fixed cost.
constexpr int64_t kSmallSourceBytes = 32 << 20;
// Two ranges leave so few atomics that the size of the source does not matter.
constexpr int64_t kLocalAnyWidthEntries = int64_t{2} * kMaxRange;
// Half sums get float32 scratch for the whole output when it is this small beside the input.
constexpr int64_t kScratchBytesPerEntry = 32;
constexpr int64_t kSourceBytesPerScratchByte = 4;

// Terms this narrow take less time and memory to store than their index takes to sort.
constexpr int64_t kStoredTermBytes = 16;

int64_t scratch_bytes(const Problem& problem) {
  return plan_scratch(problem, nullptr).elements * int64_t{sizeof(float)};
}

Kernel choose_kernel(const Problem& problem, const Device& device) {
  if (problem.result != Result::kAdd) return Kernel::kSorted;
  if (problem.deterministic && is_floating(problem.dtype)) return Kernel::kSorted;
  if (plan_private(problem, device)) return Kernel::kPrivate;
  const bool narrow = row_elements(problem) * wide_size_of(problem.dtype) <= kNarrowRowBytes;
  if (!is_half(problem.dtype)) {
    // Atomics on less than a word are loops, worth it only where the launch is all that counts.
    const int64_t small = size_of(problem.dtype) < 4 ? kSmallSourceBytes / 32 : kSmallSourceBytes;
    if (problem.ends_mid_word && problem.dtype != DType::kBool) return Kernel::kSorted;
    return narrow || problem.source_bytes() <= small ? Kernel::kAtomic : Kernel::kSorted;
  }
  const int64_t allowed = std::max(problem.entries * kScratchBytesPerEntry,
                                   problem.source_bytes() / kSourceBytesPerScratchByte);
  const bool suits_scratch = narrow && scratch_bytes(problem) <= std::min(allowed, kLaunchCount);
  // Half atomics that are not even pairs are loops, which several ranges would fight over.
  const bool would_loop = problem.entries > kMinRange && pack_width(problem, {4}) == 1;
  const bool is_short =
      problem.entries <= int64_t{kMaxRanges} * kMaxRange && problem.index.limit == problem.rows &&
      (problem.source_bytes() <= kLocalSourceBytes || problem.entries <= kLocalAnyWidthEntries);
  if (is_short && (!would_loop || (!suits_scratch && !problem.ends_mid_word)))
    return Kernel::kLocal;
  return suits_scratch ? Kernel::kAtomic : Kernel::kSorted;
}

}  // namespace

const char* name_of(Kernel kernel) {
  if (kernel == Kernel::kAtomic) return "scatter.atomic";
  if (kernel == Kernel::kPrivate) return "scatter.private";
  return kernel == Kernel::kLocal ? "scatter.local" : "scatter.sorted";
}

bool prefers_stored_terms(const Problem& problem) {
  return problem.result == Result::kSum && !problem.sorted && !problem.deterministic &&
         !is_half(problem.dtype) && problem.entries > 0 &&
         problem.columns.count() * size_of(problem.dtype) <= kStoredTermBytes;
}

Layout<3> in_packs(Layout<3> columns, int width) {
  columns.insert(0, in_groups_of(width, columns.take(0)));
  return columns;
}

Plan choose(const Problem& problem, const Device& device) {
  Plan plan{choose_kernel(problem, device)};
  if (plan.kernel == Kernel::kAtomic && is_half(problem.dtype)) {
    plan.workspace_bytes = aligned_bytes(scratch_bytes(problem));
  } else if (plan.kernel == Kernel::kSorted) {
    const SumPlan sum = plan_sum(problem, device);
    plan.workspace_bytes = sum.carry_bytes + sum.pick_bytes;
    if (problem.result == Result::kMean) plan.workspace_bytes += aligned_bytes(problem.rows * 4);
    if (!problem.sorted) {
      plan.workspace_bytes += sorted_list_bytes(problem) + plan_sort(problem, device).scratch_bytes;
    }
  }
  return plan;
}

}  // namespace fastpw::scatter
