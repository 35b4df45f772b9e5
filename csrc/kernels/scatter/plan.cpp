#include "kernels/scatter/plan.h"

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <numeric>

namespace fastpw::scatter {
namespace {

// Thresholds, measured on an H100.

// Up to this many bytes of sums in a row, atomics cost less than sorting the index.
constexpr int64_t kNarrowRowBytes = 64;
// Up to this many bytes of source, one launch beats the sort's fixed cost.
constexpr int64_t kSmallSourceBytes = 32 << 20;
constexpr int64_t kLocalSourceBytes = 24 << 20;
// Two ranges leave so few atomics that the size of the source does not matter.
constexpr int64_t kLocalAnyWidthEntries = int64_t{2} * kMaxRange;
// Half sums get float32 scratch for the whole output when it is this small beside the input.
constexpr int64_t kScratchBytesPerEntry = 32;
constexpr int64_t kSourceBytesPerScratchByte = 4;

// Terms this narrow take less time and memory to store than their index takes to sort.
constexpr int64_t kStoredTermBytes = 16;

constexpr int64_t kFewBlocksEntries = 1 << 15;

constexpr int64_t kSlabBytes = 512;
constexpr int64_t kMinGatheredSlabBytes = 256;
constexpr int64_t kSumBlocksPerMultiprocessor = 12;
constexpr int64_t kMinChunk = 8;
constexpr int64_t kMaxChunk = 64;

constexpr int64_t kMinRange = 2048;
constexpr int64_t kLocalBlocksPerMultiprocessor = 3;

constexpr int64_t kTableMinItems = 1 << 17;
constexpr int64_t kTableBytes = 32 << 10;
constexpr int64_t kTableThreads = 512;
// A block with a larger table has its multiprocessor to itself, and so gets twice the threads.
constexpr int64_t kSharedTableBytes = 96 << 10;

// A gather that revisits wide rows which L2 cannot keep goes in the order of the rows.
constexpr int64_t kSortedGatherRowBytes = 256;
constexpr int64_t kSortedGatherRevisits = 3;
constexpr int64_t kRepeatMinPacks = 32;
constexpr int64_t kRepeatMinBatch = 8;
constexpr int64_t kRepeatMinItems = 1 << 20;

bool fits_packs(const Problem& problem, int k, const void* data, int64_t width) {
  const Layout<3>& columns = problem.columns;
  return columns[0].stride[k] == 1 && columns[0].size % width == 0 &&
         problem.row_stride[k] % width == 0 && columns.strides_divide(k, width, 1) &&
         is_aligned(data, width * size_of(problem.dtype));
}

// The most elements that every operand can move at once, among packs of the given sizes.
int pack_width(const Problem& problem, std::initializer_list<int> pack_bytes) {
  for (const int bytes : pack_bytes) {
    const int width = bytes / size_of(problem.dtype);
    const bool one_weight = problem.columns[0].stride[kWeight] == 0;
    if (width > 1 && fits_packs(problem, kOut, problem.out, width) &&
        fits_packs(problem, kSource, problem.source, width) &&
        (one_weight || fits_packs(problem, kWeight, problem.weight, width))) {
      return width;
    }
  }
  return 1;
}

// Elements of one entry that lie closer together in operand `k` than its entries do.
int64_t row_elements(const Problem& problem, int k) {
  int64_t count = 1;
  for (const auto& dim : problem.columns.dims()) {
    if (dim.stride[k] < problem.row_stride[k] || problem.row_stride[k] == 0) count *= dim.size;
  }
  return count;
}

int64_t row_elements(const Problem& problem) {
  return std::min(row_elements(problem, kOut), row_elements(problem, kSource));
}

// Whether several entries of the source share the sectors that any one of them is read from.
bool shares_sectors(const Problem& problem) {
  return row_elements(problem) * size_of(problem.dtype) < int64_t{2} * kSectorBytes;
}

Slabs plan_slabs(const Problem& problem, const Device& device) {
  Slabs slabs;
  if (size_of(problem.dtype) > 1) slabs.width = pack_width(problem, {kVectorBytes, 4});
  const int pack_bytes = slabs.width * size_of(problem.dtype);
  slabs.packs = problem.columns.count() / slabs.width;
  const uint32_t lanes = ceil_div(slabs.packs, packs_per_lane(pack_bytes));
  int64_t slab_bytes = kSlabBytes;
  if (problem.gather.data && problem.entries >= kSortedGatherRevisits * problem.gather.limit) {
    // Gathered rows come from L2 if a slab of the whole source fits there.
    const int64_t fits = device.l2_bytes / std::max<int64_t>(problem.gather.limit, 1);
    if (fits >= kMinGatheredSlabBytes)
      slab_bytes = std::min<int64_t>(std::bit_floor<uint64_t>(fits), kSlabBytes);
  }
  int64_t most = slab_bytes / kVectorBytes;
  if (shares_sectors(problem) && row_elements(problem) < problem.columns.count()) {
    // A slab of all entries should stay in L2 until the rest of each sector has been used.
    const int64_t lane_bytes =
        std::max<int64_t>(problem.entries, 1) * pack_bytes * packs_per_lane(pack_bytes);
    most = std::clamp<int64_t>(device.l2_bytes / 4 / lane_bytes, 1, most);
  }
  slabs.count = ceil_div(lanes, most);
  slabs.lanes = ceil_div(lanes, slabs.count);
  slabs.groups = kSumThreads / slabs.lanes;
  return slabs;
}

int64_t scratch_bytes(const Problem& problem) {
  return plan_scratch(problem, nullptr).elements * int64_t{sizeof(float)};
}

Kernel choose_kernel(const Problem& problem) {
  if (problem.result != Result::kAdd) return Kernel::kSorted;
  if (problem.deterministic && is_floating(problem.dtype)) return Kernel::kSorted;
  const bool narrow = row_elements(problem) * wide_size_of(problem.dtype) <= kNarrowRowBytes;
  if (!is_half(problem.dtype)) {
    // Atomics on less than a word are loops, worth it only where the launch is all that counts.
    const int64_t small = size_of(problem.dtype) < 4 ? kSmallSourceBytes / 32 : kSmallSourceBytes;
    return narrow || problem.source_bytes() <= small ? Kernel::kAtomic : Kernel::kSorted;
  }
  const int64_t allowed = std::max(problem.entries * kScratchBytesPerEntry,
                                   problem.source_bytes() / kSourceBytesPerScratchByte);
  const bool suits_scratch = narrow && scratch_bytes(problem) <= std::min(allowed, kLaunchCount);
  // Half atomics that are not even pairs are loops, which several ranges would fight over.
  const bool would_loop = problem.entries > kMaxRange && pack_width(problem, {4}) == 1;
  const bool is_short =
      problem.entries <= int64_t{kMaxRanges} * kMaxRange && problem.index.limit == problem.rows &&
      (problem.source_bytes() <= kLocalSourceBytes || problem.entries <= kLocalAnyWidthEntries);
  if (is_short && !(would_loop && suits_scratch)) return Kernel::kLocal;
  return suits_scratch ? Kernel::kAtomic : Kernel::kSorted;
}

// Puts the entries among the packs, where the side that is not indexed has them.
FlatItems flatten(const Problem& problem, int width, int direct) {
  FlatItems items{.width = width, .layout = in_packs(problem.columns, width), .filled = width};
  Dim<3> entries{problem.entries, {}};
  entries.stride[direct] = problem.row_stride[direct];
  entries.stride[kPosition] = problem.index.stride;
  const int guide = problem.row_stride[direct] == 0 ? kOut + kSource - direct : direct;
  items.layout.sort_by([&](const Dim<3>& dim) { return dim.stride[guide]; });
  items.entry_dim = items.layout.find(
      [&](const Dim<3>& dim) { return dim.stride[guide] >= problem.row_stride[guide]; });
  items.layout.insert(items.entry_dim, entries);
  return items;
}

// Splits dimension `d` so that `size` of its items come first of all.
void split_to_front(Layout<3>& layout, int d, int64_t size) {
  const Dim<3> dim = layout.take(d);
  layout.insert(d, in_groups_of(size, dim));
  layout.insert(0, {size, dim.stride});
}

}  // namespace

const char* name_of(Kernel kernel) {
  if (kernel == Kernel::kAtomic) return "scatter.atomic";
  return kernel == Kernel::kLocal ? "scatter.local" : "scatter.sorted";
}

bool prefers_stored_terms(const Problem& problem) {
  return problem.result == Result::kSum && !problem.sorted && !problem.deterministic &&
         !is_half(problem.dtype) && problem.entries > 0 &&
         problem.columns.count() * size_of(problem.dtype) <= kStoredTermBytes;
}

Layout<3> in_packs(Layout<3> columns, int width) {
  columns.insert(0, in_groups_of(width, columns.take(0)));
  return columns;
}

Plan choose(const Problem& problem, const Device& device) {
  Plan plan{choose_kernel(problem)};
  if (plan.kernel == Kernel::kAtomic && is_half(problem.dtype)) {
    plan.workspace_bytes = aligned_bytes(scratch_bytes(problem));
  } else if (plan.kernel == Kernel::kSorted) {
    const SumPlan sum = plan_sum(problem, device);
    plan.workspace_bytes = sum.carry_bytes + sum.pick_bytes;
    if (problem.result == Result::kMean) plan.workspace_bytes += aligned_bytes(problem.rows * 4);
    if (!problem.sorted) {
      plan.workspace_bytes += sorted_list_bytes(problem) + plan_sort(problem, device).scratch_bytes;
    }
  }
  return plan;
}

SortPlan plan_sort(const Problem& problem, const Device& device) {
  SortPlan plan;
  // kOtherWindow must sort after the last row, which takes room for one more.
  const uint64_t largest_row = problem.rows - (problem.rows == problem.index.limit ? 1 : 0);
  const int bits = std::clamp(static_cast<int>(std::bit_width(largest_row)), 1, 32);
  plan.passes = ceil_div(bits, kDigitBits);
  plan.digit_bits = ceil_div(bits, plan.passes);

  const int64_t entries = std::max<int64_t>(problem.entries, 1);
  const int64_t blocks = entries <= kFewBlocksEntries
                             ? kFewSortBlocks
                             : std::min(device.multiprocessors, kMaxSortBlocks);
  const int most = *std::prev(std::ranges::upper_bound(
      kSortItems, (device.shared_bytes - kSortStaticBytes) / kSortItemBytes));
  const int64_t share = ceil_div(entries, std::min<int64_t>(blocks, device.multiprocessors));
  const int64_t tiles = ceil_div(share, most * kSortThreads);
  plan.items = *std::ranges::lower_bound(kSortItems, ceil_div(share, tiles * kSortThreads));
  plan.per_block = tiles * plan.items * kSortThreads;
  plan.blocks = ceil_div(entries, plan.per_block);
  if (tiles > 1) plan.spare_bytes = aligned_bytes(entries * int64_t{sizeof(Entry)});
  // Counts per digit and block, totals per digit, and a flag per block.
  plan.scratch_bytes =
      plan.spare_bytes + aligned_bytes((((plan.blocks + 1) << kDigitBits) + plan.blocks) * 4LL);
  return plan;
}

SumPlan plan_sum(const Problem& problem, const Device& device) {
  SumPlan plan{plan_slabs(problem, device)};
  const int64_t groups = plan.slabs.groups;
  const int64_t blocks = kSumBlocksPerMultiprocessor * device.multiprocessors;
  const int64_t chunk = std::clamp(
      round_up(problem.entries * plan.slabs.count / blocks / groups, 4), kMinChunk, kMaxChunk);
  plan.tile = std::min(chunk, kMaxTile / groups) * groups;
  plan.tiles = ceil_div(problem.entries, plan.tile);
  // Slab by slab, whatever is read again (gathered rows, or sectors that entries share) stays in
  // L2.
  plan.slabs_first = !problem.gather.data && !shares_sectors(problem);
  if (problem.gather.data || problem.has_weight_per_entry()) {
    plan.pick_bytes = aligned_bytes(problem.entries * 2 * wide_size_of(problem.dtype));
  }
  plan.carry_bytes =
      aligned_bytes(problem.columns.count() * plan.tiles * 2 * wide_size_of(problem.dtype));
  return plan;
}

LocalPlan plan_local(const Problem& problem, const Device& device) {
  LocalPlan plan{plan_slabs(problem, device)};
  const int64_t least = problem.source_bytes() > kLocalSourceBytes ? kMaxRange : kMinRange;
  plan.range = std::min(problem.entries, std::max(least, ceil_div(problem.entries, kMaxRanges)));
  plan.ranges = ceil_div(problem.entries, plan.range);
  const int64_t blocks = kLocalBlocksPerMultiprocessor * device.multiprocessors;
  plan.classes = std::clamp<int64_t>(blocks / (int64_t{plan.ranges} * plan.slabs.count), 1,
                                     ceil_div(plan.range, plan.slabs.groups));
  return plan;
}

Scratch plan_scratch(const Problem& problem, void* memory) {
  Scratch scratch{.problem = problem};
  scratch.problem.out = memory;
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
    add(dim.size, dim.stride[kOut], d == 0 && inner > 0 && dim.size == 3);
  }
  scratch.cells.coalesce();
  return scratch;
}

