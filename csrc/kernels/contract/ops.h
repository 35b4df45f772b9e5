// The contraction kernels, one for each kind of schedule.
#pragma once

#include <cublas_v2.h>

#include "kernels/contract/schedule.h"

namespace fastpw::contract {

void launch(const Problem& problem, const Direct& schedule, void* workspace, const Device& device);
void launch(const Problem& problem, const Staged& schedule, const Device& device);
void launch(const Problem& problem, const StagedTiles& schedule, const Device& device);
void launch(const Problem& problem, const Outer& schedule, const Device& device);
// Leaves the bias out.
void launch(const Problem& problem, const Gemm& schedule, cublasHandle_t handle);

inline constexpr int64_t kBiasedGemmWorkspaceBytes = 1 << 20;

// Adds the bias before it rounds. Does nothing, and says so, if cuBLASLt cannot.
bool launch_with_bias(const Problem& problem, const Gemm& schedule, cublasHandle_t handle,
                      void* workspace, const Device& device);

}  // namespace fastpw::contract
