// One thread of the kernel for contiguous, aligned operands of one dtype.
#pragma once

#include "kernels/pointwise/functor.h"
#include "kernels/pointwise/plan.h"

namespace fastpw::pointwise {

template <typename F>
class Flat {
  using T = typename F::Element;
  static constexpr int kRun = run_length(Kernel::kFlat, sizeof(T), 1);
  static constexpr int kRuns = runs_per_thread(F::kInputs, 1);

 public:
  Flat(const F& functor, const Problem& problem, const Plan& plan)
      : functor_(functor), count_(plan.layout.count()) {
    for (int k = 0; k < F::kOperands; ++k) {
      data_[k] = static_cast<T*>(problem.operands[k].data);
      constant_[k] = problem.operands[k].constant;
      uniform_[k] = !data_[k] || plan.layout[0].stride[k] == 0;
    }
  }

  FASTPW_HD void operator()(uint32_t block, uint32_t thread) const {
    const uint32_t first = ((block * kThreads * kRuns) + thread) * kRun;
    Inputs<kRun> inputs[kRuns];
    FASTPW_UNROLL
    for (int r = 0; r < kRuns; ++r) {
      const uint32_t item = first + (r * kThreads * kRun);
      if (item + kRun <= count_) inputs[r] = load<kRun>(item);
    }
    FASTPW_UNROLL
    for (int r = 0; r < kRuns; ++r) {
      const uint32_t item = first + (r * kThreads * kRun);
      if (item + kRun <= count_) compute<kRun>(item, inputs[r]);
    }
    if (block == 0 && thread < count_ % kRun) {
      compute<1>(count_ - 1 - thread, load<1>(count_ - 1 - thread));
    }
  }

 private:
  template <int Run>
  using Inputs = Array<Bits<Run * sizeof(T)>, F::kInputs>;

  template <int Run>
  [[nodiscard]] FASTPW_HD Inputs<Run> load(uint32_t item) const {
    using Raw = Bits<Run * sizeof(T)>;
    Inputs<Run> inputs;
    FASTPW_UNROLL
    for (int i = 0; i < F::kInputs; ++i) {
      const int k = F::kOutputs + i;
      if (uniform_[k]) {
        const T value = data_[k] ? *data_[k] : constant_[k].template as<T>();
        Pack<T, Run> copies;
        FASTPW_UNROLL
        for (int j = 0; j < Run; ++j) copies[j] = value;
        inputs[i] = bit_cast<Raw>(copies);
      } else {
        inputs[i] = *reinterpret_cast<const Raw*>(data_[k] + item);
      }
    }
    return inputs;
  }

  template <int Run>
  FASTPW_HD void compute(uint32_t item, const Inputs<Run>& inputs) const {
    Pack<T, Run> outputs[F::kOutputs];
    FASTPW_UNROLL
    for (int j = 0; j < Run; ++j) {
      Array<Wide<T>, F::kInputs> values;
      FASTPW_UNROLL
      for (int i = 0; i < F::kInputs; ++i) values[i] = widen(bit_cast<Pack<T, Run>>(inputs[i])[j]);
      const auto results = apply(functor_, values);
      FASTPW_UNROLL
      for (int k = 0; k < F::kOutputs; ++k) outputs[k][j] = convert<T>(results[k]);
    }
    FASTPW_UNROLL
    for (int k = 0; k < F::kOutputs; ++k) {
      if (F::kOutputs == 1 || data_[k]) store_pack(data_[k] + item, outputs[k]);
    }
  }

  F functor_;
  uint32_t count_;
  T* data_[F::kOperands];
  Constant constant_[F::kOperands];
  bool uniform_[F::kOperands];
};

}  // namespace fastpw::pointwise
