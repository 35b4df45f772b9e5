// The arithmetic of pow and its gradients.
#pragma once

#include <bit>
#include <cmath>

#include "kernels/pointwise/functor.h"
#include "kernels/pointwise/functors/approximate.h"
#include "kernels/pointwise/functors/real_pow.h"
#include "kernels/pointwise/ops.h"

namespace fastpw::pointwise {

// Wraps, so it multiplies unsigned.
template <typename Int>
FASTPW_HD Int integer_pow(Int base, Int exponent) {
  using Unsigned = std::make_unsigned_t<Int>;
  if (exponent < 0) return base == 1 || base == -1 ? ((exponent & 1) != 0 ? base : 1) : 0;
  auto square = static_cast<Unsigned>(base);
  Unsigned result = (exponent & 1) != 0 ? square : 1;
  while ((exponent >>= 1) != 0) {
    square *= square;
    if ((exponent & 1) != 0) result *= square;
  }
  return static_cast<Int>(result);
}

template <typename T>
struct Power : Functor<T, 2> {
  FASTPW_HD Wide<T> operator()(Wide<T> base, Wide<T> exponent, [[maybe_unused]] auto& pass) const {
    if constexpr (kIsFloating<T>) {
      return real_pow<T>(base, exponent, pass);
    } else {
      return integer_pow(base, exponent);
    }
  }
};

template <typename T>
struct FixedPower : Functor<T, 1> {
  using Word = Bits<sizeof(Wide<T>)>;
  Wide<T> exponent;
  // A whole exponent lets the sign go round the power, which keeps negative bases on the quick
  // path.
  Word sign_dropped = 0;
  Word sign_restored = 0;

  FASTPW_HD Wide<T> operator()(Wide<T> base, auto& pass) const {
    const auto bits = bit_cast<Word>(base);
    const Wide<T> power = Power<T>{}(bit_cast<Wide<T>>(bits & ~sign_dropped), exponent, pass);
    return bit_cast<Wide<T>>(bit_cast<Word>(power) ^ (bits & sign_restored));
  }
};

// Exponents 0 to 3.
template <typename T>
struct SmallPower : Functor<T, 1> {
  int exponent;

  FASTPW_HD Wide<T> operator()(Wide<T> base) const {
    // Integers wrap, so they multiply unsigned.
    const auto factor = static_cast<std::conditional_t<kIsFloating<T>, Wide<T>, uint32_t>>(base);
    auto result = exponent > 0 ? factor : 1;
    if (exponent > 1) result *= factor;
    if (exponent > 2) result *= factor;
    return static_cast<Wide<T>>(result);
  }
};

enum class Root : uint8_t { kSqrt, kRsqrt, kReciprocal, kInverseSquare };

template <typename T>
struct RootPower : Functor<T, 1> {
  Root root;

  FASTPW_HD Wide<T> operator()(Wide<T> base) const {
    if (root == Root::kRsqrt) return approximate::rsqrt(base);
    if constexpr (kIsHalf<T>) {
      // ATen rounds the square, which decides where it overflows.
      if (root == Root::kInverseSquare) base = widen(convert<T>(base * base));
      return root == Root::kSqrt ? approximate::sqrt(base) : approximate::reciprocal(base);
    } else {
      return root == Root::kSqrt ? std::sqrt(base) : 1 / base;
    }
  }
};

// Square and multiply, carrying each product's rounding error along. Plain products would drift
// past pow's error bound from the sixth power on in float32, and from the fourth in float64.
template <typename T>
struct WholePower : Functor<T, 1> {
  // Beyond this, a logarithm is quicker. Where that is not accurate enough, the rival is the
  // library.
  static constexpr int kMaxExponent = 16;
  static constexpr int kMaxDoubleExponent = 1024;
  uint32_t exponent;
  uint32_t second_bit;  // The one below the exponent's highest.
  bool inverse;

  FASTPW_HD T operator()(T base) const {
    T base_error = 0;
    if (inverse) {
      const T reciprocal = 1 / base;
      base_error = std::fma(-reciprocal, base, T{1}) * reciprocal;
      base = reciprocal;
    }
    T result = base;
    T error = base_error;
    for (uint32_t bit = second_bit; bit != 0; bit >>= 1) {
      multiply(result, error, result, error);
      if ((exponent & bit) != 0) multiply(result, error, base, base_error);
    }
    // Zeros keep their sign, and infinities have no error to speak of.
    return error != 0 && std::isfinite(error) ? result + error : result;
  }

