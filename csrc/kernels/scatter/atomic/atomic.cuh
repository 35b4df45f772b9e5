// Scatter by atomics, for narrow rows and small problems.
//
// Atomics on one address queue up in L2. To keep hot rows from doing that, a thread merges the runs
// of a sorted index, a warp its duplicates, and a block what fits its table.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/raw_access.cuh"
#include "kernels/scatter/atomic/scratch.cuh"
#include "kernels/scatter/atomic/table.cuh"
#include "kernels/scatter/schedule.h"

namespace fastpw::scatter {

template <typename R>
using Target = std::conditional_t<R::kNeedsScratch, typename R::State, typename R::Element>;

struct AtomicArgs {
  void* out;
  const void* source;
  const void* weight;
  Addressing addressing;
  Indexer<3> items;
  uint64_t row_stride;
  int64_t source_step;
  int filled;
  Constant alpha;
  uint32_t count;
  uint32_t span_items;
  uint32_t block_items;
  Divisor blocks_per_span;
  TableShape table;
  Divisor row_items;
  bool merges;
  uint32_t run_entries;  // All the entries, if runs are looked for, and otherwise 0.
  uint32_t entry_stride;
};

// How a pack of the source is read. A weight is laid out like the source.
enum class Loads : uint8_t { kWhole, kByElement, kWithWeight };

// A pack of messages, as its loads deliver it.
template <typename T, int Width, Loads How>
struct MessagePack {
  std::conditional_t<How == Loads::kByElement, Array<T, Width>, Bits<Width * sizeof(T)>>
      raw[How == Loads::kWithWeight ? 2 : 1];

  template <bool Streams>
  __device__ void load(const AtomicArgs& args, uint32_t offset) {
    FASTPW_UNROLL
    for (int k = 0; k < (How == Loads::kWithWeight ? 2 : 1); ++k) {
      const T* from = static_cast<const T*>(k == 0 ? args.source : args.weight) + offset;
      if constexpr (How == Loads::kByElement) {
        FASTPW_UNROLL
        for (int j = 0; j < Width; ++j)
          raw[k][j] = from[lesser(j, args.filled - 1) * args.source_step];
      } else {
        raw[k] = bit_cast<Bits<Width * sizeof(T)>>(Streams ? load_once<Width>(from)
                                                           : load_pack<Width>(from));
      }
    }
  }

  __device__ Wide<T> value(const AtomicArgs& args, int j) const {
    const auto element = [&](int k) { return widen(bit_cast<Array<T, Width>>(raw[k])[j]); };
    return element(0) * (How == Loads::kWithWeight ? element(1) : widen(args.alpha.as<T>()));
  }
};

template <typename R, int Width, Loads How>
class AtomicBlock {
  using T = typename R::Element;
  using States = Array<typename R::State, Width>;
  using Loaded = MessagePack<T, Width, How>;

 public:
  __device__ AtomicBlock(const AtomicArgs& args, const R& reducer, void* memory)
      : args_(args), reducer_(reducer), table_(args.table, static_cast<R::State*>(memory)) {}

  // Whether most neighbours name the same row. Every warp of the grid takes the same sample.
  __device__ bool index_has_runs() const {
    if (args_.run_entries == 0) return false;
    const uint32_t golden = (threadIdx.x % kWarpSize + 1) * 0x9E3779B9U;
    const uint32_t position = multiply_high(golden, args_.run_entries - 1);
    const auto rows = args_.addressing.rows(Array<uint32_t, 2>{position, position + 1});
    return __popc(__ballot_sync(kAllLanes, rows[0] == rows[1])) > kWarpSize / 3;
  }

