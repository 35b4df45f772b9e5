// Sums of a few entries, however wide their rows are. Each warp sees the whole index, so the first
// entry of a row adds up all of them and needs no atomics.
#include "kernels/common/launch.cuh"
#include "kernels/scatter/duplicates.cuh"
#include "kernels/scatter/messages.cuh"

namespace fastpw::scatter {
namespace {

struct FewArgs {
  Addressing addressing;
  uint32_t entries;
  SlabArgs slab;
};

template <typename R, typename Columns>
__global__ void __launch_bounds__(kTileThreads)
    few_entries_kernel(const __grid_constant__ FewArgs args) {
  using T = typename R::Element;
  constexpr int kBatch = 4;
  const uint32_t entry = blockIdx.y;
  const Columns columns(args.slab, blockIdx.x);
  Message<Columns> messages[kBatch];
  messages[0].load(columns, entry, entry);
  const uint32_t lane = threadIdx.x % kWarpSize;
  const uint32_t seen = args.addressing.rows(Array<uint32_t, 1>{lesser(lane, args.entries - 1)})[0];
  const uint32_t row = __shfl_sync(kAllLanes, seen, entry);
  uint32_t peers = __ballot_sync(kAllLanes, lane < args.entries && seen == row);
  if (__ffs(peers) - 1 != entry || row == kOtherWindow) return;

  const auto base = columns.load(args.slab.out, kOut, row);
  const auto alpha = widen(args.slab.alpha.as<T>());
  auto sums = States<R, Columns>::identity();
  sums.add(R{}, messages[0].elements(columns, alpha), entry);
  for (peers &= peers - 1; peers != 0;) {
    const int count = __popc(peers);
    FASTPW_UNROLL
    for (int i = 0; i < kBatch; ++i, peers &= peers - 1) {
      if (i < count) messages[i].load(columns, __ffs(peers) - 1, 0);
    }
    FASTPW_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (i < count) sums.add(R{}, messages[i].elements(columns, alpha), 0);
    }
  }
  sums.add(R{}, [&](int p, int j) { return Columns::element(base, p, j); }, kBasePosition);
  FASTPW_UNROLL
  for (int p = 0; p < Columns::kPacks; ++p) {
    if (columns.owns(p))
      store_pack(columns.address(static_cast<T*>(args.slab.out), kOut, row, p),
                 rounded<T>(sums.of[p]));
  }
}

}  // namespace

void launch(const Problem& problem, const FewEntries& schedule, void* /*workspace*/,
            const Device& device) {
  const Slabs& slabs = schedule.slabs;
  const FewArgs args{problem.addressing, static_cast<uint32_t>(problem.entries),
                     SlabArgs(problem, slabs)};
  visit_sum(problem, [&]<typename R>(const R& /*reducer*/) {
    visit_columns<R>(slabs.width, [&]<typename Columns>(Type<Columns>) {
      Launch{device, dim3(slabs.count, args.entries), static_cast<int>(slabs.team_threads)}(
          few_entries_kernel<R, Columns>, args);
    });
  });
}

}  // namespace fastpw::scatter
