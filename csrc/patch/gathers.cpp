// ATen's spellings of a gather.
#include <ATen/ops/gather.h>
#include <ATen/ops/index.h>
#include <ATen/ops/index_select.h>
#include <c10/cuda/CUDAGuard.h>

#include "ops/support/errors.h"
#include "patch/overrides.h"
#include "patch/subscripts.h"

namespace fastpw::patch {
namespace {

Outcome select(Tensor out, const Tensor& source, const Found<ops::Subscripts>& found) {
  if (!found) return found.verdict;
  const ops::Subscripts& subscripts = found.value;
  // Stock checks the index even where nothing is copied.
  if (c10::multiply_integers(subscripts.sizes) == 0 || source.numel() == 0) return Verdict::kNoRows;
  if (!out.defined()) {
    const c10::cuda::CUDAGuard guard(source.device());
    out = ops::empty(subscripts.sizes, source.scalar_type());
  } else {
    // Stock resizes, with its own warning.
    if (out.sizes() != at::IntArrayRef(subscripts.sizes)) return Verdict::kOutput;
    ops::check_same_kind(source, out, "out");
    for (const auto& index : subscripts.indices) ops::check_writable(out, index.values, source);
  }
  return ops::gather_subscripted(out, subscripts, source) ? Outcome(out) : Verdict::kUnevenOrHuge;
}

Outcome index_select(Tensor out, const Tensor& source, int64_t dim, const Tensor& index) {
  if (source.dim() == 0 || index.dim() == 0) return Verdict::kNoRows;
  ops::check_index(source, index, "index");
  dim = c10::maybe_wrap_dim(dim, source.dim());
  ops::Subscripts subscripts{.indices = {{index, source.size(dim), source.stride(dim)}},
                             .end = dim + 1,
                             .sizes = at::DimVector(source.sizes()),
                             .strides = at::DimVector(source.strides())};
  subscripts.sizes[dim] = index.numel();
  subscripts.strides[dim] = 0;
  return select(std::move(out), source, std::move(subscripts));
}

Outcome gather(Tensor out, const Tensor& source, int64_t dim, const Tensor& index,
               bool /*sparse_grad*/) {
  return select(std::move(out), source, subscripts_along(source, dim, index));
}

// x[i] follows the order of its operands' strides, so only falling ones give a contiguous result.
bool has_falling_strides(const Tensor& tensor) {
  int64_t previous = std::numeric_limits<int64_t>::max();
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (tensor.size(d) == 1 || tensor.stride(d) == 0) continue;
    if (tensor.stride(d) >= previous) return false;
    previous = tensor.stride(d);
  }
  return true;
}

Outcome index(Tensor out, const Tensor& source, const c10::List<ops::OptionalTensor>& indices) {
  if (!has_falling_strides(source)) return Verdict::kOutput;
  const auto found = subscripts_in(source, indices);
  if (found && !out.defined() && source.numel() > 0 && has_no_entries(found.value))
    return source.new_empty(found.value.sizes);
  if (found && !std::ranges::all_of(found.value.indices, has_falling_strides,
                                    &ops::Subscripts::Index::values))
    return Verdict::kOutput;
  return select(std::move(out), source, found);
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell<&index_select, aten::index_select, aten::index_select_out>("index_select");
  spell<&gather, aten::gather, aten::gather_out>("index_select");
  spell<&index, aten::index_Tensor, aten::index_Tensor_out>("index_select");
}

}  // namespace
}  // namespace fastpw::patch
