// A scatter: rows of `source` are added to the rows of `out` that `index` names.
#pragma once

#include <cstdint>

#include "kernels/common/device.h"
#include "kernels/common/dtype.h"
#include "kernels/common/index.h"
#include "kernels/common/layout.h"

namespace fastpw::scatter {

// Operands of the layouts in this folder.
inline constexpr int kOut = 0;
inline constexpr int kSource = 1;
inline constexpr int kWeight = 2;

// A position in the index, and the row that it names.
struct alignas(8) Entry {
  uint32_t row;
  uint32_t position;
};

// What a sorted entry adds: a row of the source, scaled.
template <typename Sum>
struct alignas(2 * sizeof(Sum)) Pick {
  uint32_t source_row;
  Sum factor;
};

// Entry::row for rows that another window of a huge output deals with.
inline constexpr uint32_t kOtherWindow = 0xFFFFFFFF;
// Entry::row beyond both ends of a list.
inline constexpr uint32_t kNoRow = 0xFFFFFFFE;

enum class Result : uint8_t {
  kAdd,   // out += sum
  kSum,   // out = sum, in every row
  kMean,  // out = sum / count, in every row
};

struct Problem {
  DType dtype = DType::kF32;
  Result result = Result::kAdd;
  bool deterministic = false;
  // An atomic on one or two bytes touches their whole word, which may not lie past the storage.
  bool ends_mid_word = false;
  void* out = nullptr;
  const void* initial = nullptr;  // For kPrivate: what `out` starts as, laid out like it.
  const void* source = nullptr;
  const void* weight = nullptr;  // Optional, for floating kSum and kMean: scales each entry.
  Constant alpha;                // Scales all entries.

  int64_t rows = 0;
  int64_t first_row = 0;  // The index value that stands for row 0.
  int64_t entries = 0;
  Index index;
  Index gather;  // Optional, for kSum and kMean: each entry's row in `source`.
  // Optional: what sort_entries() gave for `index`. A copy of that index, in int32, follows it.
  const Entry* sorted = nullptr;

  Offsets<3> row_stride{};  // Along the indexed dimension.
  Layout<3> columns;        // All other dimensions, in the order of the output's strides.

  [[nodiscard]] bool has_weight_per_entry() const {
    return weight && columns.footprint(kWeight) == 1;
  }

  [[nodiscard]] int64_t source_bytes() const { return entries * columns.count() * size_of(dtype); }
};

}  // namespace fastpw::scatter
