// This folder is the one place that uses parts of torch which are not its public API, and so the
// first to check against a new version. This file has those about tensors and the thread's modes.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/TypeProperties.h>

#include <optional>

namespace fastpw::ops {

using at::Scalar;
using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

// Scopes in which ops skip these dispatch keys.
using BelowAutograd = at::AutoDispatchBelowAutograd;
using BelowVersionCounter = at::AutoDispatchBelowADInplaceOrView;
using WithoutDispatchKey = c10::impl::ExcludeDispatchKeyGuard;

// A contiguous tensor on the current device, straight from the allocator.
Tensor empty(at::IntArrayRef sizes, at::ScalarType type);
Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type);

// As `out=` does it, with ATen's warning. Returns whether the sizes changed.
bool resize_output(const Tensor& out, c10::SymIntArrayRef sizes);
bool resize_output(const Tensor& out, at::IntArrayRef sizes);

inline void bump_version(const Tensor& tensor) {
  tensor.unsafeGetTensorImpl()->bump_version();
}

inline bool has_tangent(const Tensor& tensor) {
  return tensor._fw_grad(0).defined();
}

// Waits for the GPU, and raises as torch.linalg does if any of LAPACK's codes is not 0.
void check_not_singular(const Tensor& info, const char* function, bool is_one_matrix);

// Whether its sizes are numbers, which a nested tensor's or a tracer's need not be.
inline bool has_plain_sizes(const Tensor& tensor) {
  return !tensor.key_set().has(c10::DispatchKey::Python) && !tensor.is_nested();
}

// Zeros that have no memory.
inline bool is_lazy_zeros(const Tensor& tensor) {
  return tensor._is_zerotensor();
}

// Named tensors are gone from newer versions of torch.
bool has_names(const auto& tensor) {
  if constexpr (requires { tensor.has_names(); }) return tensor.has_names();
  return false;
}

// Wrapped by vmap, grad or functionalize.
bool is_transformed(const Tensor& tensor);

// Whether any TorchDispatchMode is active, and whether one of a tracer's is.
bool is_in_dispatch_mode();
bool is_being_traced();

bool is_below_autograd();

// As under checkpointing, which runs the forward again and expects the same tensors to be saved.
bool has_saved_tensor_hooks();

// ATen's type promotion, without a trip through the dispatcher.
template <typename A, typename B>
at::ScalarType result_type(const A& a, const B& b) {
  using at::native::update_result_type_state;
  return at::native::result_type(update_result_type_state(b, update_result_type_state(a, {})));
}

}  // namespace fastpw::ops
