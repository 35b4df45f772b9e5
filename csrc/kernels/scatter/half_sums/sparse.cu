// Half sums into an output that is mostly left alone, and so too large for float32 scratch.
//
// A thread adds in half if that loses next to nothing of its value. If it would lose more, or meets
// another thread there, it draws a ticket for that place. The first few tickets add in half all the
// same, and later ones go to a float32 hash table, which is added to the output at the end.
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
  uint32_t* is_table_used;
  uint32_t* tickets;  // By a hash of the place. Sharing a counter only sends more to the table.
  uint32_t* keys;     // The place plus 1.
  float* sums;
};

// One or two neighbouring halves of the output, within their aligned word.
template <typename T, int Width>
class Place {
 public:
  using Sums = Array<float, Width>;

  __device__ Place(const SparseArgs& args, uint32_t offset)
      : address_(static_cast<T*>(args.out) + offset),
        shift_(Width == 1 && !is_aligned(address_, sizeof(uint32_t)) ? 16 : 0),
        word_(reinterpret_cast<uint32_t*>(address_ - shift_ / 16)) {}

  // Gives up if another thread changes these halves meanwhile.
  __device__ bool add_if_accurate(const Sums& sums) const {
    constexpr float kTolerance = kSparseRoundings * (std::is_same_v<T, Half> ? 0x1p-11F : 0x1p-8F);
    uint32_t seen = __ldcg(word_);
    const auto old = own(seen);
    Pack<T, Width> next;
    FASTPW_UNROLL
    for (int j = 0; j < Width; ++j) {
      const float before = widen(bit_cast<Pack<T, Width>>(old)[j]);
      next[j] = convert<T>(before + sums[j]);
      if (fabsf(widen(next[j]) - before - sums[j]) > kTolerance * fabsf(sums[j])) return false;
    }
    const uint32_t change = static_cast<uint32_t>(old ^ bit_cast<Raw>(next)) << shift_;
    for (;;) {
      const uint32_t found = atomicCAS(word_, seen, seen ^ change);
      if (found == seen) return true;
      if (own(found) != old) return false;
      seen = found;
    }
  }

  __device__ void add(const Sums& sums) const { atomic_add(address_, rounded<T>(sums)); }

 private:
  using Raw = Bits<Width * sizeof(T)>;

  __device__ Raw own(uint32_t word) const { return static_cast<Raw>(word >> shift_); }

  T* address_;
  uint32_t shift_;
  uint32_t* word_;
};

template <int Width>
__device__ bool add_to_table(const SparseArgs& args, uint32_t offset, uint32_t slot,
                             const Array<float, Width>& sums) {
  for (uint32_t probes = 0; probes < args.slots; ++probes) {
    uint32_t key = __ldcg(args.keys + slot);
    if (key == 0) {
      key = atomicCAS(args.keys + slot, 0, offset + 1);
      *args.is_table_used = 1;
    }
    if (key == 0 || key == offset + 1) {
      atomic_add(args.sums + uint64_t{slot} * Width, sums);
      return true;
    }
    slot = slot + 1 == args.slots ? 0 : slot + 1;
  }
  return false;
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

  const Place<T, Width> place(args, offset);
  const bool is_done = place.add_if_accurate(sums);
  if (is_done && item != 0) return;
  await_previous_kernel();  // It clears the tickets and the table. The first thread waits for all.
  if (is_done) return;
  const uint32_t slot = multiply_high(hash(offset), args.slots);
  const bool is_early = __ldcg(args.tickets + slot) < kSparseRoundings &&
                        atomicAdd(args.tickets + slot, 1) < kSparseRoundings;
  if (is_early || !add_to_table(args, offset, slot, sums)) place.add(sums);
}

template <typename T, int Width>
__global__ void __launch_bounds__(kThreads) flush_kernel(const __grid_constant__ SparseArgs args) {
  await_previous_kernel();
  if (*args.is_table_used == 0) return;
#pragma unroll 4
  for (uint32_t slot = blockIdx.x * kThreads + threadIdx.x; slot < args.slots;
       slot += gridDim.x * kThreads) {
    const uint32_t key = args.keys[slot];
    for (int j = 0; j < Width && key != 0; ++j) {
      T& element = static_cast<T*>(args.out)[key - 1 + j];
      element = convert<T>(widen(element) + args.sums[uint64_t{slot} * Width + j]);
    }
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
