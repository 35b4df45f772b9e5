// The contraction kernel whose threads read global memory themselves.
//
// A thread sums some of the steps of one slot of outputs. Threads and then blocks that share a slot
// add up in a fixed order, so results repeat bit for bit.
#include "kernels/common/launch.cuh"
#include "kernels/contract/load_if.cuh"
#include "kernels/contract/ops.h"
#include "kernels/contract/slots.cuh"

namespace fastpw::contract {
namespace {

template <typename T>
struct DirectArgs {
  Factor factors[2];
  SlotArgs<T> slots;
  Indexer<2, int64_t> steps;
  uint32_t depth;  // Elements in a sum that is peeled.
  uint32_t step_count;
  uint32_t steps_per_block;
  int64_t b_stride;  // Within a step.
};

template <typename T, Step kStep>
struct Thread {
  static constexpr int kRows = shape_of(kStep, sizeof(T)).rows;
  static constexpr int kColumns = shape_of(kStep, sizeof(T)).columns;
  static constexpr int kDepth = shape_of(kStep, sizeof(T)).depth;
  static constexpr int kUnroll = shape_of(kStep, sizeof(T)).unroll;
  static constexpr bool kPaired = kStep == Step::kColumnPair;
  static constexpr bool kPeeled = is_peeled(kStep);
  static constexpr bool kByColumn = is_by_column(kStep);
  static constexpr int kAWidth = kByColumn ? kRows : kDepth;
  static constexpr int kBWidth = kPaired ? kRows : kDepth * kColumns;
  static constexpr bool kBIsSpread = kPeeled || kColumns > 1;
  // Aligned vectors use their sectors up, and leave the caches to b and the output. In float64
  // the hint measures slower.
  static constexpr bool kStreams = kAWidth > 1 && !kPeeled && sizeof(T) < 8;
  using Outputs = Slot<T, kRows, kColumns>;
  using Sums = typename Outputs::Sums;

  struct Loaded {
    Bits<kAWidth * sizeof(T)> a[kByColumn ? 1 : kRows];
    // Packing single elements would wait for their loads.
    std::conditional_t<kBIsSpread, Array<Bits<sizeof(T)>, kBWidth>, Bits<kBWidth * sizeof(T)>> b;
  };

  const DirectArgs<T>& args;
  const Outputs& slot;

  __device__ const T* start_of(int f) const {
    const Factor& factor = args.factors[f];
    const T* data = static_cast<const T*>(factor.data) + slot.offset[f];
    if (!factor.index.data) return data;
    return data + factor.index.at_offset(slot.offset[kIndex + f]) * factor.indexed_stride;
  }

  template <int N>
  static __device__ Bits<N * sizeof(T)> ones() {
    Pack<T, N> pack;
    FASTPW_UNROLL
    for (int j = 0; j < N; ++j) pack[j] = convert<T>(1.0F);
    return bit_cast<Bits<N * sizeof(T)>>(pack);
  }

  // A step that is not wanted adds 0 * 1.
  __device__ Loaded load(bool wanted, const T* a, const T* b) const {
    Loaded loaded;
    FASTPW_UNROLL
    for (int r = 0; r < (kByColumn ? 1 : kRows); ++r) {
      loaded.a[r] = load_if<kAWidth * sizeof(T), kStreams>(wanted && r < slot.rows,
                                                           a + r * slot.args.row_stride[kA]);
    }
    wanted = wanted && args.factors[kB].data;
    if constexpr (kBIsSpread) {
      FASTPW_UNROLL
      for (int j = 0; j < kBWidth; ++j) {
        loaded.b[j] = load_if<sizeof(T)>(wanted && (kPeeled || j < slot.columns),
                                         b + j * args.b_stride, ones<1>());
      }
    } else {
      loaded.b = load_if<kBWidth * sizeof(T)>(wanted, b, ones<kBWidth>());
    }
    return loaded;
  }

