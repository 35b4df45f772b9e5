// An int32 or int64 index tensor, and the check that every use of one goes through.
#pragma once

#include <cassert>
#include <cstdint>

#include "kernels/common/host_device.h"

namespace fastpw {

struct Index {
  const void* data = nullptr;
  int64_t stride = 0;
  int64_t limit = 0;  // Values must lie below this.
  bool is_64_bit = true;
  bool wraps = false;  // Whether negative values count from the end.

  [[nodiscard]] FASTPW_HD int64_t load(int64_t offset) const {
    return is_64_bit ? static_cast<const int64_t*>(data)[offset]
                     : static_cast<const int32_t*>(data)[offset];
  }

  // Apart from load(), so that a thread can have many loads in flight before it looks at one.
  [[nodiscard]] FASTPW_HD int64_t checked(int64_t value) const {
    if (wraps && value < 0) value += limit;
#ifdef __CUDA_ARCH__
    // Not assert(), which NDEBUG would remove. The failure ends the kernel before any write.
    if (static_cast<uint64_t>(value) >= static_cast<uint64_t>(limit)) {
      __assert_fail("fastpw: index out of range", __FILE__, __LINE__, __func__);
    }
#endif
    return value;
  }

  [[nodiscard]] FASTPW_HD int64_t operator[](int64_t position) const {
    return checked(load(position * stride));
  }

  [[nodiscard]] Index from(int64_t offset) const {
    Index rest = *this;
    if (data) rest.data = static_cast<const char*>(data) + (offset * (is_64_bit ? 8 : 4));
    return rest;
  }
};

}  // namespace fastpw
