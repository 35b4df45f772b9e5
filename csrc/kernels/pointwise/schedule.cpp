#include "kernels/pointwise/schedule.h"

#include <algorithm>
#include <bit>

#include "kernels/tuning/tuning.h"

namespace fastpw::pointwise {
namespace {

bool suits_aligned(const Problem& problem, const Layout<kMaxOperands>& layout) {
  const int run = kVectorBytes / size_of(problem.dtype);
  if (problem.components > 1 || (layout.rank() > 1 && layout[0].size % run != 0)) return false;
  for (int k = 0; k < problem.outputs + problem.inputs; ++k) {
    const void* data = problem.operands[k].data;
    const DType dtype = problem.operands[k].dtype;
    const int64_t step = layout[0].stride[k];
    if (data && dtype != problem.dtype &&
        (k < problem.outputs || step != 1 || !is_half_as_wide(dtype, problem.dtype)))
      return false;
    if (!data || (step == 0 && (k >= problem.outputs || layout.rank() == 0))) continue;
    if (step != 1 || !is_aligned(data, int64_t{run} * size_of(dtype)) ||
        !layout.strides_divide(k, run, 1))
      return false;
  }
  return true;
}

// Rows need not be whole runs if only broadcast inputs tell one from the next. Returns those
// inputs, or 0 if that does not make the problem aligned.
uint32_t gathered_inputs(const Problem& problem) {
  Layout<kMaxOperands> layout = problem.layout;
  Dim<kMaxOperands> plane = layout.take(0);
  const Dim<kMaxOperands> rows = layout.take(0);
  if (problem.inputs == 1 || plane.size >= kShortRow) return 0;
  uint32_t gathered = 0;
  for (int k = 0; k < kMaxOperands; ++k) {
    if (rows.stride[k] == plane.stride[k] * plane.size) continue;
    if (k < problem.outputs || plane.stride[k] * rows.stride[k] != 0) return 0;
    gathered |= 1U << k;
    plane.stride[k] = 0;
  }
  plane.size *= rows.size;
  layout.insert(0, plane);
  return suits_aligned(problem, layout) ? gathered : 0;
}

// The dimension along which a large input is contiguous though the outputs are not, or 0.
int transposed_dim(const Problem& problem, const Tuning& tuning) {
  const auto& layout = problem.layout;
  if (layout[0].size * size_of(problem.dtype) < tuning.tile_min_row_bytes) return 0;
  const bool is_ragged = problem.inputs > 1 && size_of(problem.dtype) < 4 &&
                         layout[0].size * size_of(problem.dtype) % kVectorBytes != 0;
  for (int k = problem.outputs; k < problem.outputs + problem.inputs; ++k) {
    const int64_t step = layout[0].stride[k];
    if (is_ragged &&
        (layout[0].size < tuning.tile_min_ragged_row || layout.footprint(k) < layout.count()))
      continue;
    if (step * size_of(problem.operands[k].dtype) < kSectorBytes / 2 &&
        step < tuning.interleave_min_step) {
      continue;
    }
    int fastest = 0;
    for (int d = 1; d < layout.rank(); ++d) {
      const int64_t stride = layout[d].stride[k];
      if (stride != 0 && stride < layout[fastest].stride[k]) fastest = d;
    }
    if (fastest != 0) return fastest;
  }
  return 0;
}

bool is_packed(const Problem& problem, int k) {
  return problem.components > 1 && problem.operands[k].component_stride == 1 &&
         problem.layout[0].stride[k] == problem.components;
}

// Whether stores would mostly be vectors, and loads cheap, if each thread took a run.
bool suits_runs(const Problem& problem, const Schedule& schedule, int run, const Tuning& tuning) {
  const auto& layout = problem.layout;
  for (int k = 0; k < problem.outputs + problem.inputs; ++k) {
    const Operand& operand = problem.operands[k];
    const int64_t step = layout[0].stride[k];
    if (!operand.data) continue;
    const bool is_input = k >= problem.outputs;
    if (is_input && step < (problem.components > 1 ? tuning.interleave_min_vector_step
                                                   : tuning.interleave_min_step))
      continue;
    if (step != 1 && !is_packed(problem, k)) return false;
    const bool rows_align = layout[0].size % run == 0 && layout.strides_divide(k, run, 1);
    if (!rows_align && (schedule.linear >> k & 1U) == 0) return false;
    if (problem.components > 1 &&
        !is_aligned(operand.data, int64_t{run} * size_of(operand.dtype))) {
      return false;
    }
  }
  return true;
}

void schedule_tiles(const Problem& problem, int transposed, int run, int runs_per_block,
                    const Tuning& tuning, Schedule& schedule) {
  schedule.walk = Walk::kTiles;
  schedule.linear = 0;
  schedule.layout.insert(1, schedule.layout.take(transposed));
  const int64_t rows = schedule.layout.count() / schedule.layout[0].size;
  const int64_t runs_across = ceil_div(schedule.layout[0].size, run);
  // Narrow problems get taller tiles, and short ones wider tiles, so that no lanes idle.
  const auto bits = [](int64_t n) { return static_cast<int>(std::bit_width(uint64_t(n) - 1)); };
  const int run_bits = bits(runs_per_block);
  int row_bits = std::max(bits(tuning.tile_column_bytes / size_of(problem.dtype)),
                          run_bits - bits(runs_across));
  row_bits = std::min({row_bits, bits(rows), run_bits - 2});
  schedule.tile_row_bits = row_bits;
  schedule.tiles_across = ceil_div(runs_across, runs_per_block >> row_bits);
  schedule.blocks = schedule.tiles_across * ceil_div(rows, 1 << row_bits);
}

Schedule schedule_runs(const Problem& problem, const Tuning& tuning) {
  Schedule schedule;
  schedule.layout = problem.layout;
  schedule.converts = std::ranges::any_of(problem.operands, [&](const Operand& operand) {
    return operand.data && operand.dtype != problem.dtype;
  });
  if (!suits_aligned(problem, problem.layout)) {
    schedule.gathered = gathered_inputs(problem);
    if (schedule.gathered == 0)
      schedule.kernel = schedule.converts ? Kernel::kConverting : Kernel::kStrided;
  }

  const int run = run_length(schedule.kernel, size_of(problem.dtype), problem.components);
  const int runs_per_block = kThreads * runs_per_thread(problem.inputs, problem.components);
  if (schedule.kernel != Kernel::kAligned) {
    for (int k = 0; k < kMaxOperands; ++k)
      schedule.linear |= schedule.layout.is_linear(k) ? 1U << k : 0;
    if (const int transposed = transposed_dim(problem, tuning); transposed != 0) {
      schedule_tiles(problem, transposed, run, runs_per_block, tuning, schedule);
      return schedule;
    }
    if (!suits_runs(problem, schedule, run, tuning)) {
      schedule.walk = Walk::kInterleaved;
    } else if (problem.components == 1) {
      const Operand& out = problem.operands[0];
      schedule.lead = reinterpret_cast<uintptr_t>(out.data) / size_of(out.dtype) % run;
    }
  }
  schedule.blocks = ceil_div(schedule.layout.count() + schedule.lead, run * runs_per_block);
  return schedule;
}

int64_t small_elements(const Problem& problem, const Schedule& rival, const Tuning& tuning) {
  const int64_t bytes = std::min(size_of(problem.dtype), 4);
  if (rival.walk == Walk::kTiles && problem.layout[0].size > tuning.small_max_transposed_row)
    return tuning.small_elements_against_tiles * bytes * bytes;
  const bool has_vectors = rival.kernel == Kernel::kAligned || problem.components > 1;
  return has_vectors ? tuning.small_elements_against_vectors * bytes * bytes
                     : tuning.small_elements;
}

// Whether vectors in space lie in planes, of which the strided kernel cannot load some in packs.
bool has_ragged_planes(const Problem& problem, const Schedule& rival) {
  if (problem.components == 1 || rival.walk == Walk::kTiles || is_packed(problem, 0)) return false;
  const int run = run_length(Kernel::kStrided, size_of(problem.dtype), problem.components);
  for (int k = 0; k < problem.outputs + problem.inputs; ++k) {
    const Operand& operand = problem.operands[k];
    if (!is_aligned(operand.data, int64_t{run} * size_of(operand.dtype)) ||
        operand.component_stride % run != 0)
      return true;
  }
  return false;
}

// Whether a broadcast input would be fetched an element at a time.
bool suits_repeats(const Problem& problem, const Schedule& rival, const Tuning& tuning) {
  const auto& layout = problem.layout;
  bool broadcasts = false;
  for (int k = problem.outputs; k < problem.outputs + problem.inputs; ++k)
    broadcasts |= problem.operands[k].data && layout.footprint(k) < layout.count();
  return broadcasts && problem.components == 1 && rival.kernel == Kernel::kStrided &&
         rival.walk != Walk::kTiles && layout[0].size <= tuning.repeating_max_row;
}

Schedule schedule_small(const Problem& problem, int64_t repeats) {
  Schedule schedule{.kernel = Kernel::kSmall, .layout = problem.layout};
  Layout<kMaxOperands>& layout = schedule.layout;
  const int items = run_length(Kernel::kSmall, size_of(problem.dtype), problem.components);
  if (repeats > 1) {
    // The longest dimension that leaves a block's worth of neighbouring items goes last.
    int longest = std::max(layout.rank() - 1, 0);
    int64_t inner = 1;
    for (int d = 0; d < layout.rank(); inner *= layout[d++].size) {
      if (inner >= int64_t{kThreads} * items && layout[d].size > layout[longest].size) longest = d;
    }
    const Dim<kMaxOperands> dim = layout.take(longest);
    // Whole warps of a long dimension keep the repeats aligned alike.
    const int64_t multiple = dim.size > repeats * kThreads ? kWarpSize : 1;
    const int64_t step = round_up(ceil_div(dim.size, repeats), multiple);
    layout.append({step, dim.stride});
    schedule.repeat_stride = in_groups_of(step, dim).stride;
  }
  schedule.blocks = ceil_div<uint32_t>(layout.count(), kThreads * items);
  return schedule;
}

}  // namespace

const char* Schedule::name() const {
  if (converts) return "pointwise.converting";
  if (repeat_stride[0] != 0) return "pointwise.repeating";
  if (kernel == Kernel::kSmall) return "pointwise.small";
  if (kernel == Kernel::kAligned) return layout.rank() > 1 ? "pointwise.aligned" : "pointwise.flat";
  return walk == Walk::kTiles ? "pointwise.tiled" : "pointwise.strided";
}

Schedule choose(const Problem& problem, const Device& device) {
  Schedule schedule = schedule_runs(problem, *device.tuning);
  const int64_t elements = problem.layout.count() * problem.components;
  const bool is_small =
      elements <= small_elements(problem, schedule, *device.tuning) * device.multiprocessors;
  if (schedule.converts) return schedule;
  if (device.takes("pointwise.small", is_small || has_ragged_planes(problem, schedule)))
    return schedule_small(problem, 1);
  if (device.takes("pointwise.repeating", suits_repeats(problem, schedule, *device.tuning)))
    return schedule_small(problem, device.tuning->repeats);
  return schedule;
}

}  // namespace fastpw::pointwise
