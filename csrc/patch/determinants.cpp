// ATen's det and slogdet, which store the LU factors even if no backward will read them. Ours
// factorises again instead.
#include <ATen/TensorIndexing.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/linalg_det.h>
#include <ATen/ops/linalg_inv_ex.h>
#include <ATen/ops/linalg_slogdet.h>
#include <c10/cuda/CUDAGuard.h>

#include "patch/above_autograd.h"
#include "patch/small_systems.h"

namespace fastpw::patch {
namespace {

using ops::Tensors;

// The minors of a larger matrix would take too much memory.
constexpr int64_t kMaxCofactorSide = 4;

// Stock factorises whichever of a and its transpose saves it a copy. The same choice gives the same
// exact zeros.
bool is_factorised_transposed(const Tensor& a) {
  return a.is_contiguous();
}

ops::Systems systems_of(const Tensor& a) {
  return {.matrix = is_factorised_transposed(a) ? a.mT() : a};
}

// gradient * inv(a).mT, perhaps times det(a), in one pass.
Tensor scaled_inverse(const Tensor& gradient, const Tensor& a, bool scales_by_determinant) {
  const ops::BelowVersionCounter below;
  const c10::cuda::CUDAGuard guard(a.device());
  ops::Systems systems = systems_of(a);
  systems.solution = ops::empty(a.sizes(), a.scalar_type());
  systems.scale = gradient;
  systems.transposed = !is_factorised_transposed(a);
  systems.scales_by_determinant = scales_by_determinant;
  ops::solve_systems(systems);
  return systems.solution;
}

// From the minors, so that it is smooth at singular matrices too.
Tensor cofactors(const Tensor& a, int64_t side) {
  const Tensor all = at::arange(side, a.options().dtype(at::kLong));
  const Tensor fewer = all.slice(0, 0, side - 1);
  const Tensor kept = fewer + (fewer >= all.unsqueeze(1));
  // Unlike index_select, this has a deterministic backward.
  const Tensor minors =
      a.index({"...", kept.view({side, 1, side - 1, 1}), kept.view({side, 1, side - 1})});
  return at::linalg_det(minors) * (1 - 2 * ((all + all.unsqueeze(1)) & 1));
}

Tensors det_backward(const Tensors& gradients, const ops::Saved& saved, ops::Wanted /*wanted*/) {
  const Tensor& a = saved.tensors[0];
  if (ops::may_fuse_backward(gradients[0], a)) return {scaled_inverse(gradients[0], a, true)};
  return {gradients[0].unsqueeze(-1).unsqueeze(-1) * cofactors(a, saved.options[0].toInt())};
}

Tensors slogdet_backward(const Tensors& gradients, const ops::Saved& saved,
                         ops::Wanted /*wanted*/) {
  const Tensor& a = saved.tensors[0];
  const Tensor& gradient = gradients[1];  // The sign is constant.
  if (!gradient.defined()) return {};
  if (ops::may_fuse_backward(gradient, a)) return {scaled_inverse(gradient, a, false)};
  return {gradient.unsqueeze(-1).unsqueeze(-1) * std::get<0>(at::linalg_inv_ex(a)).mT()};
}

ops::Systems with_determinants(const Tensor& a, bool has_sign) {
  const ops::BelowVersionCounter below;
  const c10::cuda::CUDAGuard guard(a.device());
  ops::Systems systems = systems_of(a);
  systems.determinant = ops::empty(ops::batch_of(a), a.scalar_type());
  if (has_sign) systems.sign = ops::empty(ops::batch_of(a), a.scalar_type());
  ops::solve_systems(systems);
  return systems;
}

struct Det {
  static bool wants(const Tensor& a) {
    return judge_matrices(a) == Verdict::kTaken &&
           (!ops::needs_gradient(a) || (a.size(-1) > 1 && a.size(-1) <= kMaxCofactorSide));
  }

  static Outcome take(const Tensor& a) {
    if (!ops::needs_gradient(a)) return with_determinants(a, false).determinant;
    const ops::Tape tape("FastpwDetBackward", det_backward, {a}, {{a}, {}, {a.size(-1)}});
    return tape.attach(with_determinants(a, false).determinant);
  }
};

struct Slogdet {
  static bool wants(const Tensor& a) { return judge_matrices(a) == Verdict::kTaken; }

  static Found<std::tuple<Tensor, Tensor>> take(const Tensor& a) {
    std::optional<ops::Tape> tape;
    if (ops::needs_gradient(a))
      tape.emplace("FastpwSlogdetBackward", slogdet_backward, Tensors{a}, ops::Saved{{a}});
    const ops::Systems found = with_determinants(a, true);
    if (tape) {
      tape->attach(found.sign);
      tape->attach(found.determinant);
    }
    return std::tuple(found.sign, found.determinant);
  }
};

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  constexpr auto kKey = c10::DispatchKey::CompositeImplicitAutograd;
  spell_above_autograd<aten::linalg_det, Det>("solve", kKey);
  spell_above_autograd<aten::linalg_slogdet, Slogdet>("solve", kKey);
}

}  // namespace
}  // namespace fastpw::patch
