// scatter_reduce and index_reduce with a backward of our own, for means and extrema.
//
// Stock's formulas take several passes over the entries. They also count with scatter_add in the
// gradient's dtype, where stock's float16 count stalls at 2,048 but ours would reach infinity.
#include <ATen/ops/index_reduce.h>
#include <ATen/ops/scatter_reduce.h>
#include <ATen/ops/where.h>

#include <string_view>

#include "ops/aggregate/spread.h"
#include "ops/indexing/differentiable.h"
#include "ops/support/errors.h"
#include "patch/above_autograd.h"
#include "patch/reductions.h"
#include "patch/subscripts.h"

namespace fastpw::patch {
namespace {

using ops::Tensors;

constexpr int64_t kLargestHalf = 65504;

// Saved::tensors. A mean has only the first.
enum Slot : uint8_t { kPlan, kSource, kBase, kOwners, kResult };

Tensors mean_backward(const Tensors& gradients, const ops::Saved& saved, ops::Wanted wanted) {
  const Tensor& gradient = gradients[0];
  const Tensor values = ops::index_in(saved.tensors[kPlan], saved.sizes[0]);
  const ops::RowIndex index{saved.options[0].toInt(), values, false, saved.tensors[kPlan]};
  const bool include_self = saved.options[1].toBool();
  const Tensor counts = ops::count_entries(index, gradient.sym_size(index.dim), gradient.dim());
  const Tensor part = ops::divided(gradient, include_self ? counts + 1 : counts.clamp_min(1));

  Tensors result(2);
  if (wanted[0]) result[0] = include_self ? part : part.masked_fill(counts > 0, 0);
  if (wanted[1])
    result[1] =
        is_watched(part) ? part.index_select(index.dim, values) : ops::index_select(part, index);
  return result;
}

// Each message that equals the result, and the base if that is one of them, gets an equal part.
Tensors extremum_backward(const Tensors& gradients, const ops::Saved& saved, ops::Wanted wanted) {
  const Tensor& gradient = gradients[0];
  const Tensors& kept = saved.tensors;
  const Tensor& owners = kept[kOwners];
  const Tensor values = ops::index_in(kept[kPlan], saved.sizes[0]);
  const ops::RowIndex index{saved.options[0].toInt(), values, false, kept[kPlan]};
  const bool fuses = ops::may_fuse_backward(gradient);

  Tensors result(2);
  if (wanted[1] && fuses) {
    result[1] = ops::spread_rows(spread::Term::kOwner, {owners, gradient, kept[kResult]}, index,
                                 kept[kSource], {})[0];
    if (!wanted[0]) return result;
  }
  const Tensor part = ops::divided(gradient, at::where(owners < 0, ~owners, 1));
  if (wanted[0]) {
    Tensor shares = owners == scatter::kBasePosition;
    if (kept[kBase].defined()) shares = shares | (kept[kBase] == kept[kResult]);
    result[0] = at::where(shares, part, 0);
  }
  if (wanted[1] && !fuses) {
    result[1] = part.index_select(index.dim, values) *
                (kept[kSource] == kept[kResult].index_select(index.dim, values));
  }
  return result;
}

// `AtenOp` is the functional or the in-place overload of either op.
template <typename AtenOp, typename Functional>
struct Recorded {
  static constexpr bool kInPlace = !std::is_same_v<AtenOp, Functional>;
  using Self = std::conditional_t<kInPlace, Tensor&, const Tensor&>;

  // Undefined unless the index names whole rows.
  static Tensor rows_of(const Tensor& self, int64_t dim, const Tensor& index,
                        const Tensor& source) {
    if constexpr (std::is_same_v<Functional, aten::index_reduce>) return index;
    return index.sizes() == source.sizes() ? unexpanded(index, dim, self) : Tensor();
  }

  static bool wants(Self self, int64_t dim, const Tensor& index, const Tensor& source,
                    std::string_view reduction, bool /*include_self*/) {
    if (!ops::needs_gradient(self, source) && !ops::any_tensor(ops::has_tangent, self, source))
      return false;
    return (reduction == "mean" || reduction == "amax" || reduction == "amin") &&
           self.is_floating_point() && self.is_cuda() && self.dim() > 0 && source.numel() > 0 &&
           rows_of(self, c10::maybe_wrap_dim(dim, self.dim()), index, source).defined();
  }

  static Outcome take(Self self, int64_t dim, const Tensor& index, const Tensor& source,
                      std::string_view reduction, bool include_self) {
    const Tensor rows = rows_of(self, c10::maybe_wrap_dim(dim, self.dim()), index, source);
    dim = ops::check_index_add(self, {dim, rows}, source);
    if (kInPlace) {
      ops::Tape::check_in_place(self);
      ops::check_not_inference(self);
      ops::check_writable(self, rows, source);
    }
    const bool is_mean = reduction == "mean";
    ops::Onto how = find_reduction(reduction, "a").value();
    how.include_self = include_self;
    const ops::PlannedIndex planned({dim, rows}, self.size(dim));
    ops::Saved saved{{planned.plan}, {rows.numel()}, {dim, include_self}};
    if (!is_mean) {
      how.reduction = scatter::Reduction::kOwnedExtremum;
      how.owners = self.new_empty(self.sizes(), at::kInt);
      const Tensor base = include_self ? ops::saved_for(self, self) : Tensor();
      saved.tensors = {planned.plan, source,
                       kInPlace && base.defined() ? base.detach().clone() : base, how.owners};
    }
    const ops::Tape tape("FastpwScatterReduceBackward", is_mean ? mean_backward : extremum_backward,
                         {self, source}, std::move(saved));
    const Tensor result = [&]() -> Tensor {
      const ops::BelowVersionCounter guard;
      // The owners are contiguous, and the result has to be laid out like them.
      const Tensor out = kInPlace && self.is_contiguous() ? self : Tensor();
      const Tensor reduced = ops::scatter_onto(out, self, planned.rows(), source, how);
      return kInPlace && !out.defined() ? self.copy_(reduced) : reduced;
    }();
    if (kInPlace) ops::bump_version(result);
    kInPlace ? tape.attach_in_place(result) : void(tape.attach(result));
    if (!is_mean) tape.save_result(result);
    return result;
  }

  static Outcome take_with_tangents(Self self, int64_t dim, const Tensor& index,
                                    const Tensor& source, std::string_view reduction,
                                    bool include_self) {
    if (self.scalar_type() != at::kHalf || source.scalar_type() != at::kHalf ||
        index.numel() < kLargestHalf)
      return Verdict::kPassedDown;
    const Tensor wide = Functional::call(self.to(at::kFloat), dim, index, source.to(at::kFloat),
                                         reduction, include_self);
    return kInPlace ? self.copy_(wide) : wide.to(at::kHalf);
  }
};

template <typename Functional, typename InPlace>
void spell_both() {
  const auto key = c10::DispatchKey::Autograd;
  spell_above_autograd<Functional, Recorded<Functional, Functional>>("index_add", key);
  spell_above_autograd<InPlace, Recorded<InPlace, Functional>>("index_add", key);
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell_both<aten::index_reduce, aten::index_reduce_>();
  spell_both<aten::scatter_reduce_two, aten::scatter_reduce__two>();
}

}  // namespace
}  // namespace fastpw::patch
