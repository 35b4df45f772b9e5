// Launch shapes of the kernels that take entries as they come.
#include "kernels/scatter/schedule.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/tuning/tuning.h"

namespace fastpw::scatter {
namespace {

// Splits dimension `d` so that `size` of its items come first of all.
void split_to_front(Layout<3>& layout, int d, int64_t size) {
  const Dim<3> dim = layout.take(d);
  layout.insert(d, in_groups_of(size, dim));
  layout.insert(0, {size, dim.stride});
}

}  // namespace

std::optional<BlockPerBatch> schedule_block_per_batch(const Problem& problem,
                                                      const Device& device) {
  const Tuning& tuning = *device.tuning;
  const int64_t row = std::max(problem.row_elements(kOut), problem.row_elements(kSource));
  const int64_t column_bytes = problem.rows * wide_size_of(problem.dtype);
  const int64_t most = std::min<int64_t>(kMaxBatchColumns, device.shared_bytes / column_bytes);
  // The kernel's offsets have 32 bits, and those of the columns take one of them.
  if (row > most || problem.weight || problem.addressing.is_windowed() ||
      problem.addressing.has_gaps ||
      std::max(problem.rows * problem.row_stride[kOut],
               problem.entries * problem.row_stride[kSource]) > kLaunchCount)
    return std::nullopt;
  const int64_t fewest_blocks =
      device.multiprocessors * tuning.block_per_batch_min_busy_percent / 100;
  const int64_t affordable = problem.columns.count() / std::max<int64_t>(fewest_blocks, 1);
  const bool is_large = problem.source_bytes() >= tuning.block_per_batch_min_bytes;
  const bool wins =
      affordable >= row && (is_large || is_half(problem.dtype)) &&
      problem.entries >= std::max(tuning.block_per_batch_min_entries, problem.rows / 2);
  if (!device.takes(BlockPerBatch::kName, wins)) return std::nullopt;

  const int64_t width = std::clamp(affordable, row, most) / row * row;
  const int64_t threads =
      std::max(round_up(ceil_div(problem.entries, kAtomicItems), kWarpSize), width * kWarpSize);
  const bool shares_sm = problem.columns.count() / width > device.multiprocessors &&
                         width * column_bytes <= tuning.table_bytes_for_two_blocks;
  return BlockPerBatch{
      static_cast<uint32_t>(width),
      static_cast<int>(std::min<int64_t>(threads, kMaxBlockThreads / (shares_sm ? 2 : 1))),
      static_cast<int>(width * column_bytes)};
}

Scratch lay_out_scratch(const Problem& problem, bool has_vector_atomics) {
  Scratch scratch{.problem = problem};
  scratch.problem.out = nullptr;  // As aligned as the workspace will be.
  Layout<3>& columns = scratch.problem.columns;
  int inner = columns.find([&](const Dim<3>& dim) {
    return dim.stride[kOut] >= problem.row_stride[kOut] ||
           (dim.stride[kSource] >= problem.row_stride[kSource] && problem.row_stride[kSource] != 0);
  });
  // A row with no columns of its own gets a sector's worth from the batch, for vector atomics.
  if (const int64_t size = columns[0].size; inner == 0 && (size % kAtomicWidth == 0 || size == 3)) {
    split_to_front(columns, 0, size == 3 ? 3 : std::gcd(size, 2 * kAtomicWidth));
    inner = 1;
  }
  const auto add = [&](int64_t size, int64_t& stride, bool padded) {
    scratch.cells.append({size, {stride, scratch.elements}});
    stride = scratch.elements;
    scratch.elements *= padded ? kAtomicWidth : size;
  };
  for (int d = 0; d <= columns.rank(); ++d) {
    if (d == inner) add(problem.rows, scratch.problem.row_stride[kOut], false);
    if (d == columns.rank()) break;
    Dim<3>& dim = columns.dims()[d];
    add(dim.size, dim.stride[kOut], has_vector_atomics && d == 0 && inner > 0 && dim.size == 3);
  }
  scratch.cells.coalesce();
  return scratch;
}

Atomic schedule_atomic(const Problem& problem) {
  const Dim<3> row = problem.columns[0];
  const bool padded = is_half(problem.dtype) && row.size == 3 && row.stride[kOut] == 1;
  const bool in_float32 = is_half(problem.dtype) || problem.dtype == DType::kF32;
  if (problem.reduction != Reduction::kSum ||
      (problem.weight && problem.pack_width({kVectorBytes}) == 1) ||
      (!padded && !(in_float32 && problem.fits_packs(kOut, kAtomicWidth))))
    return {FlatItems(problem, 1, kSource)};
  Atomic atomic{.items = FlatItems(problem, kAtomicWidth, kSource),
                .filled = padded ? 3 : kAtomicWidth};
  if (!problem.fits_packs(kSource, kAtomicWidth)) atomic.source_step = row.stride[kSource];
  // Where lanes would run along the entries, let pairs of them fill a sector of the output.
  FlatItems& items = atomic.items;
  const int packs =
      items.layout.find([](const Dim<3>& dim) { return dim.stride[kOut] == kAtomicWidth; });
  if (items.entry_dim == 0 && items.layout[packs].size % 2 == 0) {
    split_to_front(items.layout, packs, 2);
    items.entry_dim = 1;
  }
  return atomic;
}

std::optional<Schedule> schedule_fixed_point(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  if (!is_floating(problem.dtype) || problem.dtype == DType::kF64 || problem.weight ||
      problem.addressing.is_windowed() || problem.columns.count() > tuning.fixed_point_max_columns)
    return std::nullopt;
  const Scratch scratch = lay_out_scratch(problem, /*has_vector_atomics=*/false);
  FixedPoint schedule{
      .atomic = {.items = FlatItems(scratch.problem, 1, kSource), .scratch = scratch}};
  WorkspaceLayout workspace;
  workspace.reserve(scratch.elements * int64_t{sizeof(int64_t)});
  schedule.fine = workspace.reserve(scratch.elements * int64_t{sizeof(int64_t)});
  schedule.outlier_tops = workspace.reserve(scratch.elements * int64_t{sizeof(int)});
  schedule.flags = workspace.reserve(problem.entries);
  schedule.top = workspace.reserve(sizeof(int));
  schedule.outliers = workspace.reserve(scratch.elements * int64_t{sizeof(int64_t)});
  if (problem.entries > tuning.fixed_point_many_entries) schedule.entries_per_thread = kVectorBytes;
  // Positions have to count from the first entry, so there can be only one launch.
  if (!fits_one_launch(schedule.atomic.items.layout, 3) || scratch.elements > kLaunchCount)
    return std::nullopt;
  return Schedule{schedule, workspace.bytes()};
}

AtomicGrid schedule_grid(const Problem& problem, const FlatItems& items, int state_bytes,
                         const Device& device) {
  const Tuning& tuning = *device.tuning;
  AtomicGrid grid;
  const int64_t count = items.layout.count();
  const int64_t row_items = items.row_items();
  grid.row_items = row_items;

  const int64_t reach = (problem.rows - 1) * problem.row_stride[kOut] + items.layout.span(kOut);
  const bool is_crowded =
      problem.entries >= tuning.crowded_entries_per_row * problem.rows && row_items < kWarpSize / 4;
  if (count / row_items <
          (is_crowded ? tuning.table_min_crowded_entries : tuning.table_min_entries) ||
      reach / items.width > kLaunchCount) {
    grid.span_items = grid.threads * (count < tuning.atomic_few_items ? 1 : kAtomicItems);
    grid.blocks = ceil_div(count, grid.span_items);
    return grid;
  }

  const int64_t slot_bytes = 4 + (int64_t{items.width} * state_bytes);
  const int64_t batch_items = std::min(row_items * problem.entries, count);
  const int64_t batch_slots = ceil_div(problem.rows * problem.row_stride[kOut], items.width);
  const int64_t batches = ceil_div(count, batch_items);
  // A table that can hold whole batches pays if their rows are met more than once.
  const bool holds_batch = batch_slots * slot_bytes <= device.shared_bytes &&
                           std::min(batch_items, count / device.multiprocessors) >= batch_slots;
  const bool alone = holds_batch && batch_slots * slot_bytes > tuning.table_bytes_for_two_blocks;
  grid.threads = kMaxBlockThreads / (alone ? 1 : 2);
  const int64_t blocks = std::min<int64_t>(int64_t{device.multiprocessors} * (alone ? 1 : 2),
                                           ceil_div(count, grid.threads));
  const int64_t slots = tuning.table_bytes / slot_bytes;
  grid.slots = std::min({slots, tuning.table_hot_rows * row_items, ceil_div(count, blocks)});
  // Batches go a few at a time, so that their rows stay in L2.
  const int64_t together = std::max(
      device.l2_bytes / tuning.table_l2_shares / std::max<int64_t>(batch_slots * slot_bytes, 1),
      ceil_div(blocks * tuning.table_min_block_items, batch_items));
  grid.span_items = std::min(together * batch_items, count);
  grid.blocks_per_span = blocks;
  if (holds_batch) {
    const int64_t held = std::clamp<int64_t>(slots / batch_slots, 1, ceil_div(batches, 4 * blocks));
    grid.span_items = held * batch_items;
    grid.blocks_per_span = std::max<int64_t>(blocks / batches, 1);
    const int64_t revisits = batch_items / grid.blocks_per_span / batch_slots;
    const int64_t copies = std::min(2 * slots / (held * batch_slots), revisits / 4);
    grid.copies = std::bit_floor(static_cast<uint32_t>(std::clamp<int64_t>(copies, 1, kWarpSize)));
    grid.slots = held * batch_slots * grid.copies;
  }
  grid.blocks = ceil_div(count, grid.span_items) * grid.blocks_per_span;
  const Dim<3> entries = items.layout[items.entry_dim];
  if (entries.stride[FlatItems::kEntry] == 1 && count == entries.size * row_items &&
      count >= tuning.run_min_items)
    grid.run_entries = entries.size;
  return grid;
}

}  // namespace fastpw::scatter
