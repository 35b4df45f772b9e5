// Copies the rows that an index names.
#include "kernels/common/indexer.h"
#include "kernels/scatter/arithmetic.cuh"
#include "kernels/scatter/ops.h"

namespace fastpw::scatter {
namespace {

constexpr int kThreads = 256;

struct GatherArgs {
  void* out;
  const void* source;
  Index index;
  Indexer<3> items;
  int64_t row_stride;
  uint32_t count;
  int element_bytes;
};

template <typename Raw, int Items>
__global__ void __launch_bounds__(kThreads) gather_kernel(const __grid_constant__ GatherArgs args) {
  const uint32_t first = blockIdx.x * Items * kThreads + threadIdx.x;
  Array<uint32_t, Items> items;
  FASTPW_UNROLL
  for (int i = 0; i < Items; ++i) items[i] = lesser(first + i * kThreads, args.count - 1);
  const auto offsets = args.items.offsets(items);
  int64_t rows[Items];
  FASTPW_UNROLL
  for (int i = 0; i < Items; ++i) rows[i] = args.index.load(offsets[i][kPosition]);
  FASTPW_UNROLL
  for (int i = 0; i < Items; ++i) rows[i] = args.index.checked(rows[i]);
  Raw packs[Items];
  FASTPW_UNROLL
  for (int i = 0; i < Items; ++i) {
    const int64_t offset = rows[i] * args.row_stride + offsets[i][kSource];
    packs[i] = *reinterpret_cast<const Raw*>(static_cast<const char*>(args.source) +
                                             offset * args.element_bytes);
  }
  FASTPW_UNROLL
  for (int i = 0; i < Items; ++i) {
    char* to = static_cast<char*>(args.out) + uint64_t{offsets[i][kOut]} * args.element_bytes;
    // Marked as streaming, so that the output does not push the source's rows out of L2.
    if (first + i * kThreads < args.count) __stcs(reinterpret_cast<Raw*>(to), packs[i]);
  }
}

template <typename Raw>
void launch(const GatherArgs& args, const Device& device) {
  constexpr int kItems = sizeof(Raw) > 4 ? 4 : 8;
  if (args.count < static_cast<uint32_t>(device.multiprocessors) * kThreads * kItems) {
    gather_kernel<Raw, 1><<<ceil_div(args.count, kThreads), kThreads, 0, device.stream>>>(args);
  } else {
    gather_kernel<Raw, kItems>
        <<<ceil_div(args.count, kThreads * kItems), kThreads, 0, device.stream>>>(args);
  }
}

}  // namespace

void gather_rows(const Problem& problem, const Device& device) {
  const FlatItems items = flatten_gather(problem, device);
  for_each_piece(items.layout, 3, [&](const Layout<3>& layout, const Offsets<3>& origin) {
    const GatherArgs args{
        .out = advance(problem.out, origin[kOut], problem.dtype),
        .source = advance(problem.source, origin[kSource], problem.dtype),
        .index = problem.index.from(origin[kPosition]),
        .items = Indexer<3>(layout),
        .row_stride = problem.row_stride[kSource],
        .count = static_cast<uint32_t>(layout.count()),
        .element_bytes = size_of(problem.dtype),
    };
    visit_raw(items.width * args.element_bytes,
              [&]<typename Raw>(Type<Raw>) { launch<Raw>(args, device); });
  });
}

}  // namespace fastpw::scatter
