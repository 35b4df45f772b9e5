#include "ops/indexing/subscripted.h"

#include <c10/cuda/CUDAGuard.h>

#include "kernels/grouping/subscripts.h"
#include "kernels/tuning/tuning.h"
#include "ops/indexing/run.h"

namespace fastpw::ops {
namespace {

using indexed::kOut;
using indexed::kSource;

// `indexed` says which of the two tensors the indices point into.
template <typename Problem>
bool describe(Problem& problem, const Tensor& out, const Tensor& source,
              const Subscripts& subscripts, int indexed) {
  using Described = indexed::Subscripts;
  Described described;
  for (const auto& [values, limit, stride] : subscripts.indices) {
    // No kernel would run to find the index out of range.
    TORCH_CHECK_INDEX(limit > 0, "index is out of bounds for dimension with size 0");
    described.indices.at(described.count) = describe_index(values, limit, subscripts.wraps);
    described.strides.at(described.count++) = stride;
  }
  const auto rank = std::ssize(subscripts.sizes);
  for (int64_t d = rank - 1; d >= 0; --d) {
    Dim<Described::kIndexed + 1> dim{subscripts.sizes[d], {}};
    for (int k = 0; k < described.count && d < subscripts.end; ++k)
      dim.stride.at(k) = broadcast_stride(subscripts.indices[k].values, d, subscripts.end);
    dim.stride[Described::kDense] = broadcast_stride(indexed == kOut ? source : out, d, rank);
    dim.stride[Described::kIndexed] = subscripts.strides[d];
    described.layout.append(dim);
  }
  const auto addressing = arrange_as_rows(described, indexed, problem);
  if (!addressing) return false;
  problem.addressing = *addressing;
  problem.dtype = dtype_of(source.scalar_type());
  problem.out = out.mutable_data_ptr();
  problem.source = source.const_data_ptr();
  return true;
}

// Whether the values' layout has made an entry of each element of wide rows, which is slower than
// copying them.
bool breaks_up_rows(const scatter::Problem& problem, const Subscripts& subscripts) {
  const Tuning& tuning = *current_device().tuning;
  const int64_t row =
      c10::multiply_integers(at::IntArrayRef(subscripts.sizes).slice(subscripts.end));
  return problem.entries >= tuning.copied_rows_min_elements &&
         row >= tuning.copied_rows_min_width * problem.columns.count();
}

}  // namespace

bool scatter_subscripted(const Tensor& out, const Tensor& self, const Subscripts& subscripts,
                         const Tensor& values, const Onto& how) {
  const c10::cuda::CUDAGuard guard(out.device());
  scatter::Problem problem;
  Tensor copy;
  if (!describe(problem, out, values, subscripts, kOut) || breaks_up_rows(problem, subscripts)) {
    copy = values.expand(subscripts.sizes).contiguous();
    if (!describe(problem, out, copy, subscripts, kOut)) return false;
  }
  const bool is_sum = how.reduction == scatter::Reduction::kSum && how.include_self;
  if (!is_sum && problem.entries > kLaunchCount) return false;
  complete_scatter(problem, out);
  return run_onto(problem, out, self, how);
}

bool assign_subscripted(const Tensor& out, const Subscripts& subscripts, const Tensor& values) {
  const c10::cuda::CUDAGuard guard(out.device());
  gather::Problem problem;
  problem.assigns = true;
  if (!describe(problem, out, values, subscripts, kOut) || problem.rows > kLaunchCount)
    return false;
  run("index_put", problem);
  return true;
}

bool gather_subscripted(const Tensor& out, const Subscripts& subscripts, const Tensor& source) {
  const c10::cuda::CUDAGuard guard(out.device());
  gather::Problem problem;
  if (!describe(problem, out, source, subscripts, kSource)) return false;
  run("index_select", problem);
  return true;
}

}  // namespace fastpw::ops
