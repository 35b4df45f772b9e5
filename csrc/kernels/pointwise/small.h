// One thread of the kernel for small problems: one item, with any strides.
//
// Their time is all latency, and much of that is spent fetching code. This kernel has the least.
#pragma once

#include "kernels/common/indexer.h"
#include "kernels/pointwise/functor.h"
#include "kernels/pointwise/plan.h"

namespace fastpw::pointwise {

template <typename F>
class Small {
  using T = typename F::Element;
  using Raw = Bits<sizeof(T)>;

 public:
  Small(const F& functor, const Problem& problem, const Plan& plan)
      : count_(plan.layout.count()), functor_(functor), indexer_(plan.layout) {
    for (int k = 0; k < F::kOperands; ++k) operands_[k] = problem.operands[k];
  }

  FASTPW_HD void operator()(uint32_t block, uint32_t thread) const {
    const uint32_t item = (block * kThreads) + thread;
    if (item >= count_) return;
    const auto place = indexer_(item);
    const auto element = [&](int k, int c) -> Raw& {
      return static_cast<Raw*>(operands_[k].data)[place[k] + (c * operands_[k].component_stride)];
    };

    Array<Array<typename F::Value, 1>, F::kInputs> values;
    FASTPW_UNROLL
    for (int e = 0; e < F::kInputs * F::kComponents; ++e) {
      const int i = e / F::kComponents;
      const int c = e % F::kComponents;
      const Operand& input = operands_[F::kOutputs + i];
      const Raw bits = input.data ? element(F::kOutputs + i, c) : input.constant.as<Raw>();
      F::component(values[i][0], c) = widen(bit_cast<T>(bits));
    }
    const auto results = apply(functor_, values);
    FASTPW_UNROLL
    for (int e = 0; e < F::kOutputs * F::kComponents; ++e) {
      const int k = e / F::kComponents;
      const int c = e % F::kComponents;
      if (F::kOutputs == 1 || operands_[k].data)
        element(k, c) = bit_cast<Raw>(convert<T>(F::component(results[k][0], c)));
    }
  }

 private:
  uint32_t count_;
  F functor_;
  Operand operands_[F::kOperands];
  Indexer<F::kOperands> indexer_;
};

}  // namespace fastpw::pointwise
