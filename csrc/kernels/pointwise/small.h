// One thread of the kernel for small problems: a few items a block apart, with any strides.
//
// Much of their time is latency, and much of that is spent fetching code. This kernel has the
// least. It also serves large broadcasts along short rows, where the cost is in finding offsets: a
// thread then takes its items again at equal distances along the slowest dimension.
#pragma once

#include "kernels/common/indexer.h"
#include "kernels/pointwise/functor.h"
#include "kernels/pointwise/schedule.h"

namespace fastpw::pointwise {

template <typename F>
class Small {
  using T = typename F::Element;
  using Raw = Bits<sizeof(T)>;
  static constexpr int kItems = run_length(Kernel::kSmall, sizeof(T), F::kComponents);

 public:
  Small(const F& functor, const Problem& problem, const Schedule& schedule)
      : count_(schedule.layout.count()),
        total_(problem.layout.count()),
        functor_(functor),
        indexer_(schedule.layout) {
    for (int k = 0; k < F::kOperands; ++k) {
      operands_[k] = problem.operands[k];
      repeat_stride_[k] = schedule.repeat_stride[k];
    }
  }

  FASTPW_HD void operator()(uint32_t block, uint32_t thread) const {
    const uint32_t first = (block * kThreads * kItems) + thread;
    if (first >= count_) return;
    Array<uint32_t, kItems> items;
    FASTPW_UNROLL
    for (int j = 0; j < kItems; ++j) items[j] = lesser(first + (j * kThreads), count_ - 1);
    auto places = indexer_.offsets(items);
    FASTPW_NO_UNROLL
    for (uint32_t left = total_;; left -= count_) {
      compute(places, first, lesser(left, count_));
      if (left <= count_ + first) return;
      FASTPW_UNROLL
      for (int e = 0; e < kItems * F::kOperands; ++e) {
        // Items past the end stay where they were.
        const int j = e % kItems;
        if (items[j] < left - count_) places[j][e / kItems] += repeat_stride_[e / kItems];
      }
    }
  }

 private:
  FASTPW_HD void compute(const Array<Array<uint32_t, F::kOperands>, kItems>& places, uint32_t first,
                         uint32_t end) const {
    const auto element = [&](int j, int k, int c) -> Raw& {
      return static_cast<Raw*>(
          operands_[k].data)[places[j][k] + (c * operands_[k].component_stride)];
    };
    Array<Array<typename F::Value, kItems>, F::kInputs> values;
    FASTPW_UNROLL
    for (int e = 0; e < F::kInputs * F::kComponents * kItems; ++e) {
      const int j = e % kItems;
      const int i = e / kItems / F::kComponents;
      const int c = e / kItems % F::kComponents;
      const Operand& input = operands_[F::kOutputs + i];
      const Raw bits = input.data ? element(j, F::kOutputs + i, c) : input.constant.as<Raw>();
      F::component(values[i][j], c) = widen(bit_cast<T>(bits));
    }
    const auto results = apply(functor_, values);
    FASTPW_UNROLL
    for (int e = 0; e < F::kOutputs * F::kComponents * kItems; ++e) {
      const int j = e % kItems;
      const int k = e / kItems / F::kComponents;
      const int c = e / kItems % F::kComponents;
      if ((F::kOutputs == 1 || operands_[k].data) && first + (j * kThreads) < end)
        element(j, k, c) = bit_cast<Raw>(convert<T>(F::component(results[k][j], c)));
    }
  }

  uint32_t count_;  // Of one repeat.
  uint32_t total_;
  uint32_t repeat_stride_[F::kOperands];
  F functor_;
  Operand operands_[F::kOperands];
  Indexer<F::kOperands> indexer_;
};

}  // namespace fastpw::pointwise
