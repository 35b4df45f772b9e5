// ATen's add, sub, mul, div and copy_, on the layouts for which it has no vector loads.
#include <ATen/OpMathType.h>
#include <ATen/ops/add.h>
#include <ATen/ops/copy.h>
#include <ATen/ops/div.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/sub.h>

#include "kernels/pointwise/ops.h"
#include "kernels/tuning/tuning.h"
#include "ops/pointwise/launch.h"
#include "patch/overrides.h"

namespace fastpw::patch {
namespace {

using pointwise::Arithmetic;
using pointwise::Problem;

bool is_number(const Tensor& tensor) {
  return tensor.is_cpu() && tensor.dim() == 0;
}

int64_t broadcast_elements(const Tensor& a, const Tensor& b) {
  const at::IntArrayRef left = a.sizes();
  const at::IntArrayRef right = b.sizes();
  const auto from_back = [](at::IntArrayRef sizes, size_t back) {
    return back < sizes.size() ? sizes[sizes.size() - 1 - back] : 1;
  };
  int64_t count = 1;
  for (size_t back = 0; back < std::max(left.size(), right.size()); ++back)
    count *= std::max(from_back(left, back), from_back(right, back));
  return count;
}

// Whether `other` lies in memory just as `dense` does, or takes no memory.
bool matches(const Tensor& dense, const Tensor& other, int64_t elements) {
  if (is_number(other)) return true;
  if (other.dtype() != dense.dtype()) return false;
  return other.is_contiguous() && dense.is_contiguous()
             ? other.numel() == elements && dense.numel() == elements
             : other.sizes() == dense.sizes() && other.strides() == dense.strides();
}

constexpr auto kScreen = [](const Tensor& a, const Tensor& b, const auto&...) {
  if (!a.is_cuda()) return Verdict::kVariant;
  // copy_ is seen for every kind of tensor.
  if (!ops::has_plain_sizes(a) || !ops::has_plain_sizes(b)) return Verdict::kTensorKind;
  const int64_t elements = broadcast_elements(a, b);
  if (elements <= ops::tuning_of(a.get_device()).arithmetic_min_elements) return Verdict::kSmall;
  return a.layout() == at::kStrided && b.layout() == at::kStrided &&
                 a.is_non_overlapping_and_dense() && matches(a, b, elements)
             ? Verdict::kRegular
             : Verdict::kTaken;
};

// Stock's index arithmetic hides behind the memory time of 8-byte elements. Its casts are no slower
// than ours, unless they only widen.
bool beats_stock(at::ScalarType type, std::initializer_list<Tensor> tensors) {
  bool widens = false;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined() || is_number(tensor) || tensor.scalar_type() == type) continue;
    if (at::isReducedFloatingType(type)) return false;
    widens = true;
  }
  return widens || c10::elementSize(type) < 8;
}

Outcome run(Tensor out, const Tensor& a, const Tensor& b, ops::PointwiseKernel kernel) {
  const at::ScalarType type = ops::result_type(a, b);
  if (!at::isFloatingType(type)) return Verdict::kTensorKind;
  if (!beats_stock(type, {out, a, b})) return Verdict::kRegular;
  ops::run_elementwise("arithmetic", type, {&out}, {a, b}, kernel);
  return out;
}

Outcome add_or_multiply(Tensor out, const Tensor& a, const Tensor& b, Arithmetic how) {
  if (is_number(b)) how.number = b.item().toDouble();
  return run(std::move(out), a, b, [&](Problem& problem, const Device& device) {
    return pointwise::arithmetic(problem, how, device);
  });
}

template <int kSign>
Outcome add(Tensor out, const Tensor& a, const Tensor& b, const Scalar& alpha) {
  // Stock has its own errors for these, and may round a scaled number.
  if (alpha.isBoolean() || alpha.isComplex() || (is_number(b) && alpha.toDouble() != 1) ||
      (kSign < 0 && (a.scalar_type() == at::kBool || b.scalar_type() == at::kBool)))
    return Verdict::kVariant;
  ops::checked_constant(alpha, at::toOpMathType(ops::result_type(a, b)));
  return add_or_multiply(std::move(out), a, b, {.adds = true, .scale = kSign * alpha.toDouble()});
}

Outcome multiply(Tensor out, const Tensor& a, const Tensor& b) {
  return add_or_multiply(std::move(out), a, b, {});
}

Outcome divide(Tensor out, const Tensor& a, const Tensor& b) {
  // Stock multiplies by a reciprocal, whose rounding is its own affair.
  if (is_number(b)) return Verdict::kVariant;
  return run(std::move(out), a, b, pointwise::divide);
}

Outcome copy(Tensor out, const Tensor& /*self*/, const Tensor& given, bool /*non_blocking*/) {
  if (out.device() != given.device()) return Verdict::kPassedDown;
  if (out.is_alias_of(given)) return Verdict::kOutput;
  // Otherwise TensorIterator would resize the output to fit.
  const Tensor source = given.sizes() == out.sizes() ? given : given.expand(out.sizes());
  const at::ScalarType type = out.scalar_type();
  // Our tiles beat stock on a transposition of any type.
  const bool transposes = out.is_contiguous() && source.dim() > 1 && source.stride(-1) > 1 &&
                          source.is_non_overlapping_and_dense() && source.dtype() == out.dtype();
  if (!transposes && !beats_stock(type, {source})) return Verdict::kRegular;
  if (type == source.scalar_type() && type != at::kBool) {
    ops::run_elementwise("copy", type, {&out}, {source}, pointwise::copy);
    return out;
  }
  if (!at::isFloatingType(type) || source.element_size() > out.element_size())
    return Verdict::kTensorKind;
  ops::run_elementwise("copy", type, {&out}, {source, Scalar(1)},
                       [](Problem& problem, const Device& device) {
                         return pointwise::arithmetic(problem, {}, device);
                       });
  return out;
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  spell<&add<1>, aten::add_Tensor, aten::add_out, aten::add__Tensor, kScreen>("arithmetic");
  spell<&add<-1>, aten::sub_Tensor, aten::sub_out, aten::sub__Tensor, kScreen>("arithmetic");
  spell<&multiply, aten::mul_Tensor, aten::mul_out, aten::mul__Tensor, kScreen>("arithmetic");
  spell<&divide, aten::div_Tensor, aten::div_out, aten::div__Tensor, kScreen>("arithmetic");
  spell<&copy, void, void, aten::copy_, kScreen>("copy",
                                                 {c10::DispatchKey::CompositeExplicitAutograd});
}

}  // namespace
}  // namespace fastpw::patch
