// The contraction kernels, one for each kind of plan.
#pragma once

#include <cublas_v2.h>

#include "kernels/matvec/plan.h"

namespace fastpw::matvec {

void launch(const Problem& problem, const Direct& plan, void* workspace, cudaStream_t stream);
void launch(const Problem& problem, const Staged& plan, cudaStream_t stream);
// If there is a bias, `out` must hold it already.
void launch(const Problem& problem, const Gemm& plan, cublasHandle_t handle);

}  // namespace fastpw::matvec
