"""The wrappers of `_ops` in the subset of Python that TorchScript compiles.

It has no defaults for keyword-only arguments, and picks an overload from static types, so the same
call appears once for each type that an argument may have.
"""

# mypy: disable-error-code="no-any-return"

from typing import Any

import torch
from torch import Tensor, nn

from fastpw._library import ops


@torch.jit.interface
class Plan(nn.Module):
    """An `IndexPlan` that a scripted module holds."""

    def _parts(self) -> tuple[Tensor, Tensor, int]:  # type: ignore[empty-body]
        pass


def _unpack(op: str, index: Tensor | Plan, size: int) -> tuple[Tensor, Tensor | None]:
    if isinstance(index, Tensor):
        return index, None
    values, entries, planned_size = index._parts()
    if planned_size != size:
        raise RuntimeError(f"fastpw.{op}: the plan is for size {planned_size}, not {size}")
    return values, entries


def _length(x: Tensor, dim: int) -> int:
    # A dimension that does not exist is for the op to report.
    return x.size(dim) if -x.dim() <= dim and dim < x.dim() else 1


# torch.jit.load cannot read a union of Tensor and the numbers, hence Any.
def pow(input: Any, exponent: Any, out: Tensor | None = None) -> Tensor:
    if isinstance(input, Tensor) and isinstance(exponent, Tensor):
        return ops.pow(input, exponent) if out is None else ops.pow(input, exponent, out=out)
    if isinstance(input, Tensor) and isinstance(exponent, (int, float, complex)):
        return ops.pow(input, exponent) if out is None else ops.pow(input, exponent, out=out)
    if isinstance(input, (int, float, complex)) and isinstance(exponent, Tensor):
        return ops.pow(input, exponent) if out is None else ops.pow(input, exponent, out=out)
    raise RuntimeError("fastpw.pow: expected two tensors, or a tensor and a number")


def remainder(input: Any, other: Any, out: Tensor | None = None) -> Tensor:
    if isinstance(input, Tensor) and isinstance(other, Tensor):
        return ops.remainder(input, other) if out is None else ops.remainder(input, other, out=out)
    if isinstance(input, Tensor) and isinstance(other, (int, float, complex)):
        return ops.remainder(input, other) if out is None else ops.remainder(input, other, out=out)
    if isinstance(input, (int, float, complex)) and isinstance(other, Tensor):
        return ops.remainder(input, other) if out is None else ops.remainder(input, other, out=out)
    raise RuntimeError("fastpw.remainder: expected two tensors, or a tensor and a number")


def cross(input: Tensor, other: Tensor, dim: int = -1, out: Tensor | None = None) -> Tensor:
    return ops.cross(input, other, dim) if out is None else ops.cross(input, other, dim, out=out)


def unit_cross(a: Tensor, b: Tensor, dim: int = -1, eps: float = 1e-12) -> Tensor:
    return ops.unit_cross(a, b, dim, eps)


def index_add(
    input: Tensor,
    dim: int,
    index: Tensor | Plan,
    source: Tensor,
    alpha: int | float | complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    values, plan = _unpack("index_add", index, _length(input, dim))
    if out is None:
        return ops.index_add(input, dim, values, source, alpha=alpha, plan=plan)
    return ops.index_add(input, dim, values, source, alpha=alpha, plan=plan, out=out)


def index_add_(
    input: Tensor, dim: int, index: Tensor | Plan, source: Tensor, alpha: int | float | complex = 1
) -> Tensor:
    values, plan = _unpack("index_add_", index, _length(input, dim))
    return ops.index_add_(input, dim, values, source, alpha=alpha, plan=plan)


def index_sum(
    source: Tensor,
    dim: int,
    index: Tensor | Plan,
    size: int,
    gather: Tensor | Plan | None = None,
    weight: Tensor | None = None,
    mean: bool = False,
) -> Tensor:
    values, plan = _unpack("index_sum", index, size)
    picks: Tensor | None = None
    gather_plan: Tensor | None = None
    if gather is not None:
        picks, gather_plan = _unpack("index_sum", gather, _length(source, dim))
    return ops.index_sum(
        source,
        dim,
        values,
        size,
        gather=picks,
        weight=weight,
        mean=mean,
        plan=plan,
        gather_plan=gather_plan,
    )


# A function has one return type here, so several reductions need `torch.ops.fastpw.aggregate`.
def aggregate(
    source: Tensor,
    dim: int,
    index: Tensor | Plan,
    size: int,
    reduce: str,
    gather: Tensor | Plan | None = None,
    weight: Tensor | None = None,
    correction: int | float = 0,
) -> Tensor:
    values, plan = _unpack("aggregate", index, size)
    picks: Tensor | None = None
    gather_plan: Tensor | None = None
    if gather is not None:
        picks, gather_plan = _unpack("aggregate", gather, _length(source, dim))
    return ops.aggregate(
        source,
        dim,
        values,
        size,
        reduce,
        gather=picks,
        weight=weight,
        correction=float(correction),
        plan=plan,
        gather_plan=gather_plan,
    )


def index_softmax(source: Tensor, dim: int, index: Tensor | Plan, size: int) -> Tensor:
    values, plan = _unpack("index_softmax", index, size)
    return ops.index_softmax(source, dim, values, size, plan=plan)


def index_dot(a: Tensor, b: Tensor, a_index: Tensor | Plan, b_index: Tensor | Plan) -> Tensor:
    a_rows, _ = _unpack("index_dot", a_index, _length(a, 0))
    b_rows, _ = _unpack("index_dot", b_index, _length(b, 0))
    return ops.index_dot(a, b, a_rows, b_rows)


def matvec(
    mat: Tensor, vec: Tensor, bias: Tensor | None = None, index: Tensor | None = None
) -> Tensor:
    return ops.matvec(mat, vec, bias=bias, index=index)


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.matmul(a, b, bias=bias)


def addmv(
    input: Tensor,
    mat: Tensor,
    vec: Tensor,
    beta: int | float | complex = 1,
    alpha: int | float | complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    if out is None:
        return ops.addmv(input, mat, vec, beta=beta, alpha=alpha)
    return ops.addmv(input, mat, vec, beta=beta, alpha=alpha, out=out)
