#include "kernels/contract/schedule.h"

#include <algorithm>
#include <limits>

#include "kernels/contract/border.h"
#include "kernels/tuning/tuning.h"

namespace fastpw::contract {
namespace {

std::optional<Gemm::Matrix> as_matrix(int factor, const Dim<1>& rows, const Dim<1>& columns) {
  const bool transposed = rows.stride[0] != 1;
  const Dim<1>& fast = transposed ? columns : rows;
  const int64_t leading = (transposed ? rows : columns).stride[0];
  if (fast.stride[0] != 1 || leading < fast.size) return std::nullopt;
  if (leading > std::numeric_limits<int>::max()) return std::nullopt;
  return Gemm::Matrix{factor, transposed, leading};
}

std::optional<Gemm> schedule_gemm(const Problem& problem) {
  Gemm gemm{.batches = problem.outputs};
  const Dim<2> k = problem.summed[0];
  const auto m = gemm.batches.take(0);
  const int left = m.stride[kA] != 0 ? kA : kB;
  const int right = kA + kB - left;
  const auto n = gemm.batches.take(gemm.batches.find(
      [&](const auto& dim) { return dim.stride[left] == 0 && dim.stride[right] != 0; }));
  if (problem.summed.rank() != 1 || m.stride[right] != 0 || m.stride[kOut] != 1)
    return std::nullopt;

  if (k.size < 2 || k.size > kLaunchCount || m.size == 1 || n.size == 1) return std::nullopt;

  const auto a = as_matrix(left, {m.size, {m.stride[left]}}, {k.size, {k.stride[left]}});
  const auto b = as_matrix(right, {k.size, {k.stride[right]}}, {n.size, {n.stride[right]}});
  if (!a || !b) return std::nullopt;
  gemm.left = *a;
  gemm.right = *b;
  gemm.m = m.size;
  gemm.n = n.size;
  gemm.k = k.size;
  gemm.out_leading = n.stride[kOut];
  gemm.bias_stride = {m.stride[kBias], n.stride[kBias]};
  return gemm;
}

bool gemm_wins(const Problem& problem, const Gemm& gemm, const Tuning& tuning) {
  const int64_t calls = gemm.batches.count() / gemm.batches[0].size;
  return !beats_matmul(extents_of(problem), problem.dtype, tuning) &&
         problem.outputs.count() / calls * gemm.k >= tuning.gemm_min_work &&
         calls <= tuning.gemm_max_calls;
}

// Whether the direct kernel's vectors cover whole sectors of the larger factor, or nearly.
bool fills_sectors(const Problem& problem, const Direct& direct, const Tuning& tuning) {
  if (direct.step == Step::kRowElements || direct.step == Step::kDotElements) return false;
  const int64_t run = is_by_column(direct.step) ? direct.row.size : problem.summed[0].size;
  const int64_t bytes = run * size_of(problem.dtype);
  if (is_peeled(direct.step) && bytes % kVectorBytes != 0)
    return direct.row.size >= tuning.direct_min_odd_rows;
  // Shared memory would hand out a vector of eight halves one at a time.
  if (!is_by_column(direct.step))
    return bytes >= tuning.direct_min_run_bytes || run >= tuning.direct_min_vector_run;
  return bytes % kSectorBytes == 0 || bytes >= tuning.direct_min_odd_column_bytes;
}

std::optional<Staged> staged_if_quicker(const Problem& problem, const Direct& direct,
                                        const Device& device) {
  const Tuning& tuning = *device.tuning;
  const int64_t depth = problem.summed.count();
  const int64_t row_bytes = depth * size_of(problem.dtype);
  const bool is_small =
      problem.outputs.count() <= tuning.staged_min_products * device.multiprocessors / depth;
  if ((is_small && depth > kMaxUnrolledDepth) || direct.step == Step::kTile ||
      fills_sectors(problem, direct, tuning))
    return std::nullopt;
  const Extents extents = extents_of(problem);
  if (std::min(extents.m, extents.n) > 1 && depth > tuning.staged_max_matrix_depth)
    return std::nullopt;
  if (row_bytes <= tuning.staged_max_row_bytes) {
    // Copying single elements that are used once pays only where the direct kernel's threads idle.
    const int64_t products =
        depth *
        std::min<int64_t>(direct.row.size, shape_of(direct.step, size_of(problem.dtype)).rows);
    return schedule_staged(
        problem, products < tuning.direct_min_thread_products ? 1 : tuning.scattered_min_uses,
        device);
  }
  // Few long rows to a vector leave the direct kernel with little to load at once.
  if (row_bytes > tuning.staged_max_few_rows_bytes || direct.row.size >= tuning.direct_min_odd_rows)
    return std::nullopt;
  const auto staged = schedule_staged(problem, tuning.scattered_min_uses, device);
  const bool is_compact = staged && !staged->scattered[kA] && !staged->scattered[kB];
  return is_compact && staged->inner.rank() > 0 ? staged : std::nullopt;
}

std::optional<StagedTiles> tiles_if_quicker(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  const int64_t depth = problem.summed.count();
  const bool is_large =
      problem.outputs.count() > tuning.staged_tiles_min_products * device.multiprocessors / depth;
  if (!device.takes("matvec.staged_tiles", is_large && depth > 1)) return std::nullopt;
  auto tiles = schedule_staged_tiles(problem, device);
  const bool wins = tiles && tiles->slots.count() >= tuning.staged_tiles_min_slots &&
                    tiles->rows.dim.size * tiles->columns.dim.size >= tuning.staged_tiles_min_area;
  return device.takes("matvec.staged_tiles", wins) ? tiles : std::nullopt;
}

}  // namespace

Schedule choose(const Problem& problem, const Device& device) {
  const bool indexed = problem.factors[kA].index.data || problem.factors[kB].index.data;
  if (indexed || problem.summed.rank() > 1 || problem.summed.count() == 0) {
    return schedule_direct(problem, device);
  }
  const auto gemm = schedule_gemm(problem);
  if (gemm && device.takes("matvec.cublas", gemm_wins(problem, *gemm, *device.tuning)))
    return *gemm;
  if (device.takes("matvec.staged", false)) {
    if (auto staged = schedule_staged(problem, /*min_uses=*/0, device)) return *staged;
  }
  if (auto tiles = tiles_if_quicker(problem, device)) return *tiles;

  Direct direct = schedule_direct(problem, device);
  if (problem.summed.count() == 1 && is_by_column(direct.step) &&
      device.takes("matvec.outer", true))
    return Outer{};
  if (device.takes("matvec.staged", true)) {
    if (auto staged = staged_if_quicker(problem, direct, device)) return *staged;
  }
  return direct;
}

const char* name_of(const Schedule& schedule) {
  if (const auto* direct = std::get_if<Direct>(&schedule)) {
    if (is_by_column(direct->step)) return "matvec.columns";
    if (direct->step == Step::kTile) return "matvec.tiles";
    if (is_peeled(direct->step)) return "matvec.peeled";
    return direct->row.size > 1 ? "matvec.rows" : "matvec.dots";
  }
  if (std::holds_alternative<Outer>(schedule)) return "matvec.outer";
  if (std::holds_alternative<StagedTiles>(schedule)) return "matvec.staged_tiles";
  return std::holds_alternative<Staged>(schedule) ? "matvec.staged" : "matvec.cublas";
}

}  // namespace fastpw::contract
