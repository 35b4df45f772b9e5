#include "kernels/pointwise/engine.h"
#include "kernels/pointwise/functors/arithmetic.h"

namespace fastpw::pointwise {

const char* arithmetic(const Problem& problem, const Arithmetic& how, const Device& device) {
  return visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    return run(AddOrMultiply<T>(how), problem, device);
  });
}

const char* divide(const Problem& problem, const Device& device) {
  return visit_floating(problem.dtype,
                        [&]<typename T>(Type<T>) { return run(Divide<T>{}, problem, device); });
}

}  // namespace fastpw::pointwise
