#include <algorithm>

#include "kernels/gather/pieces.h"
#include "kernels/tuning/tuning.h"

namespace fastpw::gather {
namespace {

// Doubles the unit, if every piece consists of aligned pairs.
bool pair_up(Concatenation& problem) {
  const int bytes = 2 * problem.unit_bytes;
  if (bytes > kVectorBytes || !is_aligned(problem.out, bytes)) return false;
  for (int p = 0; p < problem.count; ++p) {
    const Piece& piece = problem.pieces.at(p);
    if (piece.width % 2 != 0 || piece.column_stride != 1 || !is_aligned(piece.data, bytes) ||
        !problem.rows.strides_divide(p, 2))
      return false;
  }
  for (int p = 0; p < problem.count; ++p) {
    problem.pieces.at(p).width /= 2;
    for (auto& dim : problem.rows.dims()) dim.stride.at(p) /= 2;
  }
  problem.unit_bytes = bytes;
  return true;
}

}  // namespace

std::optional<Pieces> schedule_pieces(Concatenation problem, const Device& device) {
  while (pair_up(problem)) {
  }
  const int64_t rows = problem.rows.count();
  const int64_t most = device.tuning->cat_tile_bytes / (problem.width() * problem.unit_bytes);
  if (most == 0 || problem.rows.rank() > 2 || rows > kLaunchCount) return std::nullopt;
  for (int p = 0; p < problem.count; ++p) {
    const Piece& piece = problem.pieces.at(p);
    if (problem.rows.span(p) + (piece.width * piece.column_stride) > kLaunchCount)
      return std::nullopt;
  }
  int64_t tile_rows = std::min(most, ceil_div(rows, 4 * device.multiprocessors));
  // Whole warps of rows leave no lane idle, and no sector shared between blocks.
  if (tile_rows > kWarpSize) tile_rows -= tile_rows % kWarpSize;
  return Pieces{problem, static_cast<uint32_t>(tile_rows)};
}

}  // namespace fastpw::gather
