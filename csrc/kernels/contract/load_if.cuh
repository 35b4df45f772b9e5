// A load that gives a default unless it is wanted, with no branch.
//
// Around branches, the compiler uses each load before it starts the next, and so halves a
// memory-bound kernel's bytes in flight.
#pragma once

#include "kernels/common/numeric.h"

namespace fastpw::contract {

#define FASTPW_IF_WANTED(load, wanted) \
  "{ .reg .pred p; setp.ne.b32 p, " wanted ", 0; @p " load "; }"

// A streaming load marks a vector as the first thing for the caches to evict.
template <int Bytes, bool Streaming = false>
__device__ __forceinline__ Bits<Bytes> load_if(int wanted, const void* from, Bits<Bytes> v = {}) {
  if constexpr (Bytes == 2) {
    asm volatile(FASTPW_IF_WANTED("ld.global.u16 %0, [%1]", "%2")
                 : "+h"(v)
                 : "l"(from), "r"(wanted));
  } else if constexpr (Bytes == 4) {
    asm volatile(FASTPW_IF_WANTED("ld.global.u32 %0, [%1]", "%2")
                 : "+r"(v)
                 : "l"(from), "r"(wanted));
  } else if constexpr (Bytes == 8) {
    asm volatile(FASTPW_IF_WANTED("ld.global.u64 %0, [%1]", "%2")
                 : "+l"(v)
                 : "l"(from), "r"(wanted));
  } else if constexpr (Streaming) {
    asm volatile(FASTPW_IF_WANTED("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4]", "%5")
                 : "+r"(v[0]), "+r"(v[1]), "+r"(v[2]), "+r"(v[3])
                 : "l"(from), "r"(wanted));
  } else {
    asm volatile(FASTPW_IF_WANTED("ld.global.v4.u32 {%0, %1, %2, %3}, [%4]", "%5")
                 : "+r"(v[0]), "+r"(v[1]), "+r"(v[2]), "+r"(v[3])
                 : "l"(from), "r"(wanted));
  }
  return v;
}

#undef FASTPW_IF_WANTED

}  // namespace fastpw::contract
