#include "kernels/pointwise/engine.h"
#include "kernels/pointwise/ops.h"

namespace fastpw::pointwise {
namespace {

template <typename T>
struct Identity : Functor<T, 1> {
  static constexpr bool kConverts = false;

  FASTPW_HD Wide<T> operator()(Wide<T> value) const { return value; }
};

}  // namespace

// As integers, which keeps the bits of a NaN.
const char* copy(const Problem& problem, const Device& device) {
  switch (size_of(problem.dtype)) {
    case 1:
      return run(Identity<uint8_t>{}, problem, device);
    case 2:
      return run(Identity<int16_t>{}, problem, device);
    case 4:
      return run(Identity<int32_t>{}, problem, device);
    default:
      return run(Identity<int64_t>{}, problem, device);
  }
}

}  // namespace fastpw::pointwise
