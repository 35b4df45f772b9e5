// The contraction kernel for short sums, which indexes its factors once they are in shared memory.
#include "kernels/common/launch.cuh"
#include "kernels/contract/epilogue.h"
#include "kernels/contract/ops.h"
#include "kernels/contract/stage.cuh"

namespace fastpw::contract {
namespace {

template <typename T>
struct StagedArgs {
  Stage<T> stage;
  Epilogue<T> epilogue;
  Indexer<kStagedOperands> inner;
  Divisor inner_count;
  uint32_t item_stride[kStagedOperands];
  uint32_t sum_stride[2];
  uint32_t depth;
  uint32_t items_per_round;
  uint32_t sum_lane_bits;
};

template <typename T, int Depth>
__device__ void compute(const StagedArgs<T>& args, const T* a, const T* b, uint32_t items,
                        const Array<uint32_t, kStagedOperands>& origin) {
  const uint32_t lanes = Depth > 0 ? 1 : 1U << args.sum_lane_bits;
  const uint32_t lane = threadIdx.x & (lanes - 1);
  const uint32_t peers = (~0U >> (kWarpSize - lanes)) << (threadIdx.x % kWarpSize - lane);
  const uint32_t output = Depth > 0 ? threadIdx.x : threadIdx.x >> args.sum_lane_bits;
  const uint32_t first_item = args.inner_count.divide(output);
  if (first_item >= args.items_per_round) return;

  // A thread keeps its place within an item, so its offsets only ever grow by constants.
  for (uint32_t place = args.inner_count.modulo(output); place < args.inner_count.value();
       place += kThreads / lanes) {
    const auto offset = args.inner(place);
#pragma unroll 4
    for (uint32_t item = first_item; item < items; item += args.items_per_round) {
      const auto at = [&](int k) { return offset[k] + item * args.item_stride[k]; };
      const auto product = [&](uint32_t k) {
        return widen(a[at(kA) + k * args.sum_stride[kA]]) *
               widen(b[at(kB) + k * args.sum_stride[kB]]);
      };
      Wide<T> sum = 0;
      if constexpr (Depth > 0) {
        FASTPW_UNROLL
        for (int k = 0; k < Depth; ++k) sum += product(k);
      } else {
#pragma unroll 4
        for (uint32_t k = lane; k < args.depth; k += lanes) sum += product(k);
        for (uint32_t half = lanes / 2; half > 0; half /= 2)
          sum += __shfl_xor_sync(peers, sum, half);
      }
      if (lane == 0) args.epilogue.store(sum, origin[kOut] + at(kOut), origin[kBias] + at(kBias));
    }
  }
}

// For sums of any length in which factor `Shared` is the same for all items. A thread loads it once
// for several of them.
template <typename T, int Shared>
__device__ void compute_sharing(const StagedArgs<T>& args, const T* shared, const T* own,
                                uint32_t items, const Array<uint32_t, kStagedOperands>& origin) {
  constexpr int kBatch = 4;
  constexpr int kOwn = kA + kB - Shared;
  const uint32_t first_item = args.inner_count.divide(threadIdx.x);
  if (first_item >= args.items_per_round) return;
  for (uint32_t place = args.inner_count.modulo(threadIdx.x); place < args.inner_count.value();
       place += kThreads) {
    const auto offset = args.inner(place);
    for (uint32_t first = first_item; first < items; first += kBatch * args.items_per_round) {
      const auto item = [&](int i) { return first + i * args.items_per_round; };
      const auto at = [&](int k, int i) {
        return offset[k] + lesser(item(i), items - 1) * args.item_stride[k];
      };
      Wide<T> sums[kBatch]{};
#pragma unroll 2
      for (uint32_t k = 0; k < args.depth; ++k) {
        const Wide<T> factor = widen(shared[offset[Shared] + k * args.sum_stride[Shared]]);
        FASTPW_UNROLL
        for (int i = 0; i < kBatch; ++i)
          sums[i] += factor * widen(own[at(kOwn, i) + k * args.sum_stride[kOwn]]);
      }
      FASTPW_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (item(i) < items)
          args.epilogue.store(sums[i], origin[kOut] + at(kOut, i), origin[kBias] + at(kBias, i));
      }
    }
  }
}

// `Depth` is the length of the sum, or 0 if that is too long to unroll.
template <typename T, int Depth, int Shared = -1>
__global__ void __launch_bounds__(kThreads)
    staged_kernel(const __grid_constant__ StagedArgs<T> args) {
  extern __shared__ uint4 memory[];
  const Tile<T> tile = args.stage.template load<kThreads>(memory);
  if constexpr (Shared < 0) {
    compute<T, Depth>(args, tile.factors[kA], tile.factors[kB], tile.items, tile.origin);
  } else {
    compute_sharing<T, Shared>(args, tile.factors[Shared], tile.factors[kA + kB - Shared],
                               tile.items, tile.origin);
  }
}

}  // namespace

void launch(const Problem& problem, const Staged& schedule, const Device& device) {
  visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    const Dim<2> sum = schedule.summed;
    StagedArgs<T> args{
        .stage = Stage<T>(problem, schedule),
        .epilogue = Epilogue<T>(problem),
        .inner = Indexer<kStagedOperands>(schedule.inner),
        .inner_count = Divisor(schedule.inner.count()),
        .depth = static_cast<uint32_t>(sum.size),
        .items_per_round = schedule.items_per_round,
        .sum_lane_bits = static_cast<uint32_t>(std::countr_zero(schedule.sum_lanes)),
    };
    for (int k = 0; k < kStagedOperands; ++k) args.item_stride[k] = schedule.tiled.stride[k];
    for (const int f : {kA, kB}) args.sum_stride[f] = sum.stride[f];
    constexpr void (*kByDepth[])(StagedArgs<T>) = {staged_kernel<T, 0>, staged_kernel<T, 1>,
                                                   staged_kernel<T, 2>, staged_kernel<T, 3>,
                                                   staged_kernel<T, 4>};
    auto kernel = kByDepth[sum.size <= kMaxUnrolledDepth ? sum.size : 0];
    if (schedule.shared)
      kernel = schedule.shared == kA ? staged_kernel<T, 0, kA> : staged_kernel<T, 0, kB>;
    const int shared_bytes = schedule.shared_bytes[kA] + schedule.shared_bytes[kB];
    Launch{device, schedule.blocks(), kThreads, shared_bytes}(kernel, args);
  });
}

}  // namespace fastpw::contract
