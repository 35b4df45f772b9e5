// Float32 scratch that stands in for a half output while atomics add to it.
#include "kernels/common/indexer.h"
#include "kernels/scatter/arithmetic.cuh"
#include "kernels/scatter/ops.h"

namespace fastpw::scatter {
namespace {

constexpr int kThreads = 256;
constexpr int kItems = 4;

__global__ void open_scratch_kernel(float* scratch, uint32_t count) {
  FASTPW_UNROLL
  for (int i = 0; i < kItems; ++i) {
    const uint32_t item = (blockIdx.x * kItems + i) * kThreads + threadIdx.x;
    if (item < count) scratch[item] = empty_sum<float>();
  }
}

template <typename T>
__global__ void close_scratch_kernel(T* out, const float* scratch, uint32_t count,
                                     const __grid_constant__ Indexer<2, int64_t> indexer) {
  const uint32_t first = blockIdx.x * kItems * kThreads + threadIdx.x;
  Array<uint32_t, kItems> items;
  FASTPW_UNROLL
  for (int i = 0; i < kItems; ++i) items[i] = lesser(first + i * kThreads, count - 1);
  const auto offsets = indexer.offsets(items);
  float sums[kItems];
  T old[kItems];
  FASTPW_UNROLL
  for (int i = 0; i < kItems; ++i) {
    sums[i] = scratch[offsets[i][kSource]];
    old[i] = out[offsets[i][kOut]];
  }
  FASTPW_UNROLL
  for (int i = 0; i < kItems; ++i) {
    // Rows that no entry names keep their bits, a NaN's payload included.
    if (first + i * kThreads < count && !is_empty_sum(sums[i])) {
      out[offsets[i][kOut]] = convert<T>(widen(old[i]) + sums[i]);
    }
  }
}

}  // namespace

void open_scratch(const Problem& scratch, const Device& device) {
  const uint32_t count = scratch.rows * scratch.columns.count();
  open_scratch_kernel<<<ceil_div(count, kThreads * kItems), kThreads, 0, device.stream>>>(
      static_cast<float*>(scratch.out), count);
}

void close_scratch(const Problem& scratch, const Problem& problem, const Device& device) {
  Layout<2> both;
  both.append({problem.rows, {problem.row_stride[kOut], scratch.row_stride[kOut]}});
  for (int d = 0; d < problem.columns.rank(); ++d) {
    const Dim<3> dim = problem.columns[d];
    both.append({dim.size, {dim.stride[kOut], scratch.columns[d].stride[kOut]}});
  }
  both.sort_by([](const Dim<2>& dim) { return dim.stride[kOut]; });
  both.coalesce();
  for_each_piece(both, 0, [&](const Layout<2>& piece, const Offsets<2>& origin) {
    const uint32_t count = piece.count();
    visit_half(problem.dtype, [&]<typename T>(Type<T>) {
      close_scratch_kernel<<<ceil_div(count, kThreads * kItems), kThreads, 0, device.stream>>>(
          static_cast<T*>(problem.out) + origin[kOut],
          static_cast<const float*>(scratch.out) + origin[kSource], count,
          Indexer<2, int64_t>(piece));
    });
  });
}

}  // namespace fastpw::scatter
