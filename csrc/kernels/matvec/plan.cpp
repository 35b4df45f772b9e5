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
constexpr int64_t kGemmMinUnaligned = 8;
constexpr int64_t kGemmMinWork = 1 << 22;
constexpr int64_t kGemmMaxCalls = 64;

// Shorter vector runs, and longer unaligned ones, are better served by the other kernel.
constexpr int64_t kDirectMinRunBytes = 32;
constexpr int64_t kDirectMinVectorRun = 8;
constexpr int64_t kDirectMinOddRunBytes = 128;
constexpr int64_t kStagedMaxRowBytes = 512;
constexpr int64_t kStagedTileBytes = 24 << 10;
constexpr int64_t kStagedMinTileBytes = 2 << 10;
constexpr int64_t kStagedMaxOutputs = 4096;
constexpr int64_t kStagedMaxWaste = 2;
constexpr int64_t kStagedConflictBytes = 16;
constexpr int64_t kScatteredMinUses = 2;
constexpr int64_t kScatteredMaxDepth = 8;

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
  // Without alignment, cuBLAS falls back to kernels that only pay for real matrix products.
  const auto is_aligned_matrix = [&](const Gemm::Matrix& matrix) {
    return is_aligned(problem.factors.at(matrix.factor).data, kVectorBytes) &&
           matrix.leading * size_of(problem.dtype) % kVectorBytes == 0;
  };
  const bool aligned = is_aligned_matrix(*a) && is_aligned_matrix(*b) &&
                       n.stride[kOut] * size_of(problem.dtype) % kVectorBytes == 0;
  if (is_half(problem.dtype) && shorter < kGemmMinUnaligned && !aligned) return std::nullopt;
  gemm.left = *a;
  gemm.right = *b;
  gemm.m = m.size;
  gemm.n = n.size;
  gemm.k = k.size;
  gemm.out_leading = n.stride[kOut];
  return gemm;
}

// Lanes that share an output: enough to occupy the block, and to spread rows over the banks.
uint32_t staged_sum_lanes(const Staged& staged, int64_t element_bytes) {
  int64_t wanted = std::bit_floor<uint64_t>(
      std::max<int64_t>(kThreads / (staged.items * staged.inner.count()), 1));
  for (const int f : {kA, kB}) {
    const int64_t row_bytes =
        (staged.inner.rank() > 0 ? staged.inner[0] : staged.tiled).stride[f] * element_bytes;
    if (staged.summed.stride[f] == 1)
      wanted = std::max(wanted, (row_bytes & -row_bytes) / kStagedConflictBytes);
  }
  const int64_t useful = std::bit_floor<uint64_t>(std::max<int64_t>(staged.summed.size / 4, 1));
  return std::min<int64_t>({wanted, useful, kWarpSize});
}

// Packs a tile of factor `f` without its gaps, in the order of its strides.
Layout<2> pack_tile(Staged& staged, int f) {
  struct Axis {
    int64_t size;
    int64_t* stride;
  };
  std::array<Axis, kLaunchRank + 1> axes{{{staged.items, &staged.tiled.stride.at(f)},
                                          {staged.summed.size, &staged.summed.stride.at(f)}}};
  auto* end = axes.begin() + 2;
  for (auto& dim : staged.inner.dims()) *end++ = {dim.size, &dim.stride.at(f)};
  std::sort(axes.begin(), end, [](const Axis& a, const Axis& b) { return *a.stride < *b.stride; });
  Layout<2> elements;
  for (const Axis& axis : std::span(axes.begin(), end)) {
    if (*axis.stride == 0) continue;
    const int64_t packed = elements.count();
    elements.append({axis.size, {*axis.stride, axis.stride == &staged.tiled.stride.at(f) ? 1 : 0}});
    *axis.stride = packed;
  }
  return elements;
}

