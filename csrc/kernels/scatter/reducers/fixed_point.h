// Sums of floats as 64-bit integers, which come out the same in any order.
//
// Most values are whole multiples of one unit, which is chosen for the call, and are added exactly.
// So are smaller ones, apart and in a finer unit. The rest are outliers. Each is added in a unit
// that suits the largest outlier of its own element, so that a row of tiny values is as accurate as
// any other.
#pragma once

#include <bit>
#include <cmath>

#include "kernels/scatter/reducers/sums.h"

namespace fastpw::scatter {

inline constexpr int kFloatDigits = 24;
inline constexpr int kNotFinite = 255;  // As a biased exponent.

// Biased. A subnormal counts as 1, since it has that one's spacing.
FASTPW_HD int exponent_of(float value) {
  return greater<int>((bit_cast<uint32_t>(value) >> (kFloatDigits - 1)) & kNotFinite, 1);
}

// The floats whose exponents lie at most `depth` below `top`.
struct FixedScale {
  int top;
  int depth;

  struct Units {
    int64_t count;
    bool is_exact;
  };

  // The most that leaves room for a sum of `terms`.
  static constexpr int depth_for(uint64_t terms) {
    return 63 - kFloatDigits - static_cast<int>(std::bit_width(terms));
  }

  [[nodiscard]] FASTPW_HD FixedScale finer() const { return {top - depth - 1, depth}; }

  // Smaller values are rounded. For larger ones, the count means nothing.
  [[nodiscard]] FASTPW_HD Units units_of(float value) const {
    constexpr uint32_t kLeadingOne = 1U << (kFloatDigits - 1);
    const auto bits = bit_cast<uint32_t>(value);
    const uint32_t digits = (bits & (kLeadingOne - 1)) | ((bits << 1 >> 24) != 0 ? kLeadingOne : 0);
    const int shift = lesser(exponent_of(value), top) - top + depth;
    const int dropped = lesser(greater(-shift, 0), kFloatDigits + 1);
    const uint32_t kept = (digits + (1U << dropped >> 1)) >> dropped;
    const auto count = static_cast<int64_t>(uint64_t{kept} << greater(shift, 0));
    return {std::signbit(value) ? -count : count,
            exponent_of(value) <= top && kept << dropped == digits};
  }

  [[nodiscard]] FASTPW_HD double value_of(int64_t count) const {
    const uint64_t exponent = 1023 + top - depth - 127 - (kFloatDigits - 1);
    return static_cast<double>(count) * bit_cast<double>(exponent << 52);
  }
};

// Outliers that are not finite are joined by a bitwise or.
FASTPW_HD uint64_t bits_of_not_finite(float value) {
  return (value > 0 ? 0 : 1) | (value < 0 ? 0 : 2);
}

FASTPW_HD double sum_of_outliers(int64_t total, FixedScale scale) {
  if (scale.top != kNotFinite) return scale.value_of(total);
  return total == 3 ? NAN : (total == 2 ? INFINITY : -INFINITY);
}

// Counts as 0 whatever it has to set aside.
template <typename T>
struct FixedPointSum : Reducer<T> {
  using State = int64_t;
  static constexpr bool kNeedsScratch = true;
  const int* top;
  int depth;
  int64_t* fine;
  uint8_t* has_outlier;

  [[nodiscard]] FASTPW_HD FixedScale scale() const { return {*top, depth}; }

  static FASTPW_HD State identity() { return 0; }
  [[nodiscard]] FASTPW_HD State lift(float value, uint32_t /*position*/) const {
    const auto [count, is_exact] = scale().units_of(value);
    return is_exact ? count : 0;
  }
  static FASTPW_HD State merge(State a, State b) { return a + b; }
#ifdef __CUDACC__
  static __device__ void atomic_merge(auto* to, const auto& sums) { atomic_add(to, sums); }

  __device__ void set_aside(float value, uint32_t position, uint64_t cell) const {
    if (scale().units_of(value).is_exact) return;
    if (const auto [count, is_exact] = scale().finer().units_of(value); is_exact) {
      atomic_add(fine + cell, count);
    } else {
      has_outlier[position] = 1;
    }
  }
#endif
};

}  // namespace fastpw::scatter
