// The contraction kernel for small matrices. Factors and results pass through shared memory, and a
// thread keeps 4 x 4 outputs in registers, so that each element it loads is used four times.
#include "kernels/common/launch.cuh"
#include "kernels/contract/epilogue.h"
#include "kernels/contract/ops.h"
#include "kernels/contract/stage.cuh"

namespace fastpw::contract {
namespace {

// The rows of a thread's outputs, or their columns.
struct SideArgs {
  Vectors vectors;
  uint32_t size;
  uint32_t spacing;
  uint32_t stride;
  uint32_t sum_stride;
  uint32_t out_stride;
  uint32_t bias_stride;
};

template <typename T>
struct TileArgs {
  Stage<T> stage;
  Epilogue<T> epilogue;
  Indexer<kOperands> slots;
  SideArgs rows;
  SideArgs columns;
  uint32_t depth;
  uint32_t slots_per_item;  // 0 if the rows are the items.
  uint32_t slot_count;
  uint32_t outputs_per_item;
  uint32_t out_bytes_from;
  bool swapped;
  bool stores_vectors;
};

template <typename T>
struct Side {
  const SideArgs& args;
  const T* data;
  Array<uint32_t, kTileSide> place;  // From the first. Those past the end repeat the last one.
  uint32_t last;

  __device__ Side(const SideArgs& args, const T* data, uint32_t last)
      : args(args), data(data), last(last) {
    FASTPW_UNROLL
    for (int i = 0; i < kTileSide; ++i) place[i] = lesser(i * args.spacing, last);
  }

  __device__ bool has(int i) const { return i * args.spacing <= last; }

