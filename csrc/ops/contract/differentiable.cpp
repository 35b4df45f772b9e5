#include "ops/contract/differentiable.h"

#include <ATen/ops/einsum.h>
#include <c10/util/strides.h>

#include <string>

#include "ops/indexing/differentiable.h"
#include "ops/support/errors.h"
#include "ops/support/gradients.h"
#include "ops/support/registration.h"
#include "ops/support/sizes.h"

namespace fastpw::ops {
namespace {

using c10::DispatchKey;
using c10::SymDimVector;
using c10::SymInt;

Tensor call_primitive(const Product& p) {
  using Optional = const OptionalTensor&;
  static const auto op =
      find_op<Tensor(const Tensor&, const Tensor&, at::IntArrayRef, Optional, Optional, Optional,
                     double, double, bool, bool)>("fastpw::_contract");
  return op.call(p.a.values, p.b.values, p.dims, if_defined(p.a.index), if_defined(p.b.index),
                 if_defined(p.bias), p.beta, p.alpha, p.allow_tf32, p.may_copy);
}

// The sizes of a * b.
SymDimVector product_sizes(const Factor& a, const Factor& b) {
  SymDimVector sizes(std::max(a.dim(), b.dim()));
  for (int64_t back = 0; back < std::ssize(sizes); ++back) {
    const SymInt left = a.size_from_back(back);
    const SymInt right = b.size_from_back(back);
    TORCH_CHECK(is_one(left) || is_one(right) || left.sym_eq(right).expect_true(__FILE__, __LINE__),
                "batch sizes ", left, " and ", right, " do not broadcast");
    sizes[sizes.size() - 1 - back] = is_one(left) ? right : left;
  }
  return sizes;
}

void check_factor(const Tensor& first, const Factor& factor) {
  check_same_kind(first, factor.values, "the second factor");
  if (!factor.index.defined()) return;
  check_same_device(first, factor.index, "index");
  const at::ScalarType type = factor.index.scalar_type();
  TORCH_CHECK_INDEX(type == at::kLong || type == at::kInt,
                    "Expected dtype int32/int64 for index but got: ", type);
  TORCH_CHECK_INDEX(factor.values.dim() > 0, "a tensor of no dimensions cannot be indexed");
}

// (a * b).sum(dims), as far as possible without storing a * b.
Tensor einsum_of(const Tensor& a, const Tensor& b, const Product& product) {
  const int64_t rank = std::max(a.dim(), b.dim());
  // The vmap behind is_grads_batched has no rule for einsum.
  const auto is_batched = [](const Tensor& tensor) {
    return tensor.key_set().has(DispatchKey::Batched);
  };
  if (product.dims.empty()) return a * b;
  if (rank > 26 || any_tensor(is_batched, a, b)) return (a * b).sum(product.dims);
  std::string all;
  std::string kept;
  for (int64_t d = 0; d < rank; ++d) {
    all += static_cast<char>('a' + d);
    if (!product.sums(d)) kept += all.back();
  }
  return at::einsum(all.substr(rank - a.dim()) + "," + all.substr(rank - b.dim()) + "->" + kept,
                    {a, b});
}

Tensor with_aten(const Product& product) {
  const SymDimVector sizes = check_product(product);
  const auto gathered = [](const Factor& f) {
    return f.index.defined() ? f.values.index(c10::List<OptionalTensor>({f.index})) : f.values;
  };
  Tensor result = product.alpha == 0 ? product.a.values.new_zeros_symint(sizes)
                                     : einsum_of(gathered(product.a), gathered(product.b), product);
  if (product.alpha != 0 && product.alpha != 1) result = result * product.alpha;
  if (product.bias.defined() && product.beta != 0)
    result = result + (product.beta == 1 ? product.bias : product.bias * product.beta);
  return result.contiguous();
}

Tensor on_aten(const Product& product) {
  const WithoutDispatchKey guard(c10::autocast_dispatch_keyset);
  const Tensor result = with_aten(product);
  // The last step may have left other strides in dimensions of size 1.
  return result.as_strided(result.sizes(), c10::contiguous_strides(result.sizes()));
}

Tensor on_meta(const Product& product) {
  return product.a.values.new_empty_symint(check_product(product));
}

// Whether an index changes along dimension `back`, counted from the last.
bool is_indexed_along(const Factor& factor, int64_t back) {
  return factor.index.defined() && back >= factor.values.dim() - 1 &&
         factor.size_from_back(back) != 1;
}

// The gradient of values[index]: each entry's product is added to the row that it read.
Tensor indexed_gradient(const Tensor& gradient, const Factor& other, const Tensor& index,
                        c10::SymIntArrayRef sizes) {
  const SymDimVector all = product_sizes({gradient}, other);
  const int64_t batch_rank = std::ssize(all) - (std::ssize(sizes) - 1);
  const c10::SymIntArrayRef batch = c10::SymIntArrayRef(all).slice(0, batch_rank);
  SymInt entries = 1;
  for (const SymInt& size : batch) entries *= size;

  // Makes the batch one dimension. Only what is small beside the product is ever copied.
  const auto by_entry = [&](Tensor tensor, int64_t rank) {
    while (tensor.dim() < rank) tensor = tensor.unsqueeze(0);
    SymDimVector shape(batch);
    shape.append(tensor.sym_sizes().begin() + batch_rank, tensor.sym_sizes().end());
    tensor = tensor.expand_symint(shape);
    shape.erase(shape.begin(), shape.begin() + batch_rank);
    shape.insert(shape.begin(), entries);
    return tensor.reshape_symint(shape);
  };
  const bool gathers = other.index.defined();
  TORCH_CHECK(!gathers || other.values.dim() == std::ssize(sizes),
              "two indexed factors must have one rank");
  const Tensor source = gathers ? other.values : by_entry(other.values, std::ssize(all));
  SymDimVector shape{source.sym_size(0)};
  for (int64_t d = 1; d < std::ssize(sizes); ++d)
    shape.push_back(is_one(sizes[d]) ? all[batch_rank + d - 1] : sizes[d]);
  const Terms terms{gathers ? OptionalTensor(by_entry(other.index, batch_rank)) : std::nullopt,
                    by_entry(gradient, std::ssize(all))};
  const Tensor rows = by_entry(index, batch_rank);
  return index_sum(source.expand_symint(shape), {0, rows, true}, sizes[0], terms);
}

Tensors backward(const Tensors& gradients, const Saved& saved, Wanted wanted) {
  const auto sizes = cut_after(saved.options[0].toInt(), saved.sizes);
  const double alpha = saved.options[2].toDouble();
  const double beta = saved.options[3].toDouble();
  Tensor spread = gradients[0];
  for (const int64_t d : saved.options[1].toDimVector()) spread = spread.unsqueeze(d);
  Tensors result(3);
  for (const int f : {0, 1}) {
    if (!wanted.at(f)) continue;
    const Factor other{saved.tensors[1 - f], saved.tensors[3 - f]};
    const Tensor& index = saved.tensors[2 + f];
    const Product product{.a = other,
                          .b = {spread},
                          .alpha = alpha,
                          .allow_tf32 = saved.options[4].toBool(),
                          .may_copy = saved.options[5].toBool()};
    result[f] = index.defined() ? indexed_gradient(alpha == 1 ? spread : spread * alpha, other,
                                                   index, sizes.at(f))
                                : contract_to(product, sizes.at(f));
  }
  if (wanted[2]) result[2] = beta == 1 ? gradients[0] : gradients[0] * beta;
  return result;
}

Tensor on_autograd(const Product& product) {
  const auto call = [&] {
    const BelowVersionCounter guard;
    return call_primitive(product);
  };
  const Tensor& a = product.a.values;
  const Tensor& b = product.b.values;
  if (any_tensor(has_tangent, a, b, product.bias)) return with_aten(product);
  if (!needs_gradient(a, b, product.bias)) return call();
  Saved saved{{saved_for(b, a), saved_for(a, b), product.a.index, product.b.index},
              sizes_of_both(a, b),
              {a.dim(), at::IntArrayRef(product.dims), product.alpha, product.beta,
               product.allow_tf32, product.may_copy}};
  return Tape("FastpwMatvecBackward", backward, {a, b, product.bias}, std::move(saved))
      .attach(call());
}

// Gives a kernel the schema's signature.
template <auto* kKernel>
Tensor unpacked(const Tensor& a, const Tensor& b, at::IntArrayRef dims,
                const OptionalTensor& a_index, const OptionalTensor& b_index,
                const OptionalTensor& bias, double beta, double alpha, bool allow_tf32,
                bool may_copy) {
  return kKernel({{a, or_undefined(a_index)},
                  {b, or_undefined(b_index)},
                  at::DimVector(dims),
                  or_undefined(bias),
                  beta,
                  alpha,
                  allow_tf32,
                  may_copy});
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  register_kernel<&unpacked<&on_autograd>>(m, "_contract", DispatchKey::Autograd);
  register_kernel<&unpacked<&contract_on_cuda>>(m, "_contract", DispatchKey::CUDA);
  register_kernel<&unpacked<&on_aten>>(m, "_contract", DispatchKey::CPU);
  register_kernel<&unpacked<&on_meta>>(m, "_contract", DispatchKey::Meta);
}

}  // namespace

SymDimVector check_product(const Product& product) {
  check_factor(product.a.values, product.a);
  check_factor(product.a.values, product.b);
  const SymDimVector all = product_sizes(product.a, product.b);
  SymDimVector sizes;
  for (int64_t d = 0; d < std::ssize(all); ++d) {
    if (!product.sums(d)) sizes.push_back(all[d]);
  }
  TORCH_CHECK(sizes.size() + product.dims.size() == all.size(), "cannot sum over ",
              at::IntArrayRef(product.dims));
  if (product.bias.defined()) {
    check_same_kind(product.a.values, product.bias, "bias");
    TORCH_CHECK(broadcasts_to(product.bias, sizes), "bias of size ", product.bias.sym_sizes(),
                " does not broadcast to the result's size ", c10::SymIntArrayRef(sizes));
  }
  return sizes;
}

Tensor contract_on_cuda(const Product& product) {
  const SymDimVector sizes = check_product(product);
  const Tensor& first = product.a.values;
  TORCH_CHECK_NOT_IMPLEMENTED(first.is_floating_point(), "not implemented for '",
                              first.scalar_type(), "'");

  // The kernels look an index up once per output, so a sum along one is a second step.
  const int64_t last = std::max(product.a.dim(), product.b.dim()) - 1;
  for (const int64_t* d = product.dims.begin(); d != product.dims.end(); ++d) {
    if (!is_indexed_along(product.a, last - *d) && !is_indexed_along(product.b, last - *d))
      continue;
    TORCH_CHECK(!product.bias.defined(), "a sum along an index takes no bias");
    Product partial = product;
    const int64_t position = d - product.dims.begin();
    partial.dims.erase(partial.dims.begin() + position);
    return contract_on_cuda(partial).sum(*d - position);
  }
  const c10::DeviceGuard guard(first.device());
  Tensor out = empty(C10_AS_INTARRAYREF_SLOW(sizes), first.scalar_type());
  if (product.may_copy && !beats_einsum(out, product)) {
    out.reset();
    return on_aten(product);
  }
  multiply(out, product);
  return out;
}

Tensor sum_products(const Product& p) {
  return suit_primitives(p.a.values, p.a.index, p.b.values, p.b.index, p.bias) ? call_primitive(p)
                                                                               : with_aten(p);
}

Tensor contract_to(Product product, c10::SymIntArrayRef sizes) {
  const SymDimVector all = product_sizes(product.a, product.b);
  const int64_t extra = std::ssize(all) - std::ssize(sizes);
  SymDimVector reached;
  for (int64_t d = 0; d < std::ssize(all); ++d) {
    const bool summed = d < extra || is_one(sizes[d - extra]);
    if (summed) product.dims.push_back(d);
    if (d >= extra) reached.push_back(summed ? 1 : all[d]);
  }
  return sum_products(product).view_symint(reached).expand_symint(sizes);
}

}  // namespace fastpw::ops
