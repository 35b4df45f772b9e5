// The contraction kernel whose threads read global memory themselves.
//
// A thread sums some of the steps of one slot of outputs. Threads and then blocks that share a slot
// add up in a fixed order, so results repeat bit for bit.
#include "kernels/common/indexer.h"
#include "kernels/matvec/epilogue.h"
#include "kernels/matvec/ops.h"

namespace fastpw::matvec {
namespace {

struct LaneGrid {
  Divisor fastest;
  Lanes lanes;

  explicit LaneGrid(const Lanes& lanes)
      : fastest(lanes.sum_fastest ? lanes.sum : lanes.slots), lanes(lanes) {}

  __device__ uint32_t slot() const {
    return lanes.sum_fastest ? fastest.divide(threadIdx.x) : fastest.modulo(threadIdx.x);
  }
  __device__ uint32_t summer() const {
    return lanes.sum_fastest ? fastest.modulo(threadIdx.x) : fastest.divide(threadIdx.x);
  }
};

template <typename T>
struct DirectArgs {
  Factor factors[2];
  Epilogue<T> epilogue;
  Indexer<kOperands> slots;
  Indexer<2, int64_t> steps;
  uint32_t row_stride[kIndex];
  uint32_t rows;
  uint32_t slot_count;
  uint32_t step_count;
  uint32_t steps_per_block;
  int64_t b_stride;  // Along the sum.
  LaneGrid grid;
  Wide<T>* partials;  // [split][slot][row], where blocks share a sum.
  bool b_vectors;
  bool joins;  // Whether this launch adds up the partials, in `step_count` steps.
};

template <typename T, Step kStep>
struct Thread {
  static constexpr int kRows = shape_of(kStep, sizeof(T)).rows;
  static constexpr int kDepth = shape_of(kStep, sizeof(T)).depth;
  static constexpr int kUnroll = shape_of(kStep, sizeof(T)).unroll;
  static constexpr bool kPaired = kStep == Step::kColumnPair;
  static constexpr bool kByColumn = is_by_column(kStep);
  static constexpr int kAWidth = kByColumn ? kRows : kDepth;
  static constexpr int kBWidth = kPaired ? kRows : kDepth;
  using Sums = Array<Wide<T>, kRows>;

  struct Loaded {
    Bits<kAWidth * sizeof(T)> a[kByColumn ? 1 : kRows];
    Bits<kBWidth * sizeof(T)> b;
  };

  const DirectArgs<T>& args;
  Array<uint32_t, kOperands> offset;
  int rows;  // Of this slot.

  __device__ const T* start_of(int f) const {
    const Factor& factor = args.factors[f];
    const T* data = static_cast<const T*>(factor.data) + offset[f];
    if (!factor.index.data) return data;
    return data + factor.index.at_offset(offset[kIndex + f]) * factor.indexed_stride;
  }

  __device__ Loaded load(const T* a, const T* b) const {
    Loaded loaded;
    FASTPW_UNROLL
    for (int r = 0; r < (kByColumn ? 1 : kRows); ++r) {
      const T* from = a + lesser(r, rows - 1) * args.row_stride[kA];
      loaded.a[r] = *reinterpret_cast<const Bits<kAWidth * sizeof(T)>*>(from);
    }
    if (kDepth == 1 || args.b_vectors) {
      loaded.b = *reinterpret_cast<const decltype(loaded.b)*>(b);
    } else {
      Pack<T, kBWidth> pack;
      FASTPW_UNROLL
      for (int j = 0; j < kBWidth; ++j) pack[j] = b[j * args.b_stride];
      loaded.b = bit_cast<decltype(loaded.b)>(pack);
    }
    return loaded;
  }

