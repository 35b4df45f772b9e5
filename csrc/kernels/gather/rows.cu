// Copies the rows that an index names, or copies to them.
#include "kernels/common/indexer.h"
#include "kernels/common/launch.cuh"
#include "kernels/common/raw_access.cuh"
#include "kernels/gather/schedule.h"

namespace fastpw::gather {
namespace {

constexpr int kThreads = 256;
constexpr int kItems = 4;

struct GatherArgs {
  void* out;
  const void* source;
  const Entry* sorted;  // If given, the items follow this instead.
  Indexer<3> items;
  int64_t row_stride;  // Either is 0 if `items` has it.
  int64_t out_stride;
  uint32_t count;
  uint32_t repeat_step[2];
  uint32_t last_repeat[2];
  Addressing addressing;
};

template <typename Raw, int Items, int Repeats, bool Joins>
__global__ void __launch_bounds__(kThreads) gather_kernel(const __grid_constant__ GatherArgs args) {
  const uint32_t first = blockIdx.x * Items * kThreads + threadIdx.x;
  Array<uint32_t, Items> items;
  FASTPW_UNROLL
  for (int i = 0; i < Items; ++i) items[i] = lesser(first + i * kThreads, args.count - 1);
  const auto offsets = args.items.offsets(items);
  FASTPW_UNROLL
  for (int i = 0; i < Items; ++i) items[i] = offsets[i][FlatItems::kEntry];
  Array<std::conditional_t<Joins, uint32_t, int64_t>, Items> rows;
  Array<uint32_t, Items> places;  // The same, unless the entries are sorted.
  if (args.sorted) {
    FASTPW_UNROLL
    for (int i = 0; i < Items; ++i) {
      const Entry entry = args.sorted[items[i]];
      rows[i] = entry.row;
      places[i] = entry.position;
    }
  } else {
    if constexpr (Joins) {
      rows = args.addressing.join(items);
    } else {
      const Index& index = args.addressing.indices[0];
      rows = index.checked(index.load(items, index.stride));
    }
    FASTPW_UNROLL
    for (int i = 0; i < Items; ++i) places[i] = rows[i];
  }
  // The last repeat may overlap the one before, which only copies some packs twice.
  const auto repeat = [&](int k, int r) {
    return lesser(r * args.repeat_step[k], args.last_repeat[k]);
  };

  Raw packs[Items][Repeats];
  FASTPW_UNROLL
  for (int i = 0; i < Items; ++i) {
    const Raw* from =
        static_cast<const Raw*>(args.source) + rows[i] * args.row_stride + offsets[i][kSource];
    FASTPW_UNROLL
    for (int r = 0; r < Repeats; ++r) packs[i][r] = from[repeat(kSource, r)];
  }
  FASTPW_UNROLL
  for (int i = 0; i < Items; ++i) {
    if (first + i * kThreads >= args.count) break;
    Raw* to = static_cast<Raw*>(args.out) + places[i] * args.out_stride + offsets[i][kOut];
    // Marked as streaming, so that the output does not push the source's rows out of L2.
    FASTPW_UNROLL
    for (int r = 0; r < Repeats; ++r) __stcs(to + repeat(kOut, r), packs[i][r]);
  }
}

template <typename Raw, bool Joins>
void launch_copy(const GatherArgs& args, const Device& device) {
  const auto run = [&](auto* kernel, int items) {
    Launch{device, ceil_div(args.count, kThreads * items), kThreads}(kernel, args);
  };
  if constexpr (sizeof(Raw) <= 4) {
    if (args.repeat_step[kOut] != 0)
      return run(gather_kernel<Raw, kItems, kRepeats, Joins>, kItems);
  }
  const bool few = args.count < static_cast<uint32_t>(device.multiprocessors) * kThreads * kItems;
  few ? run(gather_kernel<Raw, 1, 1, Joins>, 1) : run(gather_kernel<Raw, kItems, 1, Joins>, kItems);
}

}  // namespace

void launch(const Problem& problem, const Copy& schedule, void* workspace, const Device& device) {
  const Entry* list = schedule.is_by_row ? problem.planned : nullptr;
  if (auto* sorted = schedule.sorted_list.in<Entry>(workspace)) {
    grouping::sort_entries(problem.addressing, schedule.sort, sorted, workspace, device);
    list = sorted;
  }
  const FlatItems& items = schedule.items;
  for_each_piece(items.layout, 3, [&](Layout<3> layout, const Offsets<3>& origin) {
    // The kernel counts in packs.
    for (auto& dim : layout.dims()) {
      for (const int k : {kOut, kSource}) dim.stride[k] /= items.width;
    }
    GatherArgs args{
        .out = advance(problem.out, origin[kOut], problem.dtype),
        .source = advance(problem.source, origin[kSource], problem.dtype),
        .sorted = list ? list + origin[FlatItems::kEntry] : nullptr,
        .items = Indexer<3>(layout),
        .row_stride = problem.assigns ? 0 : problem.row_stride[kSource] / items.width,
        .out_stride = problem.assigns || list ? problem.row_stride[kOut] / items.width : 0,
        .count = static_cast<uint32_t>(layout.count()),
        .addressing = problem.addressing.from(origin[FlatItems::kEntry]),
    };
    for (const int k : {kOut, kSource}) {
      args.repeat_step[k] = schedule.repeat_step[k] / items.width;
      args.last_repeat[k] = schedule.last_repeat[k] / items.width;
    }
    visit_raw(items.width * size_of(problem.dtype), [&]<typename Raw>(Type<Raw>) {
      args.addressing.joined != 0 ? launch_copy<Raw, true>(args, device)
                                  : launch_copy<Raw, false>(args, device);
    });
  });
}

}  // namespace fastpw::gather
