// A contraction: out = alpha * sum(a * b) + beta * bias, where both factors broadcast.
//
// A matrix times a vector is the case in which b is broadcast along one dimension of the output.
// Matrix products, outer products and sums over batches, which the gradients need, are others. So
// are a plain sum, in which b is 1, and a 2-norm, in which b is a.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/common/device.h"
#include "kernels/common/dtype.h"
#include "kernels/common/index.h"
#include "kernels/common/layout.h"

namespace fastpw::contract {

// Operands of Problem::outputs. The summed dimensions have the first two.
inline constexpr int kA = 0;
inline constexpr int kB = 1;
inline constexpr int kOut = 2;
inline constexpr int kBias = 3;
inline constexpr int kIndex = 4;  // Plus kA or kB.
// Not memory: the coordinates along the dimensions in which a thread takes several outputs.
inline constexpr int kRow = 6;
inline constexpr int kColumn = 7;
inline constexpr int kOperands = 8;

struct Factor {
  const void* data = nullptr;  // Without data, b is 1.
  Index index;  // Optional: picks along a further dimension, which has `indexed_stride`.
  int64_t indexed_stride = 0;
};

struct Problem {
  DType dtype = DType::kF32;
  std::array<Factor, 2> factors;
  void* out = nullptr;
  const void* bias = nullptr;  // Optional.
  double alpha = 1;
  double beta = 1;
  bool takes_root = false;    // Of the sum, in place of alpha and the bias.
  bool has_wide_out = false;  // Float32, beside a half `dtype`.
  bool allow_tf32 = true;     // Whether cuBLAS may use TF32, if its handle is set to.
  Layout<kOperands> outputs;  // In the output's order.
  Layout<2> summed;

  [[nodiscard]] DType out_dtype() const { return has_wide_out ? DType::kF32 : dtype; }
};

}  // namespace fastpw::contract
