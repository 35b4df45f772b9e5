// The choice of kernel for a contraction, and its launch shape.
#pragma once

#include <optional>
#include <variant>

#include "kernels/contract/problem.h"

namespace fastpw::contract {

inline constexpr int kThreads = 256;
inline constexpr int kTileThreads = 128;
inline constexpr int kTileSide = 4;  // A thread's outputs in each direction of a matrix product.

inline constexpr int kMaxUnrolledDepth = 4;  // Sums that the staged kernel has a version for.

// What one thread of the direct kernel loads in one step.
enum class Step : uint8_t {
  kRowVectors,   // A vector along the sum from each of four rows of a, and one from b.
  kRowPeeled,    // The same for rows that start and end anywhere, with b's elements one by one.
  kRowElements,  // The same, an element at a time.
  kDotVectors,   // These three again, for one output.
  kDotPeeled,
  kDotElements,  // Serves any problem.
  kTile,         // An element from each of four rows of a, and of four columns of b.
  kColumn,       // A vector along the outputs from a, and an element from b.
  kColumnPair,   // A vector along the outputs from each factor.
};

constexpr bool is_by_column(Step step) {
  return step == Step::kColumn || step == Step::kColumnPair;
}

constexpr bool is_peeled(Step step) {
  return step == Step::kRowPeeled || step == Step::kDotPeeled;
}

struct StepShape {
  int rows;    // With the columns: outputs per thread.
  int depth;   // Summed elements per step.
  int unroll;  // Steps in flight.
  int columns = 1;
  int blocks = 3;  // That fit a multiprocessor.
};

constexpr StepShape shape_of(Step step, int element_bytes) {
  const int vector = kVectorBytes / element_bytes;
  switch (step) {
    case Step::kRowVectors:
    case Step::kRowPeeled:
      return {4, vector, 2};
    case Step::kRowElements:
      return {4, 1, element_bytes == 2 ? 8 : 4};
    case Step::kDotVectors:
      return {1, vector, 4};
    case Step::kDotPeeled:
      return {1, vector, element_bytes == 2 ? 2 : 4};
    case Step::kDotElements:
      return {1, 1, 8};
    case Step::kTile:
      return {kTileSide, 1, element_bytes == 8 ? 3 : 6, kTileSide, 2};
    case Step::kColumn:
      return {vector, 1, 8};
    default:
      return {vector, 1, 2};
  }
}

// How a block's threads divide between slots (one thread's outputs) and the sum, in powers of 2.
struct Sharing {
  uint32_t slots = kThreads;
  uint32_t sum = 1;
  uint32_t splits = 1;  // Blocks that share a sum, per piece of the steps.
  bool sum_fastest = false;
};

// Threads read global memory themselves.
struct Direct {
  Step step = Step::kDotElements;
  bool swapped = false;  // Whether the kernel's a is the problem's b. The layouts below follow.
  int64_t b_stride = 0;  // Within a step.
  Layout<kOperands> slots;
  Layout<2> steps;
  Dim<kOperands> row{1, {}};
  Dim<kOperands> column{1, {}};
  uint32_t row_spacing = 1;  // A thread's rows lie this far apart, so that they are aligned alike.
  Sharing sharing;
  uint32_t partials = 1;
  int64_t workspace_bytes = 0;
};

// A block copies a tile of both factors to shared memory, then computes its outputs from there.
struct Staged {
  Layout<kOperands> inner;  // Whole in every tile.
  Dim<kOperands> tiled{1, {}};
  Layout<kOperands> outer;
  uint32_t items = 1;  // Of `tiled`, per tile.
  uint32_t sum_lanes = 1;
  uint32_t items_per_round = 1;  // That the block's threads cover at once.
  std::optional<int> shared;     // A factor that a thread loads once for several items.
  Dim<2> summed{1, {}};
  // The factors' strides above are those in shared memory, but for `outer`'s and these.
  Offsets<2> item_stride{};
  Offsets<2> item_span{};  // Elements of a compact factor that one item reaches.
  // A factor with gaps is copied an element at a time. The operands are its offset and its item.
  std::array<std::optional<Layout<2>>, 2> scattered;
  bool b_is_a = false;  // Whether one copy serves both.
  Offsets<kOut + 1> shared_bytes{};

