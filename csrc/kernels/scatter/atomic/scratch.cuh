// Scratch that stands in for the output while atomics merge states.
#pragma once

#include "kernels/common/indexer.h"
#include "kernels/common/launch.cuh"
#include "kernels/scatter/reducers/reducer.h"
#include "kernels/scatter/schedule.h"

namespace fastpw::scatter {

inline constexpr int kScratchThreads = 256;
inline constexpr int kScratchItems = 8;

static __global__ void fill_scratch_kernel(uint4* scratch, uint32_t count, uint32_t word) {
  let_next_kernel_start();
  const uint32_t item = blockIdx.x * kScratchThreads + threadIdx.x;
  if (item < count) scratch[item] = {word, word, word, word};
}

// Rounds `bytes` up to whole vectors.
inline void fill_scratch(void* memory, int64_t bytes, uint32_t word, const Device& device) {
  const uint32_t count = ceil_div(bytes, kVectorBytes);
  Launch{device, ceil_div(count, kScratchThreads), kScratchThreads}(
      fill_scratch_kernel, static_cast<uint4*>(memory), count, word);
}

// Scratch with a reducer's state for each element.
template <typename R>
struct StateCells {
  using Cell = typename R::State;
  R reducer;
  const Cell* states;

  __device__ Cell load(uint32_t at) const { return states[at]; }
  __device__ bool is_named(Cell state) const { return !is_identity<R>(state); }

  __device__ auto finish(Cell state, uint32_t /*at*/, bool reduces_base,
                         typename R::Element base) const {
    const bool count = is_named(state);
    if (reduces_base) state = R::merge(state, reducer.lift(widen(base), kBasePosition));
    return cuda::std::get<0>(reducer.finish(state, count));
  }
};

template <typename Cells, typename T>
__global__ void close_scratch_kernel(const Cells scratch, Base base, T* out, uint32_t count,
                                     uint32_t origin, const __grid_constant__ Indexer<2> indexer) {
  const uint32_t first = blockIdx.x * kScratchItems * kScratchThreads + threadIdx.x;
  Array<uint32_t, kScratchItems> items;
  FASTPW_UNROLL
  for (int i = 0; i < kScratchItems; ++i) items[i] = lesser(first + i * kScratchThreads, count - 1);
  const auto offsets = indexer.offsets(items);
  typename Cells::Cell cells[kScratchItems];
  T old[kScratchItems];
  if (base == Base::kReduced) {
    FASTPW_UNROLL
    for (int i = 0; i < kScratchItems; ++i) old[i] = out[offsets[i][kOut]];
  }
  await_previous_kernel();
  FASTPW_UNROLL
  for (int i = 0; i < kScratchItems; ++i) cells[i] = scratch.load(origin + offsets[i][kSource]);
  FASTPW_UNROLL
  for (int i = 0; i < kScratchItems; ++i) {
    // Rows that no entry names keep their bits, a NaN's payload included.
    if (first + i * kScratchThreads >= count ||
        !(scratch.is_named(cells[i]) || base == Base::kOverwritten))
      continue;
    out[offsets[i][kOut]] = convert<T>(
        scratch.finish(cells[i], origin + offsets[i][kSource], base == Base::kReduced, old[i]));
  }
}

template <typename Cells, typename T>
void close_scratch(const Cells& cells, const Scratch& scratch, T* out, const Device& device) {
  for_each_piece(scratch.cells, 2, [&](const Layout<2>& piece, const Offsets<2>& origin) {
    const uint32_t count = piece.count();
    Launch{.device = device,
           .grid = ceil_div(count, kScratchThreads * kScratchItems),
           .threads = kScratchThreads,
           .dependent = true}(close_scratch_kernel<Cells, T>, cells, scratch.problem.base,
                              out + origin[kOut], count, static_cast<uint32_t>(origin[kSource]),
                              Indexer<2>(piece));
  });
}

}  // namespace fastpw::scatter
