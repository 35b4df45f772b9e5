// What the engine asks of a functor.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/common/dtype.h"
#include "kernels/common/numeric.h"

namespace fastpw::pointwise {

// A functor derives from this. Its operator() takes `Inputs` Values and returns one, or an Array
// of `Outputs` of them. The engine widens on the way in and rounds once on the way out.
template <typename T, int Inputs, int Outputs = 1, int Components = 1>
struct Functor {
  using Element = T;
  using Value = std::conditional_t<Components == 1, Wide<T>, Array<Wide<T>, Components>>;
  static constexpr int kInputs = Inputs;
  static constexpr int kOutputs = Outputs;
  static constexpr int kOperands = Inputs + Outputs;
  static constexpr int kComponents = Components;
};

template <typename F, int... K>
FASTPW_HD Array<typename F::Value, F::kOutputs> apply(
    const F& functor, const Array<typename F::Value, F::kInputs>& inputs,
    std::integer_sequence<int, K...> /*positions*/) {
  if constexpr (F::kOutputs == 1) {
    return {{functor(inputs[K]...)}};
  } else {
    return functor(inputs[K]...);
  }
}

template <typename F>
FASTPW_HD auto apply(const F& functor, const Array<typename F::Value, F::kInputs>& inputs) {
  return apply(functor, inputs, std::make_integer_sequence<int, F::kInputs>{});
}

// Calls `body(std::integral_constant<int, i>{})` for each i below N.
template <int N, typename Body>
FASTPW_HD void static_for(Body&& body) {
  if constexpr (N > 0) {
    static_for<N - 1>(body);
    body(std::integral_constant<int, N - 1>{});
  }
}

}  // namespace fastpw::pointwise
