// Half sums into an output that is mostly left alone, and so too large for float32 scratch.
//
// A thread adds in half, and sees from the old value how much of its own the rounding lost. If that
// is more than a small share, it draws a ticket for that place. The first few tickets accept the
// loss. Later ones add it to a float32 hash table, which is added to the output at the end.
#include "kernels/scatter/atomic/scratch.cuh"
#include "kernels/scatter/half_sums/half_atomics.cuh"

namespace fastpw::scatter {
namespace {

constexpr int kThreads = 256;

struct SparseArgs {
  void* out;
  const void* source;
  Addressing addressing;
  Indexer<3> items;
  Constant alpha;
  uint32_t row_stride;
  uint32_t row_items;
  uint32_t count;
  uint32_t slots;
  uint32_t
      cut_place;  // The one whose word ends past the storage, or kFreeSlot. It is summed apart.
  float* cut_sum;
  uint32_t* is_table_used;
  uint32_t* tickets;  // By a hash of the place. Sharing a counter only sends more to the table.
  uint32_t* keys;     // The place plus 1.
  float* sums;
};

// Returns the old values.
template <typename T>
__device__ Pack<T, 2> fetch_add(T* to, const Pack<T, 2>& values) {
  using Pair = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;
  const Pair old = atomicAdd(reinterpret_cast<Pair*>(to), Pair(values[0], values[1]));
  return {old.x, old.y};
}

// A pair saves the loop that a single half takes. Adding -0.0 to the neighbour changes only the
// payload of a NaN, which whoever saw it puts back.
template <typename T>
__device__ Pack<T, 1> fetch_add(T* to, const Pack<T, 1>& value) {
  constexpr uint16_t kPlainNan = 0x7FFF;
  const bool is_first = is_aligned(to, 2 * sizeof(T));
  const T nothing = convert<T>(-0.0F);
  const auto old = fetch_add(
      to - !is_first, Pack<T, 2>{is_first ? value[0] : nothing, is_first ? nothing : value[0]});
  if (const T neighbour = is_first ? old[1] : old[0]; isnan(widen(neighbour)))
    atomicCAS(reinterpret_cast<uint16_t*>(is_first ? to + 1 : to - 1), kPlainNan,
              bit_cast<uint16_t>(neighbour));
  return {is_first ? old[0] : old[1]};
}

// Leaves in `sums` what the rounding lost, and says whether that matters.
template <typename T, int Width>
__device__ bool add_with_loss(T* to, Array<float, Width>& sums) {
  constexpr float kTolerance = kSparseTolerance * (std::is_same_v<T, Half> ? 0x1p-11F : 0x1p-8F);
  const Pack<T, Width> added = rounded<T>(sums);
  const Pack<T, Width> old = fetch_add(to, added);
  bool matters = false;
  FASTPW_UNROLL
  for (int j = 0; j < Width; ++j) {
    const float before = widen(old[j]);
    const float after = widen(convert<T>(before + widen(added[j])));
    const float loss = isfinite(after) ? sums[j] - (after - before) : 0;
    matters |= fabsf(loss) > kTolerance * fabsf(sums[j]);
    sums[j] = loss;
  }
  return matters;
}

template <int Width>
__device__ void add_to_table(const SparseArgs& args, uint32_t offset, uint32_t slot,
                             const Array<float, Width>& sums) {
  for (uint32_t probes = 0; probes < args.slots; ++probes) {
    uint32_t key = __ldcg(args.keys + slot);
    if (key == 0) {
      key = atomicCAS(args.keys + slot, 0, offset + 1);
      *args.is_table_used = 1;
    }
    if (key == 0 || key == offset + 1) {
      atomic_add(args.sums + uint64_t{slot} * Width, sums);
      return;
    }
    slot = slot + 1 == args.slots ? 0 : slot + 1;
  }
}

template <typename T, int Width>
__global__ void __launch_bounds__(kThreads) sparse_kernel(const __grid_constant__ SparseArgs args) {
  let_next_kernel_start();
  const uint32_t item = blockIdx.x * kThreads + threadIdx.x;
  const auto offsets = args.items(lesser(item, args.count - 1));
  const auto pack = load_pack<Width>(static_cast<const T*>(args.source) + offsets[kSource]);
  const uint32_t row = args.addressing.rows(Array<uint32_t, 1>{offsets[FlatItems::kEntry]})[0];
  const uint32_t offset = item < args.count ? row * args.row_stride + offsets[kOut] : kFreeSlot;
  Array<float, Width> sums;
  FASTPW_UNROLL
  for (int j = 0; j < Width; ++j) sums[j] = widen(pack[j]) * widen(args.alpha.as<T>());
  if (has_many_duplicates(offset, args.row_items) && !merge_duplicates<Sum<T>>(offset, sums))
    return;
  if (offset == kFreeSlot) return;

  const bool is_cut = offset == args.cut_place;
  const bool is_done = !is_cut && !add_with_loss(static_cast<T*>(args.out) + offset, sums);
  if (is_done && item != 0) return;
  await_previous_kernel();  // It clears the tickets and the table. The first thread waits for all.
  if (is_cut) atomic_add(args.cut_sum, sums[0]);
  if (is_done || is_cut) return;
  const uint32_t slot = multiply_high(hash(offset), args.slots);
  if (atomicAdd(args.tickets + slot, 1) >= kSparseTickets) add_to_table(args, offset, slot, sums);
}

template <typename T, int Width>
__global__ void __launch_bounds__(kThreads) flush_kernel(const __grid_constant__ SparseArgs args) {
  await_previous_kernel();
  const auto add = [&](uint32_t offset, float sum) {
    T& element = static_cast<T*>(args.out)[offset];
    element = convert<T>(widen(element) + sum);
  };
  if (blockIdx.x == 0 && threadIdx.x == 0 && *args.cut_sum != 0) add(args.cut_place, *args.cut_sum);
  if (*args.is_table_used == 0) return;
#pragma unroll 4
  for (uint32_t slot = blockIdx.x * kThreads + threadIdx.x; slot < args.slots;
       slot += gridDim.x * kThreads) {
    const uint32_t key = args.keys[slot];
    for (int j = 0; j < Width && key != 0; ++j)
      add(key - 1 + j, args.sums[uint64_t{slot} * Width + j]);
  }
}

}  // namespace

void launch(const Problem& problem, const Sparse& schedule, void* workspace, const Device& device) {
  const FlatItems& items = schedule.items;
  const SparseArgs args{.out = problem.out,
                        .source = problem.source,
                        .addressing = problem.addressing,
                        .items = Indexer<3>(items.layout),
                        .alpha = problem.alpha,
                        .row_stride = static_cast<uint32_t>(problem.row_stride[kOut]),
                        .row_items = static_cast<uint32_t>(items.row_items()),
                        .count = static_cast<uint32_t>(items.layout.count()),
                        .slots = schedule.slots,
                        .cut_place = problem.ends_mid_word ? schedule.last_place : kFreeSlot,
                        .cut_sum = schedule.cut_sum.in<float>(workspace),
                        .is_table_used = schedule.is_table_used.in<uint32_t>(workspace),
                        .tickets = schedule.tickets.in<uint32_t>(workspace),
                        .keys = schedule.keys.in<uint32_t>(workspace),
                        .sums = schedule.sums.in<float>(workspace)};
  fill_scratch(workspace, schedule.bytes, 0, device);
  visit_half(problem.dtype, [&]<typename T>(Type<T>) {
    const auto run = [&](auto* kernel, uint32_t blocks) {
      Launch{.device = device, .grid = blocks, .threads = kThreads, .dependent = true}(kernel,
                                                                                       args);
    };
    run(items.width == 1 ? sparse_kernel<T, 1> : sparse_kernel<T, 2>,
        ceil_div(args.count, kThreads));
    run(items.width == 1 ? flush_kernel<T, 1> : flush_kernel<T, 2>,
        lesser<uint32_t>(ceil_div(args.slots, kThreads), 4 * device.multiprocessors));
  });
}

}  // namespace fastpw::scatter
