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
    product.layout.append(
        {dim.size, {dim.stride[kOut], dim.stride[kA], dim.stride[kB], dim.stride[kBias]}});
  }
  if (!problem.bias) {
    pointwise::arithmetic(product, {.scale = problem.alpha}, device);
    return;
  }
  product.operands.at(++product.inputs) = {.data = const_cast<void*>(problem.bias),
                                           .dtype = problem.dtype};
  pointwise::multiply_add(product, problem.alpha, problem.beta, device);
}

}  // namespace fastpw::contract