FlatItems flatten_scatter(const Problem& problem) {
  const Dim<3> row = problem.columns[0];
  const bool padded = is_half(problem.dtype) && row.size == 3 && row.stride[kOut] == 1;
  const bool in_float32 = is_half(problem.dtype) || problem.dtype == DType::kF32;
  if (!padded && !(in_float32 && fits_packs(problem, kOut, problem.out, kAtomicWidth))) {
    return flatten(problem, 1, kSource);
  }
  FlatItems items = flatten(problem, kAtomicWidth, kSource);
  items.filled = padded ? 3 : kAtomicWidth;
  if (!fits_packs(problem, kSource, problem.source, kAtomicWidth))
    items.source_step = row.stride[kSource];
  // Where lanes would run along the entries, let pairs of them fill a sector of the output.
  const int packs =
      items.layout.find([](const Dim<3>& dim) { return dim.stride[kOut] == kAtomicWidth; });
  if (items.entry_dim == 0 && items.layout[packs].size % 2 == 0) {
    split_to_front(items.layout, packs, 2);
    items.entry_dim = 1;
  }
  return items;
}

int64_t gather_workspace_bytes(const Problem& problem, const Device& device) {
  const int64_t row_bytes = row_elements(problem) * size_of(problem.dtype);
  const bool sorts = row_bytes >= kSortedGatherRowBytes && problem.entries <= kLaunchCount &&
                     problem.entries >= kSortedGatherRevisits * problem.rows &&
                     problem.rows * row_bytes > device.l2_bytes;
  return sorts ? sorted_list_bytes(problem) + plan_sort(problem, device).scratch_bytes : 0;
}

