#include "kernels/grouping/schedule.h"

#include <algorithm>
#include <bit>

#include "kernels/tuning/tuning.h"

namespace fastpw::grouping {
namespace {

int items_per_thread(int64_t entries, const Device& device) {
  const Tuning& tuning = *device.tuning;
  const auto at_least = [](int64_t count) {
    return *std::lower_bound(kSortItems.begin(), kSortItems.end() - 1,
                             ceil_div(count, kSortThreads));
  };
  const auto fitting = [](int64_t bytes) {
    return *std::prev(std::upper_bound(kSortItems.begin() + 1, kSortItems.end(),
                                       (bytes - kSortStaticBytes) / kSortItemBytes));
  };
  if (entries <= tuning.sort_one_block_entries)
    return std::min(at_least(entries), fitting(device.shared_bytes));
  // Equal waves of blocks, so that the last one is not nearly empty.
  const int64_t blocks = tuning.sort_blocks_per_sm * device.multiprocessors;
  const int64_t most = fitting(device.shared_bytes / tuning.sort_blocks_per_sm);
  return at_least(ceil_div(entries, blocks * ceil_div(entries, blocks * most * kSortThreads)));
}

}  // namespace

SortSchedule schedule_sort(const Addressing& addressing, int64_t entries, const Device& device,
                           WorkspaceLayout& workspace) {
  // kOtherWindow must sort after the last row, which takes room for one more.
  const uint32_t largest = addressing.window_rows - (addressing.is_windowed() ? 0 : 1);
  const int bits = std::max(static_cast<int>(std::bit_width(largest)), 1);
  SortSchedule schedule{.entries = static_cast<uint32_t>(entries),
                        .passes = ceil_div(bits, kDigitBits),
                        .items = items_per_thread(entries, device)};
  schedule.digit_bits = ceil_div(bits, schedule.passes);
  schedule.tiles = ceil_div(entries, schedule.items * kSortThreads);
  if (schedule.tiles <= 1) return schedule;
  if (schedule.passes > 1)
    schedule.spare_list = workspace.reserve(entries * int64_t{sizeof(Entry)});
  constexpr int64_t kCountBytes = sizeof(uint32_t);
  const int64_t counts = ((1 << schedule.digit_bits) + 1) * (schedule.tiles + 1LL);
  schedule.counts = workspace.reserve(counts * kCountBytes);
  schedule.descents = {schedule.counts.offset + ((counts - 1) * kCountBytes)};
  return schedule;
}

}  // namespace fastpw::grouping
