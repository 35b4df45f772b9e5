// Which matrices the solver takes.
#pragma once

#include "kernels/solve/schedule.h"
#include "ops/solve/launch.h"
#include "patch/overrides.h"

namespace fastpw::patch {

inline Verdict judge_matrices(const Tensor& matrices) {
  const at::ScalarType type = matrices.scalar_type();
  if (!have_kernels(matrices) || (type != at::kFloat && type != at::kDouble))
    return Verdict::kTensorKind;
  if (!matrices.is_cuda() || matrices.dim() < 2) return Verdict::kInvalid;
  if (matrices.size(-1) != matrices.size(-2)) return Verdict::kVariant;
  if (matrices.numel() == 0) return Verdict::kNoRows;
  return matrices.size(-1) <= solve::kMaxSide ? Verdict::kTaken : Verdict::kLargeMatrices;
}

}  // namespace fastpw::patch
