// Decides how the threads of a block share the small matrices in its tile.
#include <algorithm>

#include "kernels/contract/schedule.h"
#include "kernels/tuning/tuning.h"

namespace fastpw::contract {
namespace {

using Side = StagedTiles::Side;

bool only_varies(const Dim<kOperands>& dim, int f) {
  return dim.stride.at(f) != 0 && dim.stride.at(kA + kB - f) == 0;
}

Vectors vectors_of(const Problem& problem, const Staged& stage, const Side& side, bool is_cut) {
  const int f = side.factor;
  const int64_t bytes = size_of(problem.dtype);
  const int64_t width = tile_depth(size_of(problem.dtype));
  const int64_t sum_stride = stage.summed.stride.at(f);
  const auto misaligns = [&](const Dim<kOperands>& dim) { return dim.stride.at(f) % width != 0; };
  const auto odd_dims = std::ranges::count_if(problem.outputs.dims(), misaligns);
  if (stage.scattered.at(f) || !is_aligned(problem.factors.at(f).data, width * bytes))
    return Vectors::kNone;
  if (sum_stride == 1 && odd_dims == 0) return Vectors::kAlongSum;
  const bool has_whole_packs = side.dim.stride.at(f) == 1 && side.dim.size % kTileSide == 0;
  return has_whole_packs && !is_cut && odd_dims == 1 && sum_stride % width == 0
             ? Vectors::kAlongOutputs
             : Vectors::kNone;
}

// Gives each slot kTileSide outputs along `side`, and returns the dimension of the slots.
Dim<kOperands> deal_out(Side& side, int coordinate, bool as_neighbours) {
  Dim<kOperands> dim = side.dim;
  dim.stride.at(coordinate) = 1;
  if (as_neighbours) return in_groups_of(kTileSide, dim);
  // Neighbouring threads then read neighbouring rows, which lie in different banks.
  side.spacing = dim.size = ceil_div(dim.size, kTileSide);
  return dim;
}

StagedTiles arrange(const Problem& problem, const Staged& stage, int row, int row_factor,
                    const Tuning& tuning) {
  Layout<kOperands> others = stage.inner;
  const bool rows_are_items = row == others.rank();
  const Dim<kOperands> items{stage.items, stage.tiled.stride};
  StagedTiles tiles{.stage = stage, .rows_are_items = rows_are_items};
  tiles.rows = {row_factor, rows_are_items ? items : others.take(row)};
  tiles.columns = {kA + kB - row_factor, others.take(0)};
  tiles.rows.vectors = vectors_of(problem, stage, tiles.rows, rows_are_items);
  tiles.columns.vectors = vectors_of(problem, stage, tiles.columns, false);

  const int64_t width = tiles.columns.dim.size;
  const bool packs_columns =
      tiles.columns.vectors == Vectors::kAlongOutputs ||
      (width % kTileSide == 0 && width <= tuning.staged_tiles_packed_columns);
  tiles.stores_vectors = packs_columns && is_aligned(problem.out, kVectorBytes) &&
                         stage.outer.strides_divide(kOut, kTileSide);
  tiles.slots.append(deal_out(tiles.columns, kColumn, packs_columns));
  tiles.slots.append(deal_out(tiles.rows, kRow, tiles.rows.vectors == Vectors::kAlongOutputs));
  for (const auto& dim : others.dims()) tiles.slots.append(dim);
  if (!rows_are_items) tiles.slots.append(items);
  return tiles;
}

}  // namespace

std::optional<StagedTiles> schedule_staged_tiles(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  const auto& outputs = problem.outputs;
  const int row_factor = only_varies(outputs[0], kB) ? kA : kB;
  const int row = outputs.find([&](const auto& dim) { return only_varies(dim, row_factor); });
  if (!only_varies(outputs[0], kA + kB - row_factor) || problem.has_wide_out || problem.takes_root)
    return std::nullopt;

  // A tile's outputs must be one range of memory.
  int contiguous = 0;
  for (int64_t count = 1; contiguous < outputs.rank() && outputs[contiguous].stride[kOut] == count;)
    count *= outputs[contiguous++].size;
  for (int d = contiguous - 1; d >= row; --d) {
    const TileLimits limits{.bytes = tuning.staged_tiles_bytes,
                            .min_outputs = tuning.staged_tiles_min_outputs,
                            .max_outputs = tuning.staged_tiles_bytes,
                            .min_uses = 0,
                            .holds_outputs = true,
                            .item_multiple = d == row ? kTileSide : 1};
    if (const auto stage = tile_along(problem, d, limits, device))
      return arrange(problem, *stage, row, row_factor, tuning);
  }
  return std::nullopt;
}

}  // namespace fastpw::contract
