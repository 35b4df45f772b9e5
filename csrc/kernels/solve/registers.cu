// A thread solves one system in registers. A warp moves its 32 together, through shared memory.
#include <cuda_pipeline.h>

#include <cuda/std/limits>

#include "kernels/common/indexer.h"
#include "kernels/common/launch.cuh"
#include "kernels/solve/lu.h"
#include "kernels/solve/schedule.h"

namespace fastpw::solve {
namespace {

struct SolveArgs {
  Operand operands[kOperands];
  Image images[kStagedOperands];
  Divisor elements[kStagedOperands];
  Indexer<kOperands> batches;
  uint32_t count;
  int warp_bytes;
  bool is_factorised;
  bool transposed;
  bool scales_by_determinant;
};

// One operand of a lane, and of its warp.
template <typename T>
class Staged {
 public:
  __device__ Staged(const SolveArgs& args, int k, char* room, uint32_t offset, uint32_t lanes)
      : operand_(args.operands[k]),
        image_(args.images[k]),
        elements_(args.elements[k]),
        shared_(reinterpret_cast<T*>(room + image_.bytes_from)),
        offset_(offset),
        lanes_(lanes) {}

  __device__ explicit operator bool() const { return operand_.data; }

  __device__ T& operator()(int row, int column = 0) const {
    return shared_[lane() * image_.pitch + row * image_.row_step + column * image_.column_step];
  }

  __device__ void start_loading() const {
    visit([](T* shared, T* global) { __pipeline_memcpy_async(shared, global, sizeof(T)); });
  }

  __device__ void store() const {
    __syncwarp();
    visit([](T* shared, T* global) { *global = *shared; });
    __syncwarp();
  }

 private:
  static __device__ uint32_t lane() { return threadIdx.x % kWarpSize; }

  __device__ void visit(auto move) const {
    T* data = static_cast<T*>(operand_.data);
    if (image_.is_dense) {
      const uint32_t elements = elements_.value();
      const uint32_t padding = image_.pitch - elements;
      data += offset_ - lesser(lane(), lanes_ - 1) * elements;
#pragma unroll 4
      for (uint32_t e = lane(); e < lanes_ * elements; e += kWarpSize)
        move(shared_ + e + elements_.divide(e) * padding, data + e);
      return;
    }
    for (int column = 0; column < image_.columns && lane() < lanes_; ++column) {
      T* first = data + offset_ + column * operand_.column_stride;
      FASTPW_NO_UNROLL
      for (int row = 0; row < image_.rows; ++row)
        move(&(*this)(row, column), first + row * operand_.row_stride);
    }
  }

  const Operand& operand_;
  const Image& image_;
  const Divisor& elements_;
  T* shared_;
  uint32_t offset_;
  uint32_t lanes_;  // That have a system. The others repeat the last one's offsets.
};

template <typename T, int N>
__device__ void solve_columns(const SolveArgs& args, const Lu<T, N>& lu, T scale,
                              const Staged<T>& right, const Staged<T>& solution) {
  const auto order = lu.order();
  FASTPW_NO_UNROLL
  for (int column = 0; column < args.images[kSolution].columns; ++column) {
    Array<T, N> x;
    FASTPW_UNROLL
    for (int i = 0; i < N; ++i) {
      const int row = args.transposed ? i : order[i];
      x[i] = right ? right(row, column) : (row == column ? scale : 0);
    }
    args.transposed ? lu.solve_transposed(x) : lu.solve(x);
    FASTPW_UNROLL
    for (int i = 0; i < N; ++i) solution(args.transposed ? order[i] : i, column) = x[i];
  }
  solution.store();
}

template <typename T, int N>
__global__ void __launch_bounds__(kMaxThreads)
    solve_kernel(const __grid_constant__ SolveArgs args) {
  extern __shared__ uint4 memory[];
  const uint32_t item = blockIdx.x * blockDim.x + threadIdx.x;
  const uint32_t first = item / kWarpSize * kWarpSize;
  if (first >= args.count) return;
  const bool exists = item < args.count;
  const auto offset = args.batches(lesser(item, args.count - 1));
  const auto staged = [&]<typename S>(Type<S>, int k) {
    return Staged<S>(args, k,
                     reinterpret_cast<char*>(memory) + threadIdx.x / kWarpSize * args.warp_bytes,
                     offset[k], lesser<uint32_t>(args.count - first, kWarpSize));
  };
  const auto scalar = [&]<typename S>(Type<S>, int k) {
    S* data = static_cast<S*>(args.operands[k].data);
    return data && exists ? data + offset[k] : nullptr;
  };
  constexpr Type<T> kReal;
  const auto matrix = staged(kReal, kMatrix);
  const auto right = staged(kReal, kRight);
  const auto pivots = staged(Type<int>{}, kPivots);
  matrix.start_loading();
  if (right) right.start_loading();
  if (args.is_factorised) pivots.start_loading();
  __pipeline_commit();
  T scale = 1;
  if (const T* given = scalar(kReal, kScale)) scale = *given;
  __pipeline_wait_prior(0);
  __syncwarp();

  Lu<T, N> lu;
  FASTPW_UNROLL
  for (int e = 0; e < N * N; ++e) lu.rows[e / N][e % N] = matrix(e / N, e % N);
  __syncwarp();
  if (args.is_factorised) {
    FASTPW_UNROLL
    for (int k = 0; k < N; ++k) lu.pivots[k] = pivots(k) - 1;
  } else {
    lu.factorise();
  }

  if (const auto factors = staged(kReal, kFactors)) {
    FASTPW_UNROLL
    for (int e = 0; e < N * N; ++e) factors(e / N, e % N) = lu.rows[e / N][e % N];
    FASTPW_UNROLL
    for (int k = 0; k < N; ++k) pivots(k) = lu.pivots[k] + 1;
    factors.store();
    pivots.store();
  }
  if (int* info = scalar(Type<int>{}, kInfo)) *info = lu.info();
  T* sign = scalar(kReal, kSign);
  if (sign) *sign = lu.sign();
  if (T* determinant = scalar(kReal, kDeterminant))
    *determinant = sign ? lu.log_abs_determinant() : lu.determinant();
  if (args.scales_by_determinant) {
    scale *= lu.determinant();
    lu.replace_zero_pivots(cuda::std::numeric_limits<T>::epsilon());
  }
  if (const auto solution = staged(kReal, kSolution))
    solve_columns(args, lu, scale, right, solution);
}

}  // namespace

void launch(const Problem& problem, const Schedule& schedule, const Device& device) {
  SolveArgs args{.batches = Indexer<kOperands>(problem.batches),
                 .count = static_cast<uint32_t>(problem.batches.count()),
                 .warp_bytes = schedule.warp_bytes,
                 .is_factorised = problem.is_factorised,
                 .transposed = problem.transposed,
                 .scales_by_determinant = problem.scales_by_determinant};
  std::ranges::copy(problem.operands, args.operands);
  for (int k = 0; k < kStagedOperands; ++k) {
    const Image& image = args.images[k] = schedule.images[k];
    args.elements[k] = Divisor(image.rows * image.columns);
  }
  const int threads = schedule.warps * kWarpSize;
  const Launch run{device, ceil_div(args.count, threads), threads,
                   schedule.warps * schedule.warp_bytes};
  static_for<kMaxSide>([&](auto i) {
    if (problem.side != i + 1) return;
    run(problem.dtype == DType::kF32 ? solve_kernel<float, i + 1> : solve_kernel<double, i + 1>,
        args);
  });
}

}  // namespace fastpw::solve
