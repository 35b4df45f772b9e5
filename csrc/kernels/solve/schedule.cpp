#include "kernels/solve/schedule.h"

#include <algorithm>

#include "kernels/tuning/tuning.h"

namespace fastpw::solve {
namespace {

Image image_of(const Problem& problem, int k, int columns) {
  const Operand& operand = problem.operands.at(k);
  const int rows = problem.side;
  const bool by_rows = columns > 1 && operand.column_stride < operand.row_stride;
  Image image{.rows = rows,
              .columns = columns,
              .row_step = by_rows ? columns : 1,
              .column_step = by_rows ? 1 : rows,
              .pitch = (rows * columns) | 1};
  image.is_dense = (rows == 1 || operand.row_stride == image.row_step) &&
                   (columns == 1 || operand.column_stride == image.column_step) &&
                   problem.batches[0].stride.at(k) == int64_t{rows} * columns &&
                   problem.batches.is_linear(k);
  return image;
}

}  // namespace

Problem with_few_columns(Problem problem, const Tuning& tuning) {
  if (!problem.operands[kRight].data ||
      problem.side * problem.columns <= tuning.solve_max_right_elements)
    return problem;
  Dim<kOperands> columns{problem.columns, {}};
  for (const int k : {kRight, kSolution})
    columns.stride.at(k) = problem.operands.at(k).column_stride;
  problem.batches.insert(0, columns);
  problem.columns = 1;
  return problem;
}

Schedule choose(const Problem& problem, const Device& device) {
  Schedule schedule;
  const auto place = [&](int k, int columns, int bytes_from) {
    Image& image = schedule.images.at(k) = image_of(problem, k, columns);
    image.bytes_from = bytes_from;
    const int bytes = problem.operands.at(k).data ? size_of(dtype_of(problem, k)) : 0;
    schedule.warp_bytes =
        std::max(schedule.warp_bytes, bytes_from + (kWarpSize * image.pitch * bytes));
  };
  // The factors, and then the solution, take the matrix's place once that is in registers.
  const int columns = static_cast<int>(problem.columns);
  place(kMatrix, problem.side, 0);
  place(kFactors, problem.side, 0);
  place(kSolution, columns, 0);
  place(kRight, columns, schedule.warp_bytes);
  place(kPivots, 1, schedule.warp_bytes);
  const int64_t enough = ceil_div(problem.batches.count(), kWarpSize * device.multiprocessors);
  schedule.warps = static_cast<int>(
      std::clamp<int64_t>(std::min(device.tuning->solve_block_bytes / schedule.warp_bytes, enough),
                          1, kMaxThreads / kWarpSize));
  return schedule;
}

}  // namespace fastpw::solve
