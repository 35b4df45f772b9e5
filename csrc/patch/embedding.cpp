// The backward of embedding. Its forward is an index_select.
#include <ATen/ops/embedding_dense_backward.h>

#include "kernels/tuning/tuning.h"
#include "ops/indexing/launch.h"
#include "patch/overrides.h"

namespace fastpw::patch {
namespace {

Outcome embedding_backward(const Tensor& /*out*/, const Tensor& gradient, const Tensor& ids,
                           c10::SymInt rows, c10::SymInt padding, bool scales_by_count) {
  if (!gradient.is_floating_point()) return Verdict::kTensorKind;
  if (gradient.dim() == 0 || gradient.numel() == 0) return Verdict::kNoRows;
  if (ids.numel() <= ops::current_device().tuning->stock_embedding_ids)
    return Verdict::kNotWorthSorting;
  const Tensor source = gradient.reshape({ids.numel(), gradient.size(-1)});
  const Tensor flat = ids.reshape({-1});
  const ops::Terms terms{.mean = scales_by_count};
  ops::check_messages(source, {0, flat}, rows, terms);
  Tensor out = source.new_empty_symint({rows, source.size(1)});
  // Stock's is deterministic whatever the flag says.
  ops::sum_rows(out, {0, flat}, source, terms, /*always_deterministic=*/true);
  if (padding >= 0 && padding < rows) out.select_symint(0, std::move(padding)).zero_();
  return out;
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell<&embedding_backward, aten::embedding_dense_backward>("index_add");
}

}  // namespace
}  // namespace fastpw::patch
