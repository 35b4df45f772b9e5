// Which row each entry belongs to.
#pragma once

#include <cstdint>

#include "kernels/common/index.h"
#include "kernels/common/indexer.h"

namespace fastpw {

inline constexpr int kMaxIndices = 4;

// The row of an entry that another launch deals with. It sorts after every real row.
inline constexpr uint32_t kOtherWindow = 0xFFFFFFFF;

// Rows are counted in 32 bits. One plain index may name more, and then each launch sees a window of
// them. Other kinds are joined: the row is a sum of each index times its multiplier, and of the
// entry's own coordinates, as the batch is in x[batch, index[batch, i]].
struct Addressing {
  static constexpr int kCoordinates = kMaxIndices;  // An operand of `places`, after the indices.

  Index indices[kMaxIndices];
  int64_t window_start = 0;
  uint32_t window_rows = 0;
  int joined = 0;         // The number of indices, unless there is one plain one.
  bool has_gaps = false;  // Whether some rows cannot be named, and overlap those that can.
  uint32_t first_position = 0;
  uint32_t multipliers[kMaxIndices] = {};
  Indexer<kMaxIndices + 1> places;

  [[nodiscard]] bool is_windowed() const { return joined == 0 && indices[0].limit != window_rows; }

  // A plain index, unchecked, so that a thread can start other loads before it calls rows().
  template <int N>
  [[nodiscard]] FASTPW_HD Array<int64_t, N> prefetch(const Array<uint32_t, N>& positions) const {
    return joined == 0 ? indices[0].load(positions, indices[0].stride) : Array<int64_t, N>{};
  }

  template <int N>
  [[nodiscard]] FASTPW_HD Array<uint32_t, N> rows(const Array<uint32_t, N>& positions,
                                                  const Array<int64_t, N>& prefetched) const {
    return joined == 0 ? within_window(prefetched) : join(positions);
  }

  template <int N>
  [[nodiscard]] FASTPW_HD Array<uint32_t, N> rows(const Array<uint32_t, N>& positions) const {
    return joined == 0 ? within_window(prefetch(positions)) : join(positions);
  }

  // Without the entries before `position`.
  [[nodiscard]] Addressing from(int64_t position) const {
    Addressing rest = *this;
    if (joined == 0) rest.indices[0] = indices[0].from(position * indices[0].stride);
    if (joined != 0) rest.first_position += position;
    return rest;
  }

  template <int N>
  [[nodiscard]] FASTPW_HD Array<uint32_t, N> within_window(const Array<int64_t, N>& raw) const {
    const Array<int64_t, N> values = indices[0].checked(raw);
    Array<uint32_t, N> result;
    FASTPW_UNROLL
    for (int i = 0; i < N; ++i) {
      const auto row = static_cast<uint64_t>(values[i] - window_start);
      result[i] = row < window_rows ? static_cast<uint32_t>(row) : kOtherWindow;
    }
    return result;
  }

  template <int N>
  [[nodiscard]] FASTPW_HD Array<uint32_t, N> join(Array<uint32_t, N> positions) const {
    FASTPW_UNROLL
    for (int i = 0; i < N; ++i) positions[i] += first_position;
    Array<uint32_t, N> result = places.offsets_of(kCoordinates, positions);
    FASTPW_NO_UNROLL
    for (int k = 0; k < joined; ++k) {
      const auto values = indices[k].checked(indices[k].load(places.offsets_of(k, positions)));
      FASTPW_UNROLL
      for (int i = 0; i < N; ++i) result[i] += static_cast<uint32_t>(values[i]) * multipliers[k];
    }
    return result;
  }
};

// For an index whose rows fit 32 bits.
inline Addressing addressing_of(const Index& index) {
  return {.indices = {index}, .window_rows = static_cast<uint32_t>(index.limit)};
}

}  // namespace fastpw
