// Autocast policies, matching those of the ATen ops that ours stand for.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <span>

#include "ops/support/torch_private/tensors.h"

namespace fastpw::ops {
namespace {

using at::autocast::CastPolicy;

// Boxed, so that one function serves every schema.
template <CastPolicy kPolicy, c10::DeviceType kDevice>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const WithoutDispatchKey guard(at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
  const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
  at::ScalarType type =
      kPolicy == CastPolicy::fp32 ? at::kFloat : at::autocast::get_autocast_dtype(kDevice);
  for (const c10::IValue& argument : arguments) {
    if (kPolicy == CastPolicy::promote && argument.isTensor()) {
      type = at::autocast::prioritize(type, argument.toTensor(), kDevice);
    }
  }
  for (c10::IValue& argument : arguments) {
    if (argument.isTensor())
      argument = at::autocast::cached_cast(type, argument.toTensor(), kDevice);
  }
  op.callBoxed(stack);
}

template <CastPolicy kPolicy, c10::DeviceType kDevice>
void follow(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    library.impl(name,
                 torch::CppFunction::makeFromBoxedFunction<&cast_and_call<kPolicy, kDevice>>());
  }
}

TORCH_LIBRARY_IMPL(fastpw, AutocastCUDA, m) {
  follow<CastPolicy::fp32, at::kCUDA>(m, {"pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar"});
  follow<CastPolicy::promote, at::kCUDA>(m, {"cross"});
  // normalize runs in float32.
  follow<CastPolicy::fp32, at::kCUDA>(m, {"unit_cross"});
  follow<CastPolicy::lower_precision_fp, at::kCUDA>(m, {"matvec", "matmul", "addmv"});
}

// On the CPU the other ops are ATen's, which autocast reaches by itself.
TORCH_LIBRARY_IMPL(fastpw, AutocastCPU, m) {
  follow<CastPolicy::lower_precision_fp, at::kCPU>(m, {"matvec", "matmul"});
}

}  // namespace
}  // namespace fastpw::ops
