// Cuts a short index into ranges. More ranges mean more blocks, but also more atomics and
// roundings.
#include "kernels/scatter/schedule.h"

#include <algorithm>

#include "kernels/tuning/tuning.h"

namespace fastpw::scatter {

ThreadPerEntry schedule_thread_per_entry(const Problem& problem, const Device& device) {
  const Slabs slabs = cut_for_single_threads(problem);
  // A single range needs no atomics, which are slow on single halves.
  const int64_t least =
      slabs.width == 1 ? kMaxBlockThreads : device.tuning->thread_per_entry_min_range;
  const int64_t wanted = std::max(least, ceil_div(problem.entries, kMaxRanges));
  const int64_t range = round_up(std::min(problem.entries, wanted), kWarpSize);
  return {slabs, static_cast<uint32_t>(range),
          static_cast<uint32_t>(ceil_div(problem.entries, range))};
}

BlockPerRange schedule_block_per_range(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  BlockPerRange schedule{cut_for_teams(problem, device)};
  const int64_t least = problem.source_bytes() > tuning.block_per_range_source_bytes
                            ? kMaxRange
                            : tuning.block_per_range_min_range;
  schedule.range =
      std::min(problem.entries, std::max(least, ceil_div(problem.entries, kMaxRanges)));
  schedule.ranges = ceil_div(problem.entries, schedule.range);
  const int64_t blocks = tuning.block_per_range_blocks_per_sm * device.multiprocessors;
  schedule.shards = std::clamp<int64_t>(blocks / (int64_t{schedule.ranges} * schedule.slabs.count),
                                        1, ceil_div(schedule.range, schedule.slabs.teams));
  return schedule;
}

}  // namespace fastpw::scatter