  // The next `Depth` elements of the sum, for each output.
  template <int Depth>
  __device__ Array<Array<Wide<T>, Depth>, kTileSide> take() {
    Array<Array<Wide<T>, Depth>, kTileSide> values;
    if (Depth > 1 && args.vectors == Vectors::kAlongSum) {
      FASTPW_UNROLL
      for (int i = 0; i < kTileSide; ++i) {
        const auto pack = load_pack<Depth>(data + place[i] * args.stride);
        FASTPW_UNROLL
        for (int k = 0; k < Depth; ++k) values[i][k] = widen(pack[k]);
      }
    } else if (args.vectors == Vectors::kAlongOutputs) {
      FASTPW_UNROLL
      for (int k = 0; k < Depth; ++k) {
        const auto pack = load_pack<kTileSide>(data + k * args.sum_stride);
        FASTPW_UNROLL
        for (int i = 0; i < kTileSide; ++i) values[i][k] = widen(pack[i]);
      }
    } else {
      FASTPW_UNROLL
      for (int e = 0; e < Depth * kTileSide; ++e) {
        const int i = e % kTileSide;
        const int k = e / kTileSide;
        values[i][k] = widen(data[place[i] * args.stride + k * args.sum_stride]);
      }
    }
    data += Depth * args.sum_stride;
    return values;
  }
};

template <typename T>
using Sums = Array<Array<Wide<T>, kTileSide>, kTileSide>;

template <int Depth, typename T>
__device__ void accumulate(Side<T>& rows, Side<T>& columns, Sums<T>& sums) {
  const auto a = rows.template take<Depth>();
  const auto b = columns.template take<Depth>();
  FASTPW_UNROLL
  for (int e = 0; e < Depth * kTileSide * kTileSide; ++e) {
    const int j = e % kTileSide;
    const int i = e / kTileSide % kTileSide;
    const int k = e / kTileSide / kTileSide;
    sums[i][j] += a[i][k] * b[j][k];
  }
}

template <typename T>
__device__ void finish(const TileArgs<T>& args, const Side<T>& rows, const Side<T>& columns,
                       Sums<T>& sums, T* out, uint32_t bias_offset) {
  if (args.epilogue.bias || args.epilogue.alpha != 1) {
    FASTPW_UNROLL
    for (int e = 0; e < kTileSide * kTileSide; ++e) {
      const int i = e / kTileSide;
      const int j = e % kTileSide;
      sums[i][j] =
          args.epilogue.affine(sums[i][j], bias_offset + rows.place[i] * args.rows.bias_stride +
                                               columns.place[j] * args.columns.bias_stride);
    }
  }
  FASTPW_UNROLL
  for (int i = 0; i < kTileSide; ++i) {
    if (!rows.has(i)) break;
    T* row = out + rows.place[i] * args.rows.out_stride;
    const auto results = rounded<T>(sums[i]);
    if (args.stores_vectors) {
      store_pack(row, results);
      continue;
    }
    FASTPW_UNROLL
    for (int j = 0; j < kTileSide; ++j) {
      if (columns.has(j)) row[columns.place[j]] = results[j];
    }
  }
}

template <typename T>
__global__ void __launch_bounds__(kTileThreads, sizeof(T) == 8 ? 4 : 7)
    tiles_kernel(const __grid_constant__ TileArgs<T> args) {
  constexpr int kDepth = tile_depth(sizeof(T));
  extern __shared__ uint4 memory[];
  const Tile<T> tile = args.stage.template load<kTileThreads>(memory);
  const Mirror<T, kTileThreads> out(static_cast<T*>(args.epilogue.out) + tile.origin[kOut],
                                    tile.items * args.outputs_per_item,
                                    reinterpret_cast<char*>(memory) + args.out_bytes_from);
  const bool rows_are_items = args.slots_per_item == 0;
  const uint32_t row_count = rows_are_items ? tile.items : args.rows.size;
  const uint32_t slots = rows_are_items ? args.slot_count : tile.items * args.slots_per_item;
  for (uint32_t slot = threadIdx.x; slot < slots; slot += kTileThreads) {
    const auto at = args.slots(slot);
    if (at[kRow] >= row_count) continue;
    const T* a = tile.factors[kA] + at[kA];
    const T* b = tile.factors[kB] + at[kB];
    Side<T> rows(args.rows, args.swapped ? b : a, row_count - 1 - at[kRow]);
    Side<T> columns(args.columns, args.swapped ? a : b, args.columns.size - 1 - at[kColumn]);
    Sums<T> sums{};
    uint32_t left = args.depth;
    FASTPW_NO_UNROLL
    for (; left >= kDepth; left -= kDepth) accumulate<kDepth>(rows, columns, sums);
    FASTPW_NO_UNROLL
    for (; left > 0; --left) accumulate<1>(rows, columns, sums);
    finish(args, rows, columns, sums, out.shared + at[kOut], tile.origin[kBias] + at[kBias]);
  }
  __syncthreads();
  out.store();
}

SideArgs describe(const StagedTiles::Side& side, const Staged& stage) {
  const auto narrow = [](int64_t value) { return static_cast<uint32_t>(value); };
  return {side.vectors,
          narrow(side.dim.size),
          narrow(side.spacing),
          narrow(side.dim.stride[side.factor]),
          narrow(stage.summed.stride[side.factor]),
          narrow(side.dim.stride[kOut]),
          narrow(side.dim.stride[kBias])};
}

}  // namespace

void launch(const Problem& problem, const StagedTiles& schedule, const Device& device) {
  visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    const Staged& stage = schedule.stage;
    const auto slots = static_cast<uint32_t>(schedule.slots.count());
    const TileArgs<T> args{
        .stage = Stage<T>(problem, stage),
        .epilogue = Epilogue<T>(problem),
        .slots = Indexer<kOperands>(schedule.slots),
        .rows = describe(schedule.rows, stage),
        .columns = describe(schedule.columns, stage),
        .depth = static_cast<uint32_t>(stage.summed.size),
        .slots_per_item = schedule.rows_are_items ? 0 : slots / stage.items,
        .slot_count = slots,
        .outputs_per_item = static_cast<uint32_t>(stage.inner.count()),
        .out_bytes_from = static_cast<uint32_t>(stage.shared_bytes[kA] + stage.shared_bytes[kB]),
        .swapped = schedule.rows.factor == kB,
        .stores_vectors = schedule.stores_vectors,
    };
    const int shared_bytes = args.out_bytes_from + stage.shared_bytes[kOut];
    Launch{device, stage.blocks(), kTileThreads, shared_bytes}(tiles_kernel<T>, args);
  });
}

}  // namespace fastpw::contract
