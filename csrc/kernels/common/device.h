// What plans and launches need to know of the GPU. We keep no state of our own about it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/common/dtype.h"

namespace fastpw {

struct Device {
  int multiprocessors;
  int shared_bytes;  // The most that one block may ask for.
  int64_t l2_bytes;
  cudaStream_t stream;
};

// Like launches, this leaves a failure as CUDA's last error, for the op to raise.
// A kernel has to opt in to more than 48 KiB. Asking for all there is lets threads agree.
template <typename Kernel>
void allow_shared_bytes(Kernel* kernel, int dynamic_bytes, const Device& device,
                        int static_bytes = 0) {
  if (dynamic_bytes + static_bytes <= 48 << 10) return;
  cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                       cudaFuncAttributeMaxDynamicSharedMemorySize,
                       device.shared_bytes - static_bytes);
}

template <typename Byte>
Byte* advance(Byte* data, int64_t elements, DType dtype) {
  using Char = std::conditional_t<std::is_const_v<Byte>, const char, char>;
  return data ? static_cast<Char*>(data) + (elements * size_of(dtype)) : nullptr;
}

}  // namespace fastpw
