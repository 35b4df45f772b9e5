// Decides what each thread of the direct kernel loads, and in which order threads take outputs.
#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "kernels/contract/schedule.h"
#include "kernels/tuning/tuning.h"

namespace fastpw::contract {
namespace {

using OutputDim = Dim<kOperands>;

bool varies(const OutputDim& dim, int f) {
  return dim.stride[f] != 0 || dim.stride[kIndex + f] != 0;
}

// Whether a thread can take several outputs along `dim` and load the other factor once for all.
bool is_row_of(const OutputDim& dim, int f) {
  return dim.stride[f] != 0 && dim.stride[kIndex + f] == 0 && !varies(dim, kA + kB - f);
}

// Elements of factor `f` that the problem reads.
int64_t traffic(const Problem& problem, int f) {
  int64_t count = problem.summed.footprint(f);
  for (const auto& dim : problem.outputs.dims()) count *= varies(dim, f) ? dim.size : 1;
  return count;
}

// Whether factor `f` is contiguous along exactly one dimension and aligned along all others.
bool is_vector_aligned(const Problem& problem, int f) {
  if (!problem.factors[f].data) return true;
  const int64_t width = kVectorBytes / size_of(problem.dtype);
  int contiguous = 0;
  const auto fits = [&](const auto& dim) {
    contiguous += dim.stride[f] == 1 ? 1 : 0;
    return (dim.stride[f] == 1 ? dim.size : dim.stride[f]) % width == 0;
  };
  const Factor& factor = problem.factors[f];
  return std::ranges::all_of(problem.outputs.dims(), fits) &&
         std::ranges::all_of(problem.summed.dims(), fits) && contiguous == 1 &&
         is_aligned(factor.data, kVectorBytes) && factor.indexed_stride % width == 0;
}

struct Blocking {
  Step step;
  int a;    // The factor that varies along a thread's outputs.
  int row;  // The dimension along which they lie, or the rank for none.
  int64_t row_spacing = 1;
  std::optional<int> column;  // One along which only the other factor varies.
};

// For a matrix product: rows of one factor, in the output's order, and columns of the other.
std::optional<Blocking> as_tile(const Problem& problem) {
  const auto& outputs = problem.outputs;
  const auto side_of = [&](int f) {
    return outputs.find([&](const auto& dim) { return is_row_of(dim, f); });
  };
  const std::array sides{side_of(kA), side_of(kB)};
  const auto [row, column] = std::minmax(sides[kA], sides[kB]);
  if (column == outputs.rank()) return std::nullopt;
  return Blocking{
      .step = Step::kTile, .a = row == sides[kA] ? kA : kB, .row = row, .column = column};
}

// A thread's outputs in one direction only.
Blocking choose_strip(const Problem& problem, const Layout<2>& summed, int large,
                      const Device& device) {
  const Tuning& tuning = *device.tuning;
  const auto& outputs = problem.outputs;
  const int small = kA + kB - large;
  const std::array aligned{is_vector_aligned(problem, kA), is_vector_aligned(problem, kB)};

  const int column = outputs.find([&](const auto& dim) { return dim.stride[large] == 1; });
  if (const OutputDim dim = outputs[column]; aligned[large] && column < outputs.rank()) {
    if (is_row_of(dim, large)) return {Step::kColumn, large, column};
    if (aligned[small] && dim.stride[small] == 1 && dim.stride[kIndex + kA] == 0 &&
        dim.stride[kIndex + kB] == 0) {
      return {Step::kColumnPair, large, column};
    }
  }

  const int64_t bytes = size_of(problem.dtype);
  const auto has_vectors = [&](int f) {
    return aligned[f] && (summed[0].stride[f] == 1 || !problem.factors[f].data);
  };
  const bool vectors = has_vectors(kA) && has_vectors(kB);
  // Float64 is not worth peeling.
  const auto peels = [&](int f) {
    return summed.rank() == 1 && summed[0].stride[f] == 1 && summed[0].size <= kLaunchCount &&
           (has_vectors(f) || (bytes < 8 && summed[0].size * bytes >= tuning.peeled_min_bytes));
  };
  const bool few_outputs =
      outputs.count() < tuning.few_outputs * device.multiprocessors && summed[0].stride[large] == 1;
  const bool is_large =
      summed.count() > (few_outputs ? tuning.few_outputs_max_products : tuning.dot_max_products) *
                           device.multiprocessors / outputs.count();
  const bool takes_rows =
      device.forced_kernel == "matvec.rows" || (is_large && device.forced_kernel != "matvec.dots");
  // Best is to reuse the large factor, if anything shares it.
  for (const int a : {small, large}) {
    const int row = outputs.find([&](const auto& dim) { return is_row_of(dim, a); });
    if (row == outputs.rank() || !takes_rows) continue;
    if (vectors) return {Step::kRowVectors, a, row};
    if (!peels(a) || !peels(large)) return {Step::kRowElements, a, row};
    const int64_t spacing = kVectorBytes / std::gcd(outputs[row].stride[a] * bytes, kVectorBytes);
    // Spaced rows take a dimension more.
    if (outputs[row].size >= 2 * spacing && outputs.rank() < kLaunchRank)
      return {Step::kRowPeeled, a, row, spacing};
  }
  if (vectors) return {Step::kDotVectors, large, outputs.rank()};
  return {peels(large) ? Step::kDotPeeled : Step::kDotElements, large, outputs.rank()};
}

Blocking choose_blocking(const Problem& problem, const Layout<2>& summed, int large,
                         const Device& device) {
  const Blocking strip = choose_strip(problem, summed, large, device);
  const auto tile = as_tile(problem);
  if (!tile || (summed.count() == 1 && is_by_column(strip.step))) return strip;
  const Tuning& tuning = *device.tuning;
  const int64_t side =
      std::min(problem.outputs[tile->row].size, problem.outputs[*tile->column].size);
  const bool is_large = summed.count() > tuning.staged_min_products * device.multiprocessors /
                                             problem.outputs.count();
  // A vector has few float64 outputs, and so saves few loads.
  const bool has_columns = is_by_column(strip.step) && problem.dtype != DType::kF64;
  const bool has_long_vectors = strip.step == Step::kRowVectors && side <= kTileSide &&
                                summed.count() >= tuning.tiles_max_depth_against_vectors;
  const bool wins =
      is_large && !has_long_vectors &&
      side >= (has_columns ? tuning.tiles_min_side_for_columns : tuning.tiles_min_side);
  return device.takes("matvec.tiles", wins) ? *tile : strip;
}

// Whether short rows of the output lie further apart in `large` than some batches of them do.
bool has_batches_inside(const Problem& problem, int large, const Tuning& tuning) {
  const OutputDim row = problem.outputs[0];
  return row.size <= tuning.by_output_max_row &&
         std::ranges::any_of(problem.outputs.dims(), [&](const auto& dim) {
           return dim.stride[large] != 0 && dim.stride[large] < row.stride[large];
         });
}

// Orders the slots so that neighbouring threads read neighbouring, or the same, parts of `large`.
Layout<kOperands> order_slots(Layout<kOperands> slots, const Direct& schedule, int rows, int large,
                              bool by_output) {
  OutputDim row = schedule.row;
  row.stride[kRow] = 1;
  slots.append({schedule.row_spacing, row.stride});
  slots.append(in_groups_of(int64_t{rows} * schedule.row_spacing, row));
  OutputDim column = schedule.column;
  column.stride[kColumn] = 1;
  slots.append(in_groups_of(kTileSide, column));
  if (by_output) {
    slots.sort_by([](const OutputDim& dim) { return dim.stride[kOut]; });
    // Long rows that read the same parts of `large` go side by side, so that it is fetched once.
    const int sharing = slots.find([&](const OutputDim& dim) { return !varies(dim, large); });
    if (sharing > 0 && sharing < slots.rank() && slots[0].stride[kRow] != 0 &&
        slots[0].size > int64_t{4} * kThreads && slots.rank() < kLaunchRank) {
      const OutputDim sharers = slots.take(sharing);
      const OutputDim dim = slots.take(0);
      for (const OutputDim& part : {in_groups_of(kThreads, dim), sharers, {kThreads, dim.stride}})
        slots.insert(0, part);
    }
    return slots;
  }
  slots.sort_by([&](const OutputDim& dim) {
    return std::pair(dim.stride[kIndex + large], dim.stride[large]);
  });
  // Threads on a column must be neighbours, so whatever shares it comes after one warp's worth.
  const int first = slots.find([&](const OutputDim& dim) { return varies(dim, large); });
  if (first > 0 && row.stride[large] == 1 && slots[first].stride[kRow] != 0 &&
      slots.rank() < kLaunchRank) {
    const OutputDim dim = slots.take(first);
    const int64_t warp = ceil_div(dim.size, ceil_div(dim.size, kWarpSize));
    slots.insert(first, in_groups_of(warp, dim));
    slots.insert(0, {warp, dim.stride});
  }
  return slots;
}

template <int N>
void swap_factors(Dim<N>& dim) {
  std::swap(dim.stride[kA], dim.stride[kB]);
  if constexpr (N == kOperands) std::swap(dim.stride[kIndex + kA], dim.stride[kIndex + kB]);
}

}  // namespace

Direct schedule_direct(const Problem& problem, const Device& device) {
  const std::array reads{traffic(problem, kA), traffic(problem, kB)};
  // An outer product is mostly writing, and there the factor to follow is the one along the rows.
  const bool by_output = problem.outputs.count() >= std::max(reads[kA], reads[kB]);
  const int along_output = problem.outputs[0].stride[kA] == 1 ? kA : kB;
  int large = by_output ? along_output : (reads[kA] >= reads[kB] ? kA : kB);
  if (!problem.factors[kB].data) large = kA;

  Direct schedule;
  schedule.steps = problem.summed;
  schedule.steps.sort_by([&](const Dim<2>& dim) {
    return dim.stride[large] != 0 ? dim.stride[large] : std::numeric_limits<int64_t>::max();
  });
  schedule.steps.coalesce();
  const Blocking blocking = choose_blocking(problem, schedule.steps, large, device);
  const int b = kA + kB - blocking.a;
  const StepShape shape = shape_of(blocking.step, size_of(problem.dtype));
  schedule.step = blocking.step;
  schedule.row_spacing = blocking.row_spacing;

  const int64_t sum_stride = schedule.steps[0].stride[large];
  const bool sum_fastest =
      sum_stride != 0 && std::ranges::none_of(problem.outputs.dims(), [&](const auto& dim) {
        return dim.stride[large] != 0 && dim.stride[large] < sum_stride;
      });
  Layout<kOperands> others = problem.outputs;
  if (blocking.column) schedule.column = others.take(*blocking.column);
  schedule.b_stride = blocking.column ? schedule.column.stride[b] : schedule.steps[0].stride[b];
  schedule.steps.insert(0, in_groups_of(shape.depth, schedule.steps.take(0)));
  schedule.row = others.take(blocking.row);
  schedule.slots = order_slots(others, schedule, shape.rows, large,
                               by_output || has_batches_inside(problem, large, *device.tuning));
  schedule.sharing = choose_sharing(
      schedule, {size_of(problem.dtype), reads[kA] + reads[kB], sum_stride, sum_fastest}, device);
  schedule.partials = 0;
  for_each_piece(schedule.steps, 0,
                 [&](const auto&, const auto&) { schedule.partials += schedule.sharing.splits; });
  if (schedule.partials > 1) {
    schedule.workspace_bytes = schedule.slots.count() * shape.rows * shape.columns *
                               schedule.partials * wide_size_of(problem.dtype);
  }

  schedule.swapped = blocking.a == kB;
  if (schedule.swapped) {
    swap_factors(schedule.row);
    swap_factors(schedule.column);
    for (auto& dim : schedule.slots.dims()) swap_factors(dim);
    for (auto& dim : schedule.steps.dims()) swap_factors(dim);
  }
  return schedule;
}

}  // namespace fastpw::contract
