// The LU arithmetic against its definitions, and the solver's use of shared memory.
#include <gtest/gtest.h>

#include <cmath>

#include "kernels/solve/lu.h"
#include "kernels/solve/schedule.h"
#include "support.h"

namespace fastpw::solve {
namespace {

template <int N>
using Rows = Array<Array<double, N>, N>;

template <int N>
Lu<double, N> factorised(const Rows<N>& rows) {
  Lu<double, N> lu{.rows = rows};
  lu.factorise();
  return lu;
}

// By expansion along the first row, which is exact for small whole numbers.
template <int N>
double exact_determinant(const Rows<N>& rows) {
  if constexpr (N == 1) {
    return rows[0][0];
  } else {
    double sum = 0;
    for (int skipped = 0; skipped < N; ++skipped) {
      Rows<N - 1> minor{};
      for (int i = 1; i < N; ++i) {
        for (int j = 0; j < N - 1; ++j) minor[i - 1][j] = rows[i][j + (j >= skipped ? 1 : 0)];
      }
      sum += (skipped % 2 == 0 ? 1 : -1) * rows[0][skipped] * exact_determinant<N - 1>(minor);
    }
    return sum;
  }
}

template <int N>
void check_solutions(const Rows<N>& rows, const Lu<double, N>& lu) {
  const auto order = lu.order();
  Array<double, N> x{};
  Array<double, N> y{};
  for (int i = 0; i < N; ++i) {
    x[i] = order[i] + 1;
    y[i] = i + 1;
  }
  lu.solve(x);
  lu.solve_transposed(y);
  for (int i = 0; i < N; ++i) {
    double plain = 0;
    double transposed = 0;
    for (int j = 0; j < N; ++j) {
      plain += rows[i][j] * x[j];
      transposed += rows[order[j]][i] * y[j];
    }
    EXPECT_NEAR(plain, i + 1, 1e-9);
    EXPECT_NEAR(transposed, i + 1, 1e-9);
  }
}

TEST(Lu, SolvesAndGivesDeterminantsAtEverySide) {
  static_for<kMaxSide>([](auto below) {
    constexpr int kSide = below + 1;
    for (int seed = 0; seed < 20; ++seed) {
      Random random(seed);
      Rows<kSide> rows{};
      for (int e = 0; e < kSide * kSide; ++e)
        rows[e / kSide][e % kSide] = static_cast<double>(random.below(7) - 3);
      const double exact = exact_determinant<kSide>(rows);
      const auto lu = factorised<kSide>(rows);
      EXPECT_NEAR(lu.determinant(), exact, 1e-7);
      if (exact == 0) continue;
      EXPECT_EQ(lu.info(), 0);
      EXPECT_NEAR(lu.sign() * std::exp(lu.log_abs_determinant()) / exact, 1, 1e-9);
      check_solutions<kSide>(rows, lu);
    }
  });
}

TEST(Lu, PivotsPastATinyEntry) {
  const Rows<2> rows{{{1e-20, 1}, {1, 1}}};
  const auto lu = factorised<2>(rows);
  EXPECT_EQ(lu.pivots[0], 1);
  check_solutions<2>(rows, lu);
}

TEST(Lu, NamesTheFirstZeroPivot) {
  EXPECT_EQ(factorised<3>({{{1, 2, 3}, {2, 4, 6}, {1, 0, 1}}}).info(), 3);
  const auto zeros = factorised<3>({});
  EXPECT_EQ(zeros.info(), 1);
  EXPECT_EQ(zeros.determinant(), 0);
  EXPECT_EQ(zeros.log_abs_determinant(), -INFINITY);
}

TEST(SolveSchedules, FitSharedMemoryForAnyNumberOfColumns) {
  for (int side = 1; side <= kMaxSide; ++side) {
    for (const int64_t columns : {1, 3, 8, 21, 64, 1000}) {
      Problem whole{.dtype = DType::kF64, .side = side, .columns = columns};
      whole.operands.fill({aligned_address(), 1, side});
      whole.batches.append({1 << 20, {}});
      int64_t covered = 0;
      for_each_part(whole, kRtx4090, [&](const Problem& part) {
        const Schedule schedule = choose(part, kRtx4090);
        EXPECT_LE(schedule.warps * schedule.warp_bytes, kRtx4090.shared_bytes);
        const Image& solution = schedule.images[kSolution];
        EXPECT_GE(schedule.images[kRight].bytes_from, kWarpSize * solution.pitch * 8);
        covered += part.batches.count() * part.columns;
      });
      EXPECT_EQ(covered, columns << 20);
    }
  }
}

}  // namespace
}  // namespace fastpw::solve