  // Neighbouring threads take neighbouring items.
  template <int Items>
  __device__ void merge_items() {
    const uint32_t span = args_.blocks_per_span.divide(blockIdx.x) * args_.span_items;
    const uint32_t begin = span + args_.blocks_per_span.modulo(blockIdx.x) * args_.block_items;
    const uint32_t end =
        lesser(lesser(begin + args_.block_items, span + args_.span_items), args_.count);
    for (uint32_t first = begin; first < end; first += blockDim.x * Items) {
      Array<uint32_t, Items> items;
      FASTPW_UNROLL
      for (int i = 0; i < Items; ++i)
        items[i] = lesser(first + i * blockDim.x + threadIdx.x, end - 1);
      const auto offsets = args_.items.offsets(items);
      Loaded packs[Items];
      FASTPW_UNROLL
      for (int i = 0; i < Items; ++i) {
        packs[i].template load<true>(args_, offsets[i][kSource]);
        items[i] = offsets[i][FlatItems::kEntry];
      }
      const auto rows = args_.addressing.rows(items);
      if constexpr (R::kNeedsScratch) await_previous_kernel();  // It opens the scratch.
      FASTPW_UNROLL
      for (int i = 0; i < Items; ++i) {
        const bool live = first + i * blockDim.x + threadIdx.x < end;
        if (live) set_aside(packs[i], items[i], rows[i], offsets[i][kOut]);
        merge_as_warp(live, rows[i], offsets[i][kOut], lifted(packs[i], items[i]));
      }
    }
  }

  // A thread takes one pack of several entries in a row. With an odd number of them, the lanes read
  // different banks of L1.
  __device__ void merge_runs() {
    constexpr int kEntries =
        sizeof(Loaded) > 16 ? 3 : (sizeof(Loaded) > 8 || How == Loads::kByElement ? 5 : 7);
    const uint32_t row_items = args_.row_items.value();
    const uint32_t count = ceil_div(args_.run_entries, kEntries) * row_items;
    const uint32_t share = round_up(ceil_div(count, gridDim.x), kWarpSize);
    const uint32_t end = lesser((blockIdx.x + 1) * share, count);
    for (uint32_t first = blockIdx.x * share; first < end; first += blockDim.x) {
      const bool live = first + threadIdx.x < end;
      const uint32_t own = lesser(first + threadIdx.x, end - 1);
      const uint32_t start = args_.row_items.divide(own) * kEntries;
      const auto offsets = args_.items(start * row_items + args_.row_items.modulo(own));
      Array<uint32_t, kEntries> positions;
      Loaded packs[kEntries];
      FASTPW_UNROLL
      for (int i = 0; i < kEntries; ++i) {
        positions[i] = lesser(start + i, args_.run_entries - 1);
        packs[i].template load<false>(
            args_, offsets[kSource] + (positions[i] - start) * args_.entry_stride);
      }
      const auto rows = args_.addressing.rows(positions);
      if constexpr (R::kNeedsScratch) await_previous_kernel();
      FASTPW_UNROLL
      for (int i = 0; i < kEntries; ++i) {
        if (live && positions[i] == start + i)
          set_aside(packs[i], positions[i], rows[i], offsets[kOut]);
      }
      States run = lifted(packs[0], start);
      FASTPW_UNROLL
      for (int i = 1; i < kEntries; ++i) {
        const bool ends = rows[i] != rows[i - 1];
        if (ends && live && rows[i - 1] != kOtherWindow)
          merge(rows[i - 1] * args_.row_stride + offsets[kOut], run);
        const States next = lifted(packs[i], positions[i]);
        FASTPW_UNROLL
        for (int j = 0; j < Width; ++j) {
          if (positions[i] == start + i) run[j] = ends ? next[j] : R::merge(run[j], next[j]);
        }
      }
      merge_as_warp(live, rows[kEntries - 1], offsets[kOut], run);
    }
  }

  __device__ void flush() const {
    if (args_.table.slots != 0) table_.flush(static_cast<Target<R>*>(args_.out));
  }

 private:
  __device__ States lifted(const Loaded& pack, uint32_t position) const {
    States states;
    FASTPW_UNROLL
    for (int j = 0; j < Width; ++j) states[j] = reducer_.lift(pack.value(args_, j), position);
    return states;
  }

