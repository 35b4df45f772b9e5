// ATen's spellings of the matrix products that are too small or too thin for cuBLAS.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/addmv.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/mv.h>

#include "ops/contract/differentiable.h"
#include "ops/contract/matmul.h"
#include "ops/support/errors.h"
#include "patch/overrides.h"

namespace fastpw::patch {
namespace {

using ops::Product;

struct Addend {
  const Tensor& bias;
  const Scalar& beta;
  const Scalar& alpha;
};

// For the ops that do not broadcast: `a` has `rank` dimensions, and `b` has `b_rank`.
Outcome multiply(Tensor out, const Tensor& a, int64_t rank, const Tensor& b, int64_t b_rank,
                 const std::optional<Addend>& addend) {
  if (!a.is_cuda() || a.dim() != rank || b.dim() != b_rank || (rank == 3 && a.size(0) != b.size(0)))
    return Verdict::kInvalid;
  if (!a.is_floating_point()) return Verdict::kTensorKind;
  if (!ops::beats_matmul(a, b)) return Verdict::kLargeMatrices;
  Product product = ops::product_of(a, b);
  if (addend) {
    product.bias = addend->bias;
    product.beta = addend->beta.toDouble();
    product.alpha = addend->alpha.toDouble();
  }
  if (!out.defined()) return ops::contract_on_cuda(product);

  const c10::SymDimVector sizes = ops::check_product(product);
  if (out.sym_sizes() != c10::SymIntArrayRef(sizes) || ops::would_race(out, product))
    return Verdict::kOutput;
  ops::check_same_kind(a, out, "out");
  at::assert_no_internal_overlap(out);
  ops::multiply(out, product);
  return out;
}

template <int kRank, int kRightRank>
Outcome plain(Tensor out, const Tensor& a, const Tensor& b) {
  return multiply(std::move(out), a, kRank, b, kRightRank, {});
}

template <int kRank, int kRightRank>
Outcome added(Tensor out, const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
              const Scalar& alpha) {
  return multiply(std::move(out), a, kRank, b, kRightRank, Addend{self, beta, alpha});
}

template <int kFirst>
constexpr auto kScreen = [](const auto&... args) {
  const auto all = std::tie(args...);
  return ops::are_plainly_large(std::get<kFirst>(all), std::get<kFirst + 1>(all))
             ? Verdict::kLargeMatrices
             : Verdict::kTaken;
};

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell<&plain<2, 1>, aten::mv, aten::mv_out>("matmul",
                                              {c10::DispatchKey::CompositeExplicitAutograd});
  spell<&plain<2, 2>, aten::mm, aten::mm_out, void, kScreen<0>>("matmul");
  spell<&plain<3, 3>, aten::bmm, aten::bmm_out, void, kScreen<0>>("matmul");
  spell<&added<2, 1>, aten::addmv, aten::addmv_out, aten::addmv_>("matmul");
  spell<&added<2, 2>, aten::addmm, aten::addmm_out, aten::addmm_, kScreen<1>>("matmul");
  spell<&added<3, 3>, aten::baddbmm, aten::baddbmm_out, aten::baddbmm_, kScreen<1>>("matmul");
}

}  // namespace
}  // namespace fastpw::patch
