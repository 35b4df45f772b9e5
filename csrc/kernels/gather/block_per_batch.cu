// Gather from many narrow batches: a block copies one batch to shared memory and picks its rows
// there. From global memory, each row would cost a whole sector.
#include "kernels/common/indexer.h"
#include "kernels/common/launch.cuh"
#include "kernels/common/raw_access.cuh"
#include "kernels/gather/schedule.h"

namespace fastpw::gather {
namespace {

constexpr int kItems = 4;

struct BatchArgs {
  void* out;
  const void* source;
  Index index;
  Indexer<2> columns;
  uint32_t row_stride[2];
  Divisor width;
  uint32_t step;  // Rows that the block's threads cover at once.
  uint32_t rows;
  uint32_t entries;
};

template <typename Raw>
__global__ void __launch_bounds__(kMaxBlockThreads, 2)
    batch_kernel(const __grid_constant__ BatchArgs args) {
  extern __shared__ uint64_t memory[];
  const uint32_t width = args.width.value();
  const uint32_t column = args.width.modulo(threadIdx.x);
  const uint32_t own = args.width.divide(threadIdx.x);
  const auto offset = args.columns(blockIdx.x * width + column);
  Raw* table = reinterpret_cast<Raw*>(memory) + column;  // [row][column]
  const Raw* source = static_cast<const Raw*>(args.source) + offset[kSource];
  Raw* out = static_cast<Raw*>(args.out) + offset[kOut];

  for (uint32_t first = own; first < args.rows; first += 2 * kItems * args.step) {
    Raw values[2 * kItems];
    FASTPW_UNROLL
    for (int i = 0; i < 2 * kItems; ++i)
      values[i] = source[lesser(first + i * args.step, args.rows - 1) * args.row_stride[kSource]];
    FASTPW_UNROLL
    for (int i = 0; i < 2 * kItems; ++i) {
      if (const uint32_t row = first + i * args.step; row < args.rows)
        table[row * width] = values[i];
    }
  }
  __syncthreads();

  for (uint32_t first = own; first < args.entries; first += kItems * args.step) {
    Array<uint32_t, kItems> entries;
    FASTPW_UNROLL
    for (int i = 0; i < kItems; ++i) entries[i] = lesser(first + i * args.step, args.entries - 1);
    const auto rows = args.index.checked(args.index.load(entries, args.index.stride));
    // Past the end, the last entry is copied again.
    FASTPW_UNROLL
    for (int i = 0; i < kItems; ++i)
      out[entries[i] * args.row_stride[kOut]] = table[static_cast<uint32_t>(rows[i]) * width];
  }
}

}  // namespace

void launch(const Problem& problem, const BlockPerBatch& schedule, void* /*workspace*/,
            const Device& device) {
  const BatchArgs args{
      .out = problem.out,
      .source = problem.source,
      .index = problem.addressing.indices[0],
      .columns = Indexer<2>(problem.columns),
      .row_stride = {static_cast<uint32_t>(problem.row_stride[kOut]),
                     static_cast<uint32_t>(problem.row_stride[kSource])},
      .width = Divisor(schedule.width),
      .step = schedule.threads / schedule.width,
      .rows = static_cast<uint32_t>(problem.rows),
      .entries = static_cast<uint32_t>(problem.entries),
  };
  visit_raw<8>(size_of(problem.dtype), [&]<typename Raw>(Type<Raw>) {
    const uint32_t batches = problem.columns.count() / schedule.width;
    Launch{device, batches, schedule.threads, schedule.shared_bytes}(batch_kernel<Raw>, args);
  });
}

}  // namespace fastpw::gather
