// ATen's spellings of a reduction into rows.
#include <ATen/ops/index_add.h>
#include <ATen/ops/index_reduce.h>
#include <ATen/ops/scatter.h>
#include <ATen/ops/scatter_add.h>
#include <ATen/ops/scatter_reduce.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <string_view>

#include "kernels/tuning/tuning.h"
#include "ops/indexing/differentiable.h"
#include "ops/indexing/launch.h"
#include "ops/support/errors.h"
#include "patch/overrides.h"
#include "patch/reductions.h"
#include "patch/subscripts.h"

namespace fastpw::patch {
namespace {

// Undefined if `how` rules out the sort, and the call needs it.
Outcome outcome_of(const Tensor& out) {
  return out.defined() ? Outcome(out) : Verdict::kNotWorthSorting;
}

// A few small integers whose last word is not whole would need our sort, but not stock's.
bool is_worth_sorting(const Tensor& self, const Tensor& source) {
  return self.is_floating_point() || (self.nbytes() | self.storage().nbytes()) % 4 == 0 ||
         source.numel() >
             ops::current_device().tuning->subword_atomic_entries_per_row * self.numel() ||
         at::globalContext().deterministicAlgorithms();
}

Outcome index_add(Tensor out, const Tensor& self, int64_t dim, const Tensor& index,
                  const Tensor& source, const Scalar& alpha) {
  return outcome_of(
      ops::scatter_onto(std::move(out), self, {dim, index}, source,
                        {.alpha = alpha, .may_sort = is_worth_sorting(self, source)}));
}

// With an index like gather's.
Outcome scatter_along(Tensor out, const Tensor& self, int64_t dim, const Tensor& index,
                      const Tensor& source, const ops::Onto& how) {
  dim = c10::maybe_wrap_dim(dim, self.dim());
  if (const Tensor rows = unexpanded(index, dim, self);
      rows.defined() && index.sizes() == source.sizes())
    return outcome_of(ops::scatter_onto(std::move(out), self, {dim, rows}, source, how));
  if (index.numel() == 0 || index.dim() == 0 || self.dim() == 0) return Verdict::kNoRows;

  ops::check_same_kind(self, source, "src");
  TORCH_CHECK(source.dim() == index.dim());
  for (int64_t d = 0; d < index.dim(); ++d) TORCH_CHECK(index.size(d) <= source.size(d));
  if (out.defined()) {
    if (out.sizes() != self.sizes()) return Verdict::kOutput;
    ops::check_same_kind(self, out, "out");
    ops::check_writable(out, index, source);
  } else {
    const c10::cuda::CUDAGuard guard(self.device());
    out = ops::empty(self.sizes(), self.scalar_type());
  }
  const Found<ops::Subscripts> found = subscripts_along(out, dim, index);
  if (!found) return found.verdict;
  const Tensor values = source.as_strided(index.sizes(), source.strides());
  if (ops::scatter_subscripted(out, self, found.value, values, how)) return out;
  return how.may_sort ? Verdict::kUnevenOrHuge : Verdict::kNotWorthSorting;
}

Outcome scatter_add(const Tensor& out, const Tensor& self, int64_t dim, const Tensor& index,
                    const Tensor& source) {
  Outcome outcome =
      scatter_along(out, self, dim, index, source, {.may_sort = is_worth_sorting(self, source)});
  if (outcome || !ops::would_stall(self) || index.numel() <= 1) return outcome;
  if (out.defined()) ops::resize_output(out, self.sizes());
  return add_in_float32(out, self, source, [&](Tensor& sums, const Tensor& wide) {
    sums.scatter_add_(dim, index, wide);
  });
}

// Stock warns that this spelling is deprecated, so only its half sums are worth taking.
Outcome scatter_with(const Tensor& out, const Tensor& self, int64_t dim, const Tensor& index,
                     const Tensor& source, std::string_view reduction) {
  if (reduction != "add" || !ops::would_stall(self)) return Verdict::kReduction;
  return scatter_add(out, self, dim, index, source);
}

Outcome scatter_number(const Tensor& out, const Tensor& self, int64_t dim, const Tensor& index,
                       const Scalar& number, std::string_view reduction) {
  if (reduction != "add" || !ops::would_stall(self)) return Verdict::kReduction;
  return scatter_add(out, self, dim, index, self.new_full({}, number).expand(index.sizes()));
}

// Stock's mean divides its own sum, which stalls, by a count from index_add or scatter_add. With
// our count it would be worse than stock's, so the op is ours whole or not at all.
Found<ops::Onto> reduction_of(const Tensor& self, int64_t entries, int64_t elements,
                              std::string_view reduction, bool include_self,
                              int64_t Tuning::* least_for_atomics) {
  auto how = find_reduction(reduction, "a");
  if (!how) return Verdict::kInvalid;
  const bool is_mean = how->reduction == scatter::Reduction::kMean;
  if (is_mean ? !self.is_floating_point() : self.scalar_type() == at::kBool)
    return Verdict::kTensorKind;
  const bool would_stall = ops::would_stall(self) && how->reduction <= scatter::Reduction::kMean;
  const Tuning& tuning = *ops::current_device().tuning;
  const int64_t left = elements - (entries * tuning.reduce_grouping_elements);
  how->may_sort = would_stall || std::max<int64_t>(left, 0) >= tuning.reduce_min_elements;
  if (!how->may_sort && elements < tuning.*least_for_atomics) return Verdict::kNotWorthSorting;
  how->include_self = include_self;
  return *how;
}

Outcome index_reduce(Tensor out, const Tensor& self, int64_t dim, const Tensor& index,
                     const Tensor& source, std::string_view reduction, bool include_self) {
  if (reduction == "sum") return Verdict::kInvalid;
  const auto how = reduction_of(self, index.numel(), source.numel(), reduction, include_self,
                                &Tuning::index_extremum_min_elements);
  if (!how) return how.verdict;
  return outcome_of(ops::scatter_onto(std::move(out), self, {dim, index}, source, how.value));
}

// Of the values that it holds, rather than repeats.
int64_t count_distinct(const Tensor& index) {
  int64_t count = 1;
  for (int64_t d = 0; d < index.dim(); ++d) count *= index.stride(d) == 0 ? 1 : index.size(d);
  return count;
}

Outcome scatter_reduce(Tensor out, const Tensor& self, int64_t dim, const Tensor& index,
                       const Tensor& source, std::string_view reduction, bool include_self) {
  if (reduction == "sum" && include_self) return scatter_add(out, self, dim, index, source);
  const auto how = reduction_of(self, count_distinct(index), index.numel(), reduction, include_self,
                                &Tuning::scatter_extremum_min_elements);
  return how ? scatter_along(std::move(out), self, dim, index, source, how.value) : how.verdict;
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell<&index_add, aten::index_add, aten::index_add_out, aten::index_add_>("index_add");
  spell<&scatter_add, aten::scatter_add, aten::scatter_add_out, aten::scatter_add_>("index_add");
  spell<&scatter_with, aten::scatter_reduce, aten::scatter_reduce_out, aten::scatter__reduce>(
      "index_add");
  spell<&scatter_number, aten::scatter_value_reduce, aten::scatter_value_reduce_out,
        aten::scatter__value_reduce>("index_add");
  const Placement whole{.is_all_or_nothing = true};
  spell<&index_reduce, aten::index_reduce, aten::index_reduce_out, aten::index_reduce_>("index_add",
                                                                                        whole);
  spell<&scatter_reduce, aten::scatter_reduce_two, aten::scatter_reduce_two_out,
        aten::scatter_reduce__two>("index_add", whole);
}

}  // namespace
}  // namespace fastpw::patch
