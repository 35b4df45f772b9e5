// Hands a product with nothing to sum to the pointwise engine.
#include "kernels/contract/ops.h"
#include "kernels/pointwise/ops.h"

namespace fastpw::contract {

void launch(const Problem& problem, const Outer& /*schedule*/, const Device& device) {
  pointwise::Problem product{.dtype = problem.dtype, .inputs = 2};
  product.operands[0] = {.data = problem.out, .dtype = problem.dtype};
  for (const int f : {kA, kB}) {
    product.operands.at(1 + f) = {.data = const_cast<void*>(problem.factors.at(f).data),
                                  .dtype = problem.dtype};
  }
  for (const auto& dim : problem.outputs.dims()) {
    product.layout.append({dim.size, {dim.stride[kOut], dim.stride[kA], dim.stride[kB]}});
  }
  pointwise::arithmetic(product, {.scale = problem.alpha}, device);
}

}  // namespace fastpw::contract
