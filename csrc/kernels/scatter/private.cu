// Scatter of many narrow batches: a block has a few columns to itself and sums all their rows in
// shared memory. It needs no global atomics and no workspace, and half is rounded once.
#include "kernels/common/indexer.h"
#include "kernels/scatter/arithmetic.cuh"
#include "kernels/scatter/duplicates.cuh"
#include "kernels/scatter/ops.h"

namespace fastpw::scatter {
namespace {

struct PrivateArgs {
  void* out;
  const void* initial;
  const void* source;
  Index index;
  Indexer<2> columns;
  uint32_t row_stride[2];
  Constant alpha;
  uint32_t column_count;
  uint32_t rows;
  uint32_t entries;
};

template <typename T, int Width>
__global__ void __launch_bounds__(1024) private_kernel(const __grid_constant__ PrivateArgs args) {
  using Sum = Wide<T>;
  extern __shared__ uint64_t memory[];
  Sum* table = reinterpret_cast<Sum*>(memory);  // [column][row]
  // The last block may have fewer columns. It sums its last one several times, and writes it once.
  const int owned = lesser<uint32_t>(Width, args.column_count - blockIdx.x * Width);
  Array<uint32_t, Width> columns;
  FASTPW_UNROLL
  for (int c = 0; c < Width; ++c) columns[c] = blockIdx.x * Width + lesser(c, owned - 1);
  const auto offsets = args.columns.offsets(columns);
  const auto each_column = [&](auto&& body) {
    FASTPW_UNROLL
    for (int c = 0; c < Width; ++c) body(c);
  };
  // The items of one round, clamped to `count`, with the elements that they have in operand `k`.
  const auto load = [&](const T* data, int k, uint32_t first, uint32_t count, auto& values) {
    Array<uint32_t, kAtomicItems> items;
    FASTPW_UNROLL
    for (int i = 0; i < kAtomicItems; ++i) {
      items[i] = lesser(first + i * blockDim.x + threadIdx.x, count - 1);
      each_column(
          [&](int c) { values[i][c] = data[items[i] * args.row_stride[k] + offsets[c][k]]; });
    }
    return items;
  };

  for (uint32_t i = threadIdx.x; i < Width * args.rows; i += blockDim.x)
    table[i] = empty_sum<Sum>();
  __syncthreads();
  const Sum alpha = widen(args.alpha.as<T>());
  for (uint32_t first = 0; first < args.entries; first += blockDim.x * kAtomicItems) {
    T values[kAtomicItems][Width];
    const auto items =
        load(static_cast<const T*>(args.source), kSource, first, args.entries, values);
    const auto rows = args.index.checked(args.index.load(items, args.index.stride));
    FASTPW_UNROLL
    for (int i = 0; i < kAtomicItems; ++i) {
      bool live = first + i * blockDim.x + threadIdx.x < args.entries;
      const uint32_t row = live ? rows[i] : ~threadIdx.x;
      Array<Sum, Width> sums;
      FASTPW_UNROLL
      for (int c = 0; c < Width; ++c) sums[c] = alpha * widen(values[i][c]);
      if (has_many_duplicates(row, 1)) live &= merge_duplicates(row, sums);
      if (live) each_column([&](int c) { atomic_add(&table[c * args.rows + row], sums[c]); });
    }
  }
  __syncthreads();

  T* out = static_cast<T*>(args.out);
  for (uint32_t first = 0; first < args.rows; first += blockDim.x * kAtomicItems) {
    T old[kAtomicItems][Width];
    const auto rows = load(static_cast<const T*>(args.initial), kOut, first, args.rows, old);
    FASTPW_UNROLL
    for (int i = 0; i < kAtomicItems; ++i) {
      if (first + i * blockDim.x + threadIdx.x >= args.rows) break;
      each_column([&](int c) {
        const Sum sum = table[c * args.rows + rows[i]];
        // Rows that no entry names keep their bits, a NaN's payload included.
        const T result = is_empty_sum(sum) ? old[i][c] : convert<T>(widen(old[i][c]) + sum);
        if (c < owned) out[rows[i] * args.row_stride[kOut] + offsets[c][kOut]] = result;
      });
    }
  }
}

}  // namespace

void scatter_private(const Problem& problem, const Device& device) {
  const PrivatePlan plan = *plan_private(problem, device);
  const PrivateArgs args{
      .out = problem.out,
      .initial = problem.initial ? problem.initial : problem.out,
      .source = problem.source,
      .index = problem.index,
      .columns = Indexer<2>(problem.columns),
      .row_stride = {static_cast<uint32_t>(problem.row_stride[kOut]),
                     static_cast<uint32_t>(problem.row_stride[kSource])},
      .alpha = problem.alpha,
      .column_count = static_cast<uint32_t>(problem.columns.count()),
      .rows = static_cast<uint32_t>(problem.rows),
      .entries = static_cast<uint32_t>(problem.entries),
  };
  visit_summand(problem.dtype, [&]<typename T>(Type<T>) {
    constexpr std::array<void (*)(PrivateArgs), kPrivateColumns> kByWidth{
        private_kernel<T, 1>, private_kernel<T, 2>, private_kernel<T, 3>, private_kernel<T, 4>};
    const auto kernel = kByWidth[plan.width - 1];
    allow_shared_bytes(kernel, plan.shared_bytes, device);
    kernel<<<ceil_div(args.column_count, plan.width), plan.threads, plan.shared_bytes,
             device.stream>>>(args);
  });
}

}  // namespace fastpw::scatter
