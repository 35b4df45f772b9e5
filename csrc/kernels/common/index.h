// An int32 or int64 index tensor, and the check that every use of one goes through.
#pragma once

#include <cassert>
#include <cstdint>
#include <stdexcept>

#include "kernels/common/numeric.h"

namespace fastpw {

// A device assert that NDEBUG does not remove. The thread ends there, before it writes.
FASTPW_HD void fail(const char* message) {
#ifdef __CUDA_ARCH__
  __assert_fail(message, __FILE__, __LINE__, __func__);
#else
  throw std::out_of_range(message);
#endif
}

struct Index {
  const void* data = nullptr;
  int64_t stride = 0;
  int64_t limit = 0;  // Values must lie below this.
  bool is_64_bit = true;
  bool wraps = false;  // Whether negative values count from the end.

  // Apart from checked(), so that a thread can start other loads before it looks at these.
  template <typename Offset, int N>
  [[nodiscard]] FASTPW_HD Array<int64_t, N> load(const Array<Offset, N>& offsets,
                                                 int64_t scale = 1) const {
    Array<int64_t, N> values;
    const auto read = [&](const auto* typed) {
      FASTPW_UNROLL
      for (int i = 0; i < N; ++i) values[i] = typed[offsets[i] * scale];
    };
    is_64_bit ? read(static_cast<const int64_t*>(data)) : read(static_cast<const int32_t*>(data));
    return values;
  }

  template <int N>
  [[nodiscard]] FASTPW_HD Array<int64_t, N> checked(Array<int64_t, N> values) const {
    const auto all_in_range = [&] {
      bool all = true;
      FASTPW_UNROLL
      for (int i = 0; i < N; ++i)
        all &= static_cast<uint64_t>(values[i]) < static_cast<uint64_t>(limit);
      return all;
    };
    if (all_in_range()) return values;
    FASTPW_UNROLL
    for (int i = 0; i < N; ++i) values[i] += wraps && values[i] < 0 ? limit : 0;
    if (!all_in_range()) fail("fastpw: index out of range");
    return values;
  }

  [[nodiscard]] FASTPW_HD int64_t at_offset(int64_t offset) const {
    return checked(load(Array<int64_t, 1>{offset}))[0];
  }
  [[nodiscard]] FASTPW_HD int64_t operator[](int64_t position) const {
    return at_offset(position * stride);
  }

  [[nodiscard]] Index from(int64_t offset) const {
    Index rest = *this;
    if (data) rest.data = static_cast<const char*>(data) + (offset * (is_64_bit ? 8 : 4));
    return rest;
  }
};

}  // namespace fastpw