  static __device__ void accumulate(const Loaded& loaded, Sums& sums) {
    const auto b = bit_cast<Pack<T, kBWidth>>(loaded.b);
    FASTPW_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const auto a = bit_cast<Pack<T, kAWidth>>(loaded.a[kByColumn ? 0 : r]);
      FASTPW_UNROLL
      for (int j = 0; j < kDepth; ++j)
        sums[r] += widen(a[kByColumn ? r : j]) * widen(b[kPaired ? r : j]);
    }
  }

  __device__ Sums multiply(uint32_t first, uint32_t end) const {
    const T* a = start_of(kA);
    const T* b = start_of(kB);
    const uint32_t hop = args.grid.lanes.sum;
    Sums sums{};
    if (args.steps.last > 0) {
      // Sums over several dimensions divide for every step, and are rare enough to unroll less.
      for (; first < end; first += 2 * hop) {
        const auto at = args.steps.offsets(Array<uint32_t, 2>{first, lesser(first + hop, end - 1)});
        const Loaded loaded[] = {load(a + at[0][kA], b + at[0][kB]),
                                 load(a + at[1][kA], b + at[1][kB])};
        accumulate(loaded[0], sums);
        if (first + hop < end) accumulate(loaded[1], sums);
      }
      return sums;
    }
    const int64_t a_hop = hop * args.steps.stride[0][kA];
    const int64_t b_hop = hop * args.steps.stride[0][kB];
    a += first * args.steps.stride[0][kA];
    b += first * args.steps.stride[0][kB];
    for (; first < end; first += kUnroll * hop) {
      Loaded loaded[kUnroll];
      FASTPW_UNROLL
      for (int u = 0; u < kUnroll; ++u, a += a_hop, b += b_hop) {
        if (first + u * hop < end) loaded[u] = load(a, b);
      }
      FASTPW_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        if (first + u * hop < end) accumulate(loaded[u], sums);
      }
    }
    return sums;
  }

  __device__ Sums* partial(uint32_t split, uint32_t slot) const {
    return reinterpret_cast<Sums*>(args.partials) + uint64_t{split} * args.slot_count + slot;
  }

  __device__ Sums join(uint32_t first, uint32_t slot) const {
    Sums sums{};
#pragma unroll 4
    for (uint32_t split = first; split < args.step_count; split += args.grid.lanes.sum) {
      const Sums part = *partial(split, slot);
      FASTPW_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r] += part[r];
    }
    return sums;
  }

  // Leaves each slot's total with its first thread.
  __device__ void add_across_lanes(Sums& sums, uint32_t place) const {
    __shared__ Wide<T> shared[kRows][kThreads];
    const Lanes& lanes = args.grid.lanes;
    uint32_t count = lanes.sum;
    uint32_t distance = lanes.slots;
    if (lanes.sum_fastest) {
      for (uint32_t half = lesser<uint32_t>(count, kWarpSize) / 2; half > 0; half /= 2) {
        FASTPW_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r] += __shfl_xor_sync(~0U, sums[r], half);
      }
      count /= kWarpSize;
      place /= kWarpSize;
      distance = kWarpSize;
    }
    while (count > 1) {
      const uint32_t half = ceil_div(count, 2);
      if (place >= half && place < count) {
        FASTPW_UNROLL
        for (int r = 0; r < kRows; ++r) shared[r][threadIdx.x] = sums[r];
      }
      __syncthreads();
      if (place + half < count) {
        FASTPW_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r] += shared[r][threadIdx.x + half * distance];
      }
      count = half;
    }
  }

  __device__ void store(const Sums& sums) const {
    Pack<T, kRows> results;
    FASTPW_UNROLL
    for (int r = 0; r < kRows; ++r) {
      results[r] =
          args.epilogue(sums[r], offset[kBias] + lesser(r, rows - 1) * args.row_stride[kBias]);
    }
    T* out = args.epilogue.out + offset[kOut];
    if (rows == kRows && args.row_stride[kOut] == 1 &&
        is_aligned(out, alignof(decltype(results)))) {
      return store_pack(out, results);
    }
    FASTPW_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (r < rows) out[r * args.row_stride[kOut]] = results[r];
    }
  }
};

