#include <gtest/gtest.h>

#include <map>
#include <string>

#include "kernels/gather/schedule.h"
#include "kernels/scatter/reducers/sums.h"
#include "kernels/scatter/schedule.h"
#include "kernels/spread/problem.h"
#include "kernels/tuning/tuning.h"
#include "support.h"

namespace fastpw::scatter {
namespace {

Problem rows_problem(DType dtype, int64_t entries, int64_t width, int64_t rows) {
  Problem problem{{.dtype = dtype,
                   .out = aligned_address(),
                   .source = aligned_address(),
                   .rows = rows,
                   .entries = entries,
                   .row_stride = {width, width, 0},
                   .columns = layout_of<3>({{width, {1, 1, 0}}})}};
  problem.addressing = addressing_of({.data = aligned_address(), .stride = 1, .limit = rows});
  return problem;
}

std::string name_of(const auto& schedule) {
  return std::visit([](const auto& kernel) { return kernel.kName; }, schedule.kernel);
}

std::string kernel_for(DType dtype, int64_t entries, int64_t width, int64_t rows,
                       const Device& device = kH100) {
  return name_of(choose(rows_problem(dtype, entries, width, rows), device));
}

Device forcing(const char* kernel, Device device = kH100) {
  device.forced_kernel = kernel;
  return device;
}

constexpr std::array kKernels{Atomic::kName,        BlockPerBatch::kName, ThreadPerEntry::kName,
                              BlockPerRange::kName, Segmented::kName,     Sparse::kName};

TEST(ScatterChoice, FollowsWidthSizeAndDtype) {
  EXPECT_EQ(kernel_for(DType::kBF16, 2 << 20, 128, 100000), Segmented::kName);
  EXPECT_EQ(kernel_for(DType::kF32, 12 << 20, 3, 2 << 20), Atomic::kName);
  EXPECT_EQ(kernel_for(DType::kF32, 10556, 16, 2708), Atomic::kName);
  EXPECT_EQ(kernel_for(DType::kBF16, 10556, 16, 2708), ThreadPerEntry::kName);
  EXPECT_EQ(kernel_for(DType::kBF16, 40000, 64, 2708), BlockPerRange::kName);
  EXPECT_EQ(kernel_for(DType::kBF16, 2912, 41, 171), Atomic::kName);
  EXPECT_EQ(kernel_for(DType::kF16, 16 << 20, 1, 1 << 20), Atomic::kName);
  EXPECT_EQ(kernel_for(DType::kU8, 6696, 64, 3), Segmented::kName);
  EXPECT_EQ(kernel_for(DType::kBF16, 400'000, 1, 6'400'000), Sparse::kName);
  EXPECT_EQ(kernel_for(DType::kBF16, 1, 1 << 20, 8), FewEntries::kName);
  Problem ordered = rows_problem(DType::kF32, 7 << 20, 3, 1 << 18);
  ordered.deterministic = true;
  EXPECT_EQ(name_of(choose(ordered, kH100)), FixedPoint::kName);
}

TEST(ScatterChoice, OlderGpusHaveNoVectorAtomicsToCountOn) {
  EXPECT_EQ(kernel_for(DType::kF32, 128 << 10, 128, 9000), Atomic::kName);
  for (const Device& gpu : {kA100, kRtx4090})
    EXPECT_EQ(kernel_for(DType::kF32, 128 << 10, 128, 9000, gpu), Segmented::kName);
}

TEST(ScatterChoice, AForcedKernelTakesWhatItCanAnswerRightly) {
  for (const char* name : kKernels) {
    EXPECT_EQ(kernel_for(DType::kBF16, 5000, 4, 100, forcing(name)), name);
    Problem ordered = rows_problem(DType::kF32, 10, 1, 5);
    ordered.deterministic = true;
    EXPECT_EQ(name_of(choose(ordered, forcing(name))), Segmented::kName);
  }
  EXPECT_EQ(kernel_for(DType::kBF16, 1 << 20, 4, 100, forcing(BlockPerRange::kName)),
            Segmented::kName)
      << "it would round too often";
}

TEST(ScatterChoice, ManyNarrowBatchesGetABlockEach) {
  Problem problem = rows_problem(DType::kF32, 14000, 3, 7000);
  problem.columns.append({256, {21000, 42000, 0}});
  EXPECT_EQ(std::get<BlockPerBatch>(choose(problem, kH100).kernel).width, 3);
}

TEST(ScatterChoice, NoAtomicReachesPastTheStorage) {
  const auto schedule_for = [](DType dtype) {
    Problem problem = rows_problem(dtype, 5000, 33, 300001);
    problem.ends_mid_word = true;
    return choose(problem, kH100);
  };
  EXPECT_EQ(name_of(schedule_for(DType::kI8)), Segmented::kName);
  EXPECT_EQ(std::get<Sparse>(schedule_for(DType::kF16).kernel).last_place, (33 * 300001) - 1);
}

TEST(ScatterChoice, NarrowExtremaTakeAtomicsUnlessTheirOwnersAreWanted) {
  Problem problem = rows_problem(DType::kF32, 12 << 20, 3, 2 << 20);
  problem.reduction = Reduction::kExtremum;
  problem.results[0] = {problem.out, 4};
  problem.deterministic = true;
  EXPECT_EQ(choose(problem, kH100).workspace_bytes, 24 << 20);
  EXPECT_EQ(std::get<Atomic>(choose(problem, kH100).kernel).items.width, 1);
  problem.reduction = Reduction::kOwnedExtremum;
  EXPECT_EQ(name_of(choose(problem, kH100)), Segmented::kName);
}

TEST(ScatterSchedules, RunsAreSoughtOnlyWhereEntriesVarySlowest) {
  Problem problem = rows_problem(DType::kF32, 12 << 20, 3, 2 << 20);
  EXPECT_EQ(schedule_grid(problem, schedule_atomic(problem).items, 4, kH100).run_entries, 12 << 20);
  problem.columns.append({2, {6 << 20, 36 << 20, 0}});
  EXPECT_EQ(schedule_grid(problem, schedule_atomic(problem).items, 4, kH100).run_entries, 0);
}

TEST(ScatterChoice, SmallCallsNeedNoWorkspace) {
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kI8}) {
    EXPECT_EQ(choose(rows_problem(dtype, 10556, 16, int64_t{1} << 26), kH100).workspace_bytes, 0);
  }
}

void check_limits(const Problem& problem, const Atomic& atomic, const Device& gpu) {
  const Problem& target = atomic.scratch ? atomic.scratch->problem : problem;
  if (atomic.items.layout.count() > kLaunchCount) return;
  const AtomicGrid grid = schedule_grid(target, atomic.items, wide_size_of(problem.dtype), gpu);
  ASSERT_LE(grid.slots * (4 + (atomic.items.width * wide_size_of(problem.dtype))),
            gpu.shared_bytes);
  ASSERT_GE(int64_t{grid.blocks} / grid.blocks_per_span * grid.span_items,
            atomic.items.layout.count());
}

void check_limits(const Problem& problem, const FixedPoint& schedule, const Device& gpu) {
  ASSERT_LE(schedule_grid(problem, schedule.atomic.items, 8, gpu).slots * 12, gpu.shared_bytes);
  ASSERT_GE(schedule.top.offset - schedule.flags.offset, round_up(problem.entries, kVectorBytes));
}

void check_limits(const Problem& problem, const FewEntries& schedule, const Device& /*gpu*/) {
  const Slabs& slabs = schedule.slabs;
  ASSERT_LE(problem.entries, kWarpSize);
  ASSERT_EQ(slabs.team_threads % kWarpSize, 0);
  ASSERT_GE(int64_t{slabs.count} * slabs.team_threads * slabs.width * slabs.thread_packs,
            problem.columns.count());
}

void check_limits(const Problem& problem, const Sparse& schedule, const Device& /*gpu*/) {
  ASSERT_LE(problem.rows * problem.row_stride[kOut], kLaunchCount);
  ASSERT_GE(2LL * schedule.slots, schedule.items.layout.count());
}

void check_limits(const Problem& /*problem*/, const BlockPerBatch& batches, const Device& gpu) {
  ASSERT_LE(batches.shared_bytes, gpu.shared_bytes);
  ASSERT_LE(batches.width, kMaxBatchColumns);
}

void check_ranges(const Problem& problem, const auto& schedule, uint32_t longest) {
  ASSERT_LE(2 * schedule.ranges, 32) << "roundings";
  ASSERT_LE(schedule.range, longest);
  ASSERT_GE(int64_t{schedule.range} * schedule.ranges, problem.entries);
}

void check_limits(const Problem& problem, const ThreadPerEntry& schedule, const Device& /*gpu*/) {
  check_ranges(problem, schedule, kMaxBlockThreads);
}

void check_limits(const Problem& problem, const BlockPerRange& schedule, const Device& /*gpu*/) {
  check_ranges(problem, schedule, kMaxRange);
}

void check_limits(const Problem& problem, const Segmented& schedule, const Device& /*gpu*/) {
  const Slabs& slabs = schedule.slabs;
  ASSERT_LE(schedule.tile * sizeof(Entry), kMaxTileBytes<Sum<float>>);
  ASSERT_LE(slabs.team_threads * slabs.teams, kTileThreads);
  ASSERT_GE(int64_t{slabs.count} * slabs.team_threads * slabs.width * slabs.thread_packs,
            problem.columns.count());
}

void check_limits(const Problem& problem, const TeamPerRow& schedule, const Device& /*gpu*/) {
  const Slabs& slabs = schedule.slabs;
  ASSERT_GE(int64_t{schedule.tiles} << schedule.tile_bits, problem.entries);
  ASSERT_LE(slabs.team_threads * slabs.teams, kTileThreads);
  ASSERT_GE(int64_t{slabs.count} * slabs.team_threads * slabs.width, problem.columns.count());
}

TEST(ScatterChoice, ShortRowsFromOffsetsGetATeamEach) {
  const Entry list{};
  Problem problem = rows_problem(DType::kF32, 12 << 20, 3, 2 << 20);
  problem.base = Base::kOverwritten;
  problem.planned = {.entries = &list, .is_from_offsets = true};
  EXPECT_EQ(name_of(choose(problem, kH100)), TeamPerRow::kName);
  EXPECT_FALSE(wins_by_storing_messages(problem, kH100));
  problem.planned.is_from_offsets = false;
  EXPECT_EQ(name_of(choose(problem, forcing(TeamPerRow::kName))), Segmented::kName);
}

TEST(ScatterSchedules, HoldTheirBoundsOnRandomSizesAndEachGpu) {
  Random random(1);
  for (int trial = 0; trial < 30000; ++trial) {
    SCOPED_TRACE(trial);
    const bool is_forced = random.one_in(3);
    const Device gpu = forcing(is_forced ? kKernels.at(random.below(kKernels.size())) : "",
                               kGpus.at(trial % kGpus.size()));
    // Many entries, or a few of huge rows.
    const int entry_bits = random.one_in(4) ? 8 : 26;
    Problem problem = rows_problem(static_cast<DType>(random.below(10)), random.size(entry_bits),
                                   random.size(entry_bits == 8 ? 28 : 13), random.size(28));
    problem.deterministic = random.one_in(4);
    const bool has_offsets = is_floating(problem.dtype) && random.one_in(4);
    if (has_offsets) problem.given_offsets.values.data = aligned_address();
    const Schedule schedule = choose(problem, gpu);
    const int64_t bound = (has_offsets ? 4 * problem.rows : 0) + (32 * problem.entries) +
                          (problem.source_bytes() / 4) + (16 << 20);
    ASSERT_TRUE(is_forced || schedule.workspace_bytes <= bound) << schedule.workspace_bytes;
    std::visit([&](const auto& kernel) { check_limits(problem, kernel, gpu); }, schedule.kernel);
  }
}

TEST(ScatterSchedules, FlatItemsReachEveryElementOfTheSourceOnce) {
  // [batch 3, entries 50, width 8] into [3, 7, 8]
  Problem problem = rows_problem(DType::kF32, 50, 8, 7);
  problem.columns.append({3, {56, 400, 0}});
  const FlatItems items = schedule_atomic(problem).items;
  ASSERT_EQ(items.width, 4);
  ASSERT_EQ(items.layout.count(), 300);
  for (int64_t i = 0; i < 300; ++i) {
    const auto offsets = naive_offsets(items.layout, i);
    EXPECT_EQ(offsets[kSource], 4 * i);
    EXPECT_EQ(offsets[FlatItems::kEntry], i / 2 % 50);
    EXPECT_EQ(offsets[kOut], (i % 2 * 4) + (i / 100 * 56));
  }
}

TEST(ScatterSchedules, MisalignedOperandsGetNarrowerPacks) {
  Problem problem = rows_problem(DType::kBF16, 1 << 20, 128, 1000);
  for (const auto& [bytes, width] : std::map<int, int>{{0, 8}, {4, 2}, {2, 1}}) {
    problem.source = aligned_address(bytes);
    EXPECT_EQ(cut_for_teams(problem, kH100).width, width);
  }
}

TEST(ScatterParts, SplitRowsThatOverflowAKey) {
  int64_t next = 0;
  for_each_part(rows_problem(DType::kU8, 10, 1, int64_t{1} << 33), [&](const Problem& part) {
    EXPECT_EQ(part.addressing.window_start, next);
    EXPECT_LE(part.rows, kLaunchCount);
    next += part.rows;
  });
  EXPECT_EQ(next, int64_t{1} << 33);
}

TEST(GatherChoice, ABatchGoesToSharedMemoryOnlyWhereItFits) {
  gather::Problem problem{rows_problem(DType::kF32, 20000, 3, 10000)};
  problem.columns.append({256, {60000, 30000, 0}});
  EXPECT_EQ(name_of(choose(problem, kH100)), gather::BlockPerBatch::kName);
  EXPECT_EQ(name_of(choose(problem, kRtx4090)), gather::Copy::kName);
}

TEST(SpreadSchedules, ItemsReachEveryPackOfEveryEntryOnce) {
  // [batch 3, entries 50, width 8], with tables of 7 rows
  spread::Problem problem{.tables = {aligned_address()},
                          .source = aligned_address(),
                          .to_source = aligned_address(),
                          .entries = 50,
                          .row_stride = {8, 8, 0, 8},
                          .columns = layout_of<6>({{8, {1, 1, 0, 1}}, {3, {56, 400, 0, 400}}}),
                          .inner_dims = 1};
  Tuning tuning{.sorted_spread_row_bytes = 0, .spread_threads = 1};
  Device tiny{.multiprocessors = 1, .tuning = &tuning};
  const Entry list{};
  for (const Entry* sorted : {&list, static_cast<const Entry*>(nullptr)}) {
    problem.sorted = sorted;
    const spread::Schedule schedule = choose(problem, tiny);
    std::map<int64_t, int> visits;
    for (int64_t i = 0; i < schedule.items.count(); ++i) {
      const auto offsets = naive_offsets(schedule.items, i);
      for (int64_t k = 0; k < schedule.rounds * spread::kRoundEntries; ++k) {
        const int64_t entry = offsets[spread::kEntry] + (k * schedule.entry_step);
        if (entry < 50) ++visits[offsets[spread::kSource] + (entry * 8)];
      }
    }
    ASSERT_EQ(visits.size(), 300);
    for (int64_t pack = 0; pack < 300; ++pack) EXPECT_EQ(visits[4 * pack], 1);
  }
  problem.source = aligned_address(4);
  EXPECT_EQ(choose(problem, kH100).width, 1);
}

}  // namespace
}  // namespace fastpw::scatter
