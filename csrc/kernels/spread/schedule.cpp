// Chooses the width of a pack and the order of the entries.
#include <algorithm>

#include "kernels/spread/problem.h"
#include "kernels/tuning/tuning.h"

namespace fastpw::spread {
namespace {

bool fits_packs(const Problem& problem, int width) {
  const Dim<kOperands> inner = problem.columns[0];
  const auto fits = [&](int k, const void* data, int element_bytes) {
    const bool is_one_value = (k == kWeight || k == kToWeight) && inner.stride.at(k) == 0;
    return !data || is_one_value ||
           (inner.stride.at(k) == 1 && problem.row_stride.at(k) % width == 0 &&
            problem.columns.strides_divide(k, width, 1) &&
            is_aligned(data, lesser(width * element_bytes, kVectorBytes)));
  };
  const int bytes = size_of(problem.dtype);
  const int wide = wide_size_of(problem.dtype);
  return problem.inner_dims > 0 && inner.size % width == 0 &&
         std::ranges::all_of(problem.tables,
                             [&](const void* table) { return fits(kTables, table, wide); }) &&
         fits(kSource, problem.source, bytes) &&
         fits(kWeight, problem.weight, problem.has_wide_weight ? wide : bytes) &&
         fits(kToSource, problem.to_source, wide) && fits(kToWeight, problem.to_weight, wide);
}

}  // namespace

Schedule choose(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  Schedule schedule{.items = problem.columns};
  const int vector = vector_width(problem.term, size_of(problem.dtype));
  if (fits_packs(problem, vector)) schedule.width = vector;
  int64_t row_bytes = size_of(problem.dtype);
  for (int d = 0; d < problem.inner_dims; ++d) row_bytes *= problem.columns[d].size;
  schedule.follows_sorted_list = problem.sorted && row_bytes >= tuning.sorted_spread_row_bytes;

  const int64_t packs = problem.entries * problem.columns.count() / schedule.width;
  schedule.rounds =
      std::clamp<int64_t>(packs / kRoundEntries / (tuning.spread_threads * device.multiprocessors),
                          1, tuning.spread_max_rounds);
  const int64_t each = schedule.rounds * kRoundEntries;
  Dim<kOperands> entries{ceil_div(problem.entries, each), {}};
  // Neighbours in the list share their tables. In memory, neighbours belong to neighbouring
  // threads.
  entries.stride[kEntry] = schedule.follows_sorted_list ? each : 1;
  schedule.entry_step = schedule.follows_sorted_list ? 1 : entries.size;
  schedule.items.insert(problem.inner_dims, entries);
  schedule.items.insert(0, in_groups_of(schedule.width, schedule.items.take(0)));
  return schedule;
}

}  // namespace fastpw::spread
