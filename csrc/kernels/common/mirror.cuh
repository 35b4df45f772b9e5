// A contiguous range of global memory, and its image in shared memory.
//
// The two are aligned alike, so all but the ends moves as vectors, and nothing beside the range is
// touched. The image needs room for a vector more than the range.
#pragma once

#include <cuda_pipeline.h>

#include <type_traits>

#include "kernels/common/numeric.h"

namespace fastpw {

template <typename T, int Threads>
struct Mirror {
  using Element = std::remove_const_t<T>;
  static constexpr uint32_t kWidth = kVectorBytes / sizeof(T);
  T* global;
  Element* shared;
  uint32_t count;
  uint32_t head;  // Whole vectors lie between these two.
  uint32_t tail;

  __device__ Mirror(T* global, uint32_t count, void* room) : global(global), count(count) {
    const uint32_t shift = reinterpret_cast<uintptr_t>(global) % kVectorBytes / sizeof(T);
    shared = static_cast<Element*>(room) + shift;
    head = lesser((kWidth - shift) % kWidth, count);
    tail = count - (count - head) % kWidth;
  }

  __device__ void start_loading_vectors() const {
    for (uint32_t i = head + threadIdx.x * kWidth; i < tail; i += Threads * kWidth) {
      __pipeline_memcpy_async(shared + i, global + i, kVectorBytes);
    }
  }

  __device__ void load_ends(uint32_t lane) const { copy_ends(shared, global, lane); }

  __device__ void store() const {
    for (uint32_t i = head + threadIdx.x * kWidth; i < tail; i += Threads * kWidth) {
      store_pack(global + i, load_pack<kWidth>(shared + i));
    }
    copy_ends(global, shared, threadIdx.x);
  }

 private:
  __device__ void copy_ends(Element* to, const Element* from, uint32_t lane) const {
    const uint32_t i = lane < head ? lane : tail + (lane - head);
    if (lane < 2 * kWidth && i < count) to[i] = from[i];
  }
};

}  // namespace fastpw
