// The pointwise kernels. Each takes its outputs and then its inputs in the order given, and
// returns the name of the kernel that ran.
#pragma once

#include <optional>

#include "kernels/pointwise/schedule.h"

namespace fastpw::pointwise {

// An exponent known on the host.
struct Exponent {
  Constant rounded;  // In the problem's dtype.
  double given;      // Roots are recognised before rounding, as in ATen.
};

// result <- base, exponent
const char* pow(const Problem& problem, const Device& device);
// result <- base
const char* pow(const Problem& problem, const Exponent& exponent, const Device& device);
// base's gradient, exponent's gradient <- gradient, base, exponent
const char* pow_backward(const Problem& problem, const Device& device);
// base's gradient <- gradient, base; the derivative is factor * base ** exponent
const char* pow_backward(const Problem& problem, double factor, const Exponent& exponent,
                         const Device& device);

// result <- dividend, divisor
const char* remainder(const Problem& problem, const Device& device);
// result <- dividend; an integer divisor must not be 0
const char* remainder(const Problem& problem, Constant divisor, const Device& device);
// divisor's gradient <- gradient, dividend, divisor
const char* remainder_backward(const Problem& problem, const Device& device);

// a * b * scale, or a + b * scale.
struct Arithmetic {
  bool adds = false;
  double scale = 1;
  std::optional<double> number;  // Stands for b. As in ATen, it is not rounded to half.
};

// result <- a, b
const char* arithmetic(const Problem& problem, const Arithmetic& how, const Device& device);
// result <- a, b, c; alpha * a * b + beta * c
const char* multiply_add(const Problem& problem, double alpha, double beta, const Device& device);
// result <- dividend, divisor
const char* divide(const Problem& problem, const Device& device);
// result <- source, bit for bit
const char* copy(const Problem& problem, const Device& device);

// result <- a, b
const char* cross(const Problem& problem, const Device& device);
// a's gradient, b's gradient <- gradient, a, b
const char* cross_backward(const Problem& problem, const Device& device);
// result <- a, b
const char* unit_cross(const Problem& problem, double eps, const Device& device);
// a's gradient, b's gradient <- gradient, a, b
const char* unit_cross_backward(const Problem& problem, double eps, const Device& device);

}  // namespace fastpw::pointwise
