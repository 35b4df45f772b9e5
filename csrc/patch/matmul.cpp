// matmul copies broadcast batches before it calls bmm, and autograd would record those copies.
#include "ops/contract/matmul.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/matmul.h>

#include <algorithm>

#include "ops/contract/differentiable.h"
#include "patch/above_autograd.h"

namespace fastpw::patch {
namespace {

using ops::Tensors;

// left @ right, summed over the batches that `sizes` lacks.
Tensor product_to(const Tensor& left, const Tensor& right, c10::SymIntArrayRef sizes) {
  if (!is_watched(left, right)) {
    c10::SymDimVector with_depth(sizes);
    with_depth.insert(with_depth.end() - 1, 1);
    const ops::Product product{
        .a = {left.unsqueeze(-1)}, .b = {right.unsqueeze(-3)}, .allow_tf32 = false};
    return ops::contract_to(product, with_depth).squeeze(-2);
  }
  if (sizes.size() > 2) return at::sum_to(left.matmul(right), sizes);
  // Like stock, fold the batches into the sum.
  return left.mT().flatten(0, -2).t().mm(right.flatten(0, -2));
}

// For matrices @ vector, which stock runs as one mv if it `folds` the batches into the rows.
Tensors vector_backward(const Tensor& gradient, const Tensor& matrices, const Tensor& vector,
                        bool folds, ops::Wanted wanted) {
  const Tensor column = gradient.unsqueeze(-1);
  Tensors result(2);
  if (is_watched(gradient, matrices, vector)) {
    if (wanted[0]) result[0] = folds ? column * vector : column.matmul(vector.unsqueeze(0));
    if (wanted[1]) result[1] = matrices.flatten(0, -2).t().mv(gradient.reshape({-1}));
    return result;
  }
  if (wanted[0]) result[0] = ops::sum_products({.a = {vector}, .b = {column}});
  if (wanted[1]) result[1] = ops::contract_to({{matrices}, {column}}, {matrices.sym_size(-1)});
  return result;
}

Tensors backward(const Tensors& gradients, const ops::Saved& saved, ops::Wanted wanted) {
  const Tensor& gradient = gradients[0];
  const Tensor& a = saved.tensors[0];
  const Tensor& b = saved.tensors[1];
  const auto [a_sizes, b_sizes] = ops::cut_after(saved.options[0].toInt(), saved.sizes);
  const bool folds = saved.options[1].toBool();
  if (b_sizes.size() == 1) return vector_backward(gradient, a, b, folds, wanted);
  if (a_sizes.size() == 1) {
    const Tensors swapped =
        vector_backward(gradient, b.defined() ? b.mT() : b, a, folds, {wanted[1], wanted[0]});
    return {swapped[1], wanted[1] ? swapped[0].mT() : Tensor()};
  }
  return {wanted[0] ? product_to(gradient, b.mT(), a_sizes) : Tensor(),
          wanted[1] ? product_to(a.mT(), gradient, b_sizes) : Tensor()};
}

struct Matmul {
  // The rest reach mm, mv and dot with no copy.
  static Verdict screen(const Tensor& a, const Tensor& b) {
    const bool has_batches = std::max(a.dim(), b.dim()) > 2;
    return has_batches && !ops::are_plainly_large(a, b) ? Verdict::kTaken : Verdict::kPassedDown;
  }

  static bool wants(const Tensor& a, const Tensor& b) {
    return a.dim() > 0 && b.dim() > 0 && a.is_cuda() && a.is_floating_point() &&
           ops::beats_matmul(a, b);
  }

  static Outcome take(const Tensor& a, const Tensor& b) {
    const auto multiply = [&] {
      const ops::BelowVersionCounter guard;
      return ops::contract_on_cuda(ops::product_of(a, b));
    };
    if (!ops::needs_gradient(a, b)) return multiply();
    const bool folds = a.dim() == 1 ? a.requires_grad() || b.mT().is_contiguous()
                                    : b.requires_grad() || a.is_contiguous();
    const ops::Tape tape(
        "FastpwMatmulBackward", backward, {a, b},
        {{ops::saved_for(b, a), ops::saved_for(a, b)}, ops::sizes_of_both(a, b), {a.dim(), folds}});
    return tape.attach(multiply());
  }
};

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell_above_autograd<aten::matmul, Matmul, &Matmul::screen>(
      "matmul", c10::DispatchKey::CompositeImplicitAutograd);
}

}  // namespace
}  // namespace fastpw::patch
