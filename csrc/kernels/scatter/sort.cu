// A stable radix sort of an index's entries by row, in one cooperative launch.
//
// cub::DeviceRadixSort would need a launch to make its keys and several more of its own, takes
// three passes where 9-bit digits take two, and cannot skip an index that is sorted already unless
// the host waits to learn that.
#include <cooperative_groups.h>

#include <cub/block/block_radix_rank.cuh>
#include <cub/block/block_scan.cuh>

#include "kernels/scatter/ops.h"

namespace fastpw::scatter {
namespace {

constexpr int kDigits = 1 << kDigitBits;
constexpr int kItems = kSortTile / kSortThreads;
constexpr int kWarps = kSortThreads / kWarpSize;
static_assert(kDigits == kSortThreads, "each thread keeps the books of one digit");

using Rank = cub::BlockRadixRankMatch<kSortThreads, kDigitBits, false>;
using Scan = cub::BlockScan<uint32_t, kSortThreads>;

struct SortArgs {
  Index index;
  int64_t first_row;
  uint32_t rows;
  uint32_t entries;
  SortPlan plan;
  Entry* lists[2];   // The result is in the first.
  uint32_t* counts;  // [block][digit], then a row of totals.
  uint32_t* unsorted;
};

struct Shared {
  union {
    Rank::TempStorage rank;
    Scan::TempStorage scan;
    Entry tile[kSortTile];
    uint32_t sums[kWarps][kWarpSize];
  };
  uint32_t per_digit[kDigits + 1];
};

class Pass {
 public:
  __device__ Pass(const SortArgs& args, int number, Shared& shared)
      : args_(args),
        shared_(shared),
        from_(number == 0 ? nullptr : args.lists[(args.plan.passes - number) % 2]),
        to_(args.lists[(args.plan.passes - number - 1) % 2]),
        shift_(number * args.plan.digit_bits),
        mask_((1U << args.plan.digit_bits) - 1),
        begin_(blockIdx.x * args.plan.per_block),
        end_(lesser(begin_ + args.plan.per_block, args.entries)) {}

  // The name is what cub::BlockRadixRankMatch calls.
  __device__ uint32_t Digit(uint32_t row) const { return row >> shift_ & mask_; }

  // Counts the block's digits and, in the first pass, notes whether its entries are in order.
  __device__ void count() const {
    shared_.per_digit[threadIdx.x] = 0;
    __syncthreads();
    bool unsorted = false;
    for (uint32_t tile = begin_; tile < end_; tile += kSortTile) {
      const uint32_t first = first_item(tile);
      const bool follows = !from_ && first > 0 && first < end_ && lane() == 0;
      const int64_t before = follows ? args_.index.load((first - 1) * args_.index.stride) : 0;
      Entry entries[kItems];
      load(tile, entries);
      uint32_t last = follows ? row_of(before) : 0;
      FASTPW_UNROLL
      for (int i = 0; i < kItems; ++i) {
        const uint32_t row = entries[i].row;
        if (first + i * kWarpSize < end_) atomicAdd(&shared_.per_digit[Digit(row)], 1U);
        if (!from_) {
          const uint32_t left = __shfl_sync(~0U, row, lane() - 1);
          unsorted |= row < (lane() == 0 ? last : left);
          last = left;
        }
      }
    }
    unsorted = __syncthreads_or(unsorted);
    args_.counts[blockIdx.x * kDigits + threadIdx.x] = shared_.per_digit[threadIdx.x];
    if (!from_ && threadIdx.x == 0) args_.unsorted[blockIdx.x] = unsorted;
  }

  // Turns each digit's counts into sums over the blocks before. A block takes 32 digits at a time.
  __device__ void scan() const {
    const uint32_t warp = threadIdx.x / kWarpSize;
    const uint32_t share = ceil_div(gridDim.x, kWarps);
    const uint32_t first = lesser(warp * share, gridDim.x);
    const uint32_t end = lesser(first + share, gridDim.x);
    for (uint32_t base = blockIdx.x * kWarpSize; base <= mask_; base += gridDim.x * kWarpSize) {
      uint32_t* counts = args_.counts + base + lane();
      uint32_t sum = 0;
#pragma unroll 16
      for (uint32_t block = first; block < end; ++block) sum += counts[block * kDigits];
      shared_.sums[warp][lane()] = sum;
      __syncthreads();
      sum = 0;
      for (uint32_t w = 0; w < warp; ++w) sum += shared_.sums[w][lane()];
#pragma unroll 4
      for (uint32_t block = first; block < end; ++block) {
        const uint32_t count = counts[block * kDigits];
        counts[block * kDigits] = sum;
        sum += count;
      }
      if (warp == kWarps - 1) counts[gridDim.x * kDigits] = sum;
      __syncthreads();
    }
  }

