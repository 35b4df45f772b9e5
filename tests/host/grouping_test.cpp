#include <gtest/gtest.h>

#include <stdexcept>
#include <utility>
#include <vector>

#include "kernels/grouping/schedule.h"
#include "kernels/grouping/subscripts.h"
#include "support.h"

namespace fastpw::grouping {
namespace {

using indexed::Subscripts;
using Places = std::vector<std::array<int64_t, 2>>;  // In the dense tensor, and in the indexed one.

struct Indexing {
  Subscripts subscripts;
  std::array<std::vector<int32_t>, kMaxIndices> values;
};

void draw(Indexing& indexing, Random& random) {
  Subscripts& subscripts = indexing.subscripts;
  std::vector<int64_t> sizes(1 + random.below(4));
  for (auto& size : sizes) size = random.pick({1, 2, 3, 5});
  const auto dense = random.strides(sizes, random.one_in(4));
  subscripts.count = static_cast<int>(1 + random.below(3));
  int64_t stride = random.pick({1, 1, 2});
  const auto next_stride = [&](int64_t size) { return std::exchange(stride, stride * size); };
  std::array<std::vector<int64_t>, kMaxIndices> strides;
  for (int k = 0; k < subscripts.count; ++k) {
    const int64_t limit = random.pick({1, 4, 7});
    auto& values = indexing.values.at(k);
    for (int i = 0; i < 20000; ++i)
      values.push_back(static_cast<int32_t>(random.below(2 * limit) - limit));
    subscripts.indices.at(k) = {values.data(), 0, limit, false, true};
    subscripts.strides.at(k) = next_stride(limit + random.below(2));
    strides.at(k) = random.strides(sizes, true);
  }
  for (size_t d = 0; d < sizes.size(); ++d) {
    Dim<Subscripts::kIndexed + 1> dim{sizes[d], {}};
    const bool is_column = random.one_in(3);
    for (int k = 0; k < subscripts.count && !is_column; ++k) dim.stride.at(k) = strides.at(k)[d];
    dim.stride[Subscripts::kDense] = dense[d];
    if (is_column || random.one_in(3)) dim.stride[Subscripts::kIndexed] = next_stride(sizes[d]);
    subscripts.layout.append(dim);
  }
}

Places places_of(const Subscripts& subscripts) {
  Places places;
  for (int64_t item = 0; item < subscripts.layout.count(); ++item) {
    auto at = naive_offsets(subscripts.layout, item);
    for (int k = 0; k < subscripts.count; ++k)
      at[Subscripts::kIndexed] +=
          subscripts.indices.at(k).at_offset(at.at(k)) * subscripts.strides.at(k);
    places.push_back({at[Subscripts::kDense], at[Subscripts::kIndexed]});
  }
  std::ranges::sort(places);
  return places;
}

Places places_of(const indexed::Rows& rows, const Addressing& addressing) {
  Places places;
  for (int64_t entry = 0; entry < rows.entries; ++entry) {
    const uint32_t row = addressing.from(entry).rows(Array<uint32_t, 1>{0})[0];
    EXPECT_LT(row, rows.rows);
    for (int64_t column = 0; column < rows.columns.count(); ++column) {
      const auto at = naive_offsets(rows.columns, column);
      places.push_back({(entry * rows.row_stride[indexed::kSource]) + at[indexed::kSource],
                        (row * rows.row_stride[indexed::kOut]) + at[indexed::kOut]});
    }
  }
  std::ranges::sort(places);
  return places;
}

TEST(Addressing, ReachesWhatAnySubscriptsName) {
  int arranged = 0;
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Indexing indexing;
    draw(indexing, random);
    indexed::Rows rows;
    const auto addressing = arrange_as_rows(indexing.subscripts, indexed::kOut, rows);
    if (!addressing) continue;
    ++arranged;
    EXPECT_TRUE(places_of(rows, *addressing) == places_of(indexing.subscripts));
  }
  EXPECT_GT(arranged, 250);
}

TEST(Addressing, ChecksEachIndexOnItsOwn) {
  const std::array<int64_t, 1> i{0};
  const std::array<int64_t, 1> j{5};
  const Addressing addressing{
      .indices = {{i.data(), 1, 3}, {j.data(), 1, 5}}, .joined = 2, .multipliers = {5, 1}};
  EXPECT_THROW((void)addressing.rows(Array<uint32_t, 1>{0}), std::out_of_range);
}

TEST(Addressing, APlainIndexCanBeSeenThroughAWindow) {
  const std::array<int64_t, 2> i{0, -1};
  const Addressing addressing{
      .indices = {{i.data(), 1, 3, true, true}}, .window_start = 2, .window_rows = 2};
  const auto row_of = [&](uint32_t position) {
    return addressing.rows(Array<uint32_t, 1>{position})[0];
  };
  EXPECT_TRUE(addressing.is_windowed());
  EXPECT_EQ(row_of(0), kOtherWindow);
  EXPECT_EQ(row_of(1), 0);
}

TEST(Segments, FindOffsetsAcrossEmptyRows) {
  const std::vector<Entry> entries{{1, 2}, {1, 3}, {4, 0}, {kOtherWindow, 1}};
  const std::vector<uint32_t> offsets{0, 0, 2, 2, 2, 3, 3};
  for (uint32_t row = 0; row < offsets.size(); ++row)
    EXPECT_EQ(Segments{entries.data()}.start_of(row, entries.size()), offsets[row]);
}

TEST(SortSchedules, CoverAllEntriesAndBitsWithinEachGpusSharedMemory) {
  Random random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const Device& gpu = kGpus.at(trial % kGpus.size());
    const int64_t entries = random.size(31);
    const int64_t rows = random.size(31);
    WorkspaceLayout workspace;
    const SortSchedule sort =
        schedule_sort(addressing_of({.limit = rows}), entries, gpu, workspace);
    ASSERT_LE(sort.digit_bits, kDigitBits);
    ASSERT_GE(int64_t{1} << (sort.passes * sort.digit_bits), rows);
    ASSERT_GE(int64_t{sort.tiles} * sort.items * kSortThreads, entries);
    ASSERT_LE((sort.items * kSortItemBytes) + kSortStaticBytes, gpu.shared_bytes);
    ASSERT_LE(workspace.bytes(), (10 * entries) + (1 << 20));
  }
}

}  // namespace
}  // namespace fastpw::grouping
