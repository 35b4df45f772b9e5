// Decides how many threads and blocks of the direct kernel share a sum, by estimating each way.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/matvec/plan.h"

namespace fastpw::matvec {
namespace {

// Fitted to 500 shapes on an H100, where the choice takes 2% longer than the best one.

// A block's time in microseconds: at least, per round of loads, and per doubling of the sharers.
constexpr double kBlockTime = 0.85;
constexpr double kRoundTime = 0.55;
constexpr double kReductionTime = 0.03;
// The launch that adds up a split sum.
constexpr double kJoinTime = 1.2;
constexpr double kBytesPerMultiprocessorMicrosecond = 23'000;
// What each separate stretch of memory that neighbouring lanes read costs on top.
constexpr double kStretchBytes = 5;
// The share of the last wave of blocks for which the GPU is idle.
constexpr double kTailShare = 0.45;
// A split aims at this many waves of blocks.
constexpr int64_t kSplitWaves = 2;

double estimate(const Direct& plan, const Lanes& lanes, const Problem& problem,
                const Device& device) {
  const int64_t bytes = size_of(problem.dtype);
  const StepShape shape = shape_of(plan.step, static_cast<int>(bytes));
  const int64_t slots = plan.slots.count();
  const int64_t blocks = ceil_div(slots, lanes.slots) * lanes.splits;
  const int64_t rounds =
      ceil_div(plan.steps.count(), int64_t{lanes.sum} * lanes.splits * shape.unroll);
  const int64_t stretch = lanes.sum_fastest ? int64_t{lanes.sum} * shape.depth
                                            : std::min<int64_t>(lanes.slots, slots) * shape.rows;

  const double waves =
      std::max(static_cast<double>(blocks) / (kDirectBlocks * device.multiprocessors), 1.0);
  const double latency = waves * (kBlockTime + (static_cast<double>(rounds) * kRoundTime) +
                                  (std::countr_zero(lanes.sum) * kReductionTime));
  const double memory =
      static_cast<double>(problem.outputs.count()) * static_cast<double>(problem.summed.count()) *
      (static_cast<double>(bytes) + (kStretchBytes / static_cast<double>(stretch))) /
      (kBytesPerMultiprocessorMicrosecond * device.multiprocessors);
  return (std::sqrt((latency * latency) + (memory * memory)) * (1 + (kTailShare / waves))) +
         (lanes.splits > 1 ? kJoinTime : 0);
}

}  // namespace

Lanes choose_lanes(const Direct& plan, bool sum_fastest, const Problem& problem,
                   const Device& device) {
  const int64_t steps = plan.steps.count();
  const int64_t unroll = shape_of(plan.step, size_of(problem.dtype)).unroll;
  Lanes best{.sum_fastest = sum_fastest};
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const Lanes& lanes) {
    const double time = estimate(plan, lanes, problem, device);
    if (time < least) best = lanes;
    least = std::min(least, time);
  };
  for (uint32_t sum = 1; sum <= kThreads && sum < 2 * steps; sum *= 2) {
    Lanes lanes{kThreads / sum, sum, 1, sum_fastest};
    consider(lanes);
    const int64_t blocks = ceil_div(plan.slots.count(), lanes.slots);
    lanes.splits = std::min(kSplitWaves * kDirectBlocks * device.multiprocessors / blocks,
                            steps / (sum * unroll));
    if (lanes.splits > 1) consider(lanes);
  }
  return best;
}

}  // namespace fastpw::matvec
