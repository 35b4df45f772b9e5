#include "kernels/pointwise/cross.h"
#include "kernels/pointwise/engine.h"
#include "kernels/pointwise/ops.h"

namespace fastpw::pointwise {

const char* cross(const Problem& problem, cudaStream_t stream) {
  return visit_number(problem.dtype,
                      [&]<typename T>(Type<T>) { return run(Cross<T>{}, problem, stream); });
}

const char* cross_backward(const Problem& problem, cudaStream_t stream) {
  return visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    return run(CrossGradients<T>{}, problem, stream);
  });
}

const char* unit_cross(const Problem& problem, double eps, cudaStream_t stream) {
  return visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    return run(UnitCross<T>{{}, static_cast<Wide<T>>(eps)}, problem, stream);
  });
}

const char* unit_cross_backward(const Problem& problem, double eps, cudaStream_t stream) {
  return visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    return run(UnitCrossGradients<T>{{}, static_cast<Wide<T>>(eps)}, problem, stream);
  });
}

}  // namespace fastpw::pointwise
