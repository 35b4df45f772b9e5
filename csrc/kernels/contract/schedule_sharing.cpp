// Decides how many threads and blocks of the direct kernel share a sum, by estimating each way.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/contract/schedule.h"
#include "kernels/tuning/tuning.h"

namespace fastpw::contract {
namespace {

// Neighbouring elements of the larger factor that neighbouring threads read together.
int64_t stretch_of(const StepShape& shape, const Sharing& sharing, const Reading& reading) {
  if (sharing.sum_fastest) return int64_t{sharing.sum} * shape.depth;
  const int64_t across = int64_t{sharing.slots} * shape.rows;
  if (across < reading.sum_stride || reading.sum_stride == 0) return across;
  return reading.sum_stride * std::max<int64_t>(kWarpSize / sharing.slots, 1);
}

double estimate(const Direct& schedule, const Sharing& sharing, const Reading& reading,
                const Device& device) {
  const Tuning& tuning = *device.tuning;
  const auto real = [](int64_t n) { return static_cast<double>(n); };
  const StepShape shape = shape_of(schedule.step, reading.element_bytes);
  const int64_t slots = schedule.slots.count();
  const int64_t rounds =
      ceil_div(schedule.steps.count(), int64_t{sharing.sum} * sharing.splits * shape.unroll);
  const double block = tuning.block_time + (real(rounds) * tuning.round_time) +
                       (std::countr_zero(sharing.sum) * tuning.reduction_time);
  const double bytes =
      reading.element_bytes + (tuning.stretch_bytes / real(stretch_of(shape, sharing, reading)));
  const double memory = real(reading.elements) * bytes * tuning.byte_time / device.multiprocessors;

  // A wave of blocks takes about as long as one block or as its share of the memory.
  const double waves = real(ceil_div(slots, sharing.slots) * sharing.splits) /
                       (shape.blocks * device.multiprocessors);
  const auto wave = [&](double fullness) {
    const double share = memory * fullness / waves;
    return fullness > 0 ? std::sqrt((block * block) + (share * share)) : 0;
  };
  const double full = std::floor(waves);
  const int64_t partial_bytes =
      slots * shape.rows * shape.columns * sharing.splits * std::max(reading.element_bytes, 4);
  return (full * wave(1)) + wave(waves - full) +
         (tuning.tail_share * memory / std::max(waves, 1.0)) +
         (sharing.splits > 1 ? tuning.join_time + (real(partial_bytes) * tuning.join_byte_time)
                             : 0);
}

}  // namespace

Sharing choose_sharing(const Direct& schedule, const Reading& reading, const Device& device) {
  const int64_t steps = schedule.steps.count();
  const StepShape shape = shape_of(schedule.step, reading.element_bytes);
  // L1 joins up the single elements that a thread loads at once, so those need no more threads.
  const int64_t useful = shape.depth == 1 ? ceil_div(steps, shape.unroll) : steps;
  Sharing best;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const Sharing& sharing) {
    const double time = estimate(schedule, sharing, reading, device);
    if (time < least) best = sharing;
    least = std::min(least, time);
  };
  for (uint32_t sum = 1; sum <= kThreads && sum < 2 * useful; sum *= 2) {
    Sharing sharing{kThreads / sum, sum, 1, reading.sum_fastest};
    consider(sharing);
    // A split aims at one full wave.
    const int64_t blocks = ceil_div(schedule.slots.count(), sharing.slots);
    sharing.splits = std::min(int64_t{shape.blocks} * device.multiprocessors / blocks,
                              steps / (int64_t{sum} * shape.unroll));
    if (sharing.splits > 1) consider(sharing);
  }
  return best;
}

}  // namespace fastpw::contract
