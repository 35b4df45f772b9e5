// Turns a thread's item number into operand offsets, without a hardware division.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/common/layout.h"
#include "kernels/common/numeric.h"

namespace fastpw {

// Division by a fixed number, as a multiplication. Both sides must be below 2^31.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value)
      : value_(static_cast<uint32_t>(value)), shift_(std::bit_width(value_ - 1)) {
    multiplier_ = static_cast<uint32_t>(((uint64_t{1} << (32 + shift_)) / value_) + 1);
  }

  [[nodiscard]] FASTPW_HD uint32_t value() const { return value_; }

  // The multiplier has 33 bits; adding `n` stands for the top one.
  [[nodiscard]] FASTPW_HD uint32_t divide(uint32_t n) const {
    return (multiply_high(n, multiplier_) + n) >> shift_;
  }

  [[nodiscard]] FASTPW_HD uint32_t modulo(uint32_t n) const { return n - (divide(n) * value_); }

 private:
  uint32_t value_ = 1;
  uint32_t shift_ = 0;
  uint32_t multiplier_ = 1;
};

// The device's view of the first N operands of one piece of a Layout.
template <int N, typename Offset = uint32_t>
struct Indexer {
  int last = 0;  // The slowest dimension, which needs no division.
  Divisor size[kLaunchRank];
  Offset stride[kLaunchRank][N] = {};

  Indexer() = default;

  template <int M>
  explicit Indexer(const Layout<M>& layout) : last(greater(layout.rank() - 1, 0)) {
    for (int d = 0; d < layout.rank(); ++d) {
      size[d] = Divisor(greater<int64_t>(layout[d].size, 1));
      for (int k = 0; k < N; ++k) stride[d][k] = static_cast<Offset>(layout[d].stride[k]);
    }
  }

  // Offsets of `Count` operands from the `first` on, for several items, which share the loop.
  template <int Count = N, int Items>
  [[nodiscard]] FASTPW_HD Array<Array<Offset, Count>, Items> offsets(Array<uint32_t, Items> items,
                                                                     int first = 0) const {
    Array<Array<Offset, Count>, Items> result{};
    const auto advance = [&](int i, int d, uint32_t coordinate) {
      FASTPW_UNROLL
      for (int k = 0; k < Count; ++k) result[i][k] += coordinate * stride[d][first + k];
    };
    FASTPW_NO_UNROLL
    for (int d = 0; d < last; ++d) {
      FASTPW_UNROLL
      for (int i = 0; i < Items; ++i) {
        const uint32_t rest = size[d].divide(items[i]);
        advance(i, d, items[i] - (rest * size[d].value()));
        items[i] = rest;
      }
    }
    FASTPW_UNROLL
    for (int i = 0; i < Items; ++i) advance(i, last, items[i]);
    return result;
  }

  // Those of one operand, which need not be known at compile time.
  template <int Items>
  [[nodiscard]] FASTPW_HD Array<Offset, Items> offsets_of(
      int k, const Array<uint32_t, Items>& items) const {
    const auto found = offsets<1>(items, k);
    Array<Offset, Items> result;
    FASTPW_UNROLL
    for (int i = 0; i < Items; ++i) result[i] = found[i][0];
    return result;
  }

  [[nodiscard]] FASTPW_HD Array<Offset, N> operator()(uint32_t item) const {
    return offsets(Array<uint32_t, 1>{item})[0];
  }
};

}  // namespace fastpw
