// The operator schemas. Overloads that take tensors come first: when a Python argument does not
// match an overload, torch prints it into an error message, and printing a tensor synchronises.
#include <torch/library.h>

TORCH_LIBRARY(fastpw, m) {
  // Any strides will do, so inductor need not copy an input to give it the ones it had in eager.
  const auto define = [&](const char* schema) {
    m.def(schema, {at::Tag::pt2_compliant_tag, at::Tag::flexible_layout});
  };

  define("pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor");
  define("pow.Tensor_Tensor_out(Tensor self, Tensor exponent, *, Tensor(a!) out) -> Tensor(a!)");
  define("pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor");
  define("pow.Tensor_Scalar_out(Tensor self, Scalar exponent, *, Tensor(a!) out) -> Tensor(a!)");
  define("pow.Scalar(Scalar self, Tensor exponent) -> Tensor");
  define("pow.Scalar_out(Scalar self, Tensor exponent, *, Tensor(a!) out) -> Tensor(a!)");
  define("pow_.Tensor(Tensor(a!) self, Tensor exponent) -> Tensor(a!)");
  define("pow_.Scalar(Tensor(a!) self, Scalar exponent) -> Tensor(a!)");

  define("remainder.Tensor(Tensor self, Tensor other) -> Tensor");
  define("remainder.Tensor_out(Tensor self, Tensor other, *, Tensor(a!) out) -> Tensor(a!)");
  define("remainder.Scalar(Tensor self, Scalar other) -> Tensor");
  define("remainder.Scalar_out(Tensor self, Scalar other, *, Tensor(a!) out) -> Tensor(a!)");
  define("remainder.Scalar_Tensor(Scalar self, Tensor other) -> Tensor");
  define("remainder.Scalar_Tensor_out(Scalar self, Tensor other, *, Tensor(a!) out) -> Tensor(a!)");
  define("remainder_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)");
  define("remainder_.Scalar(Tensor(a!) self, Scalar other) -> Tensor(a!)");

  define("cross(Tensor a, Tensor b, int dim=-1) -> Tensor");
  define("cross.out(Tensor a, Tensor b, int dim=-1, *, Tensor(a!) out) -> Tensor(a!)");
  define("unit_cross(Tensor a, Tensor b, int dim=-1, float eps=1e-12) -> Tensor");

  define(
      "index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1, Tensor? "
      "plan=None) -> Tensor");
  define(
      "index_add.out(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1, Tensor? "
      "plan=None, Tensor(a!) out) -> Tensor(a!)");
  define(
      "index_add_(Tensor(a!) self, int dim, Tensor index, Tensor source, *, Scalar alpha=1, "
      "Tensor? plan=None) -> Tensor(a!)");
  define(
      "index_sum(Tensor source, int dim, Tensor index, SymInt size, *, Tensor? gather=None, "
      "Tensor? weight=None, bool mean=False, Tensor? plan=None, Tensor? gather_plan=None) -> "
      "Tensor");
  define(
      "aggregate(Tensor source, int dim, Tensor index, SymInt size, str reduce, *, Tensor? "
      "gather=None, Tensor? weight=None, float correction=0, Tensor? plan=None, Tensor? "
      "gather_plan=None) -> Tensor");
  define(
      "aggregate.several(Tensor source, int dim, Tensor index, SymInt size, str[] reduce, *, "
      "Tensor? gather=None, Tensor? weight=None, float correction=0, Tensor? plan=None, Tensor? "
      "gather_plan=None) -> Tensor[]");
  define(
      "index_softmax(Tensor source, int dim, Tensor index, SymInt size, *, Tensor? plan=None) -> "
      "Tensor");
  define("index_dot(Tensor a, Tensor b, Tensor a_index, Tensor b_index) -> Tensor");

  define("matvec(Tensor mat, Tensor vec, *, Tensor? bias=None, Tensor? index=None) -> Tensor");
  define("matmul(Tensor a, Tensor b, *, Tensor? bias=None) -> Tensor");
  define("addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) -> Tensor");
  define(
      "addmv.out(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1, Tensor(a!) "
      "out) -> Tensor(a!)");
  define(
      "addmv_(Tensor(a!) self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) -> "
      "Tensor(a!)");

  // What the index and matvec ops and their gradients come down to, and so what a compiled graph
  // holds. The one that mutates returns nothing, which lets inductor keep it in place.
  define(
      "_index_add_(Tensor(a!) self, int dim, Tensor index, Tensor source, Scalar alpha=1, Tensor? "
      "plan=None, bool wraps=False) -> ()");
  define(
      "_index_select(Tensor source, int dim, Tensor index, bool wraps=False, Tensor? plan=None) -> "
      "Tensor");
  define(
      "_index_sum(Tensor source, int dim, Tensor index, SymInt size, Tensor? gather=None, Tensor? "
      "weight=None, bool mean=False, Tensor? plan=None, Tensor? gather_plan=None, bool "
      "wraps=False) -> Tensor");
  define("_plan_index(Tensor index, SymInt size, bool wraps=False, bool offsets=False) -> Tensor");
  define("_plan_offsets(Tensor offsets, SymInt entries) -> Tensor");
  define("_reduce_offsets(Tensor source, Tensor offsets, str reduce) -> Tensor[]");
  define(
      "_index_max(Tensor source, int dim, Tensor index, SymInt size, Tensor? plan=None, bool "
      "smallest=False) -> (Tensor, Tensor)");
  define(
      "_aggregate(Tensor source, int dim, Tensor index, SymInt size, str[] results, Tensor? "
      "gather=None, Tensor? weight=None, float correction=0, Tensor? plan=None, bool wide=False) "
      "-> Tensor[]");
  define(
      "_spread(Tensor source, int dim, Tensor index, str term, Tensor?[] tables, Tensor? "
      "gather=None, Tensor? weight=None, Tensor? plan=None, bool to_source=True, bool "
      "to_weight=False) -> Tensor[]");
  define(
      "_index_softmax(Tensor source, int dim, Tensor index, SymInt size, Tensor? plan=None) -> "
      "Tensor");
  define(
      "_contract(Tensor a, Tensor b, int[] dims, Tensor? a_index=None, Tensor? b_index=None, "
      "Tensor? bias=None, float beta=1, float alpha=1, bool allow_tf32=True, bool "
      "may_copy=False) -> Tensor");
}
