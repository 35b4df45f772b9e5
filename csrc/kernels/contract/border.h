// Which matrix products are ours, and which cuBLAS does as well.
#pragma once

#include <algorithm>

#include "kernels/contract/problem.h"
#include "kernels/tuning/tuning.h"

namespace fastpw::contract {

// A contraction as batches of [m, k] @ [k, n], with the output contiguous along n.
struct Extents {
  int64_t batches = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
};

inline Extents extents_of(const Problem& problem) {
  const int right = problem.outputs[0].stride[kB] == 0 ? kA : kB;
  Extents extents{.k = problem.summed.count()};
  for (const auto& dim : problem.outputs.dims()) {
    if (dim.stride.at(right) == 0) {
      extents.m *= dim.size;
    } else {
      (dim.stride.at(kA + kB - right) == 0 ? extents.n : extents.batches) *= dim.size;
    }
  }
  return extents;
}

// Whether our kernels take less time than stock's matmul, even if that need not copy anything. They
// do while there are few products to each element that moves.
inline bool beats_matmul(const Extents& extents, DType dtype, const Tuning& tuning) {
  const auto [batches, m, n, k] = extents;
  const auto [shortest, longest] = std::minmax({m, n, k});
  if (shortest <= 1 || longest <= tuning.matmul_any_side) return true;
  if (shortest >= tuning.matmul_large_side ||
      m + n + k - shortest - longest > tuning.matmul_max_middle_side)
    return false;

  const int64_t staged = tuning.matmul_staged_side;
  const bool starves_cublas = batches > 1 && k >= batches * tuning.matmul_depth_per_batch;
  const bool is_long_sum =
      k == longest && k > staged && (batches == 1 || starves_cublas || k > 8 * staged);
  double limit = std::max(n, k) > staged ? tuning.matmul_unstaged_reuse : tuning.matmul_reuse;
  if (is_long_sum)
    limit = starves_cublas ? tuning.matmul_few_long_sums_reuse : tuning.matmul_long_sum_reuse;
  // Many long rows of output from a few of input are mostly stores, and ours are not staged.
  if (n > 8 * staged && m > std::max(3 * k, tuning.matmul_any_side)) return false;
  if (dtype == DType::kF64) limit *= tuning.matmul_float64_share;
  if (is_half(dtype)) {
    const bool is_aligned = n % 8 == 0 && (is_long_sum ? m : k) % 8 == 0;
    if (!is_aligned && !is_long_sum && n > staged) limit /= tuning.matmul_half_share;
    if (is_long_sum) limit *= tuning.matmul_half_share;
    const int64_t width = batches == 1 ? std::max(n, k) : n;
    if (is_aligned && (is_long_sum || 2 * width >= staged)) limit *= tuning.matmul_half_share;
  }
  const auto inverse = [](int64_t side) { return 1 / static_cast<double>(side); };
  return limit * (inverse(m) + inverse(n) + inverse(k)) >= 1;
}

}  // namespace fastpw::contract
