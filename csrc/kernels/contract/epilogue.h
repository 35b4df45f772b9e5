// The last step of every contraction: scale, add the bias and round once.
#pragma once

#include <cmath>

#include "kernels/contract/problem.h"

namespace fastpw::contract {

template <typename T>
struct Epilogue {
  void* out;
  const T* bias;
  Wide<T> alpha;
  Wide<T> beta;
  bool takes_root;
  bool has_wide_out;

  explicit Epilogue(const Problem& problem)
      : out(problem.out),
        bias(static_cast<const T*>(problem.bias)),
        alpha(static_cast<Wide<T>>(problem.alpha)),
        beta(static_cast<Wide<T>>(problem.beta)),
        takes_root(problem.takes_root),
        has_wide_out(problem.has_wide_out) {}

  [[nodiscard]] FASTPW_HD Wide<T> affine(Wide<T> sum, uint32_t bias_offset) const {
    sum *= alpha;
    if (bias) sum += beta * widen(bias[bias_offset]);
    return sum;
  }

  FASTPW_HD Wide<T> operator()(Wide<T> sum, uint32_t bias_offset) const {
    return takes_root ? std::sqrt(sum) : affine(sum, bias_offset);
  }

  // Calls `write` with `out` as a pointer to its element type.
  template <typename Write>
  FASTPW_HD void with_out(Write&& write) const {
    if (kIsHalf<T> && has_wide_out) return write(static_cast<Wide<T>*>(out));
    write(static_cast<T*>(out));
  }

  FASTPW_HD void store(Wide<T> sum, uint32_t offset, uint32_t bias_offset) const {
    const Wide<T> result = (*this)(sum, bias_offset);
    with_out([&]<typename S>(S* to) { to[offset] = convert<S>(result); });
  }
};

}  // namespace fastpw::contract