 private:
  static FASTPW_HD void multiply(T& value, T& error, T factor, T factor_error) {
#ifdef __CUDA_ARCH__
    // nvcc would fuse a plain product into the final sum, which then counted its error twice.
    const T product = sizeof(T) == 8 ? T(__dmul_rn(value, factor)) : T(__fmul_rn(value, factor));
#else
    const T product = value * factor;
#endif
    error =
        std::fma(error, factor, std::fma(value, factor_error, std::fma(value, factor, -product)));
    value = product;
  }
};

// Calls `visit` with the cheapest functor for `exponent`.
template <typename T, typename Visit>
auto visit_power(const Exponent& exponent, Visit&& visit) {
  const Wide<T> value = widen(exponent.rounded.as<T>());
  if constexpr (kIsFloating<T>) {
    if (exponent.given == 0.5) return visit(RootPower<T>{{}, Root::kSqrt});
    if (exponent.given == -0.5) return visit(RootPower<T>{{}, Root::kRsqrt});
    if (value == -1) return visit(RootPower<T>{{}, Root::kReciprocal});
    if (kIsHalf<T> && value == -2) return visit(RootPower<T>{{}, Root::kInverseSquare});
    const bool whole = value == std::trunc(value);
    if (whole && value >= 0 && value <= 3) return visit(SmallPower<T>{{}, static_cast<int>(value)});
    if constexpr (!kIsHalf<T>) {
      const bool lacks_logarithm =
          sizeof(T) == 8 && std::abs(value) > Format<T>::kMaxDoubleExponent;
      if (whole && std::abs(value) <= (lacks_logarithm ? WholePower<T>::kMaxDoubleExponent
                                                       : WholePower<T>::kMaxExponent)) {
        const auto size = static_cast<uint32_t>(std::abs(value));
        return visit(WholePower<T>{{}, size, std::bit_floor(size) / 2, value < 0});
      }
    }
    const auto sign = bit_cast<Bits<sizeof(value)>>(Wide<T>{-0.0});
    if (whole)
      return visit(FixedPower<T>{{}, value, sign, std::abs(std::fmod(value, 2)) == 1 ? sign : 0});
  } else if constexpr (sizeof(T) <= 2) {
    // These have too little time an element for a loop.
    if (value >= 0 && value <= 3) return visit(SmallPower<T>{{}, value});
  }
  return visit(FixedPower<T>{{}, value});
}

template <typename Base>
struct FixedPowerGradient : Functor<typename Base::Element, 2> {
  using Value = typename Base::Value;
  static constexpr bool kConverts = false;
  Base power;
  Value factor;

  FASTPW_HD Value operator()(Value gradient, Value base, auto& pass) const {
    const Value derivative =
        factor * apply(power, {base}, pass, std::make_integer_sequence<int, 1>{})[0];
    return factor == 0 ? 0 : gradient * derivative;
  }
};

// Recomputes the power rather than reading it. Where a formula gives 0 * inf, autograd defines 0.
template <typename T>
struct PowerGradients : Functor<T, 3, 2> {
  using Value = Wide<T>;
  bool of_base;
  bool of_exponent;

  FASTPW_HD Array<Value, 2> operator()(Value gradient, Value base, Value exponent,
                                       auto& pass) const {
    Array<Value, 2> result{};
    if (of_base) {
      const Value derivative = exponent * Power<T>{}(base, widen(convert<T>(exponent - 1)), pass);
      result[0] = exponent == 0 ? 0 : gradient * derivative;
    }
    if (of_exponent) {
      const Value derivative = Power<T>{}(base, exponent, pass) * log(base);
      result[1] = gradient * (base == 0 && exponent >= 0 ? 0 : derivative);
    }
    return result;
  }

 private:
  static FASTPW_HD Value log(Value x) {
    if constexpr (kIsHalf<T>) {
      return half_log2<std::is_same_v<T, Half>>(x) * 0.69314718F;
    } else {
      return std::log(x);
    }
  }
};

}  // namespace fastpw::pointwise
