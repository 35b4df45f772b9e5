// pow for any two floating values, cheap enough to keep up with memory.
#pragma once

#include <cmath>
#include <limits>

#include "kernels/common/dtype.h"
#include "kernels/pointwise/functor.h"
#include "kernels/pointwise/functors/approximate.h"

namespace fastpw::pointwise {

// log2(x) for x >= 0, with a relative error small enough for half results of any exponent.
template <bool Flush>
FASTPW_HD float half_log2(float x) {
  const float t = x - 1;
  // Taylor series of log2(1 + t), for where the hardware's absolute error would show.
  const float near_one = t * fmaf(t, fmaf(t, 0.48089835F, -0.72134752F), 1.44269504F);
  return fabsf(t) < 0x1p-6F ? near_one : approximate::log2<Flush>(x);
}

// Coefficients from the highest power down.
template <typename Real, typename... Rest>
FASTPW_HD Real polynomial(Real x, double highest, Rest... rest) {
  auto sum = static_cast<Real>(highest);
  ((sum = std::fma(sum, x, static_cast<Real>(rest))), ...);
  return sum;
}

template <typename Real>
struct Format {
  using Word = Bits<sizeof(Real)>;
  static constexpr int kFractionBits = std::numeric_limits<Real>::digits - 1;
  static constexpr Real kMaxExponent = std::numeric_limits<Real>::max_exponent - 3;
  static constexpr Real kMaxDoubleExponent = 32;
  static constexpr Real kSmallest = std::numeric_limits<Real>::min();
  static constexpr Real kLargest = std::numeric_limits<Real>::max();
  // Adding this rounds to an integer, and leaves that integer in the low bits.
  static constexpr Real kRounder = Word{3} << (kFractionBits - 1);
};

// log2(x) - less for a positive normal x, as the sum of two. It is good to about 6 bits more than
// one holds.
template <typename Real>
FASTPW_HD Array<Real, 2> extended_log2(Real x, Real less) {
  using Word = typename Format<Real>::Word;
  constexpr bool kDouble = sizeof(Real) == 8;
  constexpr auto kScale = static_cast<Real>(2.8853900817779268);  // 2 / ln 2
  constexpr auto kScaleRest = static_cast<Real>(kDouble ? 4.0710547481862066e-17 : 3.851925982e-8);

  // x = m * 2^e with m within a factor of sqrt(2) from 1.
  const auto bits = bit_cast<Word>(x);
  const int e = static_cast<int>(
      static_cast<std::make_signed_t<Word>>(bits - bit_cast<Word>(Real{0.70710678F})) >>
      Format<Real>::kFractionBits);
  const auto m = bit_cast<Real>(bits - (static_cast<Word>(e) << Format<Real>::kFractionBits));

  // ln m = 2 atanh(s) with s = (m - 1) / (m + 1). The polynomials are Chebyshev fits to the rest.
  const Real f = m - 1;
  const Real reciprocal = approximate::normal_reciprocal(m + 1);
  const Real s = f * reciprocal;
  const Real s_rest = std::fma(-s, f, std::fma(Real{-2}, s, f)) * reciprocal;
  const Real z = s * s;
  const Real tail = kDouble
                        ? polynomial(z, 0.18882042974415106, 0.1914259877469027,
                                     0.22197658980870688, 0.2623078627086578, 0.3205989004330835,
                                     0.4121985831020609, 0.5770780163555981, 0.9617966939259756)
                        : polynomial(z, 0.336604045, 0.411900667, 0.577079779, 0.961796692);
  const Real whole = static_cast<Real>(e) - less;
  const Real high = std::fma(s, kScale, whole);
  Real low = std::fma(s, kScale, whole - high);
  low = std::fma(s_rest, std::fma(z, kScale, kScale), low);
  low = std::fma(s, std::fma(tail, z, kScaleRest), low);
  const Real sum = high + low;
  return {sum, low - (sum - high)};
}

// 2^g for |g| <= 0.5, from Chebyshev fits.
FASTPW_HD float small_exp2(float g) {
  return polynomial(g, 1.52975025e-05, 1.54616770e-04, 1.33335019e-03, 9.61805610e-03,
                    5.55041088e-02, 0.240226509, 0.693147181, 1.0);
}

// The first two terms carry their rounding error along, which keeps whole results whole.
FASTPW_HD double small_exp2(double g) {
  constexpr double kLn2 = 0.6931471805599453;
  const double rest =
      polynomial(g, 2.572952812566595e-11, 4.455859112330208e-10, 7.054897189206508e-09,
                 1.0178056855501161e-07, 1.3215486808929518e-06, 1.5252733842009231e-05,
                 0.00015403530393370558, 0.0013333558146406117, 0.00961812910762848,
                 0.055504108664821625, 0.24022650695910072, 2.3190468138462996e-17);
  const double first = std::fma(g, kLn2, 1.0);
  return first + std::fma(g, rest, std::fma(g, kLn2, 1 - first));
}

// (size / 2 ** less) ** exponent as `power` * 2 ** `whole`, for a normal size, in half the
// library's instructions.
template <typename Real>
struct SplitPower {
  using F = Format<Real>;
  using Word = typename F::Word;
  Real rounded;
  Real whole;
  Real power;

  FASTPW_HD SplitPower(Real size, Real exponent, Real less = 0) {
    const auto log = extended_log2(size, less);
    rounded = std::fma(exponent, log[0], F::kRounder);
    whole = rounded - F::kRounder;
    power = small_exp2(std::fma(exponent, log[1], std::fma(exponent, log[0], -whole)));
  }

