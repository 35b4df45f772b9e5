// The kernels that end with half atomics. Two of them cut a short index into ranges: more ranges
// mean more blocks, but also more atomics and roundings.
#include "kernels/scatter/schedule.h"

#include <algorithm>

#include "kernels/tuning/tuning.h"

namespace fastpw::scatter {

std::optional<Schedule> schedule_sparse(const Problem& problem) {
  Sparse schedule{FlatItems(problem, problem.pack_width({4}), kSource)};
  const int64_t reach =
      ((problem.rows - 1) * problem.row_stride[kOut]) + problem.columns.span(kOut);
  if (problem.rounds_once || problem.addressing.is_windowed() || reach > kLaunchCount ||
      !fits_one_launch(schedule.items.layout, 3))
    return std::nullopt;
  // A quarter of the counters at most can run out of tickets, so the table stays half empty.
  const int64_t slots = ceil_div(schedule.items.layout.count(), kSparseTickets / 4);
  constexpr int64_t kWord = sizeof(uint32_t);
  WorkspaceLayout workspace;
  schedule.slots = slots;
  schedule.last_place = reach - 1;
  schedule.cut_sum = workspace.reserve(kWord);
  schedule.is_table_used = workspace.reserve(kWord);
  schedule.tickets = workspace.reserve(slots * kWord);
  schedule.keys = workspace.reserve(slots * kWord);
  schedule.sums = workspace.reserve(slots * kWord * schedule.items.width);
  schedule.bytes = workspace.bytes();
  return Schedule{schedule, schedule.bytes};
}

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
