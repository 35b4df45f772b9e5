// Runs the pointwise kernels' own threads on the host. The sanitizers that the tests are built with
// catch any access that is misaligned or outside an operand.
#include <gtest/gtest.h>

#include <set>
#include <string>

#include "kernels/pointwise/engine.h"
#include "kernels/pointwise/functors/cross.h"
#include "support.h"

namespace fastpw::pointwise {
namespace {

template <typename T>
struct SumAndDifference : Functor<T, 2, 2> {
  Array<Wide<T>, 2> operator()(Wide<T> a, Wide<T> b) const { return {a + (3 * b), (2 * a) + b}; }
};

class Buffer {
 public:
  Buffer(DType dtype, int64_t offset, int64_t span, Random& random)
      : dtype_(dtype), offset_(offset), bytes_((offset + span) * size_of(dtype)) {
    for (int64_t i = -offset; i < span; ++i) set(i, static_cast<double>(random.below(8)));
  }

  void* data() { return advance<void>(bytes_.data(), offset_, dtype_); }

  double get(int64_t i) {
    return visit_number(
        dtype_, [&]<typename T>(Type<T>) { return convert<double>(static_cast<T*>(data())[i]); });
  }

  void set(int64_t i, double value) {
    visit_number(dtype_,
                 [&]<typename T>(Type<T>) { static_cast<T*>(data())[i] = convert<T>(value); });
  }

  bool operator==(const Buffer&) const = default;

 private:
  DType dtype_;
  int64_t offset_;
  std::vector<char> bytes_;
};

// Draws a layout and buffers for `F`. The last of `sizes` is the components'.
template <typename F>
Problem draw(DType dtype, std::vector<Buffer>& buffers, Random& random) {
  std::vector<int64_t> sizes(1 + random.below(3));
  for (auto& size : sizes) size = random.pick({1, 2, 3, 5, 8, 16, 37, 40});
  if (sizes.size() < 3) sizes[0] = random.pick({1, 3, 64, 100, 257});
  const size_t component_dim = random.one_in(2) ? 0 : sizes.size();
  sizes.insert(sizes.begin() + static_cast<int64_t>(component_dim), F::kComponents);

  Problem problem{
      .dtype = dtype, .outputs = F::kOutputs, .inputs = F::kInputs, .components = F::kComponents};
  std::vector<Dim<kMaxOperands>> dims(sizes.size());
  for (int k = 0; k < F::kOperands; ++k) {
    const auto strides = random.strides(sizes, k >= F::kOutputs);
    int64_t span = 1;
    for (size_t d = 0; d < sizes.size(); ++d) {
      dims[d].size = d == component_dim ? 1 : sizes[d];
      dims[d].stride.at(k) = strides[d];
      span += (sizes[d] - 1) * strides[d];
    }
    // Any integer may feed a float, and any float receive an integer.
    const bool converts = F::kComponents == 1 && random.one_in(6);
    const bool floating = is_floating(dtype) ? k < F::kOutputs || random.one_in(2)
                                             : k < F::kOutputs && random.one_in(2);
    const DType own =
        converts ? static_cast<DType>(floating ? 6 + random.below(4) : 1 + random.below(5)) : dtype;
    Buffer& buffer =
        buffers.emplace_back(own, random.one_in(4) ? random.below(8) : 0, span, random);
    problem.operands.at(k) = {
        .data = buffer.data(), .component_stride = strides[component_dim], .dtype = own};
  }
  for (const auto& dim : dims) problem.layout.append(dim);
  problem.layout.sort_by([](const auto& dim) { return dim.stride[0]; });
  problem.layout.coalesce();
  return problem;
}

// Compares whole buffers, so that a write beside the view fails too. Returns the kernels that ran.
template <typename F, typename Expect>
std::set<std::string> check_random_layouts(DType dtype, Expect expect) {
  std::set<std::string> kernels;
  for (int seed = 0; seed < 800; ++seed) {
    Random random(seed);
    std::vector<Buffer> buffers;
    const Problem problem = draw<F>(dtype, buffers, random);
    std::vector<Buffer> expected = buffers;
    for (int64_t item = 0; item < problem.layout.count(); ++item) {
      const auto offsets = naive_offsets(problem.layout, item);
      const auto at = [&](int k, int c) {
        return offsets.at(k) + (c * problem.operands.at(k).component_stride);
      };
      expect([&](int k, int c) { return expected[k].get(at(k, c)); },
             [&](int k, int c, double value) { expected[k].set(at(k, c), value); });
    }
    // Without multiprocessors, no problem counts as small.
    const char* kernel = run(F{}, problem, seed % 8 == 0 ? kGpus.at(seed % 3) : Device{});
    kernels.insert(kernel);
    EXPECT_TRUE(buffers == expected) << kernel << ", seed " << seed;
  }
  return kernels;
}

template <typename T>
void check_scalars(DType dtype) {
  const auto kernels = check_random_layouts<SumAndDifference<T>>(dtype, [](auto get, auto set) {
    set(0, 0, get(2, 0) + (3 * get(3, 0)));
    set(1, 0, (2 * get(2, 0)) + get(3, 0));
  });
  EXPECT_EQ(kernels.size(), 7) << "every kernel should have run";
}

template <typename T>
void check_vectors(DType dtype) {
  check_random_layouts<Cross<T>>(dtype, [](auto get, auto set) {
    for (int c = 0; c < 3; ++c) {
      set(0, c,
          (get(1, (c + 1) % 3) * get(2, (c + 2) % 3)) -
              (get(1, (c + 2) % 3) * get(2, (c + 1) % 3)));
    }
  });
}

TEST(Engine, Int8) {
  check_scalars<int8_t>(DType::kI8);
}
TEST(Engine, BFloat16) {
  check_scalars<BFloat16>(DType::kBF16);
}
TEST(Engine, Float32) {
  check_scalars<float>(DType::kF32);
}
TEST(Engine, Int64) {
  check_scalars<int64_t>(DType::kI64);
}
TEST(Engine, HalfVectors) {
  check_vectors<Half>(DType::kF16);
}
TEST(Engine, Float64Vectors) {
  check_vectors<double>(DType::kF64);
}

TEST(Choice, ShortBroadcastRowsAreGatheredUnlessTheProblemIsSmall) {
  const auto schedule_for = [](int64_t rows) {
    Problem problem{.dtype = DType::kF16,
                    .inputs = 2,
                    .layout = layout_of<kMaxOperands>({{3, {1, 1, 1}}, {rows, {3, 3, 0}}})};
    for (int k = 0; k < 3; ++k)
      problem.operands.at(k) = {.data = aligned_address(), .dtype = DType::kF16};
    return choose(problem, kH100);
  };
  EXPECT_EQ(schedule_for(1000).kernel, Kernel::kSmall);
  EXPECT_EQ(schedule_for(1 << 24).kernel, Kernel::kAligned);
  EXPECT_EQ(schedule_for(1 << 24).gathered, 0b100);
}

TEST(Choice, AMisalignedOutputGetsAShortFirstRun) {
  Problem problem{
      .dtype = DType::kF16, .inputs = 1, .layout = layout_of<kMaxOperands>({{1000, {1, 1}}})};
  problem.operands[0] = problem.operands[1] = {.data = aligned_address(6), .dtype = DType::kF16};
  const Schedule schedule = choose(problem, Device{});
  EXPECT_EQ(schedule.walk, Walk::kRuns);
  EXPECT_EQ(schedule.lead, 3);
}

}  // namespace
}  // namespace fastpw::pointwise
