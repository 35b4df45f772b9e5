// ATen's inverses and solves. With a gradient, its solve is made of the two LU ops here, which keep
// the factors for the backward.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/linalg_inv_ex.h>
#include <ATen/ops/linalg_lu_factor_ex.h>
#include <ATen/ops/linalg_lu_solve.h>
#include <ATen/ops/linalg_solve_ex.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/strides.h>

#include "ops/support/errors.h"
#include "patch/above_autograd.h"
#include "patch/small_systems.h"

namespace fastpw::patch {
namespace {

using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

// A result with the layout that stock would give it.
struct Result {
  Tensor given;  // Optional.
  at::DimVector sizes;
  at::DimVector strides;
  at::ScalarType type;

  [[nodiscard]] bool fits(const Tensor& input) const {
    return !given.defined() || (have_kernels(given) && given.scalar_type() == type &&
                                given.device() == input.device() && !given.is_alias_of(input) &&
                                (given.numel() == 0 || (given.sizes() == at::IntArrayRef(sizes) &&
                                                        given.is_non_overlapping_and_dense())));
  }

  [[nodiscard]] Tensor made() const {
    if (!given.defined()) return ops::empty_strided(sizes, strides, type);
    if (given.numel() == 0) given.resize_(sizes).as_strided_(sizes, strides);
    return given;
  }
};

Result integers(const Tensor& given, at::IntArrayRef sizes) {
  return {given, at::DimVector(sizes), c10::contiguous_strides(sizes), at::kInt};
}

Found<Triple> factorise(const Tensor& a, bool pivots, bool checks, const Tensor& lu,
                        const Tensor& swaps, const Tensor& info) {
  if (const Verdict verdict = judge_matrices(a); verdict != Verdict::kTaken) return verdict;
  if (!pivots || checks) return Verdict::kVariant;
  const std::array results{
      Result{lu, at::DimVector(a.sizes()), ops::column_major_strides(a.sizes()), a.scalar_type()},
      integers(swaps, a.sizes().slice(0, a.dim() - 1)), integers(info, ops::batch_of(a))};
  if (!std::ranges::all_of(results, [&](const Result& result) { return result.fits(a); }))
    return Verdict::kOutput;
  const c10::cuda::CUDAGuard guard(a.device());
  const ops::Systems systems{.matrix = a,
                             .factors = results[0].made(),
                             .pivots = results[1].made(),
                             .info = results[2].made()};
  ops::solve_systems(systems);
  return Triple(systems.factors, systems.pivots, systems.info);
}

Found<Triple> factorise_anew(const Tensor& a, bool pivots, bool checks) {
  return factorise(a, pivots, checks, {}, {}, {});
}

// Of a @ x = b, or else of x @ a = b, for matrices b.
Result solution_of(const Tensor& out, const Tensor& a, const Tensor& b, bool left) {
  ops::check_same_kind(a, b, "B");
  TORCH_CHECK(b.dim() >= 2 && b.size(left ? -2 : -1) == a.size(-1));
  at::DimVector sizes = at::infer_size_dimvector(ops::batch_of(a), ops::batch_of(b));
  sizes.append({b.size(-2), b.size(-1)});
  return {out, sizes, left ? ops::column_major_strides(sizes) : c10::contiguous_strides(sizes),
          a.scalar_type()};
}

void solve_from_side(ops::Systems systems, bool left) {
  if (!left) {
    systems.right = systems.right.mT();
    systems.solution = systems.solution.mT();
    systems.transposed = !systems.transposed;
  }
  ops::solve_systems(systems);
}

Outcome lu_solve(Tensor out, const Tensor& lu, const Tensor& pivots, const Tensor& b, bool left,
                 bool adjoint) {
  if (const Verdict verdict = judge_matrices(lu); verdict != Verdict::kTaken) return verdict;
  if (b.numel() == 0) return Verdict::kNoRows;
  TORCH_CHECK(pivots.scalar_type() == at::kInt && pivots.device() == lu.device() &&
              pivots.sizes() == lu.sizes().slice(0, lu.dim() - 1));
  const Result result = solution_of(out, lu, b, left);
  if (!result.fits(lu) || !result.fits(b)) return Verdict::kOutput;
  const c10::cuda::CUDAGuard guard(lu.device());
  out = result.made();
  solve_from_side({.matrix = lu,
                   .right = b,
                   .solution = out,
                   .pivots = pivots,
                   .is_factorised = true,
                   .transposed = adjoint},
                  left);
  return out;
}

Found<Pair> invert(const Tensor& a, bool checks) {
  if (const Verdict verdict = judge_matrices(a); verdict != Verdict::kTaken) return verdict;
  const c10::cuda::CUDAGuard guard(a.device());
  const ops::Systems systems{.matrix = a,
                             .solution = ops::empty_column_major(a.sizes(), a.scalar_type()),
                             .info = ops::empty(ops::batch_of(a), at::kInt)};
  ops::solve_systems(systems);
  if (checks) ops::check_not_singular(systems.info, "linalg.inv_ex", a.dim() == 2);
  return Pair(systems.solution, systems.info);
}

// Without a gradient, nobody needs the factors.
struct Solve {
  static bool wants(const Tensor& a, const Tensor& b, bool left, bool /*checks*/) {
    return judge_matrices(a) == Verdict::kTaken && b.numel() > 0 && (left || !has_vectors(a, b)) &&
           !ops::needs_gradient(a, b);
  }

  static Found<Pair> take(const Tensor& a, const Tensor& b, bool left, bool checks) {
    const ops::BelowVersionCounter below;
    const c10::cuda::CUDAGuard guard(a.device());
    const bool of_vectors = has_vectors(a, b);
    const Tensor right = of_vectors ? b.unsqueeze(-1) : b;
    const Result result = solution_of({}, a, right, left);
    const Tensor x = of_vectors
                         ? ops::empty_column_major(
                               at::IntArrayRef(result.sizes).slice(0, a.dim() - 1), result.type)
                         : result.made();
    const Tensor info = ops::empty(ops::batch_of(a), at::kInt);
    solve_from_side(
        {.matrix = a, .right = right, .solution = of_vectors ? x.unsqueeze(-1) : x, .info = info},
        left);
    if (checks) ops::check_not_singular(info, "torch.linalg.solve_ex", a.dim() == 2);
    return Pair(x, info);
  }

 private:
  static bool has_vectors(const Tensor& a, const Tensor& b) {
    return b.dim() == 1 || b.sizes() == a.sizes().slice(0, a.dim() - 1);
  }
};

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  Spelling<aten::linalg_lu_factor_ex, &factorise_anew>::add("solve");
  Spelling<aten::linalg_lu_factor_ex_out, &factorise>::add("solve");
  spell<&lu_solve, aten::linalg_lu_solve, aten::linalg_lu_solve_out>("solve");
  Spelling<aten::linalg_inv_ex, &invert>::add("solve");
  spell_above_autograd<aten::linalg_solve_ex, Solve>("solve",
                                                     c10::DispatchKey::CompositeImplicitAutograd);
}

}  // namespace
}  // namespace fastpw::patch
