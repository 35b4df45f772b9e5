#include "kernels/scatter/plan.h"

#include <algorithm>
#include <bit>
#include <initializer_list>

namespace fastpw::scatter {
namespace {

// Thresholds, measured on an H100.

// Up to this many bytes of sums in a row, atomics cost less than sorting the index.
constexpr int64_t kNarrowRowBytes = 64;
// Up to this many bytes of source, one launch beats the sort's fixed cost.
constexpr int64_t kSmallSourceBytes = 32 << 20;
constexpr int64_t kLocalSourceBytes = 16 << 20;
// Half sums get float32 scratch for the whole output when it is this small beside the input.
constexpr int64_t kScratchBytesPerEntry = 32;
constexpr int64_t kSourceBytesPerScratchByte = 4;

constexpr int64_t kSlabBytes = 512;
constexpr int64_t kGatheredSlabBytes = 256;
constexpr int64_t kSumBlocksPerMultiprocessor = 32;
constexpr int64_t kMinChunk = 8;
constexpr int64_t kMaxChunk = 64;

constexpr int64_t kMinRange = 2048;
constexpr int64_t kLocalBlocksPerMultiprocessor = 3;

constexpr int64_t kTableMinItems = 1 << 17;
constexpr int64_t kTableBytes = 64 << 10;
constexpr int64_t kTableThreads = 1024;

// A gather that revisits rows goes slab by slab when that keeps the rows in L2.
constexpr int64_t kGatherSlabBytes = 128;
constexpr int64_t kGatherMinRevisits = 3;

bool fits_packs(const Problem& problem, int k, const void* data, int64_t width) {
  const Layout<3>& columns = problem.columns;
  return columns[0].stride[k] == 1 && columns[0].size % width == 0 &&
         problem.row_stride[k] % width == 0 && columns.strides_divide(k, width, 1) &&
         is_aligned(data, width * size_of(problem.dtype));
}

// The most elements that every operand can move at once, among packs of the given sizes.
int pack_width(const Problem& problem, std::initializer_list<int> pack_bytes) {
  for (const int bytes : pack_bytes) {
    const int width = bytes / size_of(problem.dtype);
    const bool one_weight = problem.columns[0].stride[kWeight] == 0;
    if (width > 1 && fits_packs(problem, kOut, problem.out, width) &&
        fits_packs(problem, kSource, problem.source, width) &&
        (one_weight || fits_packs(problem, kWeight, problem.weight, width))) {
      return width;
    }
  }
  return 1;
}

Slabs plan_slabs(const Problem& problem) {
  Slabs slabs;
  if (size_of(problem.dtype) > 1) slabs.width = pack_width(problem, {kVectorBytes, 4});
  const int64_t pack_bytes = int64_t{slabs.width} * size_of(problem.dtype);
  slabs.packs = problem.columns.count() / slabs.width;
  const uint32_t lanes = ceil_div(slabs.packs, packs_per_lane(static_cast<int>(pack_bytes)));
  slabs.count =
      ceil_div(lanes, (problem.gather.data ? kGatheredSlabBytes : kSlabBytes) / kVectorBytes);
  slabs.lanes = ceil_div(lanes, slabs.count);
  slabs.groups = kSumThreads / slabs.lanes;
  return slabs;
}

// Elements of one entry that lie closer together than entries do.
int64_t row_elements(const Problem& problem) {
  int64_t count = 1;
  for (const auto& dim : problem.columns.dims()) {
    if (dim.stride[kOut] < problem.row_stride[kOut]) count *= dim.size;
  }
  return count;
}

int64_t scratch_bytes(const Problem& problem) {
  return problem.rows * problem.columns.count() * int64_t{sizeof(float)};
}

Kernel choose_kernel(const Problem& problem) {
  if (problem.result != Result::kAdd) return Kernel::kSorted;
  if (problem.deterministic && is_floating(problem.dtype)) return Kernel::kSorted;
  const bool narrow = row_elements(problem) * wide_size_of(problem.dtype) <= kNarrowRowBytes;
  if (!is_half(problem.dtype)) {
    // Atomics on less than a word are loops, worth it only where the launch is all that counts.
    const int64_t small = size_of(problem.dtype) < 4 ? kSmallSourceBytes / 32 : kSmallSourceBytes;
    return narrow || problem.source_bytes() <= small ? Kernel::kAtomic : Kernel::kSorted;
  }
  if (problem.entries <= int64_t{kMaxRanges} * kMaxRange && problem.index.limit == problem.rows &&
      problem.source_bytes() <= kLocalSourceBytes) {
    return Kernel::kLocal;
  }
  const int64_t allowed = std::max(problem.entries * kScratchBytesPerEntry,
                                   problem.source_bytes() / kSourceBytesPerScratchByte);
  const bool affordable = scratch_bytes(problem) <= std::min(allowed, kLaunchCount);
  return narrow && affordable ? Kernel::kAtomic : Kernel::kSorted;
}

// Puts the entries among the columns, where the side that is not indexed has them.
FlatItems flatten(const Problem& problem, int width, int direct) {
  FlatItems items{width, in_packs(problem.columns, width)};
  Dim<3> entries{problem.entries, {}};
  entries.stride[direct] = problem.row_stride[direct];
  entries.stride[kPosition] = problem.index.stride;
  const int guide = problem.row_stride[direct] == 0 ? kOut + kSource - direct : direct;
  items.entry_dim = items.layout.find(
      [&](const Dim<3>& dim) { return dim.stride[guide] >= problem.row_stride[guide]; });
  items.layout.insert(items.entry_dim, entries);
  return items;
}

}  // namespace

const char* name_of(Kernel kernel) {
  if (kernel == Kernel::kAtomic) return "scatter.atomic";
  return kernel == Kernel::kLocal ? "scatter.local" : "scatter.sorted";
}

Layout<3> in_packs(Layout<3> columns, int width) {
  columns.insert(0, in_groups_of(width, columns.take(0)));
  return columns;
}

Plan choose(const Problem& problem, const Device& device) {
  Plan plan{choose_kernel(problem)};
  if (plan.kernel == Kernel::kAtomic && is_half(problem.dtype)) {
    plan.workspace_bytes = scratch_bytes(problem);
  } else if (plan.kernel == Kernel::kSorted) {
    plan.workspace_bytes = plan_sum(problem, device).carry_bytes;
    if (problem.result == Result::kMean) plan.workspace_bytes += aligned_bytes(problem.rows * 4);
    if (!problem.sorted) {
      plan.workspace_bytes += aligned_bytes(problem.entries * int64_t{sizeof(Entry)}) +
                              plan_sort(problem.entries, problem.rows, device).scratch_bytes;
    }
  }
  return plan;
}

SortPlan plan_sort(int64_t entries, uint32_t largest_row, const Device& device) {
  SortPlan plan;
  const int bits = std::max<int>(static_cast<int>(std::bit_width(largest_row)), 1);
  plan.passes = ceil_div(bits, kDigitBits);
  plan.digit_bits = ceil_div(bits, plan.passes);
  const int64_t resident = int64_t{kSortBlocksPerMultiprocessor} * device.multiprocessors;
  plan.per_block = round_up(std::max<int64_t>(ceil_div(entries, resident), 1), kSortTile);
  plan.blocks = std::max<int64_t>(ceil_div(entries, plan.per_block), 1);
  // A second list; then counts per block and digit, totals per digit, and a flag per block.
  plan.scratch_bytes = aligned_bytes(entries * int64_t{sizeof(Entry)}) +
                       aligned_bytes((((plan.blocks + 1) << kDigitBits) + plan.blocks) * 4LL);
  return plan;
}

SumPlan plan_sum(const Problem& problem, const Device& device) {
  SumPlan plan{plan_slabs(problem)};
  const int64_t groups = plan.slabs.groups;
  const int64_t blocks = kSumBlocksPerMultiprocessor * device.multiprocessors;
  const int64_t chunk = std::clamp(
      round_up(problem.entries * plan.slabs.count / blocks / groups, 4), kMinChunk, kMaxChunk);
  plan.tile = std::min(chunk, kMaxTile / groups) * groups;
  plan.tiles = ceil_div(problem.entries, plan.tile);
  // Slab by slab, whatever is read again (gathered rows, or sectors that entries share) stays in
  // L2.
  plan.slabs_first =
      !problem.gather.data && row_elements(problem) * size_of(problem.dtype) >= 2 * kSectorBytes;
  plan.carry_bytes =
      aligned_bytes(problem.columns.count() * plan.tiles * 2 * wide_size_of(problem.dtype));
  return plan;
}

LocalPlan plan_local(const Problem& problem, const Device& device) {
  LocalPlan plan{plan_slabs(problem)};
  plan.range =
      std::min(problem.entries, std::max(kMinRange, ceil_div(problem.entries, kMaxRanges)));
  plan.ranges = ceil_div(problem.entries, plan.range);
  const int64_t blocks = kLocalBlocksPerMultiprocessor * device.multiprocessors;
  plan.classes = std::clamp<int64_t>(blocks / (int64_t{plan.ranges} * plan.slabs.count), 1,
                                     ceil_div(plan.range, plan.slabs.groups));
  return plan;
}

Problem redirect(const Problem& problem, void* scratch) {
  Problem redirected = problem;
  redirected.out = scratch;
  int64_t inner = 1;
  int64_t outer = row_elements(problem) * problem.rows;
  for (auto& dim : redirected.columns.dims()) {
    int64_t& stride = dim.stride[kOut] < problem.row_stride[kOut] ? inner : outer;
    dim.stride[kOut] = stride;
    stride *= dim.size;
  }
  redirected.row_stride[kOut] = inner;
  return redirected;
}

FlatItems flatten_scatter(const Problem& problem) {
  // The widest atomic adds four float32 values.
  const bool has_vectors = is_half(problem.dtype) || problem.dtype == DType::kF32;
  return flatten(problem, has_vectors ? pack_width(problem, {4 * size_of(problem.dtype)}) : 1,
                 kSource);
}

FlatItems flatten_gather(const Problem& problem, const Device& device) {
  FlatItems items = flatten(problem, pack_width(problem, {kVectorBytes, 8, 4, 2}), kOut);
  const int64_t pack_bytes = int64_t{items.width} * size_of(problem.dtype);
  const int64_t slab = kGatherSlabBytes / pack_bytes;
  const Dim<3> row = items.layout[0];
  if (items.entry_dim == 1 && row.size % slab == 0 &&
      problem.entries >= kGatherMinRevisits * problem.rows &&
      problem.rows * row.size * pack_bytes > device.l2_bytes / 2 &&
      problem.rows * kGatherSlabBytes <= device.l2_bytes) {
    items.layout.dims()[0].size = slab;
    items.layout.insert(2, in_groups_of(slab, row));
  }
  return items;
}

AtomicPlan plan_atomic(const Problem& problem, const FlatItems& items, const Device& device) {
  AtomicPlan plan;
  const int64_t count = items.layout.count();
  int64_t row_items = 1;
  for (int d = 0; d < items.entry_dim; ++d) row_items *= items.layout[d].size;
  plan.row_items = row_items;

  const int64_t reach = (problem.rows - 1) * problem.row_stride[kOut] + items.layout.span(kOut);
  if (count < kTableMinItems || reach / items.width > kLaunchCount) {
    // Few items get a thread each, since their time is all latency.
    plan.period = plan.threads * (count < kTableMinItems ? 1 : kAtomicItems);
    plan.blocks = ceil_div(count, plan.period);
    return plan;
  }

  plan.threads = kTableThreads;
  const int64_t slot_bytes = 4 + (int64_t{items.width} * wide_size_of(problem.dtype));
  const int64_t batch_items = row_items * problem.entries;
  const int64_t batch_slots = ceil_div(problem.rows * problem.row_stride[kOut], items.width);
  const int64_t batches = ceil_div(count, batch_items);
  const int64_t blocks = std::min<int64_t>(device.multiprocessors, ceil_div(count, kTableThreads));
  plan.slots = kTableBytes / slot_bytes;
  plan.period = count;
  plan.splits = blocks;
  if (batch_slots * slot_bytes <= device.shared_bytes && batch_items >= 4 * kTableThreads) {
    // The table can hold all rows of a batch, so let no block see two batches.
    plan.period = std::min(batch_items, count);
    plan.splits = std::max<int64_t>(blocks / batches, 1);
    const int64_t revisits = plan.period / plan.splits / batch_slots;
    const int64_t copies =
        std::clamp<int64_t>(std::min(plan.slots / batch_slots, revisits / 4), 1, kWarpSize);
    plan.copies = std::bit_floor(static_cast<uint32_t>(copies));
    plan.slots = batch_slots * plan.copies;
  }
  plan.blocks = ceil_div(count, plan.period) * plan.splits;
  return plan;
}

}  // namespace fastpw::scatter
