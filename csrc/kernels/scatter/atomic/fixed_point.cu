// Deterministic sums of narrow rows, by integer atomics.
#include "kernels/scatter/atomic/atomic.cuh"
#include "kernels/scatter/reducers/fixed_point.h"

namespace fastpw::scatter {
namespace {

constexpr int kSamplesPerThread = 4;
static_assert(kScratchThreads > kNotFinite, "a thread tries each exponent");

// An array for each element of the scratch.
struct Totals {
  int64_t* exact;
  int* outlier_tops;  // 0 where there is no outlier, and then the next is not initialised.
  int64_t* outliers;
};

template <typename T>
struct FixedArgs {
  FixedPointSum<T> reducer;
  Totals totals;
  const T* source;
  float alpha;
  Addressing addressing;
  Indexer<2> columns;
  uint32_t column_count;
  uint32_t entries;
  uint32_t scratch_stride;
  uint32_t source_stride;
  uint32_t entries_per_thread;

  __device__ float message(uint32_t position, uint32_t offset) const {
    return widen(source[position * source_stride + offset]) * alpha;
  }
};

// The top exponent under which most of a sample is exact, with some room on both sides.
template <typename T>
__device__ void choose_scale(const FixedArgs<T>& args, int* top) {
  __shared__ uint32_t histogram[kScratchThreads];
  __shared__ uint32_t best;
  float samples[kSamplesPerThread];
  FASTPW_UNROLL
  for (int i = 0; i < kSamplesPerThread; ++i) {
    const uint32_t golden = (i * kScratchThreads + threadIdx.x) * 0x9E3779B9U;
    samples[i] = args.message(multiply_high(golden, args.entries),
                              args.columns(threadIdx.x % args.column_count)[kSource]);
  }
  best = histogram[threadIdx.x] = 0;
  __syncthreads();
  FASTPW_UNROLL
  for (const float sample : samples) {
    if (sample != 0) atomicAdd(&histogram[exponent_of(sample)], 1);
  }
  __syncthreads();
  const int own = lesser<int>(greater(threadIdx.x, 1U), kNotFinite - 1);
  const int width = args.reducer.depth + (kIsHalf<T> ? 13 : 0);  // A half's last digits are 0.
  uint32_t score = 0;
  for (int below = 0; below <= lesser(width, own); ++below)
    score += histogram[own - below] * (16 + lesser(lesser(below, width - below), 3));
  for (int below = width + 1; below <= lesser(width + args.reducer.depth, own); ++below)
    score += histogram[own - below] * 14;  // The finer unit costs a little more.
  atomicMax(&best, score << 8 | own);
  __syncthreads();
  if (threadIdx.x == 0) *top = best & kNotFinite;
}

template <typename T>
__global__ void __launch_bounds__(kScratchThreads)
    open_kernel(const __grid_constant__ FixedArgs<T> args, int* top, uint4* zeros, uint32_t count) {
  let_next_kernel_start();
  if (blockIdx.x == 0) choose_scale(args, top);
  const uint32_t item = blockIdx.x * kScratchThreads + threadIdx.x;
  if (item < count) zeros[item] = {};
}

template <typename T>
__device__ void visit_outliers(const FixedArgs<T>& args, uint32_t position, bool adds) {
  const uint32_t row = args.addressing.rows(Array<uint32_t, 1>{position})[0];
  const Totals& totals = args.totals;
  for (uint32_t column = 0; column < args.column_count; ++column) {
    const auto offsets = args.columns(column);
    const float value = args.message(position, offsets[kSource]);
    const FixedScale scale = args.reducer.scale();
    if (scale.units_of(value).is_exact || scale.finer().units_of(value).is_exact) continue;
    const uint32_t cell = row * args.scratch_stride + offsets[kOut];
    if (!adds) {
      atomicMax(totals.outlier_tops + cell, exponent_of(value));
      totals.outliers[cell] = 0;
    } else if (const int top = totals.outlier_tops[cell]; top != kNotFinite) {
      atomic_add(totals.outliers + cell, FixedScale{top, args.reducer.depth}.units_of(value).count);
    } else if (exponent_of(value) == kNotFinite) {
      atomicOr(reinterpret_cast<unsigned long long*>(totals.outliers + cell),
               bits_of_not_finite(value));
    }
  }
}

// Runs twice: to find each element's largest outlier, and then to add them.
template <typename T>
__global__ void __launch_bounds__(kScratchThreads)
    outlier_kernel(const __grid_constant__ FixedArgs<T> args, bool adds) {
  await_previous_kernel();
  let_next_kernel_start();
  const uint32_t first = (blockIdx.x * kScratchThreads + threadIdx.x) * args.entries_per_thread;
  if (first >= args.entries) return;
  const uint8_t* flags = args.reducer.has_outlier + first;
  uint32_t flagged = 0;
  if (args.entries_per_thread == 1) {
    flagged = *flags;
  } else {
    const auto bytes = load_pack<kVectorBytes>(flags);
    FASTPW_UNROLL
    for (int i = 0; i < kVectorBytes; ++i) flagged |= bytes[i] << i;
  }
  for (; flagged != 0; flagged &= flagged - 1)
    visit_outliers(args, first + __ffs(flagged) - 1, adds);
}

template <typename T>
struct FixedPointCells {
  struct Cell {
    int64_t exact;
    int64_t fine;
    int outlier_top;
  };
  FixedPointSum<T> reducer;
  Totals totals;

