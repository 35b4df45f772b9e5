#include "ops/support/torch_private/tensors.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/cuda/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_linalg_check_errors.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <algorithm>
#include <array>

namespace fastpw::ops {

Tensor empty(at::IntArrayRef sizes, at::ScalarType type) {
  return at::detail::empty_cuda(sizes, type, at::Device(at::kCUDA), std::nullopt);
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type) {
  return at::detail::empty_strided_cuda(sizes, strides, type, at::Device(at::kCUDA));
}

bool resize_output(const Tensor& out, c10::SymIntArrayRef sizes) {
  return at::native::resize_output_symint(out, sizes);
}

bool resize_output(const Tensor& out, at::IntArrayRef sizes) {
  return at::native::resize_output(out, sizes);
}

void check_not_singular(const Tensor& info, const char* function, bool is_one_matrix) {
  at::_linalg_check_errors(info, function, is_one_matrix);
}

bool is_transformed(const Tensor& tensor) {
  return tensor.key_set().has_any(at::kFunctorchWrappedTensors |
                                  c10::DispatchKeySet(c10::DispatchKey::Batched));
}

bool is_in_dispatch_mode() {
  return c10::impl::dispatch_mode_enabled();
}

bool is_being_traced() {
  using Key = c10::impl::TorchDispatchModeKey;
  return is_in_dispatch_mode() &&
         std::ranges::any_of(std::array{Key::FAKE, Key::PROXY, Key::FUNCTIONAL}, [](Key key) {
           return c10::impl::TorchDispatchModeTLS::get_mode(key).has_value();
         });
}

bool is_below_autograd() {
  return c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

bool has_saved_tensor_hooks() {
  return !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
}

}  // namespace fastpw::ops