template <typename T, Step kStep>
__global__ void __launch_bounds__(kThreads)
    direct_kernel(const __grid_constant__ DirectArgs<T> args) {
  const Lanes& lanes = args.grid.lanes;
  const uint32_t slot = blockIdx.x * lanes.slots + args.grid.slot();
  const uint32_t place = args.grid.summer();
  Thread<T, kStep> thread{args, args.slots(slot)};
  thread.rows = lesser<int>(args.rows - thread.offset[kRow], thread.kRows);
  const bool live = slot < args.slot_count && place < lanes.sum && thread.rows > 0;

  typename Thread<T, kStep>::Sums sums{};
  if (live) {
    const uint32_t begin = blockIdx.y * args.steps_per_block;
    const uint32_t end = lesser(begin + args.steps_per_block, args.step_count);
    sums = args.joins ? thread.join(place, slot) : thread.multiply(begin + place, end);
  }
  thread.add_across_lanes(sums, place);
  if (!live || place != 0) return;
  if (args.partials && !args.joins) {
    *thread.partial(blockIdx.y, slot) = sums;
  } else {
    thread.store(sums);
  }
}

template <typename T, Step kStep>
void launch_steps(const Problem& problem, const Direct& plan, void* workspace,
                  cudaStream_t stream) {
  using Shape = Thread<T, kStep>;
  DirectArgs<T> args{
      .epilogue = Epilogue<T>(problem),
      .slots = Indexer<kOperands>(plan.slots),
      .rows = static_cast<uint32_t>(plan.row.size),
      .slot_count = static_cast<uint32_t>(plan.slots.count()),
      .b_stride = plan.b_stride,
      .grid = LaneGrid(plan.lanes),
      .partials = static_cast<Wide<T>*>(workspace),
      .b_vectors = plan.b_vectors,
  };
  for (int k = 0; k < kIndex; ++k) args.row_stride[k] = plan.row.stride[k];
  const auto run = [&](uint32_t splits) {
    const dim3 grid(ceil_div(args.slot_count, args.grid.lanes.slots), splits);
    direct_kernel<T, kStep><<<grid, kThreads, 0, stream>>>(args);
  };

  for_each_piece(plan.steps, 0, [&](const Layout<2>& steps, const Offsets<2>& origin) {
    for (const int f : {kA, kB}) {
      args.factors[f] = problem.factors[plan.swapped ? kA + kB - f : f];
      args.factors[f].data = advance(args.factors[f].data, origin[f], problem.dtype);
    }
    args.steps = Indexer<2, int64_t>(steps);
    args.step_count = steps.count();
    args.steps_per_block = round_up(ceil_div(args.step_count, plan.splits), plan.lanes.sum);
    run(plan.splits);
    if (workspace) args.partials += int64_t{plan.splits} * args.slot_count * Shape::kRows;
  });
  if (!workspace) return;
  const uint32_t summers = std::min<uint32_t>(std::bit_ceil(ceil_div(plan.partials, 4)), kThreads);
  args.grid = LaneGrid({kThreads / summers, summers, false});
  args.partials = static_cast<Wide<T>*>(workspace);
  args.step_count = plan.partials;
  args.joins = true;
  run(1);
}

template <typename T, int kStep = 0>
void dispatch(const Problem& problem, const Direct& plan, void* workspace, cudaStream_t stream) {
  if (plan.step == Step{kStep})
    return launch_steps<T, Step{kStep}>(problem, plan, workspace, stream);
  if constexpr (Step{kStep} != Step::kColumnPair)
    dispatch<T, kStep + 1>(problem, plan, workspace, stream);
}

}  // namespace

void launch(const Problem& problem, const Direct& plan, void* workspace, cudaStream_t stream) {
  visit_floating(problem.dtype,
                 [&]<typename T>(Type<T>) { dispatch<T>(problem, plan, workspace, stream); });
}

}  // namespace fastpw::matvec