  __device__ Cell load(uint32_t at) const {
    return {totals.exact[at], reducer.fine[at], totals.outlier_tops[at]};
  }
  __device__ bool is_named(const Cell& cell) const {
    return (cell.exact | cell.fine | cell.outlier_top) != 0;
  }

  __device__ float finish(const Cell& cell, uint32_t at, bool /*reduces_base*/, T base) const {
    double sum = reducer.scale().value_of(cell.exact) + reducer.scale().finer().value_of(cell.fine);
    if (cell.outlier_top)
      sum += sum_of_outliers(totals.outliers[at], {cell.outlier_top, reducer.depth});
    return static_cast<float>(sum + widen(base));
  }
};

template <typename T>
void launch_steps(const Problem& problem, const FixedPoint& schedule, void* workspace,
                  const Device& device) {
  const Scratch& scratch = *schedule.atomic.scratch;
  int* top = schedule.top.in<int>(workspace);
  const FixedArgs<T> args{
      .reducer = {{},
                  top,
                  FixedScale::depth_for(problem.entries),
                  schedule.fine.in<int64_t>(workspace),
                  schedule.flags.in<uint8_t>(workspace)},
      .totals = {static_cast<int64_t*>(workspace), schedule.outlier_tops.in<int>(workspace),
                 schedule.outliers.in<int64_t>(workspace)},
      .source = static_cast<const T*>(problem.source),
      .alpha = widen(problem.alpha.as<T>()),
      .addressing = problem.addressing,
      .columns = Indexer<2>(scratch.problem.columns),
      .column_count = static_cast<uint32_t>(problem.columns.count()),
      .entries = static_cast<uint32_t>(problem.entries),
      .scratch_stride = static_cast<uint32_t>(scratch.problem.row_stride[kOut]),
      .source_stride = static_cast<uint32_t>(problem.row_stride[kSource]),
      .entries_per_thread = schedule.entries_per_thread};
  const auto zeros = static_cast<uint32_t>(schedule.top.offset / kVectorBytes);
  Launch{device, ceil_div(zeros, kScratchThreads), kScratchThreads}(
      open_kernel<T>, args, top, static_cast<uint4*>(workspace), zeros);
  launch_pieces<1, Loads::kWhole>(args.reducer, scratch.problem, schedule.atomic, workspace,
                                  device);
  for (const bool adds : {false, true}) {
    Launch{.device = device,
           .grid = ceil_div(args.entries, kScratchThreads * args.entries_per_thread),
           .threads = kScratchThreads,
           .dependent = true}(outlier_kernel<T>, args, adds);
  }
  close_scratch(FixedPointCells<T>{args.reducer, args.totals}, scratch,
                static_cast<T*>(problem.out), device);
}

}  // namespace

void launch(const Problem& problem, const FixedPoint& schedule, void* workspace,
            const Device& device) {
  visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    if constexpr (sizeof(T) <= sizeof(float)) launch_steps<T>(problem, schedule, workspace, device);
  });
}

}  // namespace fastpw::scatter
