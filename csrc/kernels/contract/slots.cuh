// What the direct kernel and the join of its partial sums share. A slot is the few outputs that one
// thread accumulates, and several threads may share a slot's sums.
#pragma once

#include "kernels/common/indexer.h"
#include "kernels/contract/epilogue.h"
#include "kernels/contract/schedule.h"

namespace fastpw::contract {

struct ThreadGrid {
  Sharing sharing;
  int fastest_bits;

  explicit ThreadGrid(const Sharing& sharing)
      : sharing(sharing),
        fastest_bits(std::countr_zero(sharing.sum_fastest ? sharing.sum : sharing.slots)) {}

  __device__ uint32_t slot() const {
    return threadIdx.x >> (sharing.sum_fastest ? fastest_bits : 0) & (sharing.slots - 1);
  }
  __device__ uint32_t summer() const {
    return threadIdx.x >> (sharing.sum_fastest ? 0 : fastest_bits) & (sharing.sum - 1);
  }
};

template <typename T>
struct SlotArgs {
  Epilogue<T> epilogue;
  Indexer<kOperands> slots;
  uint32_t row_stride[kIndex];
  uint32_t column_stride[kIndex];
  uint32_t rows;
  uint32_t columns;
  int row_spacing_bits;
  uint32_t slot_count;
  ThreadGrid grid;
  Wide<T>* partials;  // [split][slot][column][row], where blocks share a sum.
};

template <typename T, int kRows, int kColumns>
struct Slot {
  static constexpr int kOutputs = kRows * kColumns;
  using Sums = Array<Wide<T>, kOutputs>;

  const SlotArgs<T>& args;
  uint32_t number;
  uint32_t place;  // Of this thread, among those that share the slot.
  Array<uint32_t, kOperands> offset;
  int rows;
  int columns;

  __device__ Slot(const SlotArgs<T>& args, int row_spacing_bits)
      : args(args),
        number(blockIdx.x * args.grid.sharing.slots + args.grid.slot()),
        place(args.grid.summer()),
        offset(args.slots(number)) {
    const int remaining = args.rows - offset[kRow];
    rows = lesser(((remaining - 1) >> row_spacing_bits) + 1, kRows);
    columns = kColumns == 1 ? 1 : lesser<int>(args.columns - offset[kColumn], kColumns);
  }

  __device__ bool exists() const { return number < args.slot_count && rows > 0; }

  __device__ Sums* partial(uint32_t split) const {
    return reinterpret_cast<Sums*>(args.partials) + uint64_t{split} * args.slot_count + number;
  }

  // Leaves each slot's total with its first thread.
  __device__ void add_across_threads(Sums& sums) const {
    __shared__ Wide<T> shared[kOutputs][kThreads];
    const Sharing& sharing = args.grid.sharing;
    uint32_t place = this->place;
    uint32_t count = sharing.sum;
    uint32_t distance = sharing.slots;
    if (sharing.sum_fastest) {
      for (uint32_t half = lesser<uint32_t>(count, kWarpSize) / 2; half > 0; half /= 2) {
        FASTPW_UNROLL
        for (int r = 0; r < kOutputs; ++r) sums[r] += __shfl_xor_sync(~0U, sums[r], half);
      }
      count /= kWarpSize;
      place /= kWarpSize;
      distance = kWarpSize;
    }
    for (uint32_t half = count / 2; half > 0; half /= 2) {
      if (place >= half && place < 2 * half) {
        FASTPW_UNROLL
        for (int r = 0; r < kOutputs; ++r) shared[r][threadIdx.x] = sums[r];
      }
      __syncthreads();
      if (place < half) {
        FASTPW_UNROLL
        for (int r = 0; r < kOutputs; ++r) sums[r] += shared[r][threadIdx.x + half * distance];
      }
    }
  }

  __device__ void store(const Sums& sums) const {
    FASTPW_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      if (c >= columns) break;
      const auto start = [&](int k) { return offset[k] + c * args.column_stride[k]; };
      Array<Wide<T>, kRows> results;
      FASTPW_UNROLL
      for (int r = 0; r < kRows; ++r) {
        results[r] = args.epilogue(sums[c * kRows + r],
                                   start(kBias) + lesser(r, rows - 1) * args.row_stride[kBias]);
      }
      args.epilogue.with_out(
          [&]<typename S>(S* out) { store_rows(out + start(kOut), rounded<S>(results)); });
    }
  }

 private:
  template <typename S>
  __device__ void store_rows(S* out, const Pack<S, kRows>& results) const {
    if (rows == kRows && args.row_stride[kOut] == 1 && is_aligned(out, alignof(Pack<S, kRows>))) {
      return store_pack(out, results);
    }
    FASTPW_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (r < rows) out[r * args.row_stride[kOut]] = results[r];
    }
  }
};

}  // namespace fastpw::contract
