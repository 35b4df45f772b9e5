// The arguments that the row ops share, and their checks.
#pragma once

#include "kernels/grouping/schedule.h"
#include "ops/support/launch.h"

namespace fastpw::ops {

// An index along one dimension.
struct RowIndex {
  int64_t dim;
  const Tensor& values;
  bool wraps = false;  // Whether negative values count from the end.
  OptionalTensor plan;
};

// An entry's message is source[gather] * weight.
struct Terms {
  OptionalTensor gather;
  OptionalTensor weight;  // Of the source's rank. Of its dtype too, or float32 beside a half.
  bool mean = false;
  OptionalTensor gather_plan;
};

// A plan is an int32 tensor: each entry's row and position, by row; a copy of the index; and, if it
// is one-dimensional, the CSR offsets. Without those it is [kPlanWords, entries]. A last word says
// whether the index is sorted. A plan from offsets lacks that word, by which the host knows it.
inline constexpr int64_t kPlanWords = 3;

// Without the last word.
inline c10::SymInt plan_length(const c10::SymInt& entries, const c10::SymInt& rows) {
  return (entries * kPlanWords) + rows + 1;
}

// For a checked plan on the GPU.
grouping::Plan describe_plan(const Tensor& plan, int64_t entries, int64_t rows);

// Undefined if the plan has none.
Tensor offsets_in(const OptionalTensor& plan, const c10::SymInt& entries, const c10::SymInt& rows);

// The plan's own copy of its index. No kernel has to compare the two.
inline Tensor index_in(const Tensor& plan, const c10::SymInt& entries) {
  return plan.slice_symint(0, entries * 2, entries * kPlanWords);
}

inline at::ScalarType message_type(const Tensor& source, const Terms& terms) {
  return is_given(terms.weight) ? terms.weight->scalar_type() : source.scalar_type();
}

// What messages are computed in.
inline at::ScalarType widened(at::ScalarType type) {
  return at::isReducedFloatingType(type) ? at::kFloat : type;
}

// Entries along `dim`. A tensor of no dimensions has one.
inline c10::SymInt length_along(const Tensor& tensor, int64_t dim) {
  return tensor.dim() == 0 ? 1 : tensor.sym_size(dim);
}

c10::SymDimVector with_length(const Tensor& tensor, int64_t dim, const c10::SymInt& length);

// Raises if the kernels' 32 bits cannot number that many.
void check_countable(int64_t count, const char* what);

// Raises if `out` overlaps itself or an input.
void check_writable(const Tensor& out, const Tensor& index, const Tensor& source);

// Raise unless `index` can index `tensor`, and `plan` is absent or could be that index's.
void check_index(const Tensor& tensor, const Tensor& index, const char* name);
void check_plan(const Tensor& index, const c10::SymInt& rows, const OptionalTensor& plan);

// Raises as ATen's index_add does, and returns the wrapped `dim`.
int64_t check_index_add(const Tensor& self, const RowIndex& index, const Tensor& source);

// For an op that reduces messages into `size` new rows.
void check_messages(const Tensor& source, const RowIndex& index, const c10::SymInt& size,
                    const Terms& terms);

}  // namespace fastpw::ops