  // For a reducer whose state cannot hold every value.
  __device__ void set_aside(const Loaded& pack, uint32_t position, uint32_t row,
                            uint32_t column) const {
    if constexpr (requires { &R::set_aside; })
      reducer_.set_aside(pack.value(args_, 0), position, row * args_.row_stride + column);
  }

  __device__ void merge(uint64_t offset, const States& states) {
    if (args_.table.slots == 0 || !table_.try_merge(offset / Width, states))
      R::atomic_merge(static_cast<Target<R>*>(args_.out) + offset, rounded<Target<R>>(states));
  }

  __device__ void merge_as_warp(bool live, uint32_t row, uint32_t column, States states) {
    const uint64_t offset = row * args_.row_stride + column;
    live &= row != kOtherWindow;
    if (args_.merges) {
      const uint32_t key = live ? offset / Width : kFreeSlot;
      if (has_many_duplicates(key, args_.row_items.value()))
        live &= merge_duplicates<R>(key, states);
    }
    if (live) merge(offset, states);
  }

  const AtomicArgs& args_;
  const R& reducer_;
  Table<R, Width> table_;
};

template <typename R, int Width, Loads How, int Items>
__global__ void __launch_bounds__(kMaxBlockThreads)
    atomic_kernel(const __grid_constant__ AtomicArgs args, const __grid_constant__ R reducer) {
  extern __shared__ uint64_t memory[];
  // Blocks with a table run long, and the next kernel would hold their multiprocessors meanwhile.
  if (R::kNeedsScratch && args.table.slots == 0) let_next_kernel_start();
  AtomicBlock<R, Width, How> block(args, reducer, memory);
  if (Items > 1 && block.index_has_runs()) {
    block.merge_runs();
  } else {
    block.template merge_items<Items>();
  }
  block.flush();
}

template <int Width, Loads How, typename R>
void launch_pieces(const R& reducer, const Problem& problem, const Atomic& schedule, void* out,
                   const Device& device) {
  FlatItems items = schedule.items;
  for_each_piece(schedule.items.layout, 3, [&](const Layout<3>& piece, const Offsets<3>& origin) {
    items.layout = piece;
    const AtomicGrid grid = schedule_grid(problem, items, sizeof(typename R::State), device);
    const AtomicArgs args{
        .out = static_cast<Target<R>*>(out) + origin[kOut],
        .source = static_cast<const typename R::Element*>(problem.source) + origin[kSource],
        .weight = advance(problem.weight, origin[kSource], problem.dtype),
        .addressing = problem.addressing.from(origin[FlatItems::kEntry]),
        .items = Indexer<3>(piece),
        .row_stride = static_cast<uint64_t>(problem.row_stride[kOut]),
        .source_step = schedule.source_step.value_or(1),
        .filled = schedule.filled,
        .alpha = problem.alpha,
        .count = static_cast<uint32_t>(piece.count()),
        .span_items = grid.span_items,
        .block_items = round_up(ceil_div(grid.span_items, grid.blocks_per_span), kWarpSize),
        .blocks_per_span = Divisor(grid.blocks_per_span),
        .table = {grid.slots, grid.copies, Divisor(greater(grid.slots / grid.copies, 1U))},
        .row_items = Divisor(grid.row_items),
        .merges = grid.slots != 0 && grid.row_items < kWarpSize / 4 && grid.copies < kWarpSize / 4,
        .run_entries = grid.run_entries,
        .entry_stride = static_cast<uint32_t>(problem.row_stride[kSource]),
    };
    const auto kernel = args.block_items <= static_cast<uint32_t>(grid.threads) && !grid.run_entries
                            ? atomic_kernel<R, Width, How, 1>
                            : atomic_kernel<R, Width, How, kAtomicItems>;
    const int shared_bytes = grid.slots * (sizeof(uint32_t) + Width * sizeof(typename R::State));
    Launch{.device = device,
           .grid = grid.blocks,
           .threads = grid.threads,
           .shared_bytes = shared_bytes,
           .dependent = R::kNeedsScratch}(kernel, args, reducer);
  });
}

}  // namespace fastpw::scatter