FlatItems flatten_gather(const Problem& problem) {
  FlatItems items = flatten(problem, pack_width(problem, {kVectorBytes, 8, 4, 2}), kOut);
  const int64_t pack_bytes = int64_t{items.width} * size_of(problem.dtype);
  if (problem.sorted) {
    // The entries' places in the output come from the list.
    Dim<3>& entries = items.layout.dims()[items.entry_dim];
    entries.stride[kOut] = 0;
    entries.stride[kPosition] = 1;
  }
  // Small packs are too many to look the index up for each: repeat along a long row, or the batch.
  const bool long_rows = items.entry_dim > 0 && items.layout[0].size >= kRepeatMinPacks;
  const int d = long_rows ? 0 : items.entry_dim + 1;
  const Dim<3> dim = items.layout[d];
  if (pack_bytes <= 4 && dim.size >= (long_rows ? kRepeats : kRepeatMinBatch) &&
      items.layout.count() >= kRepeatMinItems &&
      dim.size * std::max(dim.stride[kOut], dim.stride[kSource]) <= kLaunchCount) {
    const int64_t step = ceil_div(dim.size, kRepeats);
    items.layout.dims()[d].size = step;
    for (const int k : {kOut, kSource}) {
      items.repeat_step.at(k) = step * dim.stride.at(k);
      items.last_repeat.at(k) = (dim.size - step) * dim.stride.at(k);
    }
  }
  return items;
}

