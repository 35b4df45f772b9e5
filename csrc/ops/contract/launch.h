// Sums of broadcast products on CUDA tensors, below autograd. The arguments are already checked.
#pragma once

#include "ops/support/launch.h"

namespace fastpw::ops {

// `values`, or `values[index]` if there is an index.
struct Factor {
  Tensor values;
  Tensor index;

  [[nodiscard]] int64_t dim() const {
    return index.defined() ? index.dim() + values.dim() - 1 : values.dim();
  }

  // Counted from the back, and 1 beyond the front, as broadcasting has it.
  [[nodiscard]] c10::SymInt size_from_back(int64_t back) const {
    if (back >= dim()) return 1;
    const int64_t own = index.defined() ? values.dim() - 1 : values.dim();
    return back < own ? values.sym_size(-1 - back) : index.sym_size(own - 1 - back);
  }
};

// alpha * (a * b).sum(dims) + beta * bias. Nothing is read of a term whose scale is 0.
struct Product {
  Factor a;
  Factor b;
  at::DimVector dims;  // Ascending, and not negative.
  Tensor bias;
  double beta = 1;
  double alpha = 1;
  bool allow_tf32 = true;  // If the user does, and the product goes to cuBLAS.
  bool may_copy = false;   // Whether a product of large matrices may be left to ATen.

  [[nodiscard]] bool sums(int64_t d) const { return std::ranges::binary_search(dims, d); }
};

// Threads write their outputs while others still read, so only the bias itself may be the output.
inline bool would_race(const Tensor& out, const Product& product) {
  const Tensor& bias = product.bias;
  return out.is_alias_of(product.a.values) || out.is_alias_of(product.b.values) ||
         (bias.defined() && out.is_alias_of(bias) && !out.is_same(bias));
}

// `out` has the result's sizes, and may be the bias.
void multiply(const Tensor& out, const Product& product);

// Whether multiply() would be quicker than ATen's einsum.
bool beats_einsum(const Tensor& out, const Product& product);

enum class Total : uint8_t { kSum, kMean, kNorm };

// Of `values` over `dims`, which `out` lacks. It may be float32 beside half values.
void add_up(const Tensor& out, const Tensor& values, at::IntArrayRef dims, Total total);

}  // namespace fastpw::ops
