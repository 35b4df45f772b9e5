#include "ops/contract/launch.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/add.h>
#include <c10/cuda/CUDAGuard.h>

#include <variant>

#include "kernels/contract/border.h"
#include "kernels/contract/ops.h"
#include "ops/support/torch_private/blas.h"

namespace fastpw::ops {
namespace {

using contract::kA;
using contract::kB;
using contract::kIndex;
using contract::Problem;

// Sets factor `f`'s two strides along the dimension `back` places from the last.
void set_strides(Dim<contract::kOperands>& dim, int f, const Factor& factor, int64_t back) {
  const int64_t own = factor.values.dim() - (factor.index.defined() ? 1 : 0);
  if (back < own) {
    dim.stride.at(f) = broadcast_stride(factor.values, 0, back + 1);
  } else if (factor.index.defined()) {
    dim.stride.at(kIndex + f) = broadcast_stride(factor.index, 0, back - own + 1);
  }
}

contract::Factor describe(const Factor& factor) {
  if (!factor.index.defined()) return {factor.values.const_data_ptr()};
  return {factor.values.const_data_ptr(),
          describe_index(factor.index, factor.values.size(0), /*wraps=*/true),
          broadcast_stride(factor.values, 0, factor.values.dim())};
}

Problem describe(const Tensor& out, const Product& product) {
  Problem problem{.dtype = dtype_of(product.a.values.scalar_type()),
                  .factors = {describe(product.a), describe(product.b)},
                  .out = out.mutable_data_ptr(),
                  .alpha = product.alpha,
                  .beta = product.beta,
                  .has_wide_out = out.scalar_type() != product.a.values.scalar_type(),
                  .allow_tf32 = product.allow_tf32};
  const bool biased = product.bias.defined() && product.beta != 0;
  if (biased) problem.bias = product.bias.const_data_ptr();

  const int64_t rank = std::max(product.a.dim(), product.b.dim());
  int64_t kept = out.dim();
  for (int64_t back = 0; back < rank; ++back) {
    const int64_t a_size = product.a.size_from_back(back).expect_int();
    Dim<contract::kOperands> dim{a_size != 1 ? a_size : product.b.size_from_back(back).expect_int(),
                                 {}};
    set_strides(dim, kA, product.a, back);
    set_strides(dim, kB, product.b, back);
    if (product.sums(rank - 1 - back)) {
      problem.summed.append({dim.size, {dim.stride[kA], dim.stride[kB]}});
      continue;
    }
    --kept;
    dim.stride[contract::kOut] = out.stride(kept);
    if (biased) dim.stride[contract::kBias] = broadcast_stride(product.bias, kept, out.dim());
    problem.outputs.append(dim);
  }
  problem.outputs.sort_by([](const auto& dim) { return dim.stride[contract::kOut]; });
  problem.outputs.coalesce();
  problem.summed.coalesce();
  if (product.alpha == 0 || problem.summed.count() == 0) {
    problem.summed = {};
    problem.summed.append({0, {}});
    problem.alpha = 0;
  }
  return problem;
}

// Plain cuBLAS would round a half product before it added the bias, so that waits in float32.
void multiply_then_add(Tensor out, const Product& product, Problem problem,
                       const contract::Gemm& schedule) {
  problem.has_wide_out = is_half(problem.dtype);
  const Tensor sums =
      problem.has_wide_out || out.is_same(product.bias)
          ? out.new_empty_strided(out.sizes(), out.strides(), at::toOpMathType(out.scalar_type()))
          : out;
  problem.out = sums.mutable_data_ptr();
  contract::launch(problem, schedule, blas_handle());
  at::add_out(out, sums, product.bias, product.beta);
}

void run(const char* op, const Tensor& out, const Product& product, const Problem& whole) {
  if (out.numel() == 0) return;
  const c10::cuda::CUDAGuard guard(out.device());
  const Device device = current_device();
  c10::SmallVector<contract::Schedule, 1> schedules;
  int64_t bytes = 0;
  contract::for_each_part(whole, [&](const Problem& part) {
    contract::Schedule& schedule = schedules.emplace_back(contract::choose(part, device));
    const bool is_whole = part.outputs.count() == whole.outputs.count();
    if (whole.bias && std::holds_alternative<contract::Gemm>(schedule) && !is_whole)
      schedule = contract::schedule_direct(part, device);
    if (const auto* direct = std::get_if<contract::Direct>(&schedule))
      bytes = std::max(bytes, direct->workspace_bytes);
  });
  if (const auto* gemm = std::get_if<contract::Gemm>(schedules.data()); gemm && whole.bias) {
    const at::DataPtr memory = workspace(contract::kBiasedGemmWorkspaceBytes);
    if (!contract::launch_with_bias(whole, *gemm, blas_handle(), memory.get(), device))
      multiply_then_add(out, product, whole, *gemm);
    return log_launch(op, contract::name_of(schedules[0]));
  }

  const at::DataPtr memory = workspace(bytes);
  const contract::Schedule* schedule = schedules.data();
  contract::for_each_part(whole, [&](const Problem& part) {
    std::visit(
        [&]<typename Kind>(const Kind& kind) {
          if constexpr (std::is_same_v<Kind, contract::Direct>) {
            contract::launch(part, kind, kind.workspace_bytes != 0 ? memory.get() : nullptr,
                             device);
          } else if constexpr (std::is_same_v<Kind, contract::Gemm>) {
            contract::launch(part, kind, blas_handle());
          } else {
            contract::launch(part, kind, device);
          }
        },
        *schedule);
    log_launch(op, contract::name_of(*schedule++));
  });
}

}  // namespace

void multiply(const Tensor& out, const Product& product) {
  run("matvec", out, product, describe(out, product));
}

bool beats_einsum(const Tensor& out, const Product& product) {
  const Problem problem = describe(out, product);
  return contract::beats_matmul(extents_of(problem), problem.dtype, tuning_of(out.get_device()));
}

void add_up(const Tensor& out, const Tensor& values, at::IntArrayRef dims, Total total) {
  const Product squares{.a = {values}, .b = {values}, .dims = at::DimVector(dims)};
  Problem problem = describe(out, squares);
  problem.takes_root = total == Total::kNorm;
  if (total == Total::kMean) problem.alpha /= static_cast<double>(problem.summed.count());
  if (total != Total::kNorm) {
    problem.factors[kB] = {};
    for (auto& dim : problem.outputs.dims()) dim.stride[kB] = 0;
    for (auto& dim : problem.summed.dims()) dim.stride[kB] = 0;
  }
  run("sum", out, squares, problem);
}

}  // namespace fastpw::ops
