// torch.segment_reduce over rows, and its backward. Stock gives each segment one thread, however
// long it is.
#include <ATen/ops/_segment_reduce_backward.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/segment_reduce.h>

#include "kernels/tuning/tuning.h"
#include "ops/aggregate/spread.h"
#include "ops/indexing/differentiable.h"
#include "patch/overrides.h"
#include "patch/reductions.h"
#include "patch/subscripts.h"

namespace fastpw::patch {
namespace {

using ops::OptionalTensor;
using scatter::Reduction;
using OptionalScalar = std::optional<Scalar>;

struct Bounds {
  ops::Pass pass;
  Tensor given;
  bool are_lengths = false;
  int64_t rows = 0;

  // Without a first 0, if they come from lengths.
  [[nodiscard]] Tensor offsets() const { return are_lengths ? given.cumsum(0) : given; }
};

Found<Bounds> find_bounds(const Tensor& data, std::string_view reduce,
                          const OptionalTensor& lengths, const OptionalTensor& offsets,
                          int64_t axis, const OptionalScalar& initial) {
  const auto how = find_reduction(reduce, "");
  if (!how) return Verdict::kInvalid;
  if (initial && (how->reduction > Reduction::kMean || !initial->equal(0)))
    return Verdict::kReduction;
  if (!data.is_floating_point()) return Verdict::kTensorKind;
  const bool are_lengths = !ops::is_given(offsets);
  const Tensor given = are_lengths ? ops::or_undefined(lengths) : *offsets;
  if (!given.defined() || !is_integer_index(given) || given.device() != data.device())
    return Verdict::kIndexKind;
  if (given.dim() != 1 || data.dim() == 0 || c10::maybe_wrap_dim(axis, data.dim()) != 0)
    return Verdict::kVariant;
  const int64_t rows = given.numel() - (are_lengths ? 0 : 1);
  if (data.numel() == 0 || rows <= 0) return Verdict::kNoRows;
  return Bounds{
      {.reduction = how->reduction, .smallest = how->smallest, .empty_rows_count = !initial},
      given,
      are_lengths,
      rows};
}

// Stock sums half in half.
bool would_stall(const Tensor& data, const Bounds& bounds) {
  return ops::would_stall(data) && bounds.pass.reduction <= Reduction::kMean;
}

bool beats_stock(const Tensor& data, int64_t rows) {
  const Tuning& tuning = *ops::current_device().tuning;
  if (data.dim() > 1) return data.size(0) >= tuning.segment_min_entries;
  const int64_t length = data.size(0) / rows;
  return length >= tuning.scalar_segment_long_entries ||
         (length <= tuning.scalar_segment_short_entries && rows >= tuning.scalar_segment_min_rows);
}

Outcome segment_reduce(const Tensor& /*out*/, const Tensor& data, std::string_view reduce,
                       const OptionalTensor& lengths, const OptionalTensor& indices,
                       const OptionalTensor& offsets, int64_t axis, bool unsafe,
                       const OptionalScalar& initial) {
  if (ops::is_given(indices)) return Verdict::kInvalid;
  auto found = find_bounds(data, reduce, lengths, offsets, axis, initial);
  if (!found) return found.verdict;
  Bounds& bounds = found.value;
  if (!beats_stock(data, bounds.rows) && !would_stall(data, bounds)) return Verdict::kRegular;
  const Tensor ends = bounds.offsets();
  if (bounds.are_lengths && !unsafe &&
      !((bounds.given.min() >= 0) & (ends[-1] == data.size(0))).item<bool>())
    return Verdict::kInvalid;
  const Tensor out = data.new_empty_symint(ops::with_length(data, 0, bounds.rows));
  bounds.pass.results = {out};
  ops::reduce_between("segment_reduce", bounds.pass, ends, data);
  return out;
}

Outcome segment_reduce_backward(const Tensor& /*out*/, const Tensor& gradient,
                                const Tensor& /*output*/, const Tensor& data,
                                std::string_view reduce, const OptionalTensor& lengths,
                                const OptionalTensor& offsets, int64_t axis,
                                const OptionalScalar& initial) {
  if (reduce == "prod") return Verdict::kReduction;
  auto found = find_bounds(data, reduce, lengths, offsets, axis, initial);
  if (!found) return found.verdict;
  Bounds& bounds = found.value;
  if (gradient.dtype() != data.dtype() || gradient.device() != data.device() ||
      gradient.sym_sizes() != c10::SymIntArrayRef(ops::with_length(data, 0, bounds.rows)))
    return Verdict::kInvalid;
  const int64_t entries = data.size(0);
  const Tuning& tuning = *ops::current_device().tuning;
  const int64_t least =
      (entries * tuning.segment_backward_plan_elements) + tuning.segment_backward_min_elements;
  if (data.numel() < least * (bounds.pass.reduction == Reduction::kMean ? 2 : 1))
    return Verdict::kNotWorthSorting;

  // Segments need not cover the data, so one more row takes the entries before them, and one those
  // after.
  const Tensor ends = bounds.offsets();
  const Tensor first = ends.new_zeros({bounds.are_lengths ? 2 : 1});
  const Tensor plan =
      ops::plan_offsets(at::cat({first, ends, ends.new_full({1}, entries)}), entries);
  const Tensor values = ops::index_in(plan, entries);
  const ops::RowIndex index{0, values, false, plan};
  const int64_t rows = bounds.rows + 2;
  const Tensor zeros = gradient.new_zeros_symint(ops::with_length(gradient, 0, 1));
  const Tensor padded = at::cat({zeros, gradient, zeros});
  if (bounds.pass.reduction == Reduction::kSum) return ops::index_select(padded, index);
  if (bounds.pass.reduction == Reduction::kMean)
    return ops::index_select(ops::divided(padded, ops::count_entries(index, rows, data.dim())),
                             index);

  // Stock's forward keeps no owners, so they are found again.
  const Tensor extrema = padded.new_empty(padded.sizes());
  const Tensor owners = padded.new_empty(padded.sizes(), at::kInt);
  bounds.pass.reduction = Reduction::kOwnedExtremum;
  bounds.pass.results = {extrema, owners};
  bounds.pass.nan_has_owners = true;
  ops::reduce_rows("segment_reduce", bounds.pass, index, data, {});
  return ops::spread_rows(spread::Term::kOwner, {owners, padded, extrema}, index, data, {})[0];
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell<&segment_reduce, aten::segment_reduce>("index_add");
  spell<&segment_reduce_backward, aten::_segment_reduce_backward>("index_add");
}

}  // namespace
}  // namespace fastpw::patch
