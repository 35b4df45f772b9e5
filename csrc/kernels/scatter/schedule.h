// The kernel for a scatter, its launch shape and its workspace, all decided once.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "kernels/grouping/schedule.h"
#include "kernels/scatter/problem.h"

namespace fastpw::scatter {

inline constexpr int kAtomicItems = 4;  // That a thread loads at once.
inline constexpr int kAtomicWidth = 4;  // The widest atomic adds four float32 values.
inline constexpr int kMaxBatchColumns = 4;
inline constexpr int kTileThreads = 256;
// The half-sum kernels round an element twice for each range of the index.
inline constexpr int kMaxHalfRoundings = 32;
inline constexpr int kMaxRanges = kMaxHalfRoundings / 2;
inline constexpr int kMaxRange = 4096;
// The sparse kernel allows an element this many roundings of any size. Any other may lose this many
// times the roundoff of the value that it adds. Together they stay within kMaxHalfRoundings.
inline constexpr int kSparseTickets = 8;
inline constexpr int kSparseTolerance = 20;

// Memory that stands in for the output while atomics merge half sums, or extrema.
struct Scratch {
  Problem problem;  // With the scratch's strides in place of the output's.
  Layout<2> cells;  // The real output beside the scratch.
  int64_t elements = 1;
};

// Global atomics, behind a table in shared memory.
struct Atomic {
  static constexpr const char* kName = "scatter.atomic";
  FlatItems items;
  // Packs are contiguous in the output, but need not be in the source, nor full there.
  std::optional<int64_t> source_step;
  int filled = 1;
  std::optional<Scratch> scratch;  // It is the whole workspace.
};

// The same kernel on integers, whose sums do not depend on their order. The workspace starts with
// the scratch, and is cleared up to `top`.
struct FixedPoint {
  static constexpr const char* kName = "scatter.fixed_point";
  Atomic atomic;
  Buffer fine;
  Buffer outlier_tops;
  Buffer flags;
  Buffer top;
  Buffer outliers;
  uint32_t entries_per_thread = 1;  // Whose flags it reads.
};

// The blocks of one launch of that kernel.
struct AtomicGrid {
  int threads = 256;
  uint32_t blocks = 0;
  // Items are cut into spans, which are whole batches if the table can hold their rows.
  uint32_t span_items = 0;
  uint32_t blocks_per_span = 1;
  uint32_t slots = 0;  // 0: no table.
  uint32_t copies = 1;
  uint32_t row_items = 1;    // Items from one entry to the same column of the next.
  uint32_t run_entries = 0;  // All the entries, if the kernel is to look for runs among them.
};

// A block owns a few columns, and holds all their rows in shared memory.
struct BlockPerBatch {
  static constexpr const char* kName = "scatter.block_per_batch";
  uint32_t width = 1;
  int threads = 0;
  int shared_bytes = 0;
};

// Columns are cut into slabs. A block's threads form teams that each cover the block's slab.
struct Slabs {
  int width = 1;  // Elements in a pack. A thread takes one pack of 16 bytes, or a few smaller ones.
  int thread_packs = 1;
  uint32_t packs = 0;  // In a whole row.
  uint32_t team_threads = 1;
  uint32_t teams = 1;
  uint32_t count = 1;
};

// Elements in the widest pack that reducer R has kernels for.
template <typename R, typename T = R::Element>
inline constexpr int kVectorWidth = kIsFloating<T> || (R::kIsSpecialized && sizeof(T) > 1)
                                        ? lesser<int>(kVectorBytes / sizeof(T), R::kMaxElements)
                                        : 1;

template <typename R>
constexpr int packs_per_thread(int width) {
  return lesser(lesser<int>(kVectorBytes / (width * sizeof(typename R::Element)), 4),
                R::kMaxElements / width);
}

// Shared memory for a tile's entries and picks. Large states leave less.
template <typename R>
inline constexpr int kMaxTileBytes = sizeof(typename R::State) > 32 ? 8 << 10 : 16 << 10;

// A block for each slab of each entry, of which there are at most as many as a warp has lanes.
struct FewEntries {
  static constexpr const char* kName = "scatter.few_entries";
  Slabs slabs;
};

// Half sums straight into the output, with a float32 table for the places that many entries name.
struct Sparse {
  static constexpr const char* kName = "scatter.sparse";
  FlatItems items;
  uint32_t slots = 1;
  uint32_t last_place = 0;
  Buffer cut_sum;
  Buffer is_table_used;
  Buffer tickets;
  Buffer keys;
  Buffer sums;
  int64_t bytes = 0;
};

// Half sums of a short index: a block merges the duplicates in one range of it, a thread to an
// entry.
struct ThreadPerEntry {
  static constexpr const char* kName = "scatter.thread_per_entry";
  Slabs slabs;
  uint32_t range = 0;
  uint32_t ranges = 1;
};

// The same for longer ranges, which a block groups by row and reduces as a tile.
struct BlockPerRange {
  static constexpr const char* kName = "scatter.block_per_range";
  Slabs slabs;
  uint32_t range = 0;
  uint32_t ranges = 1;
  uint32_t shards = 1;  // Blocks that share a range, each taking the rows that hash to it.
};

// A sort, then a segmented reduction over equal tiles of entries. It serves every problem.
struct Segmented {
  static constexpr const char* kName = "scatter.sorted";
  Slabs slabs;
  uint32_t tile = 0;
  uint32_t tiles = 0;
  bool slabs_first = true;  // Whether neighbouring blocks share a tile, or else a slab.
  Buffer sorted_list;
  grouping::SortSchedule sort;
  Buffer offsets;
  Buffer picks;
  Buffer carries;
};

// For entries that lie in the order of their rows: a team reads a row's offsets, and walks along
// it.
struct TeamPerRow {
  static constexpr const char* kName = "scatter.team_per_row";
  Slabs slabs;
  Slabs join_slabs;
  int tile_bits = 0;
  uint32_t tiles = 1;
  Buffer cut_list;  // These two stand in for a plan.
  Buffer offsets;
  Buffer carries;
};

// Larger states would need too much workspace.
template <typename R>
inline constexpr bool kHasTeamPerRow =
    kIsFloating<typename R::Element> && sizeof(typename R::State) <= 3 * sizeof(typename R::Value);

struct Schedule {
  std::variant<Atomic, FixedPoint, BlockPerBatch, FewEntries, Sparse, ThreadPerEntry, BlockPerRange,
               Segmented, TeamPerRow>
      kernel;
  int64_t workspace_bytes = 0;
};

// `problem` is one that for_each_part() gave.
Schedule choose(const Problem& problem, const Device& device);

// Whether a sum or mean into zeros is better added to a cleared output with atomics than sorted.
bool wins_by_clearing(Problem problem, const Device& device);

// Whether to gather and weight first and then add with atomics, instead of sorting.
bool wins_by_storing_messages(const Problem& problem, const Device& device);

// The candidates that choose() picks from.
Scratch lay_out_scratch(const Problem& problem, bool has_vector_atomics);
Atomic schedule_atomic(const Problem& problem);
AtomicGrid schedule_grid(const Problem& problem, const FlatItems& items, int state_bytes,
                         const Device& device);
std::optional<Schedule> schedule_fixed_point(const Problem& problem, const Device& device);
std::optional<Schedule> schedule_sparse(const Problem& problem);
FewEntries schedule_few_entries(const Problem& problem);
std::optional<BlockPerBatch> schedule_block_per_batch(const Problem& problem, const Device& device);
ThreadPerEntry schedule_thread_per_entry(const Problem& problem, const Device& device);
BlockPerRange schedule_block_per_range(const Problem& problem, const Device& device);
Slabs cut_for_single_threads(const Problem& problem);
Slabs cut_for_teams(const Problem& problem, const Device& device);
Schedule schedule_segmented(const Problem& problem, const Device& device);
std::optional<Schedule> schedule_team_per_row(const Problem& problem, const Device& device);

void launch(const Problem& problem, const Atomic& schedule, void* workspace, const Device& device);
void launch(const Problem& problem, const FixedPoint& schedule, void* workspace,
            const Device& device);
void launch(const Problem& problem, const FewEntries& schedule, void*, const Device& device);
void launch(const Problem& problem, const Sparse& schedule, void* workspace, const Device& device);
void launch(const Problem& problem, const BlockPerBatch& schedule, void*, const Device& device);
void launch(const Problem& problem, const ThreadPerEntry& schedule, void*, const Device& device);
void launch(const Problem& problem, const BlockPerRange& schedule, void*, const Device& device);
void launch(const Problem& problem, const Segmented& schedule, void* workspace,
            const Device& device);
void launch(const Problem& problem, const TeamPerRow& schedule, void* workspace,
            const Device& device);

}  // namespace fastpw::scatter
