// ATen's index_put_, which is also `x[i] = v` and the gradient of `x[i]`, and its put_.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_index_put_impl.h>
#include <ATen/ops/index_put.h>
#include <ATen/ops/put.h>

#include "ops/indexing/differentiable.h"
#include "ops/support/errors.h"
#include "patch/overrides.h"
#include "patch/subscripts.h"

namespace fastpw::patch {
namespace {

using Indices = c10::List<ops::OptionalTensor>;

bool is_number(const Tensor& values) {
  return values.numel() == 1 && values.is_cpu() && values.dim() == 0;
}

Outcome put_subscripted(const Tensor& self, const Indices& indices, const Tensor& given,
                        bool accumulates) {
  const Found<ops::Subscripts> found = subscripts_in(self, indices);
  if (!found) return found.verdict;
  const ops::Subscripts& subscripts = found.value;
  TORCH_CHECK(at::is_expandable_to(given.sizes(), subscripts.sizes));
  const Tensor values = is_number(given) ? given.to(self.device()) : given;
  ops::check_same_kind(self, values, "values");
  for (const auto& index : subscripts.indices) ops::check_writable(self, index.values, values);
  if (c10::multiply_integers(subscripts.sizes) == 0)
    return self.numel() > 0 && has_no_entries(subscripts) ? Outcome(self) : Verdict::kNoRows;
  // Stock's sums are deterministic whatever the flag says.
  const bool ran = accumulates ? ops::scatter_subscripted(self, self, subscripts, values,
                                                          {.always_deterministic = true})
                               : ops::assign_subscripted(self, subscripts, values);
  return ran ? Outcome(self) : Verdict::kUnevenOrHuge;
}

Outcome index_put(const Tensor& /*out*/, const Tensor& self, const Indices& indices,
                  const Tensor& values, bool accumulates, bool /*unsafe*/) {
  if (!self.is_cuda()) return Verdict::kInvalid;
  if (!accumulates) {
    // Stock fills under a mask without looking for its entries, and sorts in deterministic mode.
    if (values.numel() == 1 || at::globalContext().deterministicAlgorithms())
      return Verdict::kVariant;
    return put_subscripted(self, indices, values, accumulates);
  }
  Outcome outcome = put_subscripted(self, indices, values, accumulates);
  if (outcome || outcome.verdict == Verdict::kNoRows || !ops::would_stall(self)) return outcome;
  at::assert_no_overlap(self, values);
  return add_in_float32(self, self, values, [&](Tensor& sums, const Tensor& wide) {
    sums.index_put_(indices, wide, /*accumulate=*/true);
  });
}

Outcome put(const Tensor& /*out*/, const Tensor& self, const Tensor& index, const Tensor& source,
            bool accumulates) {
  if (!accumulates) return Verdict::kVariant;
  if (index.numel() == 0 || self.numel() == 0) return Verdict::kNoRows;
  TORCH_CHECK(index.scalar_type() == at::kLong && index.numel() == source.numel());
  ops::check_writable(self, index, source);
  if (!self.is_contiguous() && !ops::would_stall(self)) return Verdict::kOutput;
  if (!self.is_contiguous()) {
    return add_in_float32(self, self, source, [&](Tensor& sums, const Tensor& wide) {
      sums.put_(index, wide, /*accumulate=*/true);
    });
  }
  at::globalContext().alertNotDeterministic("put_");
  const Tensor flat = self.view({-1});
  const Tensor rows = index.reshape({-1});
  return ops::scatter_onto(flat, flat, {.dim = 0, .values = rows, .wraps = true},
                           source.reshape({-1}), {});
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell<&index_put, void, void, aten::_index_put_impl_>("index_add");
  spell<&put, void, void, aten::put_>("index_add");
}

}  // namespace
}  // namespace fastpw::patch
