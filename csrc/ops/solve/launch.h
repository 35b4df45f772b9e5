// Small linear systems on CUDA tensors, below autograd. The arguments are already checked.
#pragma once

#include "ops/support/launch.h"

namespace fastpw::ops {

// What kernels/solve/schedule.h describes. All but the matrix may be undefined, and batch
// dimensions broadcast.
struct Systems {
  Tensor matrix;
  Tensor right;
  Tensor solution;
  Tensor factors;
  Tensor pivots;
  Tensor info;
  Tensor scale;
  Tensor determinant;
  Tensor sign;
  bool is_factorised = false;
  bool transposed = false;
  bool scales_by_determinant = false;
};

void solve_systems(const Systems& systems);

inline at::IntArrayRef batch_of(const Tensor& matrices) {
  return matrices.sizes().slice(0, matrices.dim() - 2);
}

// The strides of stock's results: each matrix is column-major.
at::DimVector column_major_strides(at::IntArrayRef sizes);

inline Tensor empty_column_major(at::IntArrayRef sizes, at::ScalarType type) {
  return empty_strided(sizes, column_major_strides(sizes), type);
}

}  // namespace fastpw::ops
