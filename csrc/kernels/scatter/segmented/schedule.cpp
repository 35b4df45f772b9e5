// Cuts a segmented reduction into slabs of columns and tiles of entries, and lays out its
// workspace.
#include "kernels/scatter/schedule.h"

#include <algorithm>
#include <bit>

#include "kernels/scatter/reducers/all.h"
#include "kernels/tuning/tuning.h"

namespace fastpw::scatter {
namespace {

// Whether several entries of the source share the sectors that any one of them is read from.
bool shares_sectors(const Problem& problem) {
  return problem.row_elements() * size_of(problem.dtype) < int64_t{2} * kSectorBytes;
}

}  // namespace

Slabs cut_for_single_threads(const Problem& problem) {
  Slabs slabs;
  visit_reducer(problem, [&]<typename R>(const R& /*reducer*/) {
    const int vector_bytes = kVectorWidth<R> * size_of(problem.dtype);
    if (R::kIsSpecialized && kVectorWidth<R> > 1) {
      slabs.width = problem.pack_width({vector_bytes, 4});
    } else if (problem.columns[0].stride[kWeight] == 0) {
      slabs.width = problem.pack_width({vector_bytes});
    }
    slabs.thread_packs = packs_per_thread<R>(slabs.width);
  });
  slabs.packs = problem.columns.count() / slabs.width;
  slabs.count = ceil_div(slabs.packs, slabs.thread_packs);
  return slabs;
}

Slabs cut_for_teams(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  Slabs slabs = cut_for_single_threads(problem);
  const int pack_bytes = slabs.width * size_of(problem.dtype);
  const uint32_t row_threads = slabs.count;
  int64_t slab_bytes = tuning.slab_bytes;
  if (problem.gather.data && problem.entries >= tuning.min_revisits * problem.gather.limit) {
    // Gathered rows come from L2 if a slab of the whole source fits there.
    const int64_t fits = device.l2_bytes / std::max<int64_t>(problem.gather.limit, 1);
    if (fits >= tuning.min_gathered_slab_bytes)
      slab_bytes = std::min<int64_t>(std::bit_floor<uint64_t>(fits), slab_bytes);
  }
  int64_t most = slab_bytes / kVectorBytes;
  if (shares_sectors(problem) && problem.row_elements() < problem.columns.count()) {
    // A slab of all entries should stay in L2 until the rest of each sector has been used.
    const int64_t thread_bytes =
        std::max<int64_t>(problem.entries, 1) * pack_bytes * slabs.thread_packs;
    most = std::clamp<int64_t>(device.l2_bytes / 4 / thread_bytes, 1, most);
  }
  slabs.count = ceil_div(row_threads, most);
  slabs.team_threads = ceil_div(row_threads, slabs.count);
  slabs.teams = kTileThreads / slabs.team_threads;
  return slabs;
}

Schedule schedule_segmented(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  Segmented schedule{cut_for_teams(problem, device)};
  const int64_t teams = schedule.slabs.teams;
  const int64_t blocks = tuning.segmented_blocks_per_sm * device.multiprocessors;
  const int64_t chunk =
      std::clamp(round_up(problem.entries * schedule.slabs.count / blocks / teams, 4),
                 tuning.min_chunk_entries, tuning.max_chunk_entries);
  // Slab by slab, what is read again (gathered rows, or sectors that entries share) stays in L2.
  schedule.slabs_first = !problem.gather.data && !shares_sectors(problem);

  WorkspaceLayout workspace;
  if (!problem.planned.entries) {
    schedule.sorted_list = workspace.reserve(problem.entries * int64_t{sizeof(Entry)});
    schedule.sort = grouping::schedule_sort(problem.addressing, problem.entries, device, workspace);
  }
  int64_t entry_bytes = sizeof(Entry);
  if (problem.gather.data || problem.has_weight_per_entry()) {
    const int64_t pick_bytes = int64_t{2} * wide_size_of(problem.dtype);
    schedule.picks = workspace.reserve(problem.entries * pick_bytes);
    entry_bytes += pick_bytes;
  }
  visit_reducer(problem, [&]<typename R>(const R& /*reducer*/) {
    int64_t length = std::min(chunk, kMaxTileBytes<R> / entry_bytes / teams);
    // With an even length, the teams of a warp would read the same banks.
    if (teams >= tuning.odd_chunk_min_teams && length > 2) length -= 1 - (length % 2);
    schedule.tile = length * teams;
    schedule.tiles = ceil_div(problem.entries, schedule.tile);
    if (R::kNeedsCount && !problem.planned.offsets)
      schedule.offsets = workspace.reserve((problem.rows + 1) * int64_t{sizeof(uint32_t)});
    const int64_t boundaries = std::max<int64_t>(schedule.tiles, 1) - 1;
    schedule.carries = workspace.reserve(boundaries * 2 * problem.columns.count() *
                                         int64_t{sizeof(typename R::State)});
  });
  return {schedule, workspace.bytes()};
}

std::optional<Schedule> schedule_team_per_row(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  int64_t state_bytes = 0;
  visit_reducer(problem, [&]<typename R>(const R& /*reducer*/) {
    if (kHasTeamPerRow<R>) state_bytes = sizeof(typename R::State);
  });
  const int64_t columns = problem.columns.count();
  const bool has_no_plan = problem.given_offsets.values.data != nullptr;
  const bool can = problem.planned.is_from_offsets && !problem.compares_plan && state_bytes > 0 &&
                   problem.base == Base::kOverwritten && !problem.gather.data && !problem.weight;
  const bool wins = problem.row_elements() == columns &&
                    problem.entries <= tuning.team_per_row_entries * problem.rows;
  if (!has_no_plan && !(can && device.takes(TeamPerRow::kName, wins))) return std::nullopt;

  TeamPerRow schedule{.join_slabs = cut_for_teams(problem, device)};
  Slabs& slabs = schedule.slabs;
  slabs = {.width = schedule.join_slabs.width, .packs = schedule.join_slabs.packs};
  slabs.count = ceil_div(slabs.packs, kTileThreads);
  slabs.team_threads = ceil_div(slabs.packs, slabs.count);
  slabs.teams = kTileThreads / slabs.team_threads;
  const int64_t threads = tuning.team_per_row_threads * device.multiprocessors;
  int64_t piece = problem.entries * slabs.packs / threads;
  // Cuts are for the rows that stand out, unless all are long.
  if (const int64_t usual = 2 * problem.entries / problem.rows; usual <= tuning.max_piece_entries)
    piece = std::max(piece, usual);
  piece = std::clamp<int64_t>(piece, kWarpSize, tuning.max_piece_entries);
  schedule.tile_bits = std::bit_width(static_cast<uint64_t>(piece - 1));
  schedule.tiles = ceil_div(problem.entries, int64_t{1} << schedule.tile_bits);

  WorkspaceLayout workspace;
  if (has_no_plan) {
    schedule.cut_list = workspace.reserve(schedule.tiles * int64_t{2 * sizeof(Entry)});
    schedule.offsets = workspace.reserve((problem.rows + 1) * int64_t{sizeof(uint32_t)});
  }
  schedule.carries = workspace.reserve((schedule.tiles - 1LL) * 2 * columns * state_bytes);
  return Schedule{schedule, workspace.bytes()};
}

}  // namespace fastpw::scatter
