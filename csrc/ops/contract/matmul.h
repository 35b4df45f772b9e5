// torch.matmul's products as contractions.
#pragma once

#include "kernels/tuning/tuning.h"
#include "ops/contract/launch.h"

namespace fastpw::ops {

// a @ b, with matmul's rules for vectors. It never uses TF32, as stock does not for thin products.
Product product_of(const Tensor& a, const Tensor& b);

// For floating CUDA tensors of at least one dimension. A symbolic size counts as a small one.
bool beats_matmul(const Tensor& a, const Tensor& b);

// A quick test that settles most calls of a neural network. It does not raise.
inline bool are_plainly_large(const Tensor& a, const Tensor& b) {
  if (!a.is_cuda() || !has_plain_sizes(a) || !has_plain_sizes(b) || a.dim() < 2 || b.dim() < 2)
    return false;
  const int64_t side = tuning_of(a.get_device()).matmul_large_side;
  return a.size(-2) >= side && a.size(-1) >= side && b.size(-1) >= side;
}

}  // namespace fastpw::ops
