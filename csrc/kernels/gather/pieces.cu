// Concatenates short rows.
#include "kernels/common/indexer.h"
#include "kernels/common/launch.cuh"
#include "kernels/common/mirror.cuh"
#include "kernels/common/raw_access.cuh"
#include "kernels/gather/pieces.h"

namespace fastpw::gather {
namespace {

constexpr int kWarps = kPieceThreads / kWarpSize;

struct PieceArgs {
  const void* data;
  Divisor width;
  uint32_t column_stride;
  uint32_t row_stride;
  uint32_t carry;  // What the offset gains on top, after each run of `inner_rows`.
};

struct PiecesArgs {
  void* out;
  int count;
  uint32_t width;
  uint32_t rows;
  uint32_t tile_rows;
  Divisor inner_rows;
  PieceArgs pieces[kMaxPieces];
};

template <typename Raw, bool Carries>
__global__ void __launch_bounds__(kPieceThreads)
    pieces_kernel(const __grid_constant__ PiecesArgs args) {
  constexpr int kLoads = sizeof(Raw) > 4 ? 4 : 8;
  constexpr uint32_t kChunk = kLoads * kWarpSize;
  extern __shared__ uint4 memory[];
  const uint32_t first_row = blockIdx.x * args.tile_rows;
  const uint32_t rows = lesser(args.tile_rows, args.rows - first_row);
  const Mirror<Raw, kPieceThreads> out(
      static_cast<Raw*>(args.out) + uint64_t{first_row} * args.width, rows * args.width, memory);
  // The warps take turns at the chunks of all pieces, so that several pieces are in flight.
  uint32_t chunk = threadIdx.x / kWarpSize;
  Raw* start = out.shared;
  for (int p = 0; p < args.count; ++p) {
    const PieceArgs& piece = args.pieces[p];
    const uint32_t units = rows * piece.width.value();
    for (; chunk * kChunk < units; chunk += kWarps) {
      const uint32_t first = chunk * kChunk + threadIdx.x % kWarpSize;
      Raw values[kLoads];
      uint32_t places[kLoads];
      FASTPW_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        const uint32_t unit = lesser(first + i * kWarpSize, units - 1);
        const uint32_t row = piece.width.divide(unit);
        const uint32_t column = unit - row * piece.width.value();
        uint32_t offset = (first_row + row) * piece.row_stride + column * piece.column_stride;
        if constexpr (Carries) offset += args.inner_rows.divide(first_row + row) * piece.carry;
        values[i] = static_cast<const Raw*>(piece.data)[offset];
        places[i] = row * args.width + column;
      }
      FASTPW_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        if (first + i * kWarpSize < units) start[places[i]] = values[i];
      }
    }
    chunk -= ceil_div(units, kChunk);
    start += piece.width.value();
  }
  __syncthreads();
  out.store();
}

}  // namespace

void launch(const Pieces& schedule, const Device& device) {
  const Concatenation& problem = schedule.problem;
  const auto inner = problem.rows[0];
  PiecesArgs args{.out = problem.out,
                  .count = problem.count,
                  .width = static_cast<uint32_t>(problem.width()),
                  .rows = static_cast<uint32_t>(problem.rows.count()),
                  .tile_rows = schedule.tile_rows,
                  .inner_rows = Divisor(inner.size)};
  for (int p = 0; p < problem.count; ++p) {
    const Piece& piece = problem.pieces[p];
    args.pieces[p] = {
        piece.data, Divisor(piece.width), static_cast<uint32_t>(piece.column_stride),
        static_cast<uint32_t>(inner.stride[p]),
        static_cast<uint32_t>(problem.rows[1].stride[p] - inner.size * inner.stride[p])};
  }
  const int shared_bytes = args.tile_rows * args.width * problem.unit_bytes + kVectorBytes;
  visit_raw(problem.unit_bytes, [&]<typename Raw>(Type<Raw>) {
    Launch{device, ceil_div(args.rows, args.tile_rows), kPieceThreads, shared_bytes}(
        problem.rows.rank() > 1 ? pieces_kernel<Raw, true> : pieces_kernel<Raw, false>, args);
  });
}

}  // namespace fastpw::gather
