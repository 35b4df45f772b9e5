// Batches of small linear systems: one pass factorises each matrix, and gives whichever results are
// wanted of it.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/common/device.h"
#include "kernels/common/dtype.h"
#include "kernels/common/layout.h"

namespace fastpw::solve {

inline constexpr int kMaxSide = 8;
inline constexpr int kMaxThreads = 256;

// Operands. Only the first is required. Those up to the pivots are matrices or vectors, and pass
// through shared memory.
inline constexpr int kMatrix = 0;
inline constexpr int kRight =
    1;  // Without one, the right-hand side is the identity times the scale.
inline constexpr int kSolution = 2;
inline constexpr int kFactors = 3;
inline constexpr int kPivots = 4;  // int32, counted from 1.
inline constexpr int kInfo = 5;    // int32.
inline constexpr int kScale = 6;
inline constexpr int kDeterminant = 7;  // With a sign, the logarithm of its size.
inline constexpr int kSign = 8;
inline constexpr int kOperands = 9;
inline constexpr int kStagedOperands = kPivots + 1;

struct Operand {
  void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

struct Problem {
  DType dtype = DType::kF32;  // Or float64.
  int side = 1;
  int64_t columns = 1;  // Of the right-hand side.
  std::array<Operand, kOperands> operands;
  bool is_factorised = false;  // Then the matrix is the factors, and the pivots are read.
  bool transposed = false;     // Whether to solve with the matrix's transpose.
  // The scale is multiplied by the determinant, and a singular matrix gives zeros, as in stock's
  // gradient of a determinant.
  bool scales_by_determinant = false;
  Layout<kOperands> batches;
};

// How a warp's 32 matrices of one operand lie in shared memory.
struct Image {
  int rows = 0;
  int columns = 0;
  int row_step = 0;
  int column_step = 0;
  int pitch = 0;          // Odd, so that each lane's matrix starts in another bank.
  bool is_dense = false;  // Whether they are one range of global memory, in the same order.
  int bytes_from = 0;
};

struct Schedule {
  static constexpr const char* kName = "solve.registers";
  std::array<Image, kStagedOperands> images;
  int warp_bytes = 0;
  int warps = 1;
};

// `problem` is one that for_each_part() gave.
Schedule choose(const Problem& problem, const Device& device);
void launch(const Problem& problem, const Schedule& schedule, const Device& device);

constexpr DType dtype_of(const Problem& problem, int k) {
  return k == kPivots || k == kInfo ? DType::kI32 : problem.dtype;
}

// Too many columns for shared memory become batches, each of which factorises the matrix again.
Problem with_few_columns(Problem problem, const Tuning& tuning);

template <typename Visit>
void for_each_part(const Problem& whole, const Device& device, Visit&& visit) {
  const Problem problem = with_few_columns(whole, *device.tuning);
  for_each_piece(problem.batches, kOperands, [&](const auto& batches, const auto& origin) {
    Problem part = problem;
    part.batches = batches;
    for (int k = 0; k < kOperands; ++k)
      part.operands[k].data = advance(part.operands[k].data, origin[k], dtype_of(problem, k));
    visit(part);
  });
}

}  // namespace fastpw::solve
