// Any indexing by integer tensors, and its description as entries that name rows.
#pragma once

#include <array>
#include <optional>

#include "kernels/common/rows.h"
#include "kernels/grouping/addressing.h"

namespace fastpw::indexed {

// Each element of a dense tensor belongs to one of an indexed tensor, at the offset that the layout
// gives plus each index times its stride.
struct Subscripts {
  // Operands of the layout, after the indices.
  static constexpr int kDense = kMaxIndices;
  static constexpr int kIndexed = kMaxIndices + 1;

  int count = 0;
  std::array<Index, kMaxIndices> indices;
  Offsets<kMaxIndices> strides{};
  Layout<kIndexed + 1> layout;
};

// Fills in the shape of `rows`, whose operand `indexed` is the indexed tensor. Nothing if the dense
// tensor's entries are not evenly spaced, or something does not fit 32 bits.
std::optional<Addressing> arrange_as_rows(const Subscripts& subscripts, int indexed, Rows& rows);

}  // namespace fastpw::indexed