  static __device__ void accumulate(const Loaded& loaded, Sums& sums) {
    const auto b = bit_cast<Pack<T, kBWidth>>(loaded.b);
    FASTPW_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const auto a = bit_cast<Pack<T, kAWidth>>(loaded.a[kByColumn ? 0 : r]);
      FASTPW_UNROLL
      for (int j = 0; j < kDepth * kColumns; ++j) {
        sums[j / kDepth * kRows + r] +=
            widen(a[kByColumn ? r : j % kDepth]) * widen(b[kPaired ? r : j]);
      }
    }
  }

  __device__ Sums add_steps(const T* a, const T* b, uint32_t first, uint32_t end) const {
    const uint32_t hop = slot.args.grid.sharing.sum;
    Sums sums{};
    if (!kPeeled && args.steps.last > 0) {
      // Sums over several dimensions divide for every step, and are rare enough to unroll less.
      for (; first < end; first += 2 * hop) {
        const auto at = args.steps.offsets(Array<uint32_t, 2>{first, first + hop});
        const Loaded loaded[] = {load(true, a + at[0][kA], b + at[0][kB]),
                                 load(first + hop < end, a + at[1][kA], b + at[1][kB])};
        accumulate(loaded[0], sums);
        accumulate(loaded[1], sums);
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
        loaded[u] = load(u == 0 || first + u * hop < end, a, b);
      }
      // With the last step first, no arithmetic can move up among the loads. Peeled steps lack the
      // registers for that. Where there are enough, a round is first summed on its own, which is
      // more accurate.
      Sums round{};
      FASTPW_UNROLL
      for (int u = 0; u < kUnroll; ++u)
        accumulate(loaded[kPeeled ? u : kUnroll - 1 - u], kBIsSpread ? sums : round);
      FASTPW_UNROLL
      for (int r = 0; r < (kBIsSpread ? 0 : kRows); ++r) sums[r] += round[r];
    }
    return sums;
  }