AtomicPlan plan_atomic(const Problem& problem, const FlatItems& items, const Device& device) {
  AtomicPlan plan;
  const int64_t count = items.layout.count();
  int64_t row_items = 1;
  for (int d = 0; d < items.entry_dim; ++d) row_items *= items.layout[d].size;
  plan.row_items = row_items;

  const int64_t reach = (problem.rows - 1) * problem.row_stride[kOut] + items.layout.span(kOut);
  if (count < kTableMinItems || reach / items.width > kLaunchCount) {
    // Few items get a thread each, since their time is all latency.
    plan.period = plan.threads * (count < kTableMinItems ? 1 : kAtomicItems);
    plan.blocks = ceil_div(count, plan.period);
    return plan;
  }

  const int64_t slot_bytes = 4 + (int64_t{items.width} * wide_size_of(problem.dtype));
  const int64_t batch_items = std::min(row_items * problem.entries, count);
  const int64_t batch_slots = ceil_div(problem.rows * problem.row_stride[kOut], items.width);
  const int64_t batches = ceil_div(count, batch_items);
  // A table that can hold whole batches pays if their rows are met more than once.
  const bool holds_batch = batch_slots * slot_bytes <= device.shared_bytes &&
                           std::min(batch_items, count / device.multiprocessors) >= batch_slots;
  const bool alone = holds_batch && batch_slots * slot_bytes > kSharedTableBytes;
  plan.threads = kTableThreads * (alone ? 2 : 1);
  const int64_t blocks = std::min<int64_t>(int64_t{device.multiprocessors} * (alone ? 1 : 2),
                                           ceil_div(count, plan.threads));
  const int64_t slots = kTableBytes / slot_bytes;
  plan.slots = std::min(slots, ceil_div(count, blocks));
  plan.period = count;
  plan.splits = blocks;
  if (holds_batch) {
    const int64_t held = std::clamp<int64_t>(slots / batch_slots, 1, ceil_div(batches, 4 * blocks));
    plan.period = held * batch_items;
    plan.splits = std::max<int64_t>(blocks / batches, 1);
    const int64_t revisits = batch_items / plan.splits / batch_slots;
    const int64_t copies = std::min(2 * slots / (held * batch_slots), revisits / 4);
    plan.copies = std::bit_floor(static_cast<uint32_t>(std::clamp<int64_t>(copies, 1, kWarpSize)));
    plan.slots = held * batch_slots * plan.copies;
  }
  plan.blocks = ceil_div(count, plan.period) * plan.splits;
  return plan;
}

}  // namespace fastpw::scatter
