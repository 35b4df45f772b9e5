// Floats as whole numbers of a unit, for sums that do not depend on their order.
#include "kernels/scatter/reducers/fixed_point.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "support.h"

namespace fastpw::scatter {
namespace {

TEST(FixedScale, IsExactJustWhereItSaysAndOtherwiseNearest) {
  Random random(0);
  for (int trial = 0; trial < 200'000; ++trial) {
    const auto bits = static_cast<uint32_t>(random.bits() << random.below(24));
    const auto value = bit_cast<float>(bits);
    const int top = std::clamp(exponent_of(value) + static_cast<int>(random.below(70)) - 3, 1, 254);
    const FixedScale scale{top, FixedScale::depth_for(random.size(31))};
    const auto [count, is_exact] = scale.units_of(value);
    const double error = std::abs(scale.value_of(count) - value);
    ASSERT_EQ(is_exact, error == 0) << value << " under " << top;
    if (exponent_of(value) <= top) ASSERT_LE(error, scale.value_of(1) / 2) << value;
  }
}

TEST(FixedScale, LeavesRoomForEveryTerm) {
  for (const int64_t terms : {1LL, 255LL, 256LL, (1LL << 31) - 1}) {
    const FixedScale scale{254, FixedScale::depth_for(terms)};
    const int64_t largest = scale.units_of(std::numeric_limits<float>::max()).count;
    EXPECT_LE(largest, std::numeric_limits<int64_t>::max() / terms);
  }
}

TEST(FixedScale, JoinsInfinitiesAsASumWould) {
  const auto sum = [](float a, float b) {
    return sum_of_outliers(static_cast<int64_t>(bits_of_not_finite(a) | bits_of_not_finite(b)),
                           {kNotFinite, 10});
  };
  EXPECT_EQ(sum(INFINITY, INFINITY), INFINITY);
  EXPECT_EQ(sum(-INFINITY, -INFINITY), -INFINITY);
  EXPECT_TRUE(std::isnan(sum(INFINITY, -INFINITY)));
  EXPECT_TRUE(std::isnan(sum(NAN, INFINITY)));
}

}  // namespace
}  // namespace fastpw::scatter
