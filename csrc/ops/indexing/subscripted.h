// Gathers and scatters with any integer indices on CUDA tensors, below autograd. The arguments are
// already checked. Each says whether it ran: it does not if 32 bits cannot count the work.
#pragma once

#include "ops/indexing/launch.h"

namespace fastpw::ops {

// Where each element of a dense tensor of `sizes` belongs in an indexed one.
struct Subscripts {
  struct Index {
    Tensor values;  // They broadcast to the dimensions of `sizes` before `end`.
    int64_t limit;
    int64_t stride;
  };
  c10::SmallVector<Index, 2> indices;  // At most kMaxIndices.
  int64_t end = 0;
  at::DimVector sizes;
  at::DimVector strides;  // In the indexed tensor, for what the indices leave open.
  bool wraps = false;
};

// `values` broadcast. They are copied if their entries are not evenly spaced.
bool scatter_subscripted(const Tensor& out, const Tensor& self, const Subscripts& subscripts,
                         const Tensor& values, const Onto& how);
bool assign_subscripted(const Tensor& out, const Subscripts& subscripts, const Tensor& values);
bool gather_subscripted(const Tensor& out, const Subscripts& subscripts, const Tensor& source);

}  // namespace fastpw::ops
