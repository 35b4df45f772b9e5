#include "kernels/pointwise/engine.h"
#include "kernels/pointwise/ops.h"

namespace fastpw::pointwise {
namespace {

template <typename T>
struct MultiplyAdd : Functor<T, 3> {
  static constexpr bool kConverts = false;
  Wide<T> alpha;
  Wide<T> beta;

  FASTPW_HD Wide<T> operator()(Wide<T> a, Wide<T> b, Wide<T> c) const {
    return (a * b * alpha) + (beta * c);
  }
};

}  // namespace

const char* multiply_add(const Problem& problem, double alpha, double beta, const Device& device) {
  return visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    return run(MultiplyAdd<T>{{}, static_cast<Wide<T>>(alpha), static_cast<Wide<T>>(beta)}, problem,
               device);
  });
}

}  // namespace fastpw::pointwise
