#include "kernels/pointwise/engine.h"
#include "kernels/pointwise/ops.h"
#include "kernels/pointwise/remainder.h"

namespace fastpw::pointwise {

const char* remainder(const Problem& problem, cudaStream_t stream) {
  return visit_number(problem.dtype,
                      [&]<typename T>(Type<T>) { return run(Remainder<T>{}, problem, stream); });
}

const char* remainder(const Problem& problem, Constant divisor, cudaStream_t stream) {
  return visit_number(problem.dtype, [&]<typename T>(Type<T>) {
    if constexpr (kIsFloating<T>) {
      return run(FixedRealRemainder<T>{{}, widen(divisor.as<T>())}, problem, stream);
    } else {
      return run(FixedRemainder<T>(divisor.as<T>()), problem, stream);
    }
  });
}

const char* remainder_backward(const Problem& problem, cudaStream_t stream) {
  return visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    return run(RemainderGradient<T>{}, problem, stream);
  });
}

}  // namespace fastpw::pointwise
