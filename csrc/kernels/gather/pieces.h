// A concatenation along short rows: each row of the output is gathered from several pieces.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kernels/common/device.h"
#include "kernels/common/layout.h"

namespace fastpw::gather {

inline constexpr int kMaxPieces = 32;
inline constexpr int kPieceThreads = 256;

// Its strides are in the same units as its width.
struct Piece {
  const void* data = nullptr;
  int64_t width = 0;
  int64_t column_stride = 0;
};

// The output is contiguous.
struct Concatenation {
  void* out = nullptr;
  int unit_bytes = 1;
  int count = 0;
  std::array<Piece, kMaxPieces> pieces;
  Layout<kMaxPieces> rows;

  [[nodiscard]] int64_t width() const {
    int64_t sum = 0;
    for (int p = 0; p < count; ++p) sum += pieces.at(p).width;
    return sum;
  }
};

// A block puts some rows together in shared memory, so that it stores whole vectors.
struct Pieces {
  static constexpr const char* kName = "gather.pieces";
  Concatenation problem;  // In the widest units that every piece is aligned to.
  uint32_t tile_rows = 1;
};

// Nothing if a row exceeds a tile, or the rows take more than two strides or 32 bits.
std::optional<Pieces> schedule_pieces(Concatenation problem, const Device& device);
void launch(const Pieces& schedule, const Device& device);

}  // namespace fastpw::gather
