// The plain arithmetic of ATen's add, sub, mul and div, with its bits.
#pragma once

#include <cmath>

#include "kernels/pointwise/functor.h"
#include "kernels/pointwise/ops.h"

namespace fastpw::pointwise {

// One functor for sums and products: a select costs nothing beside memory, and a kernel costs size.
template <typename T>
class AddOrMultiply : public Functor<T, 2> {
 public:
  explicit AddOrMultiply(const Arithmetic& how)
      : scale_(static_cast<Wide<T>>(how.scale)),
        number_(static_cast<Wide<T>>(how.number.value_or(0))),
        adds_(how.adds),
        has_number_(how.number.has_value()) {}

  FASTPW_HD Wide<T> operator()(Wide<T> a, Wide<T> b) const {
    b = has_number_ ? number_ : b;
    return adds_ ? std::fma(b, scale_, a) : a * b * scale_;
  }

 private:
  Wide<T> scale_;
  Wide<T> number_;
  bool adds_;
  bool has_number_;
};

template <typename T>
struct Divide : Functor<T, 2> {
  FASTPW_HD Wide<T> operator()(Wide<T> a, Wide<T> b) const { return a / b; }
};

}  // namespace fastpw::pointwise
