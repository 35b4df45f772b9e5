// Takes an op before autograd records it, in order to record a backward of our own.
#pragma once

#include "ops/support/gradients.h"
#include "patch/overrides.h"

namespace fastpw::patch {

template <typename Op, typename Schema>
struct AboveAutograd;

// Whatever watches the call gets stock's ops and stock's backward, so `Op::take` never meets a
// tracer, a mode, a transform or checkpointing. Its backward formula can: see is_watched().
template <typename Op, typename Result, typename... Args>
struct AboveAutograd<Op, Result(Args...)> {
  static Found<std::remove_reference_t<Result>> take(Args... args) {
    if (ops::is_in_dispatch_mode() || ops::any_tensor(ops::is_subclass, args...) ||
        !have_kernels(args...) || !Op::wants(args...))
      return Verdict::kPassedDown;
    if constexpr (requires { Op::take_with_tangents(args...); }) {
      if (ops::any_tensor(ops::has_tangent, args...)) return Op::take_with_tangents(args...);
    }
    if (!ops::are_ordinary(args...)) return Verdict::kPassedDown;
    // A checkpoint's second run must save what its first did, even if the patch has ended since.
    if (ops::needs_gradient(args...) && (ops::has_saved_tensor_hooks() || ops::is_below_autograd()))
      return Verdict::kPassedDown;
    return Op::take(args...);
  }
};

// Whether a backward formula has to keep to stock's ops.
template <typename... Args>
bool is_watched(const Args&... args) {
  return !ops::are_plain(args...);
}

// `key` is the one that ATen's own kernel has: Autograd, or CompositeImplicitAutograd. With
// `AtenOp`'s arguments, `Op` has:
//   wants                whether the call is one to take
//   take                 runs it, and records it on a Tape
//   take_with_tangents   optional, for forward mode: made of stock's differentiable ops alone
template <typename AtenOp, typename Op, auto kScreen = kNoScreen>
void spell_above_autograd(const char* group, c10::DispatchKey key) {
  Spelling<AtenOp, &AboveAutograd<Op, typename AtenOp::schema>::take, kScreen>::add(group, {key});
}

}  // namespace fastpw::patch
