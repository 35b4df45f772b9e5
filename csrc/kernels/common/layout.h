// Sizes and strides of several operands over one index space, as the host rearranges them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <stdexcept>

#include "kernels/common/numeric.h"

namespace fastpw {

// One launch covers at most this many dimensions, and this many items.
inline constexpr int kLaunchRank = 8;
inline constexpr int64_t kLaunchCount = (int64_t{1} << 31) - (1 << 20);

template <int N>
using Offsets = std::array<int64_t, static_cast<size_t>(N)>;

template <int N>
struct Dim {
  int64_t size;
  Offsets<N> stride;  // In elements, never negative.
};

// Dimension 0 varies fastest. Dimensions of size 1 are never kept: their strides mean nothing.
template <int N>
class Layout {
 public:
  Layout() {}  // Not defaulted: clearing the unused dimensions would cost every small call.
  Layout(const Layout& other) : rank_(other.rank_) { std::ranges::copy(other.dims(), dims_); }
  Layout& operator=(const Layout& other) {
    if (this == &other) return *this;
    rank_ = other.rank_;
    std::ranges::copy(other.dims(), dims_);
    return *this;
  }
  ~Layout() = default;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] std::span<Dim<N>> dims() { return {dims_, dims_ + rank_}; }
  [[nodiscard]] std::span<const Dim<N>> dims() const { return {dims_, dims_ + rank_}; }

  // Past the last dimension, one of size 1.
  Dim<N> operator[](int d) const { return d < rank_ ? dims_[d] : Dim<N>{1, {}}; }

  void insert(int d, const Dim<N>& dim) {
    if (dim.size == 1) return;
    if (rank_ == kCapacity) throw std::length_error("fastpw: more than 64 dimensions");
    d = std::min(d, rank_);
    std::copy_backward(dims_ + d, dims_ + rank_, dims_ + rank_ + 1);
    dims_[d] = dim;
    ++rank_;
  }

  void append(const Dim<N>& dim) { insert(rank_, dim); }

  Dim<N> take(int d) {
    const Dim<N> dim = (*this)[d];
    if (d < rank_) {
      std::copy(dims_ + d + 1, dims_ + rank_, dims_ + d);
      --rank_;
    }
    return dim;
  }

  // The first dimension that satisfies `wanted`, or rank().
  template <typename Predicate>
  [[nodiscard]] int find(Predicate wanted) const {
    return static_cast<int>(std::find_if(dims_, dims_ + rank_, wanted) - dims_);
  }

  // A stable insertion sort: std::stable_sort would allocate.
  template <typename Key>
  void sort_by(Key key) {
    for (Dim<N>* next = dims_; next != dims_ + rank_; ++next) {
      std::rotate(std::ranges::upper_bound(dims_, next, key(*next), {}, key), next, next + 1);
    }
  }

  // Merges each dimension that continues the one before it in every operand.
  void coalesce() {
    for (int d = rank_ - 1; d > 0; --d) {
      bool continues = true;
      for (int k = 0; k < N; ++k) {
        continues &= dims_[d].stride[k] == dims_[d - 1].stride[k] * dims_[d - 1].size;
      }
      if (continues) dims_[d - 1].size *= take(d).size;
    }
  }

  [[nodiscard]] int64_t count() const {
    int64_t count = 1;
    for (const auto& dim : dims()) count *= dim.size;
    return count;
  }

  // Elements from the first that operand `k` reaches to the last.
  [[nodiscard]] int64_t span(int k) const {
    int64_t span = 1;
    for (const auto& dim : dims()) span += (dim.size - 1) * dim.stride[k];
    return span;
  }

  // Items along the dimensions that operand `k` is not broadcast over.
  [[nodiscard]] int64_t footprint(int k) const {
    int64_t count = 1;
    for (const auto& dim : dims()) count *= dim.stride[k] == 0 ? 1 : dim.size;
    return count;
  }

  // Whether operand `k` has one stride through all dimensions.
  [[nodiscard]] bool is_linear(int k) const {
    int64_t expected = (*this)[0].stride[k];
    for (const auto& dim : dims()) {
      if (dim.stride[k] != expected) return false;
      expected *= dim.size;
    }
    return true;
  }

  // Whether operand `k` steps by multiples of `width` in the dimensions from `first` on.
  [[nodiscard]] bool strides_divide(int k, int64_t width, int first = 0) const {
    return std::all_of(dims_ + std::min(first, rank_), dims_ + rank_,
                       [&](const Dim<N>& dim) { return dim.stride[k] % width == 0; });
  }

 private:
  static constexpr int kCapacity = 64;
  int rank_ = 0;
  Dim<N> dims_[kCapacity];
};

// `dim` counted in groups of `width` items, the last of which may be partial.
template <int N>
Dim<N> in_groups_of(int64_t width, Dim<N> dim) {
  dim.size = ceil_div(dim.size, width);
  for (auto& stride : dim.stride) stride *= width;
  return dim;
}

// Whether 32 bits can index the items, and the offsets of the first `narrow` operands.
template <int N>
bool fits_one_launch(const Layout<N>& layout, int narrow) {
  bool fits = layout.rank() <= kLaunchRank && layout.count() <= kLaunchCount;
  for (int k = 0; k < narrow; ++k) fits &= layout.span(k) <= kLaunchCount;
  return fits;
}

// Cuts `layout` into pieces that one launch can index with 32 bits, in the items and in the
// offsets of its first `narrow` operands, and calls `visit(piece, offsets of its origin)`.
template <int N, typename Visit>
void for_each_piece(const Layout<N>& layout, int narrow, Visit&& visit, Offsets<N> origin = {}) {
  int cut = layout.rank() > kLaunchRank || layout.count() > kLaunchCount ? layout.rank() - 1 : -1;
  for (int k = 0; k < narrow && cut < 0; ++k) {
    if (layout.span(k) <= kLaunchCount) continue;
    const auto dims = layout.dims();
    const auto reach = [k](const Dim<N>& dim) { return (dim.size - 1) * dim.stride[k]; };
    cut = static_cast<int>(std::ranges::max_element(dims, {}, reach) - dims.begin());
  }
  if (cut < 0) return visit(layout, origin);

  const Dim<N> dim = layout[cut];
  // A round first half keeps the second as aligned as the whole.
  const int64_t half = dim.size > 4096 ? round_up(dim.size / 2, 1024) : dim.size / 2;
  for (const int64_t size : {half, dim.size - half}) {
    Layout<N> piece = layout;
    piece.take(cut);
    piece.insert(cut, {size, dim.stride});
    for_each_piece(piece, narrow, visit, origin);
    for (int k = 0; k < N; ++k) origin[k] += size * dim.stride[k];
  }
}

}  // namespace fastpw