  __device__ void place() const {
    const bool used = threadIdx.x <= mask_;
    const uint32_t total = used ? args_.counts[gridDim.x * kDigits + threadIdx.x] : 0;
    const uint32_t earlier = args_.counts[blockIdx.x * kDigits + threadIdx.x];
    Entry entries[kItems];
    load(begin_, entries);
    uint32_t next;  // Where the block's next entry with this thread's digit goes.
    Scan(shared_.scan).ExclusiveSum(total, next);
    next += earlier;

    for (uint32_t tile = begin_; tile < end_; tile += kSortTile) {
      uint32_t rows[kItems];
      FASTPW_UNROLL
      for (int i = 0; i < kItems; ++i) rows[i] = entries[i].row;
      int ranks[kItems];
      int start[1];
      __syncthreads();
      Rank(shared_.rank).RankKeys(rows, ranks, *this, start);
      shared_.per_digit[threadIdx.x] = start[0];
      __syncthreads();
      const uint32_t stop =
          threadIdx.x + 1 < kDigits ? shared_.per_digit[threadIdx.x + 1] : kSortTile;
      FASTPW_UNROLL
      for (int i = 0; i < kItems; ++i) shared_.tile[ranks[i]] = entries[i];
      __syncthreads();
      shared_.per_digit[threadIdx.x] = next - start[0];
      next += stop - start[0];
      if (tile + kSortTile < end_) load(tile + kSortTile, entries);
      __syncthreads();
      FASTPW_UNROLL
      for (int i = 0; i < kItems; ++i) {
        const uint32_t rank = i * kSortThreads + threadIdx.x;
        const Entry entry = shared_.tile[rank];
        if (tile + rank < end_) to_[shared_.per_digit[Digit(entry.row)] + rank] = entry;
      }
    }
  }

  __device__ void copy_to(Entry* list) const {
    for (uint32_t tile = begin_; tile < end_; tile += kSortTile) {
      Entry entries[kItems];
      load(tile, entries);
      FASTPW_UNROLL
      for (int i = 0; i < kItems; ++i) {
        if (entries[i].position < end_) list[entries[i].position] = entries[i];
      }
    }
  }

 private:
  static __device__ uint32_t lane() { return threadIdx.x % kWarpSize; }

  // The ranking is stable for warps that each hold one stretch of the tile.
  static __device__ uint32_t first_item(uint32_t tile) {
    return tile + (threadIdx.x - lane()) * kItems + lane();
  }

  __device__ uint32_t row_of(int64_t value) const {
    const uint64_t row = args_.index.checked(value) - args_.first_row;
    return row < args_.rows ? row : kOtherWindow;
  }

  // Past the end come entries with every digit at its largest, which therefore stay last.
  __device__ void load(uint32_t tile, Entry (&entries)[kItems]) const {
    int64_t raw[kItems];
    FASTPW_UNROLL
    for (int i = 0; i < kItems; ++i) {
      const uint32_t item = lesser(first_item(tile) + i * kWarpSize, end_ - 1);
      raw[i] = from_ ? bit_cast<int64_t>(from_[item]) : args_.index.load(item * args_.index.stride);
    }
    FASTPW_UNROLL
    for (int i = 0; i < kItems; ++i) {
      const uint32_t item = first_item(tile) + i * kWarpSize;
      entries[i] = from_ ? bit_cast<Entry>(raw[i]) : Entry{row_of(raw[i]), item};
      if (item >= end_) entries[i].row = kOtherWindow;
    }
  }

  const SortArgs& args_;
  Shared& shared_;
  const Entry* from_;  // The first pass reads the index.
  Entry* to_;
  uint32_t shift_;
  uint32_t mask_;
  uint32_t begin_;
  uint32_t end_;
};

__global__ void __launch_bounds__(kSortThreads, kSortBlocksPerMultiprocessor)
    sort_kernel(const __grid_constant__ SortArgs args) {
  __shared__ Shared shared;
  const auto grid = cooperative_groups::this_grid();
  for (int number = 0; number < args.plan.passes; ++number) {
    const Pass pass(args, number, shared);
    if (number > 0) grid.sync();
    pass.count();
    grid.sync();
    if (number == 0) {
      bool unsorted = false;
      for (uint32_t b = threadIdx.x; b < gridDim.x; b += kSortThreads) unsorted |= args.unsorted[b];
      if (!__syncthreads_or(unsorted)) return pass.copy_to(args.lists[0]);
    }
    pass.scan();
    grid.sync();
    pass.place();
  }
}

}  // namespace

void sort_entries(const Problem& problem, Entry* sorted, void* scratch, const Device& device) {
  if (problem.entries == 0) return;
  // kOtherWindow must sort after the last row, which takes room for one more.
  const bool windowed = problem.rows != problem.index.limit;
  const SortPlan plan = plan_sort(problem.entries, problem.rows - (windowed ? 0 : 1), device);
  auto* spare = static_cast<Entry*>(scratch);
  auto* counts = reinterpret_cast<uint32_t*>(static_cast<char*>(scratch) +
                                             aligned_bytes(problem.entries * sizeof(Entry)));
  SortArgs args{
      .index = problem.index,
      .first_row = problem.first_row,
      .rows = static_cast<uint32_t>(problem.rows),
      .entries = static_cast<uint32_t>(problem.entries),
      .plan = plan,
      .lists = {sorted, spare},
      .counts = counts,
      .unsorted = counts + (plan.blocks + 1) * kDigits,
  };
  void* arguments[] = {&args};
  // What follows would read an unwritten list, so this one launch cannot wait for the usual check.
  check_cuda(cudaLaunchCooperativeKernel(reinterpret_cast<void*>(sort_kernel), plan.blocks,
                                         kSortThreads, arguments, 0, device.stream));
}

}  // namespace fastpw::scatter
