// Chooses the kernel for a scatter.
#include "kernels/scatter/schedule.h"

#include <algorithm>

#include "kernels/tuning/tuning.h"

namespace fastpw::scatter {
namespace {

bool has_narrow_rows(const Problem& problem, const Tuning& tuning) {
  return problem.row_elements() * wide_size_of(problem.dtype) <= tuning.narrow_row_bytes;
}

// The one kind of weight that the atomic kernel takes.
bool has_twin_weight(const Problem& problem) {
  const auto alike = [](const Offsets<3>& stride) { return stride[kWeight] == stride[kSource]; };
  return problem.dtype == DType::kF32 && alike(problem.row_stride) &&
         std::ranges::all_of(problem.columns.dims(), alike, &Dim<3>::stride);
}

bool atomics_win(const Problem& problem, const Tuning& tuning) {
  int64_t small = tuning.atomic_source_bytes;
  if (problem.dtype == DType::kF32 && problem.fits_packs(kOut, kAtomicWidth))
    small = tuning.vector_atomic_source_bytes;
  if (size_of(problem.dtype) < 4) small = tuning.subword_atomic_source_bytes;
  const bool would_retry = size_of(problem.dtype) < 4 && problem.dtype != DType::kBool &&
                           problem.entries > tuning.subword_atomic_entries_per_row * problem.rows;
  return !would_retry && (has_narrow_rows(problem, tuning) || problem.source_bytes() <= small);
}

// The most workspace that is in proportion to the input.
int64_t affordable_bytes(const Problem& problem, const Tuning& tuning) {
  return std::max({problem.entries * tuning.scratch_bytes_per_entry,
                   problem.source_bytes() / tuning.source_bytes_per_scratch_byte,
                   std::min(problem.entries * tuning.small_scratch_bytes_per_entry,
                            tuning.small_scratch_bytes)});
}

std::optional<Schedule> through_scratch(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  const Scratch scratch = lay_out_scratch(problem, problem.reduction == Reduction::kSum);
  const int64_t bytes = round_up(scratch.elements, kAtomicWidth) * int64_t{sizeof(float)};
  const bool wins = bytes <= affordable_bytes(problem, tuning) &&
                    (has_narrow_rows(problem, tuning) ||
                     problem.source_bytes() <= tuning.block_per_range_source_bytes);
  if (bytes > kLaunchCount || !device.takes(Atomic::kName, wins)) return std::nullopt;
  Atomic atomic = schedule_atomic(scratch.problem);
  atomic.scratch = scratch;
  return Schedule{atomic, bytes};
}

std::optional<Schedule> in_fixed_point(const Problem& problem, const Device& device) {
  auto schedule = schedule_fixed_point(problem, device);
  const bool wins = schedule && problem.entries > device.tuning->sort_one_block_entries &&
                    !problem.planned.entries &&
                    schedule->workspace_bytes <= affordable_bytes(problem, *device.tuning);
  return device.takes(FixedPoint::kName, wins) ? schedule : std::nullopt;
}

// With `is_last_resort`, it has only the sort to beat.
std::optional<Schedule> as_sparse(const Problem& problem, bool is_last_resort,
                                  const Device& device) {
  const Tuning& tuning = *device.tuning;
  const int64_t elements = problem.rows * problem.columns.count();
  const bool spills_scratch = problem.row_elements() <= 2 && 2 * problem.rows >= problem.entries &&
                              elements * int64_t{sizeof(float)} > device.l2_bytes / 2;
  const bool is_sparse =
      spills_scratch || (problem.rows >= tuning.sparse_min_rows_per_entry * problem.entries &&
                         elements >= tuning.sparse_min_elements);
  if (!device.takes(Sparse::kName, is_sparse || is_last_resort)) return std::nullopt;
  auto schedule = schedule_sparse(problem);
  const int64_t allowed =
      (problem.entries * tuning.scratch_bytes_per_entry) + tuning.small_scratch_bytes;
  const bool wins = schedule && schedule->workspace_bytes <= allowed;
  return device.takes(Sparse::kName, wins) ? schedule : std::nullopt;
}

bool suits_few_entries(const Problem& problem, const Device& device) {
  // Otherwise one launch of atomics is as quick.
  const bool wins =
      problem.columns.count() >= device.tuning->few_entries_min_columns ||
      (is_floating(problem.dtype) ? problem.deterministic : size_of(problem.dtype) < 4);
  return problem.entries <= kWarpSize && !problem.weight && !problem.compares_plan &&
         device.takes(FewEntries::kName, wins);
}

// These need one launch and no workspace, if the index is short enough for them.
std::optional<Schedule> with_half_atomics(const Problem& problem, const Device& device) {
  const Tuning& tuning = *device.tuning;
  if (problem.addressing.is_windowed() || problem.entries > int64_t{kMaxRanges} * kMaxRange)
    return std::nullopt;
  const auto may_round = [&](uint32_t ranges) { return ranges == 1 || !problem.rounds_once; };
  if (problem.entries <= int64_t{kMaxRanges} * kMaxBlockThreads) {
    const ThreadPerEntry few = schedule_thread_per_entry(problem, device);
    const bool wins = problem.entries * few.slabs.count <= tuning.thread_per_entry_max_threads;
    if (may_round(few.ranges) && device.takes(ThreadPerEntry::kName, wins)) return Schedule{few};
  }
  const bool wins = problem.source_bytes() <= tuning.block_per_range_source_bytes ||
                    problem.entries <= tuning.block_per_range_any_width_entries;
  if (!device.takes(BlockPerRange::kName, wins)) return std::nullopt;
  const BlockPerRange many = schedule_block_per_range(problem, device);
  return may_round(many.ranges) ? std::optional(Schedule{many}) : std::nullopt;
}

// Atomics give the same extremum in any order. Their scratch costs a pass over the whole output.
bool suits_keyed_extremum(const Problem& problem) {
  return problem.reduction == Reduction::kExtremum && is_floating(problem.dtype) &&
         problem.dtype != DType::kF64 && problem.entries > 0 && !problem.planned.entries &&
         !problem.gather.data && !problem.weight &&
         problem.results[0].element_bytes == size_of(problem.dtype) &&
         (problem.base == Base::kOverwritten || problem.rows <= problem.entries);
}

std::optional<Schedule> without_sorting(const Problem& problem, const Device& device) {
  if (suits_keyed_extremum(problem)) return through_scratch(problem, device);
  if (problem.reduction != Reduction::kSum || problem.base != Base::kReduced) return std::nullopt;
  if (suits_few_entries(problem, device)) return Schedule{schedule_few_entries(problem)};
  if ((problem.deterministic && is_floating(problem.dtype)) ||
      device.forced_kernel == FixedPoint::kName)
    return in_fixed_point(problem, device);
  if (const auto batches = schedule_block_per_batch(problem, device)) return Schedule{*batches};
  if (!is_half(problem.dtype)) {
    if (problem.ends_mid_word && problem.dtype != DType::kBool) return std::nullopt;
    if (!device.takes(Atomic::kName, atomics_win(problem, *device.tuning))) return std::nullopt;
    return Schedule{schedule_atomic(problem)};
  }
  // An atomic on a single half is a loop on its whole word, which several ranges would fight over.
  const bool would_loop = problem.entries > kMaxBlockThreads && problem.pack_width({4}) == 1;
  if (!would_loop) {
    if (auto schedule = with_half_atomics(problem, device)) return schedule;
  }
  if (auto schedule = as_sparse(problem, /*is_last_resort=*/false, device)) return schedule;
  if (auto schedule = through_scratch(problem, device)) return schedule;
  if (auto schedule = as_sparse(problem, /*is_last_resort=*/true, device)) return schedule;
  return would_loop && !problem.ends_mid_word ? with_half_atomics(problem, device) : std::nullopt;
}

}  // namespace

FewEntries schedule_few_entries(const Problem& problem) {
  Slabs slabs = cut_for_single_threads(problem);
  slabs.team_threads = std::min<uint32_t>(round_up(slabs.count, kWarpSize), kTileThreads);
  slabs.count = ceil_div(slabs.count, slabs.team_threads);
  return {slabs};
}

Schedule choose(const Problem& problem, const Device& device) {
  if (auto schedule = schedule_team_per_row(problem, device)) return *schedule;
  if (auto schedule = without_sorting(problem, device)) return *schedule;
  return schedule_segmented(problem, device);
}

bool wins_by_clearing(Problem problem, const Device& device) {
  if (problem.entries == 0 || problem.columns.count() == 0 || problem.rows > kLaunchCount ||
      problem.planned.entries || problem.gather.data)
    return false;
  if (problem.weight && !(has_narrow_rows(problem, *device.tuning) && has_twin_weight(problem)))
    return false;
  // A half mean would be rounded twice, and others must repay a second pass that counts.
  if (problem.reduction == Reduction::kMean &&
      (is_half(problem.dtype) || !has_narrow_rows(problem, *device.tuning)))
    return false;
  problem.reduction = Reduction::kSum;
  problem.base = Base::kReduced;
  problem.addressing.window_rows = problem.rows;
  return without_sorting(problem, device).has_value();
}

bool wins_by_storing_messages(const Problem& problem, const Device& device) {
  const bool wins =
      problem.columns.count() * size_of(problem.dtype) <= device.tuning->stored_message_bytes;
  return problem.reduction == Reduction::kSum && !problem.deterministic &&
         !problem.planned.is_from_offsets && !is_half(problem.dtype) && problem.entries > 0 &&
         !device.takes(Segmented::kName, !wins);
}

}  // namespace fastpw::scatter
