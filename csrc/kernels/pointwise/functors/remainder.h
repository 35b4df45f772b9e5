// The arithmetic of remainder and its gradient.
#pragma once

#include <cmath>
#include <limits>

#include "kernels/pointwise/functor.h"
#include "kernels/pointwise/functors/approximate.h"

namespace fastpw::pointwise {

// fmod, bit for bit, for operands that were stored as T. While the quotient is small, an estimate
// of it is off by less than one, and then a fused multiply-add gives the remainder without
// rounding.
template <typename T>
FASTPW_HD Wide<T> exact_fmod(Wide<T> a, Wide<T> b, Quick& pass) {
  using Real = Wide<T>;
  constexpr bool kDouble = sizeof(Real) == 8;
  constexpr Real kSmallQuotient = kDouble ? 0x1p48 : 0x1p21;
  constexpr Real kRounder = kDouble ? 0x1.8p52 : 0x1.8p23;  // Adding it drops the fraction.
  constexpr Real kLargestDivisor = kDouble ? 0x1p900 : 0x1p100;
  const auto reduce = [](Real x, Real divisor, Real reciprocal) {
    const Real quotient = std::fma(x, reciprocal, kRounder) - kRounder;
    const Real rest = std::fma(-quotient, divisor, x);
    return x < divisor ? x : (rest < 0 ? rest + divisor : rest);
  };

  Real x = std::abs(a);
  const Real divisor = std::abs(b);
  const Real reciprocal = approximate::normal_reciprocal(divisor);
  // Wider types have the time for a second step, which squares the range.
  constexpr Real kLargestQuotient =
      kIsHalf<T> ? kSmallQuotient : kSmallQuotient * kSmallQuotient / 2;
  // A NaN on either side, and a divisor of 0, give NaN by themselves.
  pass.sufficed &= ((x * reciprocal < kLargestQuotient) & (divisor < kLargestDivisor)) |
                   !(divisor > 0) | std::isnan(x);
  if constexpr (!kIsHalf<T>) x = reduce(x, divisor * kSmallQuotient, reciprocal / kSmallQuotient);
  return std::copysign(reduce(x, divisor, reciprocal), a);
}

template <typename T>
FASTPW_COLD Wide<T> exact_fmod(Wide<T> a, Wide<T> b, Careful /*pass*/) {
  return std::fmod(a, b);
}

// Whether a remainder with the dividend's sign has to move over to the divisor's.
template <typename Number>
FASTPW_HD bool has_wrong_sign(Number rest, Number divisor) {
  return (rest != 0) & ((rest < 0) != (divisor < 0));
}

template <typename Int>
FASTPW_HD auto magnitude(Int x) {
  using Unsigned = std::make_unsigned_t<Int>;
  return x < 0 ? Unsigned{0} - static_cast<Unsigned>(x) : static_cast<Unsigned>(x);
}

// The remainder of two integers, from that of their magnitudes, which may be one divisor too large.
template <typename Int, typename Unsigned>
FASTPW_HD Int signed_remainder(Int a, Int b, Unsigned size) {
  size = lesser<Unsigned>(size, size - magnitude(b));
  const auto rest = static_cast<Int>(a < 0 ? Unsigned{0} - size : size);
  return has_wrong_sign(rest, b) ? rest + b : rest;
}

// Where float64 is fast, two estimates of the quotient take a third of a 64-bit division's time.
// Both err low, the second by at most one.
FASTPW_HD uint64_t loose_modulo(uint64_t x, uint64_t divisor) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
  const double reciprocal =
      approximate::normal_reciprocal(static_cast<double>(divisor)) * (1 - 0x1p-48);
  x -= static_cast<uint64_t>(static_cast<double>(x) * reciprocal) * divisor;
  return x - (static_cast<uint64_t>(static_cast<double>(x) * reciprocal) * divisor);
#else
  return x % divisor;
#endif
}

FASTPW_HD uint32_t loose_modulo(uint32_t x, uint32_t divisor) {
  return x % divisor;
}

template <typename T>
struct Remainder : Functor<T, 2> {
  FASTPW_HD Wide<T> operator()(Wide<T> a, Wide<T> b, [[maybe_unused]] auto& pass) const {
    if constexpr (kIsFloating<T>) {
      const Wide<T> rest = exact_fmod<T>(a, b, pass);
      return has_wrong_sign(rest, b) ? rest + b : rest;
    } else {
      if (b == 0) b = 1;
      return signed_remainder(a, b, loose_modulo(magnitude(a), magnitude(b)));
    }
  }
};

// With the divisor fixed, the compiler takes its reciprocal once.
template <typename T>
struct FixedRealRemainder : Functor<T, 1> {
  Wide<T> divisor;

  FASTPW_HD Wide<T> operator()(Wide<T> a, auto& pass) const {
    return Remainder<T>{}(a, divisor, pass);
  }
};

// Barrett reduction of the magnitudes: the estimated quotient is at most one too small.
template <typename T>
struct FixedRemainder : Functor<T, 1> {
  using Int = Wide<T>;
  using Unsigned = std::make_unsigned_t<Int>;

  explicit FixedRemainder(Int divisor)
      : divisor_(divisor),
        size_(magnitude(divisor)),
        reciprocal_(std::numeric_limits<Unsigned>::max() / size_) {}

  FASTPW_HD Int operator()(Int a) const {
    const Unsigned size = magnitude(a);
    return signed_remainder(a, divisor_, size - (multiply_high(size, reciprocal_) * size_));
  }

 private:
  Int divisor_;
  Unsigned size_;
  Unsigned reciprocal_;
};

// -gradient * floor(a / b), with the quotient that belongs to the exact remainder.
template <typename T>
struct RemainderGradient : Functor<T, 3> {
  using Value = Wide<T>;

  FASTPW_HD Value operator()(Value gradient, Value a, Value b, auto& pass) const {
    const Value rest = exact_fmod<T>(a, b, pass);
    Value quotient = (b == 0 ? a : a - rest) / b;
    quotient = std::rint(b != 0 && has_wrong_sign(rest, b) ? quotient - 1 : quotient);
    return -gradient * quotient;
  }
};

}  // namespace fastpw::pointwise
