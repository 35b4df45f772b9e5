#include <gtest/gtest.h>

#include <set>

#include "kernels/common/indexer.h"
#include "support.h"

namespace fastpw {
namespace {

TEST(Divisor, IsExactUpToItsLimit) {
  Random random(1);
  constexpr int64_t kLargest = (int64_t{1} << 31) - 1;
  for (int trial = 0; trial < 100000; ++trial) {
    const int64_t value = 1 + random.below(kLargest >> random.below(31));
    const int64_t multiple = kLargest / value * value;
    for (const int64_t n : {int64_t{0}, value - 1, value, multiple - 1, multiple, kLargest}) {
      ASSERT_EQ(Divisor(value).divide(n), n / value) << n << " / " << value;
    }
  }
}

TEST(Layout, CoalescesOnlyWhatContinuesInEveryOperand) {
  auto layout = layout_of<2>({{4, {1, 0}}, {1, {99, 99}}, {5, {4, 0}}, {3, {20, 1}}});
  layout.coalesce();
  ASSERT_EQ(layout.rank(), 2);
  EXPECT_EQ(layout[0].size, 20);
  EXPECT_EQ(layout.span(0), 60);
  EXPECT_EQ(layout.footprint(1), 3);
}

TEST(Indexer, AgreesWithDivision) {
  const auto layout = layout_of<2>({{7, {1, 300}}, {13, {9, 0}}, {64, {200, 1}}, {3, {20000, 5}}});
  const Indexer<2> indexer(layout);
  for (uint32_t item = 0; item < layout.count(); ++item) {
    ASSERT_EQ(indexer(item)[0], naive_offsets(layout, item)[0]);
    ASSERT_EQ(indexer(item)[1], naive_offsets(layout, item)[1]);
  }
}

TEST(Pieces, OfManyDimensionsCoverEachItemOnce) {
  Layout<1> layout;
  for (int64_t d = 0, stride = 1; d < 11; ++d, stride *= 3) layout.append({2, {stride}});
  std::multiset<int64_t> seen;
  for_each_piece(layout, 1, [&](const Layout<1>& piece, const Offsets<1>& origin) {
    EXPECT_LE(piece.rank(), kLaunchRank);
    for (int64_t i = 0; i < piece.count(); ++i) seen.insert(origin[0] + naive_offsets(piece, i)[0]);
  });
  ASSERT_EQ(seen.size(), layout.count());
  for (int64_t i = 0; i < layout.count(); ++i)
    ASSERT_EQ(seen.count(naive_offsets(layout, i)[0]), 1);
}

TEST(Pieces, OfHugeLayoutsFit32BitsAndStayAligned) {
  const auto layout = layout_of<2>({{(int64_t{1} << 33) + 5, {1, 3}}});
  int64_t next = 0;
  for_each_piece(layout, 2, [&](const Layout<2>& piece, const Offsets<2>& origin) {
    EXPECT_LE(piece.span(1), kLaunchCount);
    EXPECT_EQ(origin[0], next);
    EXPECT_EQ(origin[0] % kVectorBytes, 0);
    next += piece.count();
  });
  EXPECT_EQ(next, layout.count());
}

}  // namespace
}  // namespace fastpw
