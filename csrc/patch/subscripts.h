// Recognises the indices of gather, scatter, x[i] and index_put.
#pragma once

#include <ATen/core/List.h>

#include <algorithm>

#include "ops/indexing/subscripted.h"
#include "ops/support/routing.h"
#include "patch/verdicts.h"

namespace fastpw::patch {

inline bool is_integer_index(const Tensor& index) {
  return index.scalar_type() == at::kLong || index.scalar_type() == at::kInt;
}

// The vector that `index` repeats over all of `indexed`'s other dimensions, if there is one.
Tensor unexpanded(const Tensor& index, int64_t dim, const Tensor& indexed);

// Of gather and scatter. Raises if the index does not fit.
Found<ops::Subscripts> subscripts_along(const Tensor& indexed, int64_t dim, const Tensor& index);

// Of indexed[list]. A mask is turned into indices, which waits for the GPU.
Found<ops::Subscripts> subscripts_in(const Tensor& indexed,
                                     const c10::List<ops::OptionalTensor>& list);

// For the half scatters that have no kernel, since stock's would stall. `add(sums, values)` works
// in place, in float32.
Tensor add_in_float32(const Tensor& out, const Tensor& self, const Tensor& values,
                      c10::function_ref<void(Tensor&, const Tensor&)> add);

// After a mask, declining such a call would make stock wait for the GPU a second time.
inline bool has_no_entries(const ops::Subscripts& subscripts) {
  return std::ranges::all_of(subscripts.indices,
                             [](const auto& index) { return index.values.numel() == 0; });
}

}  // namespace fastpw::patch
