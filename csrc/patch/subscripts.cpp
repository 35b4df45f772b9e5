#include "patch/subscripts.h"

#include <ATen/ExpandUtils.h>

#include <utility>

#include "kernels/grouping/addressing.h"
#include "ops/support/errors.h"

namespace fastpw::patch {
namespace {

// One tensor of the list, and the dimensions that it indexes.
struct Listed {
  Tensor index;
  int64_t first;
  int64_t count;

  [[nodiscard]] bool is_mask() const { return index.scalar_type() == at::kBool; }
};

using Listing = c10::SmallVector<Listed, 2>;

Found<Listing> listing_of(const Tensor& indexed, const c10::List<ops::OptionalTensor>& list) {
  Listing listing;
  int64_t d = 0;
  for (const ops::OptionalTensor index : list) {
    const bool is_mask = ops::is_given(index) && index->scalar_type() == at::kBool;
    const int64_t count = is_mask ? index->dim() : 1;
    TORCH_CHECK(d + count <= indexed.dim());
    if (ops::is_given(index)) {
      if (!(is_mask || is_integer_index(*index)) || count == 0 ||
          index->device() != indexed.device() || !ops::is_dense_real(*index))
        return Verdict::kIndexKind;
      TORCH_CHECK(!is_mask || index->sizes() == indexed.sizes().slice(d, count));
      listing.push_back({*index, d, count});
    }
    d += count;
  }
  if (listing.empty()) return Verdict::kIndexKind;
  return listing;
}

// Whether the dimensions that a mask covers can be counted as one.
bool can_flatten(const Listed& mask, const Tensor& indexed) {
  for (int64_t d = mask.first + 1; d < mask.first + mask.count; ++d) {
    if (indexed.stride(d - 1) != indexed.stride(d) * indexed.size(d)) return false;
  }
  return true;
}

void add_indices(ops::Subscripts& subscripts, const Listed& listed, const Tensor& indexed) {
  const auto add = [&](Tensor values, int64_t limit, int64_t d) {
    subscripts.indices.push_back({std::move(values), limit, indexed.stride(d)});
  };
  if (!listed.is_mask()) return add(listed.index, indexed.size(listed.first), listed.first);
  if (can_flatten(listed, indexed))
    return add(listed.index.flatten().nonzero().select(1, 0), listed.index.numel(),
               listed.first + listed.count - 1);
  const Tensor found = listed.index.nonzero();
  for (int64_t d = 0; d < listed.count; ++d)
    add(found.select(1, d), listed.index.size(d), listed.first + d);
}

}  // namespace

Tensor unexpanded(const Tensor& index, int64_t dim, const Tensor& indexed) {
  if (!is_integer_index(index) || index.dim() == 0 || index.dim() != indexed.dim()) return {};
  for (int64_t d = 0; d < index.dim(); ++d) {
    const bool repeats = index.size(d) == 1 || index.stride(d) == 0;
    if (d != dim && !(repeats && index.size(d) == indexed.size(d))) return {};
  }
  return index.dim() == 1 ? index : index.as_strided({index.size(dim)}, {index.stride(dim)});
}

Found<ops::Subscripts> subscripts_along(const Tensor& indexed, int64_t dim, const Tensor& index) {
  if (!is_integer_index(index)) return Verdict::kIndexKind;
  if (index.dim() == 0 || indexed.dim() == 0 || index.numel() == 0) return Verdict::kNoRows;
  ops::check_same_device(indexed, index, "index");
  TORCH_CHECK(index.dim() == indexed.dim());
  dim = c10::maybe_wrap_dim(dim, indexed.dim());
  for (int64_t d = 0; d < index.dim(); ++d)
    TORCH_CHECK(d == dim || index.size(d) <= indexed.size(d));
  ops::Subscripts subscripts{.indices = {{index, indexed.size(dim), indexed.stride(dim)}},
                             .end = index.dim(),
                             .sizes = at::DimVector(index.sizes()),
                             .strides = at::DimVector(indexed.strides())};
  subscripts.strides[dim] = 0;
  return subscripts;
}

Found<ops::Subscripts> subscripts_in(const Tensor& indexed,
                                     const c10::List<ops::OptionalTensor>& list) {
  const Found<Listing> found = listing_of(indexed, list);
  if (!found) return found.verdict;
  const Listing& listing = found.value;
  int64_t covered = 0;
  int64_t indices = 0;
  for (const Listed& listed : listing) {
    covered += listed.count;
    indices += can_flatten(listed, indexed) ? 1 : listed.count;
  }
  if (indices > kMaxIndices) return Verdict::kTooManyIndices;

  ops::Subscripts subscripts{.wraps = true};
  at::DimVector entries;
  for (const Listed& listed : listing) add_indices(subscripts, listed, indexed);
  for (const auto& index : subscripts.indices)
    entries = at::infer_size_dimvector(entries, index.values.sizes());
  const auto* next = listing.begin();
  for (int64_t d = 0; d < indexed.dim(); ++d) {
    if (next != listing.end() && next->first == d) {
      d += next++->count - 1;
    } else {
      subscripts.sizes.push_back(indexed.size(d));
      subscripts.strides.push_back(indexed.stride(d));
    }
  }
  // Neighbouring indices leave the entries in their place. Otherwise those come first.
  const int64_t first = listing.front().first;
  const int64_t place = listing.back().first + listing.back().count == first + covered ? first : 0;
  subscripts.sizes.insert(subscripts.sizes.begin() + place, entries.begin(), entries.end());
  subscripts.strides.insert(subscripts.strides.begin() + place, entries.size(), 0);
  subscripts.end = place + std::ssize(entries);
  return subscripts;
}

Tensor add_in_float32(const Tensor& out, const Tensor& self, const Tensor& values,
                      c10::function_ref<void(Tensor&, const Tensor&)> add) {
  TORCH_CHECK(values.scalar_type() == self.scalar_type());
  Tensor sums =
      self.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
  add(sums, values.to(at::kFloat));
  return out.defined() ? out.copy_(sums) : sums.to(self.scalar_type());
}

}  // namespace fastpw::patch