  [[nodiscard]] uint32_t blocks() const { return ceil_div(tiled.size, items) * outer.count(); }
};

// The direction in which a thread can load a factor's elements together.
enum class Vectors : uint8_t { kNone, kAlongSum, kAlongOutputs };

constexpr int tile_depth(int element_bytes) {
  return lesser(kVectorBytes / element_bytes, kTileSide);
}

// The same with a register tile to a thread, and with the outputs in shared memory too.
struct StagedTiles {
  // A dimension along which only `factor` varies.
  struct Side {
    int factor = kA;
    Dim<kOperands> dim{1, {}};
    int64_t spacing = 1;  // Of a thread's outputs.
    Vectors vectors = Vectors::kNone;
  };
  Staged stage;
  Side rows;
  Side columns;             // The output is contiguous along these.
  Layout<kOperands> slots;  // The first output of each register tile.
  bool rows_are_items = false;
  bool stores_vectors = false;
};

// out[m, n] = left[m, k] * right[k, n], column-major as cuBLAS has it.
struct Gemm {
  struct Matrix {
    int factor;
    bool transposed;
    int64_t leading;
  };
  Matrix left{};
  Matrix right{};
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t out_leading = 0;
  Offsets<2> bias_stride{};   // Along m and n.
  Layout<kOperands> batches;  // cuBLAS takes the first dimension, and we loop over the rest.
};

// Nothing is summed, and the rows are aligned: a job for the pointwise engine.
struct Outer {};

using Schedule = std::variant<Direct, Staged, StagedTiles, Gemm, Outer>;

// `problem` is one that for_each_part() gave.
Schedule choose(const Problem& problem, const Device& device);
Direct schedule_direct(const Problem& problem, const Device& device);
// A factor with gaps is staged only if each of its elements is used `min_uses` times.
std::optional<Staged> schedule_staged(const Problem& problem, int64_t min_uses,
                                      const Device& device);
std::optional<StagedTiles> schedule_staged_tiles(const Problem& problem, const Device& device);

// What a staged tile may hold.
struct TileLimits {
  int64_t bytes;
  int64_t min_outputs;  // Unless the bytes allow fewer.
  int64_t max_outputs;
  int64_t min_uses;  // See schedule_staged().
  bool holds_outputs = false;
  int64_t item_multiple = 1;
};

// Tiles along dimension `d` of the outputs, if one item of that fits.
std::optional<Staged> tile_along(const Problem& problem, int d, const TileLimits& limits,
                                 const Device& device);

// How a contraction lies in memory.
struct Reading {
  int element_bytes;
  int64_t elements;    // Of both factors.
  int64_t sum_stride;  // In the larger factor.
  bool sum_fastest;    // Whether that is its smallest stride.
};

// `schedule` has its step, slots and steps.
Sharing choose_sharing(const Direct& schedule, const Reading& reading, const Device& device);

const char* name_of(const Schedule& schedule);

// Cuts `problem` so that outputs and their offsets fit 32 bits.
template <typename Visit>
void for_each_part(const Problem& problem, Visit&& visit) {
  for_each_piece(problem.outputs, kOperands, [&](const auto& outputs, const auto& origin) {
    Problem part = problem;
    part.outputs = outputs;
    part.out = advance(problem.out, origin[kOut], problem.out_dtype());
    part.bias = advance(problem.bias, origin[kBias], problem.dtype);
    for (const int f : {kA, kB}) {
      Factor& factor = part.factors[f];
      factor.data = advance(factor.data, origin[f], problem.dtype);
      factor.index = factor.index.from(origin[kIndex + f]);
    }
    visit(part);
  });
}

}  // namespace fastpw::contract
