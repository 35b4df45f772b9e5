#include "kernels/gather/schedule.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/tuning/tuning.h"

namespace fastpw::gather {
namespace {

std::optional<BlockPerBatch> schedule_block_per_batch(const Problem& problem,
                                                      const Device& device) {
  const Tuning& tuning = *device.tuning;
  const int64_t width = problem.row_elements(kOut);
  const int64_t row_bytes = width * size_of(problem.dtype);
  const int64_t table_bytes = problem.rows * row_bytes;
  if (row_bytes >= kSectorBytes || width != problem.row_elements(kSource) ||
      table_bytes > device.shared_bytes || problem.columns.rank() > kLaunchRank ||
      problem.addressing.joined != 0 || problem.assigns)
    return std::nullopt;
  // The kernel's offsets have 32 bits.
  for (const auto& [k, length] : {std::pair(kOut, problem.entries), {kSource, problem.rows}}) {
    if (problem.columns.span(k) + (length * problem.row_stride.at(k)) > kLaunchCount)
      return std::nullopt;
  }
  const int64_t batches = problem.columns.count() / width;
  const bool wins =
      batches * 100 >= device.multiprocessors * tuning.block_per_batch_min_busy_percent &&
      problem.entries >= problem.rows && table_bytes >= tuning.gather_batch_min_bytes &&
      problem.pack_width({kVectorBytes}) == 1;
  if (!device.takes(BlockPerBatch::kName, wins)) return std::nullopt;
  // Whole warps of rows, so that stores fill sectors.
  const int64_t threads = kMaxBlockThreads / width / kWarpSize * kWarpSize * width;
  return BlockPerBatch{static_cast<uint32_t>(width), static_cast<int>(threads),
                       static_cast<int>(table_bytes)};
}

bool wins_by_sorting(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  const int64_t row_bytes = problem.row_elements() * size_of(problem.dtype);
  const int64_t percent =
      problem.planned ? tuning.planned_gather_l2_percent : tuning.sorted_gather_l2_percent;
  return !problem.assigns && row_bytes >= tuning.sorted_gather_row_bytes &&
         problem.entries <= kLaunchCount && problem.entries >= tuning.min_revisits * problem.rows &&
         problem.rows * row_bytes > device.l2_bytes * percent / 100;
}

// Small packs are too many to look the index up for each: repeat along a long row, or the batch.
void repeat_small_packs(Copy& copy, int element_bytes, const Tuning& tuning) {
  FlatItems& items = copy.items;
  const bool long_rows = items.entry_dim > 0 && items.layout[0].size >= tuning.repeat_min_packs;
  const int d = long_rows ? 0 : items.entry_dim + 1;
  const Dim<3> dim = items.layout[d];
  if (items.width * element_bytes > 4 ||
      dim.size < (long_rows ? kRepeats : tuning.repeat_min_batch) ||
      items.layout.count() < tuning.repeat_min_items ||
      dim.size * std::max(dim.stride[kOut], dim.stride[kSource]) > kLaunchCount)
    return;
  const int64_t step = ceil_div(dim.size, kRepeats);
  items.layout.dims()[d].size = step;
  for (const int k : {kOut, kSource}) {
    copy.repeat_step.at(k) = step * dim.stride.at(k);
    copy.last_repeat.at(k) = (dim.size - step) * dim.stride.at(k);
  }
}

}  // namespace

Schedule choose(const Problem& problem, const Device& device) {
  if (const auto batches = schedule_block_per_batch(problem, device)) return {*batches};
  Copy copy{FlatItems(problem, problem.pack_width({kVectorBytes, 8, 4, 2}),
                      problem.assigns ? kSource : kOut)};
  WorkspaceLayout workspace;
  copy.is_by_row = wins_by_sorting(problem, device);
  // Then the entries' places in the output come from the list.
  if (copy.is_by_row) copy.items.layout.dims()[copy.items.entry_dim].stride[kOut] = 0;
  if (copy.is_by_row && !problem.planned) {
    copy.sorted_list = workspace.reserve(problem.entries * int64_t{sizeof(Entry)});
    copy.sort = grouping::schedule_sort(problem.addressing, problem.entries, device, workspace);
  }
  repeat_small_packs(copy, size_of(problem.dtype), *device.tuning);
  return {copy, workspace.bytes()};
}

}  // namespace fastpw::gather
