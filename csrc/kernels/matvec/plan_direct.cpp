// Decides what each thread of the direct kernel loads, and how threads share the work.
#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "kernels/matvec/plan.h"

namespace fastpw::matvec {
namespace {

// Thresholds, measured on an H100.

// Threads of a block share a sum until there are this many blocks.
constexpr int64_t kBlocksPerMultiprocessor = 16;
// With fewer blocks than this, several blocks share a sum too.
constexpr int64_t kSplitBelowPerMultiprocessor = 3;
constexpr int64_t kSplitToPerMultiprocessor = 8;
constexpr int64_t kSplitColumnsToPerMultiprocessor = 12;
// Lanes along the outputs keep at least this many bytes together.
constexpr int64_t kMinColumnBytes = 256;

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
};

Blocking choose_blocking(const Problem& problem, const Layout<2>& summed, int large) {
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

  const auto has_vectors = [&](int f) { return aligned[f] && summed[0].stride[f] == 1; };
  // Best is to reuse the large factor, if anything shares it.
  for (const int a : {small, large}) {
    const int row = outputs.find([&](const auto& dim) { return is_row_of(dim, a); });
    if (row == outputs.rank()) continue;
    const bool vectors = has_vectors(a) && has_vectors(large);
    return {vectors ? Step::kRowVectors : Step::kRowElements, a, row};
  }
  return {has_vectors(large) ? Step::kDotVectors : Step::kDotElements, large, outputs.rank()};
}

// Orders the slots so that neighbouring threads read neighbouring, or the same, parts of `large`.
Layout<kOperands> order_slots(Layout<kOperands> slots, const OutputDim& row, int rows, int large,
                              bool by_output) {
  OutputDim groups = in_groups_of(rows, row);
  groups.stride[kRow] = rows;
  slots.append(groups);
  if (by_output) {
    slots.sort_by([](const OutputDim& dim) { return dim.stride[kOut]; });
    return slots;
  }
  slots.sort_by([&](const OutputDim& dim) {
    return std::pair(dim.stride[kIndex + large], dim.stride[large]);
  });
  // Lanes on a column must be neighbours, so whatever shares it comes after one warp's worth.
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

Lanes choose_lanes(const Direct& plan, const StepShape& shape, bool sum_fastest, int element_bytes,
                   const Device& device) {
  const int64_t slots = plan.slots.count();
  const int64_t steps = plan.steps.count();
  const int64_t threads = kBlocksPerMultiprocessor * device.multiprocessors * kThreads;
  const int64_t step_bytes = int64_t{shape.depth} * element_bytes;
  int64_t sum = 1;
  if (sum_fastest) {
    while (sum < kWarpSize &&
           (sum * shape.unroll < steps || (sum * step_bytes < kSectorBytes && 2 * sum <= steps))) {
      sum *= 2;
    }
  }
  const int64_t fewest_slots =
      sum_fastest ? 1 : kMinColumnBytes / (int64_t{shape.rows} * element_bytes);
  const int64_t most =
      kThreads / std::clamp<int64_t>(std::min(fewest_slots, slots), 1, int64_t{kWarpSize} * 2);
  while (sum < most && sum * slots < threads && sum * shape.unroll < steps) {
    sum = std::min(2 * sum, most);
  }
  return {static_cast<uint32_t>(kThreads / sum), static_cast<uint32_t>(sum), sum_fastest};
}

template <int N>
void swap_factors(Dim<N>& dim) {
  std::swap(dim.stride[kA], dim.stride[kB]);
  if constexpr (N == kOperands) std::swap(dim.stride[kIndex + kA], dim.stride[kIndex + kB]);
}

}  // namespace

Direct plan_direct(const Problem& problem, const Device& device) {
  const std::array reads{traffic(problem, kA), traffic(problem, kB)};
  // An outer product is mostly writing, and there the factor to follow is the one along the rows.
  const bool by_output = problem.outputs.count() >= std::max(reads[kA], reads[kB]);
  const int along_output = problem.outputs[0].stride[kA] == 1 ? kA : kB;
  const int large = by_output ? along_output : (reads[kA] >= reads[kB] ? kA : kB);

  Direct plan;
  plan.steps = problem.summed;
  plan.steps.sort_by([&](const Dim<2>& dim) {
    return dim.stride[large] != 0 ? dim.stride[large] : std::numeric_limits<int64_t>::max();
  });
  plan.steps.coalesce();
  const Blocking blocking = choose_blocking(problem, plan.steps, large);
  const int b = kA + kB - blocking.a;
  const int element_bytes = size_of(problem.dtype);
  const StepShape shape = shape_of(blocking.step, element_bytes);
  plan.step = blocking.step;
  plan.b_stride = plan.steps[0].stride[b];
  plan.b_vectors = plan.b_stride == 1 && is_vector_aligned(problem, b);

  const int64_t sum_stride = plan.steps[0].stride[large];
  const bool sum_fastest =
      sum_stride != 0 && std::ranges::none_of(problem.outputs.dims(), [&](const auto& dim) {
        return dim.stride[large] != 0 && dim.stride[large] < sum_stride;
      });
  plan.steps.insert(0, in_groups_of(shape.depth, plan.steps.take(0)));
  Layout<kOperands> others = problem.outputs;
  plan.row = others.take(blocking.row);
  plan.slots = order_slots(others, plan.row, shape.rows, large, by_output);
  plan.lanes = choose_lanes(plan, shape, sum_fastest, element_bytes, device);

  const int64_t blocks = ceil_div(plan.slots.count(), plan.lanes.slots);
  const int64_t rounds = plan.steps.count() / (int64_t{plan.lanes.sum} * shape.unroll);
  if (blocks < kSplitBelowPerMultiprocessor * device.multiprocessors && rounds > 4) {
    plan.splits =
        std::min((sum_fastest ? kSplitToPerMultiprocessor : kSplitColumnsToPerMultiprocessor) *
                     device.multiprocessors / blocks,
                 rounds / 2);
  }
  plan.partials = 0;
  for_each_piece(plan.steps, 0, [&](const auto&, const auto&) { plan.partials += plan.splits; });
  if (plan.partials > 1) {
    plan.workspace_bytes =
        plan.slots.count() * shape.rows * plan.partials * wide_size_of(problem.dtype);
  }

  plan.swapped = blocking.a == kB;
  if (plan.swapped) {
    swap_factors(plan.row);
    for (auto& dim : plan.slots.dims()) swap_factors(dim);
    for (auto& dim : plan.steps.dims()) swap_factors(dim);
  }
  return plan;
}

}  // namespace fastpw::matvec
