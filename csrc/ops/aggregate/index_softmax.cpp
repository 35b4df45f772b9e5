// Softmax over the entries of each row: one pass for the rows' sums, and one to divide by them.
#include <ATen/Context.h>

#include <optional>

#include "kernels/tuning/tuning.h"
#include "ops/aggregate/results.h"
#include "ops/aggregate/spread.h"
#include "ops/indexing/differentiable.h"
#include "ops/support/errors.h"
#include "ops/support/gradients.h"
#include "ops/support/registration.h"
#include "ops/support/sizes.h"

namespace fastpw::ops {
namespace {

using c10::DispatchKey;
using c10::SymInt;

Tensor call_primitive(const Tensor& source, const RowIndex& index, const SymInt& size) {
  static const auto op =
      find_op<Tensor(const Tensor&, int64_t, const Tensor&, SymInt, const OptionalTensor&)>(
          "fastpw::_index_softmax");
  return op.call(source, index.dim, index.values, size, index.plan);
}

Tensor on_meta(const Tensor& source, const RowIndex& index, const SymInt& size) {
  check_messages(source, index, size, {});
  return source.new_empty_symint(source.sym_sizes());
}

Tensor on_cuda(const Tensor& source, const RowIndex& index, const SymInt& size) {
  const Tensors rows =
      aggregate_once({source, index, size}, {Result::kPeak, Result::kInverseExpSum}, /*wide=*/true);
  return spread_rows(spread::Term::kSoftmax, {rows[1], rows[0]}, index, source, {})[0];
}

Tensors backward(const Tensors& gradients, const Saved& saved, Wanted /*wanted*/) {
  const Tensor& gradient = gradients[0];
  const Tensor& result = saved.tensors[2];
  const RowIndex index{saved.options[0].toInt(), saved.tensors[0], false,
                       if_defined(saved.tensors[1])};
  const Terms terms{.weight = result};
  if (needs_gradient(gradient, result) || !suit_primitives(gradient)) {
    const Tensor wide = gradient.to(widened(gradient.scalar_type()));
    const Tensor sums =
        index_sum(wide, index, saved.sizes[0], {.weight = result.to(wide.scalar_type())});
    return {(wide - index_select(sums, index)) * result};
  }
  const Tensor sums = would_stall(gradient)
                          ? aggregate_once({gradient, index, saved.sizes[0], terms}, {Result::kSum},
                                           /*wide=*/true)[0]
                          : index_sum(gradient, index, saved.sizes[0], terms);
  return {spread_rows(spread::Term::kDeviation, sums, index, gradient, terms)[0]};
}

// If so, it has no use for the forward's sort.
bool backward_takes_atomics(const Tensor& source, const RowIndex& index) {
  SymInt row_bytes = source.element_size();
  for (int64_t d = index.dim + 1; d < source.dim(); ++d) row_bytes *= source.sym_size(d);
  return source.scalar_type() == at::kFloat && !at::globalContext().deterministicAlgorithms() &&
         TORCH_STATICALLY_KNOWN_TRUE(
             row_bytes.sym_le(device_to_ask_about().tuning->narrow_row_bytes));
}

Tensor on_autograd(const Tensor& source, const RowIndex& index, const SymInt& size) {
  const auto call = [&](const RowIndex& rows) {
    const BelowVersionCounter guard;
    return call_primitive(source, rows, size);
  };
  if (has_tangent(source)) return aten_softmax(source, index, size);
  if (!needs_gradient(source)) return call(index);
  if (!source.is_cuda()) return aten_softmax(source, index, size);
  check_messages(source, index, size, {});
  const bool plans = !backward_takes_atomics(source, index);
  const auto planned = plans ? std::optional(PlannedIndex(index, size)) : std::nullopt;
  const RowIndex rows = planned ? planned->rows() : index;
  const Tape tape("FastpwIndexSoftmaxBackward", backward, {source},
                  {{rows.values, or_undefined(rows.plan)}, {size}, {index.dim}});
  Tensor result = tape.attach(call(rows));
  tape.save_result(result);
  return result;
}

// Gives a kernel the schema's signature.
template <auto* kKernel>
Tensor unpacked(const Tensor& source, int64_t dim, const Tensor& index, SymInt size,
                const OptionalTensor& plan) {
  return kKernel(source, {dim, index, false, plan}, size);
}

Tensor public_op(const Tensor& source, int64_t dim, const Tensor& index, SymInt size,
                 const OptionalTensor& plan) {
  return with_context(
      "index_softmax",
      [&] {
        TORCH_CHECK(source.is_floating_point(), "softmax needs a floating dtype, not ",
                    source.scalar_type());
        const Tensor values = without_annotations(index);
        const RowIndex rows{c10::maybe_wrap_dim(dim, source.dim()), values, false, plan};
        return source.is_cuda() && suit_primitives(source, values)
                   ? call_primitive(source, rows, size)
                   : aten_softmax(source, rows, size);
      },
      source, dim, index, size);
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  register_composite<&public_op>(m, "index_softmax");
  register_kernel<&unpacked<&on_autograd>>(m, "_index_softmax", DispatchKey::Autograd);
  register_kernel<&unpacked<&on_cuda>>(m, "_index_softmax", DispatchKey::CUDA);
  register_kernel<&unpacked<&aten_softmax>>(m, "_index_softmax", DispatchKey::CPU);
  register_kernel<&unpacked<&on_meta>>(m, "_index_softmax", DispatchKey::Meta);
}

}  // namespace
}  // namespace fastpw::ops