  // For a result that is a normal number.
  [[nodiscard]] FASTPW_HD Real normal() const { return scaled(power, bit_cast<Word>(rounded)); }

  // For a `whole` within twice the format's range: two steps, of which only the second can round or
  // overflow.
  [[nodiscard]] FASTPW_HD Real wide() const {
    const auto steps = bit_cast<Word>(rounded);
    return scaled(power, steps / 2) * scaled(1, steps - (steps / 2));
  }

 private:
  // The shift drops the rounder's bits.
  static FASTPW_HD Real scaled(Real value, Word steps) {
    return bit_cast<Real>(bit_cast<Word>(value) + (steps << F::kFractionBits));
  }
};

// A power that holds for a base without its sign, if `holds`.
template <typename Real>
struct Magnitude {
  Real value;
  bool holds;
};

// The hardware's rough power is right at zero, infinity and NaN, and for results far out of range.
FASTPW_HD Magnitude<float> magnitude_of_pow(float base, float exponent) {
  constexpr float kFarOut = 200;
  constexpr float kMaxRoughExponent = 0x1p20F;
  const bool is_subnormal = std::abs(base) < Format<float>::kSmallest;
  const float size = std::abs(base) * (is_subnormal ? 0x1p24F : 1);
  const float less = is_subnormal ? 24 : 0;
  const float rough = exponent * (approximate::log2<true>(size) - less);
  const float fine = SplitPower<float>(size, exponent, less).wide();
  const float beyond = exponent == 0 ? 1 : approximate::exp2<true>(rough);
  return {std::abs(rough) < kFarOut ? fine : beyond, std::abs(exponent) < kMaxRoughExponent};
}

// The logarithm's error grows with the exponent, and float64 is held to two ulp.
FASTPW_HD bool suits_split(double size, double exponent) {
  using F = Format<double>;
  return (size >= F::kSmallest) & (size <= F::kLargest) &
         (std::abs(exponent) <= F::kMaxDoubleExponent);
}

FASTPW_HD Magnitude<double> magnitude_of_pow(double base, double exponent) {
  const double size = std::abs(base);
  const SplitPower<double> split(size, exponent);
  const bool is_at_an_end = (size == 0) | std::isinf(size);
  const double at_end = (size == 0) == (exponent > 0) ? 0 : INFINITY;
  const double far_out = split.whole < 0 ? 0 : INFINITY;
  const double inside =
      std::abs(split.whole) < 2 * Format<double>::kMaxExponent ? split.wide() : far_out;
  const bool suits = suits_split(size, exponent);
  const bool is_ordinary = std::isfinite(exponent) & (exponent != 0);
  return {suits ? inside : (is_at_an_end ? at_end : size),
          static_cast<bool>(suits | (is_ordinary & (is_at_an_end | std::isnan(size))))};
}

// The result is to be rounded to T.
template <typename T>
FASTPW_HD Wide<T> real_pow(Wide<T> base, Wide<T> exponent, Quick& pass) {
  if constexpr (kIsHalf<T>) {
    // Negative bases, 0 * inf and NaN itself all end as NaN. Only bfloat16 has values that are
    // subnormal in float32.
    const float power = exponent * half_log2<true>(base);
    const auto bits = bit_cast<uint32_t>(base);
    if constexpr (std::is_same_v<T, Half>) {
      pass.sufficed &= !std::isnan(power) & (bits != 0x80000000);
    } else {
      pass.sufficed &= (std::abs(power) < 126) | ((bits == 0) & (exponent > 0));
    }
    return approximate::exp2<true>(power);
  } else if constexpr (sizeof(T) == 4) {
    const auto [value, holds] = magnitude_of_pow(base, exponent);
    pass.sufficed &= holds & !std::signbit(base);
    return value;
  } else {
    // Float64 has no time to spare for results that are extreme.
    const SplitPower<double> split(std::abs(base), exponent);
    const bool vanishes = (bit_cast<uint64_t>(base) == 0) & (exponent > 0);
    pass.sufficed &= vanishes | (suits_split(base, exponent) &
                                 (std::abs(split.whole) <= Format<double>::kMaxExponent));
    return vanishes ? 0 : split.normal();
  }
}

// From |base| ** exponent.
template <typename Real>
FASTPW_HD Real with_sign(Real result, Real base, Real exponent) {
  const Real size = std::abs(base);
  const Real parity = std::abs(std::fma(std::trunc(exponent / 2), Real{-2}, exponent));
  const bool is_complex = (parity != 0) & !std::isinf(exponent) & (size != 0) & !std::isinf(size);
  const Real of_negative = parity == 1 ? -result : (is_complex ? NAN : result);
  return std::signbit(base) ? of_negative : result;
}

template <typename T>
FASTPW_COLD float any_half_pow(float base, float exponent) {
  const float size = std::abs(base);
  const float result = approximate::exp2<false>(exponent * half_log2<false>(size));
  return with_sign(size == 1 || exponent == 0 ? 1 : result, base, exponent);
}

template <typename Real>
FASTPW_COLD Real library_pow(Real base, Real exponent) {
  return std::pow(base, exponent);
}

// Gives the quick result wherever that is right, so that no value depends on its neighbours. It is
// inline, so that float32 and float64 share the quick pass's arithmetic.
template <typename T>
FASTPW_HD Wide<T> real_pow(Wide<T> base, Wide<T> exponent, Careful& /*pass*/) {
  if constexpr (kIsHalf<T>) {
    return any_half_pow<T>(base, exponent);
  } else {
    const auto [value, holds] = magnitude_of_pow(base, exponent);
    return holds ? with_sign(value, base, exponent) : library_pow(base, exponent);
  }
}

}  // namespace fastpw::pointwise
