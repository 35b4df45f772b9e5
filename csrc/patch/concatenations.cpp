// ATen's cat of narrow pieces. stack arrives here too.
#include <ATen/core/IListRef.h>
#include <ATen/ops/cat.h>
#include <c10/cuda/CUDAGuard.h>

#include "kernels/gather/pieces.h"
#include "kernels/tuning/tuning.h"
#include "ops/support/errors.h"
#include "patch/overrides.h"

namespace fastpw::patch {
namespace {

// The dimensions from `dim` on as one, if the strides allow it.
std::optional<gather::Piece> as_piece(const Tensor& tensor, int64_t dim) {
  Layout<1> columns;
  for (int64_t d = tensor.dim() - 1; d >= dim; --d)
    columns.append({tensor.size(d), {tensor.stride(d)}});
  columns.coalesce();
  if (columns.rank() > 1) return std::nullopt;
  return gather::Piece{tensor.const_data_ptr(), columns[0].size, columns[0].stride[0]};
}

void check_alike(const Tensor& first, const Tensor& other, int64_t dim) {
  ops::check_same_device(first, other, "a piece");
  for (int64_t d = 0; d < first.dim(); ++d) TORCH_CHECK(d == dim || other.size(d) == first.size(d));
}

bool beats_cat(const gather::Concatenation& problem, const gather::Pieces& schedule,
               const Tuning& tuning) {
  const int64_t width = problem.width() / problem.count;
  const bool has_vectors = schedule.problem.unit_bytes == kVectorBytes;
  if (has_vectors && width * problem.unit_bytes >= tuning.cat_wide_vector_bytes) return false;
  const int factor = (width > tuning.cat_narrow_piece ? 4 : 1) * (has_vectors ? 4 : 1);
  return problem.rows.count() * problem.width() > tuning.cat_min_elements * factor;
}

constexpr auto kScreen = [](const at::ITensorListRef& list, const auto&...) {
  if (list.empty() || !list.front().is_cuda()) return Verdict::kInvalid;
  int64_t elements = 0;
  for (const Tensor& tensor : list) elements += tensor.numel();
  return elements > ops::tuning_of(list.front().get_device()).cat_min_elements ? Verdict::kTaken
                                                                               : Verdict::kSmall;
};

Outcome concatenate(Tensor out, const at::ITensorListRef& list, int64_t dim) {
  const Tensor& first = list.front();
  dim = c10::maybe_wrap_dim(dim, first.dim());
  if (dim == 0 || list.size() > gather::kMaxPieces) return Verdict::kRegular;

  gather::Concatenation problem{.unit_bytes = static_cast<int>(first.element_size())};
  at::DimVector sizes(first.sizes());
  sizes[dim] = 0;
  bool is_channels_last = true;
  for (const Tensor& tensor : list) {
    if (!have_kernels(tensor) || tensor.scalar_type() != first.scalar_type())
      return Verdict::kTensorKind;
    if (tensor.numel() == 0) return Verdict::kNoRows;
    TORCH_CHECK(tensor.dim() == first.dim());
    check_alike(first, tensor, dim);
    if (out.defined() && out.is_alias_of(tensor)) return Verdict::kOutput;
    const auto piece = as_piece(tensor, dim);
    if (!piece) return Verdict::kVariant;
    problem.pieces.at(problem.count++) = *piece;
    sizes[dim] += tensor.size(dim);
    is_channels_last &= tensor.suggest_memory_format() != at::MemoryFormat::Contiguous;
  }
  for (int64_t d = dim - 1; d >= 0; --d) {
    Dim<gather::kMaxPieces> rows{sizes[d], {}};
    auto* stride = rows.stride.data();
    for (const Tensor& tensor : list) *stride++ = tensor.stride(d);
    problem.rows.append(rows);
  }
  problem.rows.coalesce();
  if (out.defined() ? out.sizes() != at::IntArrayRef(sizes) || !out.is_contiguous() ||
                          out.scalar_type() != first.scalar_type() || out.device() != first.device()
                    : is_channels_last)
    return Verdict::kOutput;

  const c10::cuda::CUDAGuard guard(first.device());
  const Device device = ops::current_device();
  // The allocator's memory is aligned to any unit.
  problem.out = out.defined() ? out.mutable_data_ptr() : nullptr;
  auto schedule = gather::schedule_pieces(problem, device);
  if (!schedule || !beats_cat(problem, *schedule, *device.tuning)) return Verdict::kRegular;
  if (!out.defined()) out = ops::empty(sizes, first.scalar_type());
  schedule->problem.out = out.mutable_data_ptr();
  gather::launch(*schedule, device);
  ops::log_launch("cat", gather::Pieces::kName);
  return out;
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell<&concatenate, aten::cat, aten::cat_out, void, kScreen>("cat");
}

}  // namespace
}  // namespace fastpw::patch
