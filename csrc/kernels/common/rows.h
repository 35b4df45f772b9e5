// The shape that scatters and gathers share: an index of `entries` values names some of `rows`
// rows, and whole rows move between a source and an output.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "kernels/common/dtype.h"
#include "kernels/common/layout.h"

namespace fastpw::indexed {

// Operands of Rows::columns.
inline constexpr int kOut = 0;
inline constexpr int kSource = 1;
inline constexpr int kWeight = 2;

struct Rows {
  DType dtype = DType::kF32;
  void* out = nullptr;
  const void* source = nullptr;
  const void* weight = nullptr;  // Optional, in a scatter.
  bool has_wide_weight = false;  // Float32, beside a half `dtype`.
  int64_t rows = 0;
  int64_t entries = 0;
  Offsets<3> row_stride{};  // Along the indexed dimension.
  Layout<3> columns;        // All other dimensions, in the order of the output's strides.

  [[nodiscard]] DType dtype_of(int k) const {
    return k == kWeight && has_wide_weight ? DType::kF32 : dtype;
  }

  // Once `columns` and the strides are filled in.
  void order_columns() {
    columns.sort_by([](const Dim<3>& dim) { return dim.stride[kOut]; });
    columns.coalesce();
    // A lone row has no stride, but the schedules read from it that its columns belong together.
    if (row_stride[kOut] == 0) row_stride[kOut] = round_up(columns.span(kOut), kVectorBytes);
  }

  // Whether operand `k` can move in aligned packs of `width` neighbouring elements.
  [[nodiscard]] bool fits_packs(int k, int64_t width) const {
    const void* data = std::array<const void*, 3>{out, source, weight}.at(k);
    return columns[0].stride[k] == 1 && columns[0].size % width == 0 &&
           row_stride[k] % width == 0 && columns.strides_divide(k, width, 1) &&
           is_aligned(data, lesser<int64_t>(width * size_of(dtype_of(k)), kVectorBytes));
  }

  // The most elements that every operand can move at once, among packs of the given sizes.
  [[nodiscard]] int pack_width(std::initializer_list<int> pack_bytes) const {
    for (const int bytes : pack_bytes) {
      const int width = bytes / size_of(dtype);
      if (width > 1 && fits_packs(kOut, width) && fits_packs(kSource, width) &&
          (columns[0].stride[kWeight] == 0 || fits_packs(kWeight, width))) {
        return width;
      }
    }
    return 1;
  }

  // Elements of a row that lie closer together in operand `k` than rows do. The rest are batches.
  [[nodiscard]] int64_t row_elements(int k) const {
    int64_t count = 1;
    for (const auto& dim : columns.dims()) {
      if (dim.stride[k] < row_stride[k] || row_stride[k] == 0) count *= dim.size;
    }
    return count;
  }

  [[nodiscard]] int64_t row_elements() const {
    return std::min(row_elements(kOut), row_elements(kSource));
  }

  [[nodiscard]] Layout<3> columns_in_packs(int width) const {
    Layout<3> packs = columns;
    packs.insert(0, in_groups_of(width, packs.take(0)));
    return packs;
  }
};

// Every pack of every entry as one item, for kernels that take entries in any order. Items follow
// the memory of the side that is not indexed, and the indexed side has stride 0 along the entries.
struct FlatItems {
  static constexpr int kEntry = 2;  // An operand beside kOut and kSource: the entry's position.

  int width = 1;
  Layout<3> layout;
  int entry_dim = 0;

  FlatItems(const Rows& rows, int width, int unindexed)
      : width(width), layout(rows.columns_in_packs(width)) {
    for (auto& dim : layout.dims()) dim.stride[kEntry] = 0;
    Dim<3> entries{rows.entries, {}};
    entries.stride[unindexed] = rows.row_stride[unindexed];
    entries.stride[kEntry] = 1;
    const int guide = rows.row_stride[unindexed] == 0 ? kOut + kSource - unindexed : unindexed;
    layout.sort_by([&](const Dim<3>& dim) { return dim.stride[guide]; });
    entry_dim =
        layout.find([&](const Dim<3>& dim) { return dim.stride[guide] >= rows.row_stride[guide]; });
    layout.insert(entry_dim, entries);
  }

  // From one entry to the same column of the next.
  [[nodiscard]] int64_t row_items() const {
    int64_t count = 1;
    for (int d = 0; d < entry_dim; ++d) count *= layout[d].size;
    return count;
  }
};

}  // namespace fastpw::indexed
