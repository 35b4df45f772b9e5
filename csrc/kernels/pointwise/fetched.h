// A run of one operand in registers, exactly as its loads deliver it.
//
// A thread stalls at its first use of a loaded value, and even packing two halves into a word is a
// use. So loading and unpacking are separate steps, and all loads come first.
#pragma once

#include "kernels/common/dtype.h"
#include "kernels/common/numeric.h"

namespace fastpw::pointwise {

enum class Form : uint8_t {
  kSingle,  // One element stands for the run.
  kVector,  // As it lies in memory.
  kSpread,  // Each element in a register of its own.
  kPacked,  // As kVector, but the components of each item are neighbours.
};

// Room for `Run` elements of at most `MaxBytes` each.
template <int Run, int MaxBytes>
class Fetched {
 public:
  template <int Bytes>
  FASTPW_HD void load_vector(const Bits<Bytes>* from) {
    using Words = Pack<uint32_t, ceil_div(Run * Bytes, 4)>;
    Words words;
    if constexpr (Run * Bytes < 4) {
      words[0] = *reinterpret_cast<const Bits<Run * Bytes>*>(from);
    } else {
      words = *reinterpret_cast<const Words*>(from);
    }
    FASTPW_UNROLL
    for (int w = 0; w < ceil_div(Run * Bytes, 4); ++w) words_[w] = words[w];
  }

  template <int Bytes>
  [[nodiscard]] FASTPW_HD Bits<Bytes> from_vector(int j) const {
    if constexpr (Bytes < 4) {
      return static_cast<Bits<Bytes>>(words_[j * Bytes / 4] >> (j * Bytes % 4 * 8));
    } else {
      return get<Bytes>(j);
    }
  }

  template <int Bytes>
  FASTPW_HD void set(int j, Bits<Bytes> bits) {
    if constexpr (Bytes == 8) {
      words_[2 * j] = static_cast<uint32_t>(bits);
      words_[(2 * j) + 1] = static_cast<uint32_t>(bits >> 32);
    } else {
      words_[j] = bits;
    }
  }

  template <int Bytes>
  [[nodiscard]] FASTPW_HD Bits<Bytes> get(int j) const {
    if constexpr (Bytes == 8) {
      return words_[2 * j] | uint64_t{words_[(2 * j) + 1]} << 32;
    } else {
      return static_cast<Bits<Bytes>>(words_[j]);
    }
  }

  // Brings a run that was loaded in `form` into Form::kSpread.
  template <int Bytes>
  FASTPW_HD void spread(Form form) {
    if (form == Form::kSingle) {
      FASTPW_UNROLL
      for (int j = 1; j < Run; ++j) set<Bytes>(j, get<Bytes>(0));
    } else if (Bytes < 4 && form == Form::kVector) {
      FASTPW_UNROLL
      for (int j = Run - 1; j >= 0; --j) set<Bytes>(j, from_vector<Bytes>(j));
    }
  }

 private:
  uint32_t words_[Run * ceil_div(MaxBytes, 4)];
};

}  // namespace fastpw::pointwise
