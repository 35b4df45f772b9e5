#include "kernels/matvec/plan.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace fastpw::matvec {
namespace {

// Thresholds, measured on an H100.

// cuBLAS wins once each loaded element is used often enough for arithmetic to matter.
constexpr int64_t kGemmMinDepth = 16;
constexpr int64_t kGemmMinShort = 4;
constexpr int64_t kGemmMinLong = 64;
constexpr int64_t kGemmMinSquare = 16;
constexpr int64_t kGemmMinWork = 1 << 22;
constexpr int64_t kGemmMaxCalls = 64;

// Shorter vector runs, and longer unaligned ones, are better served by the other kernel.
constexpr int64_t kDirectMinRunBytes = 32;
constexpr int64_t kDirectMinOddRunBytes = 128;
constexpr int64_t kStagedMaxRowBytes = 512;
constexpr int64_t kStagedTileBytes = 24 << 10;
constexpr int64_t kStagedMinTileBytes = 2 << 10;
constexpr int64_t kStagedMaxOutputs = 4096;
constexpr int64_t kStagedMaxWaste = 2;

std::optional<Gemm::Matrix> as_matrix(int factor, const Dim<1>& rows, const Dim<1>& columns) {
  const bool transposed = rows.stride[0] != 1;
  const Dim<1>& fast = transposed ? columns : rows;
  const int64_t leading = (transposed ? rows : columns).stride[0];
  if (fast.stride[0] != 1 || leading < fast.size) return std::nullopt;
  if (leading > std::numeric_limits<int>::max()) return std::nullopt;
  return Gemm::Matrix{factor, transposed, leading};
}

std::optional<Gemm> plan_gemm(const Problem& problem) {
  Gemm gemm{.batches = problem.outputs};
  const Dim<2> k = problem.summed[0];
  const auto m = gemm.batches.take(0);
  const int left = m.stride[kA] != 0 ? kA : kB;
  const int right = kA + kB - left;
  const auto n = gemm.batches.take(gemm.batches.find(
      [&](const auto& dim) { return dim.stride[left] == 0 && dim.stride[right] != 0; }));
  if (problem.summed.rank() != 1 || m.stride[right] != 0 || m.stride[kOut] != 1)
    return std::nullopt;

  const auto [shorter, longer] = std::minmax(m.size, n.size);
  const bool thin = shorter >= kGemmMinShort && longer >= kGemmMinLong;
  if (k.size < (shorter >= kGemmMinLong ? 2 : kGemmMinDepth) || k.size > kLaunchCount ||
      !(thin || shorter >= kGemmMinSquare) || problem.outputs.count() * k.size < kGemmMinWork ||
      gemm.batches.count() / gemm.batches[0].size > kGemmMaxCalls) {
    return std::nullopt;
  }
  const auto a = as_matrix(left, {m.size, {m.stride[left]}}, {k.size, {k.stride[left]}});
  const auto b = as_matrix(right, {k.size, {k.stride[right]}}, {n.size, {n.stride[right]}});
  if (!a || !b) return std::nullopt;
  gemm.left = *a;
  gemm.right = *b;
  gemm.m = m.size;
  gemm.n = n.size;
  gemm.k = k.size;
  gemm.out_leading = n.stride[kOut];
  return gemm;
}

// Lanes that share an output: enough to occupy the block, and to keep rows off each other's banks.
uint32_t staged_sum_lanes(const Problem& problem, int64_t outputs) {
  const Dim<2> k = problem.summed[0];
  int64_t wanted = std::bit_floor<uint64_t>(std::max<int64_t>(kThreads / outputs, 1));
  for (const int f : {kA, kB}) {
    const int64_t row_bytes = problem.outputs[0].stride[f] * size_of(problem.dtype);
    if (k.stride[f] == 1) wanted = std::max(wanted, (row_bytes & -row_bytes) / 4);
  }
  const int64_t useful = std::bit_floor<uint64_t>(std::max<int64_t>(k.size / 4, 1));
  return std::min<int64_t>({wanted, useful, kWarpSize});
}

// Tiles along dimension `d`, if what they span is mostly wanted and fits shared memory.
std::optional<Staged> plan_staged(const Problem& problem, int d, const Device& device) {
  Staged staged{.outer = problem.outputs};
  for (int i = 0; i < d; ++i) staged.inner.append(staged.outer.take(0));
  staged.tiled = staged.outer.take(0);
  const Dim<2> k = problem.summed[0];
  const int64_t bytes = size_of(problem.dtype);
  const int64_t inner = staged.inner.count();
  for (const int f : {kA, kB})
    staged.item_span[f] = staged.inner.span(f) + ((k.size - 1) * k.stride[f]);
  const int64_t room = (kStagedTileBytes / bytes) - staged.item_span[kA] - staged.item_span[kB];
  if (room < 0 || inner > kStagedMaxOutputs) return std::nullopt;

  const int64_t growth = staged.tiled.stride[kA] + staged.tiled.stride[kB];
  const int64_t share = problem.outputs.count() / (4LL * device.multiprocessors);
  const int64_t outputs = std::clamp<int64_t>(share, kThreads, kStagedMaxOutputs);
  int64_t items = std::min(ceil_div(outputs, inner), 1 + (room / std::max<int64_t>(growth, 1)));
  items = ceil_div(staged.tiled.size, ceil_div(staged.tiled.size, items));
  staged.items = items;
  staged.sum_lanes = staged_sum_lanes(problem, items * inner);

  int64_t spanned = 0;
  int64_t wanted = items * inner;
  for (const int f : {kA, kB}) {
    const int64_t span = staged.item_span[f] + ((items - 1) * staged.tiled.stride[f]);
    // A vector more, because the copy keeps the factor's own alignment.
    staged.shared_bytes[f] = round_up(span * bytes, kVectorBytes) + kVectorBytes;
    spanned += span;
    wanted += std::min(span, staged.inner.footprint(f) * (staged.tiled.stride[f] != 0 ? items : 1) *
                                 (k.stride[f] != 0 ? k.size : 1));
  }
  if (spanned > kStagedMaxWaste * wanted || wanted * bytes < kStagedMinTileBytes)
    return std::nullopt;
  return staged;
}

// Whether the direct kernel's vectors cover whole sectors of the larger factor.
bool fills_sectors(const Problem& problem, const Direct& direct) {
  if (direct.step == Step::kRowElements || direct.step == Step::kDotElements) return false;
  const int64_t run = is_by_column(direct.step) ? direct.row.size : problem.summed[0].size;
  const int64_t bytes = run * size_of(problem.dtype);
  return bytes % kSectorBytes == 0 ? bytes >= kDirectMinRunBytes : bytes >= kDirectMinOddRunBytes;
}

}  // namespace

Plan choose(const Problem& problem, const Device& device) {
  const bool indexed = problem.factors[kA].index.data || problem.factors[kB].index.data;
  if (indexed || problem.summed.rank() > 1 || problem.summed.count() == 0) {
    return plan_direct(problem, device);
  }
  if (auto gemm = plan_gemm(problem)) return *gemm;

  const Direct direct = plan_direct(problem, device);
  if (problem.summed.count() == 1 && !problem.bias && is_by_column(direct.step)) return Outer{};
  const bool short_rows = problem.summed.count() * size_of(problem.dtype) <= kStagedMaxRowBytes;
  if (short_rows && !fills_sectors(problem, direct)) {
    for (int d = problem.outputs.rank() - 1; d >= 0; --d) {
      if (auto staged = plan_staged(problem, d, device)) return *staged;
    }
  }
  return direct;
}

const char* name_of(const Plan& plan) {
  if (const auto* direct = std::get_if<Direct>(&plan)) {
    return is_by_column(direct->step) ? "matvec.columns" : "matvec.rows";
  }
  if (std::holds_alternative<Outer>(plan)) return "matvec.outer";
  return std::holds_alternative<Staged>(plan) ? "matvec.staged" : "matvec.cublas";
}

}  // namespace fastpw::matvec
