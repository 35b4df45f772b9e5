#include "ops/indexing/launch.h"

#include <ATen/Context.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include <string>
#include <utility>

#include "ops/indexing/run.h"
#include "ops/support/errors.h"

namespace fastpw::ops {
namespace {

using indexed::kOut;
using indexed::kSource;
using scatter::Base;
using scatter::Reduction;

// `indexed` says which of the two tensors the index points into.
void describe(indexed::Rows& rows, const Tensor& out, const Tensor& source, const Tensor& weight,
              const RowIndex& index, int indexed) {
  rows.dtype = dtype_of(source.scalar_type());
  rows.out = out.mutable_data_ptr();
  rows.source = source.const_data_ptr();
  rows.weight = weight.defined() ? weight.const_data_ptr() : nullptr;
  rows.has_wide_weight = weight.defined() && weight.scalar_type() != source.scalar_type();
  rows.rows = length_along(indexed == kOut ? out : source, index.dim).expect_int();
  rows.entries = index.values.numel();
  // No kernel would run to find the index out of range.
  TORCH_CHECK_INDEX(rows.rows > 0 || rows.entries == 0, "index is out of bounds for dimension ",
                    index.dim, " with size 0");

  const int64_t rank = std::max(out.dim(), source.dim());
  for (int64_t d = rank - 1; d >= 0; --d) {
    const Offsets<3> strides{broadcast_stride(out, d, rank), broadcast_stride(source, d, rank),
                             weight.defined() ? broadcast_stride(weight, d, rank) : 0};
    if (d == index.dim) {
      rows.row_stride = strides;
    } else {
      rows.columns.append({out.size(d), strides});
    }
  }
  rows.order_columns();
}

scatter::Problem describe_scatter(const Tensor& out, const Tensor& source, const Tensor& weight,
                                  const RowIndex& index) {
  scatter::Problem problem;
  describe(problem, out, source, weight, index, kOut);
  complete_scatter(problem, out);
  Addressing& addressing = problem.addressing;
  addressing.indices[0] = describe_index(index.values, problem.rows, index.wraps);
  if (is_given(index.plan) && problem.entries > 0) {
    const grouping::Plan plan = describe_plan(*index.plan, problem.entries, problem.rows);
    problem.planned = {plan.entries, plan.offsets, plan.index, plan.is_sorted,
                       plan.offsets && !plan.is_sorted};
    const Index& given = addressing.indices[0];
    problem.compares_plan = given.data != plan.index || given.stride != 1 || given.is_64_bit;
  }
  return problem;
}

void add_to_zeros(const Tensor& out, scatter::Problem problem) {
  problem.base = Base::kReduced;
  problem.reduction = Reduction::kSum;
  run("index_sum", problem, [&] { out.zero_(); });
}

void add_stored_messages(const Tensor& out, const RowIndex& index, Tensor messages,
                         const Terms& terms) {
  if (is_given(terms.gather)) {
    at::DimVector sizes(messages.sizes());
    sizes[index.dim] = terms.gather->numel();
    const Tensor source = std::exchange(messages, empty(sizes, out.scalar_type()));
    gather_rows(messages, {index.dim, *terms.gather, index.wraps}, source);
  }
  if (is_given(terms.weight)) messages = messages.mul(*terms.weight);
  add_to_zeros(out, describe_scatter(out, messages, Tensor(), index));
}

scatter::Problem describe_messages(const Tensor& out, const RowIndex& index, const Tensor& source,
                                   const Terms& terms) {
  scatter::Problem problem = describe_scatter(out, source, or_undefined(terms.weight), index);
  check_countable(problem.entries, "entries");
  problem.base = Base::kOverwritten;
  problem.rounds_once = true;
  if (is_given(terms.gather)) {
    check_countable(source.size(index.dim), "gathered rows");
    problem.gather = describe_index(*terms.gather, source.size(index.dim), index.wraps);
  }
  return problem;
}

scatter::Problem describe_pass(const Pass& pass, const RowIndex& index, const Tensor& source,
                               const Terms& terms) {
  const Tensor& out = *std::ranges::find_if(pass.results, &Tensor::defined);
  scatter::Problem problem = describe_messages(out, index, source, terms);
  problem.reduction = pass.reduction;
  problem.smallest = pass.smallest;
  problem.correction = pass.correction;
  problem.nan_has_owners = pass.nan_has_owners;
  std::ranges::transform(pass.results, problem.results.begin(), describe_output);
  return problem;
}

void divide_by_counts(const Tensor& sums, const RowIndex& index) {
  at::DimVector sizes(sums.dim(), 1);
  sizes[index.dim] = sums.size(index.dim);
  const Tensor counts = empty(sizes[index.dim], at::kInt);
  const Tensor ones = counts.new_ones({1}).expand(index.values.numel());
  add_to_zeros(counts, describe_scatter(counts, ones, Tensor(), {0, index.values, index.wraps}));
  sums.div_(counts.clamp_min_(1).view(sizes));
}

// The kernel that a sum of contiguous [batches, entries, width] into `rows` rows would get.
std::string scatter_kernel(at::ScalarType type, int64_t batches, int64_t entries, int64_t width,
                           int64_t rows, bool into_zeros, bool has_terms) {
  if (batches * entries * width * rows == 0) return "";
  const Device device = device_to_ask_about();
  scatter::Problem whole;
  whole.dtype = dtype_of(type);
  whole.deterministic = at::globalContext().deterministicAlgorithms();
  whole.rows = whole.addressing.indices[0].limit = rows;
  whole.entries = entries;
  whole.row_stride = {width, width, 0};
  whole.columns.append({width, {1, 1, 0}});
  whole.columns.append({batches, {rows * width, entries * width, 0}});
  whole.rounds_once = into_zeros;
  if (into_zeros && !scatter::wins_by_storing_messages(whole, device) &&
      (has_terms || !scatter::wins_by_clearing(whole, device)))
    whole.base = Base::kOverwritten;
  return std::string(kernel_for(whole, device));
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  m.def(
      "_scatter_kernel(ScalarType dtype, int batches, int entries, int width, int rows, bool "
      "into_zeros, bool has_terms=False) -> str",
      scatter_kernel);
}

}  // namespace

Tensor scatter_onto(Tensor out, const Tensor& self, RowIndex index, const Tensor& source,
                    const Onto& how) {
  index.dim = check_index_add(self, index, source);
  checked_constant(how.alpha, self.scalar_type());
  const bool is_sum = how.reduction == Reduction::kSum && how.include_self;
  if (!is_sum) check_countable(index.values.numel(), "entries");
  const c10::cuda::CUDAGuard guard(self.device());
  if (out.defined()) {
    check_same_kind(self, out, "out");
    resize_output(out, self.sizes());
    check_writable(out, index.values, source);
  } else {
    out = empty(self.sizes(), self.scalar_type());
  }
  if (source.numel() == 0) return out.is_same(self) ? out : out.copy_(self);
  return run_onto(describe_scatter(out, source, Tensor(), index), out, self, how) ? out : Tensor();
}

void sum_rows(const Tensor& out, const RowIndex& index, const Tensor& source, const Terms& terms,
              bool always_deterministic) {
  const c10::cuda::CUDAGuard guard(out.device());
  const Device device = current_device();
  scatter::Problem problem = describe_messages(out, index, source, terms);
  problem.deterministic |= always_deterministic;
  if (terms.mean) problem.reduction = Reduction::kMean;
  if (scatter::wins_by_clearing(problem, device)) {
    add_to_zeros(out, problem);
    if (terms.mean) divide_by_counts(out, index);
    return;
  }
  if (scatter::wins_by_storing_messages(problem, device))
    return add_stored_messages(out, index, source, terms);
  run("index_sum", problem);
}

void reduce_rows(const char* op, const Pass& pass, const RowIndex& index, const Tensor& source,
                 const Terms& terms) {
  const c10::cuda::CUDAGuard guard(source.device());
  run(op, describe_pass(pass, index, source, terms));
}

void reduce_between(const char* op, const Pass& pass, const Tensor& offsets, const Tensor& source) {
  const c10::cuda::CUDAGuard guard(source.device());
  scatter::Problem problem = describe_pass(pass, {0, offsets}, source, {});
  problem.entries = source.size(0);
  check_countable(std::max(problem.entries, problem.rows), "entries or rows");
  problem.given_offsets = {describe_index(offsets, problem.entries + 1, /*wraps=*/false),
                           offsets.numel() == problem.rows};
  problem.empty_rows_count = pass.empty_rows_count;
  run(op, problem);
}

void gather_rows(const Tensor& out, const RowIndex& index, const Tensor& source) {
  if (out.numel() == 0) return;
  const c10::cuda::CUDAGuard guard(out.device());
  gather::Problem problem;
  describe(problem, out, source, Tensor(), index, kSource);
  problem.addressing = addressing_of(describe_index(index.values, problem.rows, index.wraps));
  if (is_given(index.plan))
    problem.planned = describe_plan(*index.plan, problem.entries, problem.rows).entries;
  run("index_select", problem);
}

}  // namespace fastpw::ops