// Tiles along dimension `d`, if one item of that fits shared memory.
std::optional<Staged> plan_staged(const Problem& problem, int d, const Device& device) {
  Staged staged{.outer = problem.outputs, .summed = problem.summed[0]};
  for (int i = 0; i < d; ++i) staged.inner.append(staged.outer.take(0));
  staged.tiled = staged.outer.take(0);
  const int64_t bytes = size_of(problem.dtype);
  const int64_t inner = staged.inner.count();
  if (inner > kStagedMaxOutputs || staged.inner.rank() + 2 > kLaunchRank) return std::nullopt;

  // Elements of shared memory for the first item, and for each further one.
  Offsets<2> first{};
  Offsets<2> further{};
  std::array<bool, 2> compact{};
  for (const int f : {kA, kB}) {
    const int64_t wanted = staged.inner.footprint(f) * problem.summed.footprint(f);
    const int64_t stride = staged.item_stride.at(f) = staged.tiled.stride.at(f);
    const int64_t span = staged.item_span.at(f) = staged.inner.span(f) + problem.summed.span(f) - 1;
    if (span + (stride * staged.tiled.size) > kLaunchCount) return std::nullopt;
    compact.at(f) = std::max(span, stride) <= kStagedMaxWaste * wanted;
    first.at(f) = compact.at(f) ? span : wanted;
    further.at(f) = compact.at(f) || stride == 0 ? stride : wanted;
  }
  const int64_t room = (kStagedTileBytes / bytes) - first[kA] - first[kB];
  if (room < 0) return std::nullopt;

  const int64_t share = problem.outputs.count() / (4LL * device.multiprocessors);
  const int64_t outputs = std::clamp<int64_t>(share, kThreads, kStagedMaxOutputs);
  int64_t items = std::min(ceil_div(outputs, inner),
                           1 + (room / std::max<int64_t>(further[kA] + further[kB], 1)));
  items = ceil_div(staged.tiled.size, ceil_div(staged.tiled.size, items));
  staged.items = items;

  int64_t moved = items * inner * bytes;
  for (const int f : {kA, kB}) {
    const int64_t held = (first.at(f) + ((items - 1) * further.at(f))) * bytes;
    // A vector more, because a copy keeps the factor's own alignment.
    staged.shared_bytes.at(f) = round_up(held, kVectorBytes) + kVectorBytes;
    moved += held;
    if (compact.at(f)) continue;
    // Copying single elements pays where they are used several times, or the sums are short.
    const int64_t uses = items * inner * staged.summed.size * bytes / held;
    if (uses < kScatteredMinUses && staged.summed.size > kScatteredMaxDepth) return std::nullopt;
    staged.scattered.at(f) = pack_tile(staged, f);
  }
  staged.sum_lanes = staged_sum_lanes(staged, bytes);
  return moved >= kStagedMinTileBytes ? std::optional(staged) : std::nullopt;
}

// Whether the direct kernel's vectors cover whole sectors of the larger factor.
bool fills_sectors(const Problem& problem, const Direct& direct) {
  if (direct.step == Step::kRowElements || direct.step == Step::kDotElements) return false;
  const int64_t run = is_by_column(direct.step) ? direct.row.size : problem.summed[0].size;
  const int64_t bytes = run * size_of(problem.dtype);
  // Shared memory would hand out a vector of eight halves one at a time.
  if (bytes == kVectorBytes && run >= kDirectMinVectorRun && !is_by_column(direct.step))
    return true;
  return bytes % kSectorBytes == 0 ? bytes >= kDirectMinRunBytes : bytes >= kDirectMinOddRunBytes;
}

}  // namespace

Plan choose(const Problem& problem, const Device& device) {
  const bool indexed = problem.factors[kA].index.data || problem.factors[kB].index.data;
  if (indexed || problem.summed.rank() > 1 || problem.summed.count() == 0) {
    return plan_direct(problem, device);
  }
  if (auto gemm = plan_gemm(problem)) return *gemm;

  Direct direct = plan_direct(problem, device);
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
