#include "ops/solve/launch.h"

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/strides.h>

#include "kernels/solve/schedule.h"

namespace fastpw::ops {
namespace {

// Dimensions of operand `k` that are not batches.
int64_t own_rank(int k) {
  if (k == solve::kPivots) return 1;
  return k < solve::kPivots ? 2 : 0;
}

solve::Problem describe(const Systems& systems) {
  const std::array<const Tensor*, solve::kOperands> tensors{
      &systems.matrix, &systems.right, &systems.solution,    &systems.factors, &systems.pivots,
      &systems.info,   &systems.scale, &systems.determinant, &systems.sign};
  const Tensor& largest = systems.solution.defined() ? systems.solution : systems.matrix;
  solve::Problem problem{.dtype = dtype_of(largest.scalar_type()),
                         .side = static_cast<int>(largest.size(-2)),
                         .columns = largest.size(-1),
                         .is_factorised = systems.is_factorised,
                         .transposed = systems.transposed,
                         .scales_by_determinant = systems.scales_by_determinant};
  const int64_t rank = largest.dim() - 2;
  for (int64_t d = rank - 1; d >= 0; --d) {
    Dim<solve::kOperands> dim{largest.size(d), {}};
    for (int k = 0; k < solve::kOperands; ++k) {
      if (tensors.at(k)->defined())
        dim.stride.at(k) = broadcast_stride(*tensors.at(k), d, rank + own_rank(k));
    }
    problem.batches.append(dim);
  }
  problem.batches.coalesce();
  for (int k = 0; k < solve::kOperands; ++k) {
    const Tensor& tensor = *tensors.at(k);
    if (!tensor.defined()) continue;
    const bool is_read = k == solve::kMatrix || k == solve::kRight || k == solve::kScale ||
                         (k == solve::kPivots && systems.is_factorised);
    // One pointer type serves both sides.
    problem.operands.at(k) = {
        is_read ? const_cast<void*>(tensor.const_data_ptr()) : tensor.mutable_data_ptr(),
        own_rank(k) > 0 ? tensor.stride(-own_rank(k)) : 0, own_rank(k) > 1 ? tensor.stride(-1) : 0};
  }
  return problem;
}

}  // namespace

void solve_systems(const Systems& systems) {
  const c10::cuda::CUDAGuard guard(systems.matrix.device());
  const Device device = current_device();
  solve::for_each_part(describe(systems), device, [&](const solve::Problem& part) {
    solve::launch(part, solve::choose(part, device), device);
    log_launch("solve", solve::Schedule::kName);
  });
}

at::DimVector column_major_strides(at::IntArrayRef sizes) {
  at::DimVector strides = c10::contiguous_strides(sizes);
  if (sizes.size() >= 2) {
    strides.back() = sizes[sizes.size() - 2];
    strides[sizes.size() - 2] = 1;
  }
  return strides;
}

}  // namespace fastpw::ops
