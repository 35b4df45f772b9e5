// ATen's spellings of a reduction into rows.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/_index_put_impl.h>
#include <ATen/ops/index_add.h>
#include <ATen/ops/index_reduce.h>
#include <ATen/ops/scatter_add.h>
#include <ATen/ops/scatter_reduce.h>

#include <algorithm>
#include <string_view>

#include "kernels/tuning/tuning.h"
#include "ops/indexing/differentiable.h"
#include "ops/indexing/launch.h"
#include "patch/overrides.h"
#include "patch/reductions.h"
#include "patch/subscripts.h"

namespace fastpw::patch {
namespace {

Outcome index_add(Tensor out, const Tensor& self, int64_t dim, const Tensor& index,
                  const Tensor& source, const Scalar& alpha) {
  return ops::scatter_onto(std::move(out), self, {dim, index}, source, {alpha});
}

Outcome scatter_add(Tensor out, const Tensor& self, int64_t dim, const Tensor& index,
                    const Tensor& source) {
  dim = c10::maybe_wrap_dim(dim, self.dim());
  const Found<Tensor> rows = unexpanded(index, dim, self, source);
  return rows ? index_add(std::move(out), self, dim, rows.value, source, 1) : rows;
}

// Stock's mean divides its own sum, which stalls, by a count from index_add or scatter_add. With
// our count it would be worse than stock's, so the op is ours whole or not at all.
Outcome reduce_rows(Tensor out, const Tensor& self, int64_t dim, const Tensor& index,
                    const Tensor& source, std::string_view reduction, bool include_self,
                    int64_t Tuning::* least_for_atomics) {
  auto how = find_reduction(reduction, "a");
  if (!how) return Verdict::kInvalid;
  const bool is_mean = how->reduction == scatter::Reduction::kMean;
  if (is_mean ? !self.is_floating_point() : self.scalar_type() == at::kBool)
    return Verdict::kTensorKind;
  const bool would_stall = ops::would_stall(self) && how->reduction <= scatter::Reduction::kMean;
  const Tuning& tuning = *ops::current_device().tuning;
  const int64_t left = source.numel() - (index.numel() * tuning.reduce_grouping_elements);
  how->may_sort = would_stall || std::max<int64_t>(left, 0) >= tuning.reduce_min_elements;
  if (!how->may_sort && source.numel() < tuning.*least_for_atomics)
    return Verdict::kNotWorthSorting;
  how->include_self = include_self;
  out = ops::scatter_onto(std::move(out), self, {dim, index}, source, *how);
  return out.defined() ? Outcome(out) : Verdict::kNotWorthSorting;
}

Outcome index_reduce(Tensor out, const Tensor& self, int64_t dim, const Tensor& index,
                     const Tensor& source, std::string_view reduction, bool include_self) {
  if (reduction == "sum") return Verdict::kInvalid;
  return reduce_rows(std::move(out), self, dim, index, source, reduction, include_self,
                     &Tuning::index_extremum_min_elements);
}

Outcome scatter_reduce(Tensor out, const Tensor& self, int64_t dim, const Tensor& index,
                       const Tensor& source, std::string_view reduction, bool include_self) {
  if (reduction == "sum" && include_self)
    return scatter_add(std::move(out), self, dim, index, source);
  dim = c10::maybe_wrap_dim(dim, self.dim());
  const Found<Tensor> rows = unexpanded(index, dim, self, source);
  if (!rows) return rows.verdict;
  return reduce_rows(std::move(out), self, dim, rows.value, source, reduction, include_self,
                     &Tuning::scatter_extremum_min_elements);
}

// A view in which the indexed dimensions are one, if their strides and sizes allow it.
Tensor with_rows_merged(const Tensor& self, const Subscript& subscript) {
  const int64_t last = subscript.dim + std::ssize(subscript.indices) - 1;
  if (last == subscript.dim) return self;
  const int64_t rows =
      c10::multiply_integers(self.sizes().slice(subscript.dim, subscript.indices.size()));
  if (subscript.indices.size() > kMaxIndices || rows > kLaunchCount) return {};
  for (int64_t d = subscript.dim; d < last; ++d) {
    if (self.stride(d) != self.stride(d + 1) * self.size(d + 1)) return {};
  }
  return self.flatten(subscript.dim, last);
}

Outcome index_put(Tensor out, const Tensor& self, const c10::List<ops::OptionalTensor>& indices,
                  const Tensor& values, bool accumulate, bool /*unsafe*/) {
  if (!accumulate) return Verdict::kAssignment;
  Found<Subscript> found = Subscript::find(self, indices);
  if (!found) return found.verdict;
  if (values.device() != self.device()) return Verdict::kTensorKind;
  Subscript& subscript = found.value;
  out = with_rows_merged(self, subscript);
  if (!out.defined()) return Verdict::kSeveralIndices;

  at::DimVector entries;
  for (const Tensor& index : subscript.indices)
    entries = at::infer_size_dimvector(entries, index.sizes());
  const at::DimVector sizes = subscript.sizes(self, entries);
  if (!at::is_expandable_to(values.sizes(), sizes)) return Verdict::kInvalid;
  for (Tensor& index : subscript.indices) {
    if (entries.size() != 1 || index.sizes() != at::IntArrayRef(entries))
      index = index.expand(entries).reshape({-1});
  }
  const at::TensorList flat = subscript.indices;
  const Tensor source = values.expand(sizes).reshape(subscript.sizes(self, flat[0].sizes()));
  const ops::RowIndex rows{.dim = subscript.dim,
                           .values = flat[0],
                           .wraps = true,
                           .merged_sizes = self.sizes().slice(subscript.dim, flat.size()),
                           .more_values = flat.slice(1)};
  // Stock's is deterministic whatever the flag says.
  return ops::scatter_onto(out, out, rows, source, {.always_deterministic = true});
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell<&index_add, aten::index_add, aten::index_add_out, aten::index_add_>("index_add");
  spell<&scatter_add, aten::scatter_add, aten::scatter_add_out, aten::scatter_add_>("index_add");
  spell<&index_put, void, void, aten::_index_put_impl_>("index_add");
  const Placement whole{.is_all_or_nothing = true};
  spell<&index_reduce, aten::index_reduce, aten::index_reduce_out, aten::index_reduce_>("index_add",
                                                                                        whole);
  spell<&scatter_reduce, aten::scatter_reduce_two, aten::scatter_reduce_two_out,
        aten::scatter_reduce__two>("index_add", whole);
}

}  // namespace
}  // namespace fastpw::patch