  __device__ Sums multiply(uint32_t first, uint32_t end) const {
    const T* a = start_of(kA);
    const T* b = start_of(kB);
    if constexpr (!kPeeled) return add_steps(a, b, first, end);

    const uint32_t head = -reinterpret_cast<uintptr_t>(a) % kVectorBytes / sizeof(T);
    const uint32_t steps = (args.depth - head) / kDepth;
    Sums sums = add_steps(a + head, b + head * args.b_stride, first, lesser(end, steps));
    // The first threads of a sum add what lies before and after its whole vectors.
    const uint32_t sharers = slot.args.grid.sharing.sum;
    for (uint32_t edge = first; first < sharers && edge + steps * kDepth < args.depth;
         edge += sharers) {
      const uint32_t k = edge < head ? edge : edge + steps * kDepth;
      const Wide<T> factor = args.factors[kB].data ? widen(b[k * args.b_stride]) : 1;
      FASTPW_UNROLL
      for (int r = 0; r < kRows; ++r)
        sums[r] += widen(a[lesser(r, slot.rows - 1) * slot.args.row_stride[kA] + k]) * factor;
    }
    return sums;
  }
};

// Without a stated occupancy, ptxas saves registers by using each load before it starts the next.
template <typename T, Step kStep>
__global__ void __launch_bounds__(kThreads, shape_of(kStep, sizeof(T)).blocks)
    direct_kernel(const __grid_constant__ DirectArgs<T> args) {
  using Self = Thread<T, kStep>;
  const typename Self::Outputs slot(args.slots, Self::kPeeled ? args.slots.row_spacing_bits : 0);
  if (args.slots.partials) let_next_kernel_start();
  typename Self::Sums sums{};
  if (slot.exists()) {
    const uint32_t begin = blockIdx.y * args.steps_per_block;
    const uint32_t end = lesser(begin + args.steps_per_block, args.step_count);
    sums = Self{args, slot}.multiply(begin + slot.place, end);
  }
  slot.add_across_threads(sums);
  if (!slot.exists() || slot.place != 0) return;
  if (args.slots.partials) {
    *slot.partial(blockIdx.y) = sums;
  } else {
    slot.store(sums);
  }
}

// Adds up the partial sums of the blocks that shared each slot.
template <typename T, int kRows, int kColumns>
__global__ void __launch_bounds__(kThreads)
    join_kernel(const __grid_constant__ SlotArgs<T> args, uint32_t partials) {
  const Slot<T, kRows, kColumns> slot(args, args.row_spacing_bits);
  await_previous_kernel();
  Array<Wide<T>, kRows * kColumns> sums{};
#pragma unroll 4
  for (uint32_t split = slot.exists() ? slot.place : partials; split < partials;
       split += args.grid.sharing.sum) {
    const auto part = *slot.partial(split);
    FASTPW_UNROLL
    for (int r = 0; r < kRows * kColumns; ++r) sums[r] += part[r];
  }
  slot.add_across_threads(sums);
  if (slot.exists() && slot.place == 0) slot.store(sums);
}

template <typename T, Step kStep>
void launch_steps(const Problem& problem, const Direct& schedule, void* workspace,
                  const Device& device) {
  constexpr int kRows = Thread<T, kStep>::kRows;
  constexpr int kColumns = Thread<T, kStep>::kColumns;
  SlotArgs<T> slots{
      .epilogue = Epilogue<T>(problem),
      .slots = Indexer<kOperands>(schedule.slots),
      .rows = static_cast<uint32_t>(schedule.row.size),
      .columns = static_cast<uint32_t>(schedule.column.size),
      .row_spacing_bits = std::countr_zero(schedule.row_spacing),
      .slot_count = static_cast<uint32_t>(schedule.slots.count()),
      .grid = ThreadGrid(schedule.sharing),
      .partials = static_cast<Wide<T>*>(workspace),
  };
  for (int k = 0; k < kIndex; ++k) {
    slots.row_stride[k] = schedule.row.stride[k] * schedule.row_spacing;
    slots.column_stride[k] = schedule.column.stride[k];
  }
  const Sharing& sharing = schedule.sharing;

  DirectArgs<T> args{.slots = slots,
                     .depth = static_cast<uint32_t>(problem.summed.count()),
                     .b_stride = schedule.b_stride};
  for_each_piece(schedule.steps, 0, [&](const Layout<2>& steps, const Offsets<2>& origin) {
    for (const int f : {kA, kB}) {
      args.factors[f] = problem.factors[schedule.swapped ? kA + kB - f : f];
      args.factors[f].data = advance(args.factors[f].data, origin[f], problem.dtype);
    }
    args.steps = Indexer<2, int64_t>(steps);
    args.step_count = steps.count();
    args.steps_per_block = round_up(ceil_div(args.step_count, sharing.splits), sharing.sum);
    const dim3 grid(ceil_div(slots.slot_count, sharing.slots), sharing.splits);
    Launch{device, grid, kThreads}(direct_kernel<T, kStep>, args);
    if (workspace)
      args.slots.partials += int64_t{sharing.splits} * slots.slot_count * kRows * kColumns;
  });
  if (!workspace) return;

  const auto summers = std::min<uint32_t>(std::bit_ceil(ceil_div(schedule.partials, 4)), kThreads);
  slots.grid = ThreadGrid({kThreads / summers, summers});
  Launch{.device = device,
         .grid = ceil_div(slots.slot_count, kThreads / summers),
         .threads = kThreads,
         .dependent = true}(join_kernel<T, kRows, kColumns>, slots, schedule.partials);
}

template <typename T, int kStep = 0>
void dispatch(const Problem& problem, const Direct& schedule, void* workspace,
              const Device& device) {
  if (schedule.step == Step{kStep})
    return launch_steps<T, Step{kStep}>(problem, schedule, workspace, device);
  if constexpr (Step{kStep} != Step::kColumnPair)
    dispatch<T, kStep + 1>(problem, schedule, workspace, device);
}

}  // namespace

void launch(const Problem& problem, const Direct& schedule, void* workspace, const Device& device) {
  visit_floating(problem.dtype,
                 [&]<typename T>(Type<T>) { dispatch<T>(problem, schedule, workspace, device); });
}

}  // namespace fastpw::contract
