#include "ops/contract/matmul.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/matmul.h>

#include "kernels/contract/border.h"
#include "ops/contract/differentiable.h"
#include "ops/support/errors.h"
#include "ops/support/registration.h"
#include "ops/support/routing.h"

namespace fastpw::ops {
namespace {

int64_t size_from_back(const Tensor& tensor, int64_t back) {
  const c10::SymIntArrayRef sizes = tensor.sym_sizes();
  return back < std::ssize(sizes) ? sizes[sizes.size() - 1 - back].maybe_as_int().value_or(2) : 1;
}

// Whether stock makes one GEMM of a matrix that all of `other`'s batches share. For a batch of one
// it does that only if the matrix needs a gradient.
bool is_shared(const Tensor& matrix, const Tensor& other) {
  return matrix.dim() <= 2 || (matrix.dim() == 3 && other.dim() == 3 &&
                               size_from_back(matrix, 2) == 1 && matrix.requires_grad());
}

// As stock would run the product.
contract::Extents extents_of(const Tensor& a, const Tensor& b) {
  contract::Extents extents{.m = size_from_back(a, 1),
                            .n = b.dim() == 1 ? 1 : size_from_back(b, 0),
                            .k = size_from_back(a, 0)};
  int64_t* folded = &extents.batches;
  if (is_shared(b, a)) {
    folded = &extents.m;
  } else if (is_shared(a, b)) {
    folded = &extents.n;
  }
  for (int64_t back = 2; back < std::max(a.dim(), b.dim()); ++back)
    *folded *= std::max(size_from_back(a, back), size_from_back(b, back));
  return extents;
}

Tensor aten_matmul(const Tensor& a, const Tensor& b, const Tensor& bias) {
  if (!bias.defined()) return at::matmul(a, b);
  if (a.dim() == 2 && b.dim() == 2) return at::addmm(bias, a, b);
  if (b.dim() == 2 && bias.dim() == 1) return at::linear(a, b.t(), bias);
  return at::matmul(a, b).add(bias);
}

Tensor matmul(const Tensor& a, const Tensor& b, const OptionalTensor& bias) {
  return with_context(
      "matmul",
      [&] {
        TORCH_CHECK(a.dim() > 0 && b.dim() > 0, "both factors need at least 1 dimension");
        Product product = product_of(a, b);
        product.bias = or_undefined(bias);
        if (a.is_cuda() && a.is_floating_point() && suit_primitives(a, b, bias) &&
            beats_matmul(a, b)) {
          // A traced program may meet other sizes.
          product.may_copy = is_being_traced();
          return sum_products(product);
        }
        check_product(product);
        return aten_matmul(a, b, product.bias);
      },
      a, b, bias);
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  register_composite<&matmul>(m, "matmul");
}

}  // namespace

Product product_of(const Tensor& a, const Tensor& b) {
  const c10::SymInt rows = b.sym_size(b.dim() == 1 ? 0 : -2);
  TORCH_SYM_CHECK(a.sym_size(-1).sym_eq(rows), "size mismatch: a has ", a.sym_size(-1),
                  " columns, but b has ", rows, " rows");
  if (b.dim() == 1) return {.a = {a}, .b = {b}, .dims = {a.dim() - 1}, .allow_tf32 = false};
  Product product{
      .a = {a.unsqueeze(-1)}, .b = {a.dim() == 1 ? b : b.unsqueeze(-3)}, .allow_tf32 = false};
  product.dims = {std::max(product.a.dim(), product.b.dim()) - 2};
  return product;
}

bool beats_matmul(const Tensor& a, const Tensor& b) {
  const Tuning& tuning = is_subclass(a) ? *device_to_ask_about().tuning : tuning_of(a.get_device());
  return contract::beats_matmul(extents_of(a, b), dtype_of(a.scalar_type()), tuning);
}

}  // namespace fastpw::ops
