// How the staged kernels bring a tile of both factors into shared memory. Whatever the shapes and
// the alignment, a block fetches the memory that its outputs need with full vectors.
#pragma once

#include "kernels/common/indexer.h"
#include "kernels/common/mirror.cuh"
#include "kernels/contract/schedule.h"

namespace fastpw::contract {

inline constexpr int kStagedOperands = kBias + 1;

template <typename T>
struct Tile {
  const T* factors[2];  // In shared memory.
  uint32_t items;
  Array<uint32_t, kStagedOperands> origin;  // In global memory.
};

template <typename T>
class Stage {
 public:
  Stage(const Problem& problem, const Staged& schedule)
      : outer_(schedule.outer),
        tiles_(ceil_div(schedule.tiled.size, schedule.items)),
        items_(schedule.tiled.size),
        items_per_tile_(schedule.items),
        b_bytes_from_(schedule.shared_bytes[kA]),
        b_is_a_(schedule.b_is_a) {
    for (int k = 0; k < kStagedOperands; ++k) item_stride_[k] = schedule.tiled.stride[k];
    for (const int f : {kA, kB}) {
      factors_[f] = static_cast<const T*>(problem.factors[f].data);
      item_stride_[f] = schedule.item_stride[f];
      item_span_[f] = schedule.item_span[f];
      if (const auto& elements = schedule.scattered[f]) {
        scattered_[f] = Indexer<2>(*elements);
        scattered_count_[f] = elements->count();
      }
    }
  }

  // Ends with a barrier.
  template <int Threads>
  __device__ Tile<T> load(void* memory) const {
    const uint32_t first = tiles_.modulo(blockIdx.x) * items_per_tile_;
    const uint32_t items = lesser(items_per_tile_, items_ - first);
    auto origin = outer_(tiles_.divide(blockIdx.x));
    FASTPW_UNROLL
    for (int k = 0; k < kStagedOperands; ++k) origin[k] += first * item_stride_[k];

    const auto mirror = [&](int f, bool is_copied, uint32_t bytes_from) {
      const uint32_t span = item_span_[f] + (items - 1) * item_stride_[f];
      return Mirror<const T, Threads>(factors_[f] + origin[f],
                                      is_copied && scattered_count_[f] == 0 ? span : 0,
                                      static_cast<char*>(memory) + bytes_from);
    };
    const auto a = mirror(kA, true, 0);
    const auto b = mirror(kB, factors_[kB] && !b_is_a_, b_is_a_ ? 0 : b_bytes_from_);
    a.start_loading_vectors();
    b.start_loading_vectors();
    __pipeline_commit();
    // Different warps, so that neither waits for the other's loads.
    a.load_ends(threadIdx.x);
    b.load_ends(threadIdx.x - kWarpSize);
    load_scattered(a, kA, items);
    load_scattered(b, kB, items);
    if (!factors_[kB] && threadIdx.x == 0) *b.shared = convert<T>(1.0F);
    __pipeline_wait_prior(0);
    __syncthreads();
    return {{a.shared, b.shared}, items, origin};
  }

 private:
  template <int Threads>
  __device__ void load_scattered(const Mirror<const T, Threads>& factor, int f,
                                 uint32_t items) const {
    constexpr int kBatch = 4;
    const uint32_t elements = scattered_count_[f];
    for (uint32_t first = threadIdx.x; first < elements; first += kBatch * Threads) {
      Array<uint32_t, kBatch> places;
      FASTPW_UNROLL
      for (int i = 0; i < kBatch; ++i) places[i] = first + i * Threads;
      const auto found = scattered_[f].offsets(places);
      T values[kBatch];
      FASTPW_UNROLL
      for (int i = 0; i < kBatch; ++i)
        values[i] = factor.global[places[i] < elements && found[i][1] < items ? found[i][0] : 0];
      FASTPW_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (places[i] < elements) factor.shared[places[i]] = values[i];
      }
    }
  }

  const T* factors_[2];
  Indexer<kStagedOperands> outer_;
  Divisor tiles_;
  uint32_t item_stride_[kStagedOperands];  // In global memory.
  uint32_t item_span_[2];
  Indexer<2> scattered_[2];
  uint32_t scattered_count_[2] = {};  // 0 for a compact factor.
  uint32_t items_;
  uint32_t items_per_tile_;
  uint32_t b_bytes_from_;
  bool b_is_a_;
};

}  // namespace fastpw::contract
