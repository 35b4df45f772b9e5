// ATen's sums, means and 2-norms, over short dimensions or into short results.
#include <ATen/OpMathType.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/mean.h>
#include <ATen/ops/sum.h>
#include <c10/cuda/CUDAGuard.h>

#include "kernels/common/layout.h"
#include "kernels/tuning/tuning.h"
#include "ops/contract/launch.h"
#include "patch/overrides.h"

namespace fastpw::patch {
namespace {

using ops::Total;

constexpr auto kScreen = [](const Tensor& values, const auto&...) {
  if (!values.is_cuda()) return Verdict::kInvalid;
  return values.numel() > ops::tuning_of(values.get_device()).sum_min_elements ? Verdict::kTaken
                                                                               : Verdict::kSmall;
};

bool beats_stock(const Tensor& values, at::IntArrayRef summed, Total total) {
  constexpr int kSummed = 1;  // An operand that has a stride in those dimensions only.
  constexpr int kResult = 2;
  Layout<3> layout;
  int64_t outputs = 1;
  for (int64_t d = values.dim() - 1; d >= 0; --d) {
    const bool is_summed = std::ranges::binary_search(summed, d);
    const int64_t stride = values.stride(d);
    layout.append({values.size(d), {stride, is_summed ? stride : 0, is_summed ? 0 : outputs}});
    if (!is_summed) outputs *= values.size(d);
  }
  // Stock reads a broadcast tensor from its caches.
  if (layout.footprint(0) != layout.count()) return false;
  layout.sort_by([](const auto& dim) { return dim.stride[0]; });
  layout.coalesce();
  const Tuning& tuning = ops::tuning_of(values.get_device());
  const int64_t depth = layout.footprint(kSummed);
  const bool is_along_rows = layout[0].stride[kSummed] != 0;
  // Stock's threads follow the result's order.
  const bool has_long_rows =
      layout[0].size >= tuning.sum_long_row && layout[0].stride[kResult] <= 1;
  // Sums over dimensions that are apart divide for each step.
  const bool is_one_run = std::ranges::count_if(layout.dims(), [](const auto& dim) {
                            return dim.stride[kSummed] != 0;
                          }) == 1;
  if (!is_one_run || (total == Total::kNorm && !is_along_rows && depth >= tuning.sum_long_row))
    return false;
  return !has_long_rows || (is_along_rows ? layout.count() < tuning.sum_large_elements
                                          : outputs < tuning.sum_many_outputs);
}

template <Total kTotal>
Outcome total(Tensor out, const Tensor& values, at::OptionalIntArrayRef dims, bool keeps_dims,
              std::optional<at::ScalarType> wanted_type) {
  const at::ScalarType own_type = values.scalar_type();
  const at::ScalarType type = wanted_type.value_or(out.defined() ? out.scalar_type() : own_type);
  if (!values.is_floating_point() || (type != own_type && type != at::toOpMathType(own_type)))
    return Verdict::kTensorKind;
  if (!dims || dims->empty() || values.dim() == 0) return Verdict::kRegular;

  const auto is_summed = at::dim_list_to_bitset(dims, values.dim());
  at::DimVector summed;
  at::DimVector kept;
  at::DimVector sizes;
  for (int64_t d = 0; d < values.dim(); ++d) {
    is_summed[d] ? summed.push_back(d) : kept.push_back(values.size(d));
    if (keeps_dims || !is_summed[d]) sizes.push_back(is_summed[d] ? 1 : values.size(d));
  }
  if (!beats_stock(values, summed, kTotal)) return Verdict::kRegular;

  const c10::cuda::CUDAGuard guard(values.device());
  if (!out.defined()) {
    out = ops::empty(sizes, type);
  } else if (out.sizes() != at::IntArrayRef(sizes) || !out.is_contiguous() ||
             out.scalar_type() != type || out.device() != values.device() ||
             out.is_alias_of(values)) {
    return Verdict::kOutput;
  }
  ops::add_up(keeps_dims ? out.view(kept) : out, values, summed, kTotal);
  return out;
}

Outcome norm(Tensor out, const Tensor& values, const Scalar& order, at::OptionalIntArrayRef dims,
             bool keeps_dims, std::optional<at::ScalarType> type) {
  if (order.isComplex() || order.toDouble() != 2) return Verdict::kVariant;
  return total<Total::kNorm>(std::move(out), values, dims, keeps_dims,
                             type.value_or(values.scalar_type()));
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell<&total<Total::kSum>, aten::sum_dim_IntList, aten::sum_IntList_out, void, kScreen>("sum");
  spell<&total<Total::kMean>, aten::mean_dim, aten::mean_out, void, kScreen>("sum");
  spell<&norm, aten::linalg_vector_norm, aten::linalg_vector_norm_out, void, kScreen>("sum");
}

}  // namespace
}  // namespace fastpw::patch
