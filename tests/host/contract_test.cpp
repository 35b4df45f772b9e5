// Checks that each schedule names exactly the products of its problem, and aligns its vectors.
#include <gtest/gtest.h>

#include <array>
#include <set>
#include <string>

#include "kernels/contract/schedule.h"
#include "support.h"

namespace fastpw::contract {
namespace {

using Products = std::vector<std::array<int64_t, 3>>;  // Offsets in out, a and b.

void add_sum(Products& products, const Offsets<kOperands>& at, const Layout<2>& summed) {
  for (int64_t k = 0; k < summed.count(); ++k) {
    const auto step = naive_offsets(summed, k);
    products.push_back({at[kOut], at[kA] + step[kA], at[kB] + step[kB]});
  }
}

Products products_of(const Layout<kOperands>& outputs, const Layout<2>& summed) {
  Products products;
  for (int64_t i = 0; i < outputs.count(); ++i)
    add_sum(products, naive_offsets(outputs, i), summed);
  return products;
}

Products products_of(const Problem& problem, const Direct& schedule) {
  const StepShape shape = shape_of(schedule.step, size_of(problem.dtype));
  const bool by_column = is_by_column(schedule.step);
  const bool peeled = is_peeled(schedule.step);
  EXPECT_EQ(schedule.sharing.slots * schedule.sharing.sum, kThreads);
  EXPECT_LE(schedule.slots.rank(), kLaunchRank);
  EXPECT_LT(schedule.steps.count() * shape.depth - problem.summed.count(), shape.depth);
  EXPECT_GE(schedule.steps.count() * shape.depth, problem.summed.count());
  Products products;
  for (int64_t slot = 0; slot < schedule.slots.count(); ++slot) {
    const auto at = naive_offsets(schedule.slots, slot);
    for (int64_t output = 0; output < int64_t{shape.rows} * shape.columns; ++output) {
      const int64_t r = output % shape.rows;
      const int64_t column = output / shape.rows;
      const int64_t row = r * schedule.row_spacing;
      if (at[kRow] + row >= schedule.row.size || at[kColumn] + column >= schedule.column.size)
        continue;
      const int64_t row_offset = row * (by_column ? 1 : schedule.row.stride[kA]);
      EXPECT_EQ(row_offset % shape.depth, 0) << "a thread's rows are aligned alike";
      for (int64_t s = 0; s < problem.summed.count(); ++s) {
        const auto step = naive_offsets(schedule.steps, s / shape.depth);
        const int64_t j = s % shape.depth;
        const int64_t a = at[kA] + step[kA] + row_offset + j;
        const int64_t b =
            at[kB] + step[kB] + (column * schedule.b_stride) +
            (schedule.step == Step::kColumnPair ? r : j * (peeled ? schedule.b_stride : 1));
        if (!peeled && (by_column ? r == 0 : j == 0)) {
          EXPECT_EQ(a % (by_column ? shape.rows : shape.depth), 0);
          EXPECT_EQ(b % (schedule.step == Step::kColumnPair ? shape.rows : shape.depth), 0);
        }
        products.push_back(
            {at[kOut] + (row * schedule.row.stride[kOut]) + (column * schedule.column.stride[kOut]),
             schedule.swapped ? b : a, schedule.swapped ? a : b});
      }
    }
  }
  return products;
}

// `of_tile(items)` gives a tile's products, with the factors' offsets in shared memory.
Products staged_products(const Problem& problem, const Staged& schedule, auto of_tile) {
  const Offsets<kOut + 1>& room = schedule.shared_bytes;
  EXPECT_LE(room[kA] + room[kB] + room[kOut], 48 << 10);
  Products products;
  for (int64_t outer = 0; outer < schedule.outer.count(); ++outer) {
    for (int64_t first = 0; first < schedule.tiled.size; first += schedule.items) {
      const auto origin = naive_offsets(schedule.outer, outer);
      const auto in_memory = [&](int f, int64_t place) {
        f = schedule.b_is_a ? kA : f;
        EXPECT_LE(((place + 1) * size_of(problem.dtype)) + kVectorBytes, room.at(f));
        const auto& scattered = schedule.scattered.at(f);
        return origin.at(f) + (first * schedule.item_stride.at(f)) +
               (scattered ? naive_offsets(*scattered, place)[0] : place);
      };
      for (const auto& [out, a, b] :
           of_tile(std::min<int64_t>(schedule.items, schedule.tiled.size - first))) {
        products.push_back({origin[kOut] + (first * schedule.tiled.stride[kOut]) + out,
                            in_memory(kA, a), in_memory(kB, b)});
      }
    }
  }
  return products;
}

Products products_of(const Problem& problem, const Staged& schedule) {
  return staged_products(problem, schedule, [&](int64_t items) {
    Layout<kOperands> tile = schedule.inner;
    tile.append({items, schedule.tiled.stride});
    return products_of(tile, layout_of<2>({schedule.summed}));
  });
}

// Moves `at` to a thread's output `i` along `side`.
void step_along(const StagedTiles::Side& side, int64_t i, int element_bytes,
                Offsets<kOperands>& at) {
  for (const int k : {side.factor, kOut}) at.at(k) += i * side.spacing * side.dim.stride.at(k);
  if (side.vectors == Vectors::kAlongSum || (side.vectors == Vectors::kAlongOutputs && i == 0))
    EXPECT_EQ(at.at(side.factor) % tile_depth(element_bytes), 0);
}

Products products_of(const Problem& problem, const StagedTiles& schedule) {
  const Staged& stage = schedule.stage;
  return staged_products(problem, stage, [&](int64_t items) {
    const int64_t rows = schedule.rows_are_items ? items : schedule.rows.dim.size;
    const int64_t slots = schedule.rows_are_items ? schedule.slots.count()
                                                  : schedule.slots.count() / stage.items * items;
    Products products;
    for (int64_t output = 0; output < slots * kTileSide * kTileSide; ++output) {
      const int64_t i = output / kTileSide % kTileSide;
      const int64_t j = output % kTileSide;
      auto at = naive_offsets(schedule.slots, output / kTileSide / kTileSide);
      if (at[kRow] + (i * schedule.rows.spacing) >= rows ||
          at[kColumn] + (j * schedule.columns.spacing) >= schedule.columns.dim.size)
        continue;
      step_along(schedule.rows, i, size_of(problem.dtype), at);
      step_along(schedule.columns, j, size_of(problem.dtype), at);
      EXPECT_LT(at[kOut], items * stage.inner.count());
      EXPECT_TRUE(!schedule.stores_vectors || at[kOut] % kTileSide == j);
      add_sum(products, at, layout_of<2>({stage.summed}));
    }
    return products;
  });
}

Products products_of(const Problem& problem, const Outer& /*schedule*/) {
  return products_of(problem.outputs, {});
}

Products products_of(const Problem& /*problem*/, const Gemm& schedule) {
  Dim<kOperands> m{schedule.m, {}};
  Dim<kOperands> n{schedule.n, {}};
  Dim<2> k{schedule.k, {}};
  m.stride[kOut] = 1;
  n.stride[kOut] = schedule.out_leading;
  m.stride.at(schedule.left.factor) = schedule.left.transposed ? schedule.left.leading : 1;
  k.stride.at(schedule.left.factor) = schedule.left.transposed ? 1 : schedule.left.leading;
  k.stride.at(schedule.right.factor) = schedule.right.transposed ? schedule.right.leading : 1;
  n.stride.at(schedule.right.factor) = schedule.right.transposed ? 1 : schedule.right.leading;
  Layout<kOperands> outputs = schedule.batches;
  outputs.append(m);
  outputs.append(n);
  return products_of(outputs, layout_of<2>({k}));
}

// The first `summed` of `sizes` are summed over. The output is contiguous.
Problem problem_of(DType dtype, const std::vector<int64_t>& sizes, size_t summed,
                   const std::vector<int64_t>& a, const std::vector<int64_t>& b) {
  Problem problem{.dtype = dtype, .out = aligned_address()};
  problem.factors[kA].data = problem.factors[kB].data = aligned_address();
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (d < summed) {
      problem.summed.append({sizes[d], {a[d], b[d]}});
    } else {
      problem.outputs.append({sizes[d], {a[d], b[d], problem.outputs.count()}});
    }
  }
  problem.outputs.coalesce();
  problem.summed.coalesce();
  return problem;
}

std::string check(const Problem& problem, const Device& device = kH100) {
  const Schedule schedule = choose(problem, device);
  Products scheduled =
      std::visit([&](const auto& kind) { return products_of(problem, kind); }, schedule);
  Products wanted = products_of(problem.outputs, problem.summed);
  std::ranges::sort(scheduled);
  std::ranges::sort(wanted);
  EXPECT_TRUE(scheduled == wanted) << name_of(schedule);
  return name_of(schedule);
}

TEST(ContractSchedules, NameEachProductOnceOnRandomLayouts) {
  std::set<std::string> kernels;
  for (int seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    std::vector<int64_t> sizes(2 + random.below(3));
    for (auto& size : sizes)
      size = sizes.size() == 2 ? random.pick({1, 3, 8, 64, 136, 141})
                               : random.pick({1, 2, 3, 5, 8, 16});
    const auto dtype = static_cast<DType>(6 + random.below(4));
    const auto a = random.strides(sizes, true);
    kernels.insert(check(problem_of(dtype, sizes, random.below(3), a, random.strides(sizes, true)),
                         seed % 4 == 0 ? kGpus.at(seed % 3) : kTinyGpu));
  }
  EXPECT_GE(kernels.size(), 7);
}

TEST(ContractSchedules, TileSmallMatricesOfAnyLayout) {
  std::set<std::string> kernels;
  for (int seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const auto side = [&] { return random.pick({2, 3, 4, 6, 8, 12, 13}); };
    const std::vector<int64_t> sizes{side(), side(), random.one_in(4) ? 301 : side(),
                                     random.pick({1, 2, 37})};
    auto a = random.strides({sizes[0], sizes[2], sizes[3]}, false);
    auto b = random.strides({sizes[1], sizes[0], sizes[3]}, false);
    Device device = kTinyGpu;
    device.forced_kernel = seed % 3 == 0 ? "matvec.tiles" : "matvec.staged_tiles";
    kernels.insert(
        check(problem_of(static_cast<DType>(6 + random.below(4)), sizes, 1, {a[0], 0, a[1], a[2]},
                         {b[1], b[0], 0, random.one_in(3) ? 0 : b[2]}),
              device));
  }
  EXPECT_TRUE(kernels.contains("matvec.tiles") && kernels.contains("matvec.staged_tiles"));
}

TEST(ContractSchedules, StageOneCopyOfAFactorThatIsUsedTwice) {
  const Problem problem = problem_of(DType::kF32, {3, 3, 3, 999}, 1, {1, 0, 3, 9}, {1, 3, 0, 9});
  const auto tiles = schedule_staged_tiles(problem, kTinyGpu);
  EXPECT_TRUE(tiles && tiles->stage.b_is_a);
  check(problem, kTinyGpu);
}

TEST(ContractSchedules, ShareAColumnMajorMatrixAmongVectors) {
  EXPECT_EQ(check(problem_of(DType::kF32, {8, 520, 2}, 1, {520, 1, 0}, {1, 0, 8})),
            "matvec.columns");
}

TEST(ContractSchedules, PeelOddRowsWithinTheRankOfALaunch) {
  std::vector<int64_t> sizes{65, 40};
  std::vector<int64_t> a{1, 65};
  std::vector<int64_t> b{1, 0};
  while (sizes.size() <= kLaunchRank) {
    a.push_back((a.back() * sizes.back()) + 1);
    b.push_back(a.back());
    sizes.push_back(2);
  }
  const Problem problem = problem_of(DType::kF32, sizes, 1, a, b);
  ASSERT_EQ(problem.outputs.rank(), kLaunchRank);
  const Direct schedule = schedule_direct(problem, kTinyGpu);
  EXPECT_TRUE(is_peeled(schedule.step));
  EXPECT_EQ(products_of(problem, schedule).size(), problem.outputs.count() * 65);
}

TEST(ContractSchedules, HandGemmsToCublasInEitherLayout) {
  EXPECT_EQ(check(problem_of(DType::kBF16, {128, 512, 64}, 1, {1, 128, 0}, {64, 0, 1})),
            "matvec.cublas");
  EXPECT_EQ(check(problem_of(DType::kBF16, {128, 512, 64}, 1, {512, 1, 0}, {1, 0, 128})),
            "matvec.cublas");
}

TEST(ContractChoice, KeepsThinUnalignedProductsFromCublas) {
  const auto name_for = [](int64_t rows) {
    return name_of(choose(
        problem_of(DType::kBF16, {128, rows, 4, 64}, 1, {1, 128, 0, rows * 128}, {1, 0, 128, 512}),
        kH100));
  };
  EXPECT_STREQ(name_for(1520), "matvec.cublas");
  EXPECT_STREQ(name_for(1515), "matvec.rows");
}

TEST(ContractChoice, AForcedKernelTakesWhatItCan) {
  const Problem problem = problem_of(DType::kF32, {24, 16, 40}, 1, {1, 24, 0}, {1, 0, 24});
  for (const char* name : {"matvec.cublas", "matvec.staged", "matvec.rows", "matvec.dots"}) {
    Device device = kH100;
    device.forced_kernel = name;
    EXPECT_EQ(check(problem, device), name);
  }
}

TEST(ContractChoice, FollowsShape) {
  const auto schedule_for = [](int64_t batch, int64_t m, int64_t k) {
    return choose(problem_of(DType::kF32, {k, m, batch}, 1, {1, k, m * k}, {1, 0, k}), kH100);
  };
  EXPECT_STREQ(name_of(schedule_for(1 << 22, 3, 3)), "matvec.staged");
  EXPECT_EQ(std::get<Direct>(schedule_for(1, 16384, 16384)).workspace_bytes, 0);
  EXPECT_GT(std::get<Direct>(schedule_for(1, 16, 1 << 22)).sharing.splits, 1);
  EXPECT_STREQ(name_of(schedule_for(1, 8191, 8191)), "matvec.peeled");
  EXPECT_STREQ(name_of(schedule_for(1, 256, 256)), "matvec.dots");
  EXPECT_EQ(std::get<Direct>(schedule_for(1, 256, 2048)).sharing.splits, 1) << "not worth a launch";
}

}  // namespace
}  // namespace fastpw::contract
