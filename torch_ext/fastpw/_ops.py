"""Typed wrappers of `torch.ops.fastpw`."""

# mypy: disable-error-code="no-any-return"

from collections.abc import Sequence
from typing import overload

from torch import Tensor

from fastpw._index_plan import IndexPlan, unpack
from fastpw._library import ops
from fastpw._scriptable import scriptable


@scriptable
def pow(
    input: Tensor | complex, exponent: Tensor | complex, *, out: Tensor | None = None
) -> Tensor:
    """`torch.pow`: `input ** exponent`, where either side may be a number."""
    if out is None:
        return ops.pow(input, exponent)
    return ops.pow(input, exponent, out=out)


@scriptable
def remainder(input: Tensor | float, other: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`torch.remainder`: `input % other`, with the sign of `other`. Either side may be a number.

    Unlike stock on CUDA, it raises when integers are divided by the number 0.
    """
    if out is None:
        return ops.remainder(input, other)
    return ops.remainder(input, other, out=out)


@scriptable
def cross(input: Tensor, other: Tensor, dim: int = -1, *, out: Tensor | None = None) -> Tensor:
    """`torch.linalg.cross`: the cross products of the 3-vectors along `dim`, broadcast."""
    if out is None:
        return ops.cross.default(input, other, dim)
    return ops.cross.out(input, other, dim, out=out)


@scriptable
def unit_cross(a: Tensor, b: Tensor, dim: int = -1, eps: float = 1e-12) -> Tensor:
    """`normalize(cross(a, b, dim), dim=dim, eps=eps)` in one pass."""
    return ops.unit_cross.default(a, b, dim, eps)


@scriptable
def index_add(
    input: Tensor,
    dim: int,
    index: Tensor | IndexPlan,
    source: Tensor,
    *,
    alpha: complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.index_add`: a copy of `input` with `alpha * source[i]` added at `index[i]` of `dim`.

    Half sums do not stall, however many entries name one row.
    """
    index, plan = unpack("index_add", index, input, dim)
    if out is None:
        return ops.index_add.default(input, dim, index, source, alpha=alpha, plan=plan)
    return ops.index_add.out(input, dim, index, source, alpha=alpha, plan=plan, out=out)


@scriptable
def index_add_(
    input: Tensor, dim: int, index: Tensor | IndexPlan, source: Tensor, *, alpha: complex = 1
) -> Tensor:
    """`index_add` in place. Returns `input`."""
    if isinstance(index, Tensor) and type(alpha) is int and alpha == 1:
        # Parsing two keywords would show in the time of a small call.
        return ops.index_add_.default(input, dim, index, source)
    index, plan = unpack("index_add_", index, input, dim)
    return ops.index_add_.default(input, dim, index, source, alpha=alpha, plan=plan)


@scriptable
def index_sum(
    source: Tensor,
    dim: int,
    index: Tensor | IndexPlan,
    size: int,
    *,
    gather: Tensor | IndexPlan | None = None,
    weight: Tensor | None = None,
    mean: bool = False,
) -> Tensor:
    """`zeros.index_add_(dim, index, source.index_select(dim, gather) * weight)` in one pass.

    The result has `size` entries at `dim`, and rows that no entry names are 0. `weight` broadcasts
    against the gathered rows: for `[nodes, features]`, a weight per entry is `[entries, 1]`.
    `mean` divides each row by its number of entries. Half is summed in float32. Under
    `torch.use_deterministic_algorithms(True)`, the result has the same bits on every run.
    """
    index, plan = unpack("index_sum", index, source, dim, size)
    gather_plan = None
    if gather is not None:
        gather, gather_plan = unpack("index_sum", gather, source, dim)
    return ops.index_sum.default(
        source,
        dim,
        index,
        size,
        gather=gather,
        weight=weight,
        mean=mean,
        plan=plan,
        gather_plan=gather_plan,
    )


# A str is a Sequence[str] too, and takes the first overload.
@overload
def aggregate(  # type: ignore[overload-overlap]
    source: Tensor,
    dim: int,
    index: Tensor | IndexPlan,
    size: int,
    reduce: str,
    *,
    gather: Tensor | IndexPlan | None = None,
    weight: Tensor | None = None,
    correction: float = 0,
) -> Tensor: ...


@overload
def aggregate(
    source: Tensor,
    dim: int,
    index: Tensor | IndexPlan,
    size: int,
    reduce: Sequence[str],
    *,
    gather: Tensor | IndexPlan | None = None,
    weight: Tensor | None = None,
    correction: float = 0,
) -> tuple[Tensor, ...]: ...


@scriptable
def aggregate(
    source: Tensor,
    dim: int,
    index: Tensor | IndexPlan,
    size: int,
    reduce: str | Sequence[str],
    *,
    gather: Tensor | IndexPlan | None = None,
    weight: Tensor | None = None,
    correction: float = 0,
) -> Tensor | tuple[Tensor, ...]:
    """`index_sum` with another reduction, or with a sequence of them, which gives a tuple.

    `reduce` is "sum", "mean", "max", "min", "prod", "var", "std" or "logsumexp". Rows that no entry
    names are 0, but 1 for "prod" and `-inf` for "logsumexp". "var" and "std" divide by a row's
    number of entries less `correction`, and are 0 where that is not positive.
    """
    index, plan = unpack("aggregate", index, source, dim, size)
    gather_plan = None
    if gather is not None:
        gather, gather_plan = unpack("aggregate", gather, source, dim)
    single = isinstance(reduce, str)
    results = (ops.aggregate.default if single else ops.aggregate.several)(
        source,
        dim,
        index,
        size,
        reduce if single else list(reduce),
        gather=gather,
        weight=weight,
        correction=correction,
        plan=plan,
        gather_plan=gather_plan,
    )
    return results if single else tuple(results)


@scriptable
def index_softmax(source: Tensor, dim: int, index: Tensor | IndexPlan, size: int) -> Tensor:
    """The softmax along `dim`, taken apart over the entries that name each of `size` rows."""
    index, plan = unpack("index_softmax", index, source, dim, size)
    return ops.index_softmax.default(source, dim, index, size, plan=plan)


@scriptable
def index_dot(
    a: Tensor, b: Tensor, a_index: Tensor | IndexPlan, b_index: Tensor | IndexPlan
) -> Tensor:
    """`(a[a_index] * b[b_index]).sum(-1)`, without the gathered rows in memory."""
    a_index, _ = unpack("index_dot", a_index, a, 0)
    b_index, _ = unpack("index_dot", b_index, b, 0)
    return ops.index_dot.default(a, b, a_index, b_index)


@scriptable
def matvec(
    mat: Tensor, vec: Tensor, *, bias: Tensor | None = None, index: Tensor | None = None
) -> Tensor:
    """`(mat @ vec[..., None])[..., 0] + bias`: `[..., M, K]` times `[..., K]` gives `[..., M]`.

    Batch dimensions broadcast, and no input is copied, whatever its strides. With `index`, the
    matrices are `mat[index]`.
    """
    if bias is None and index is None:
        return ops.matvec.default(mat, vec)
    return ops.matvec.default(mat, vec, bias=bias, index=index)


@scriptable
def matmul(a: Tensor, b: Tensor, *, bias: Tensor | None = None) -> Tensor:
    """`torch.matmul(a, b) + bias`, with small and skinny matrices on fastpw's kernels.

    Those copy no input, whatever its strides. Larger matrices go to `torch.matmul`.
    """
    if bias is None:
        return ops.matmul.default(a, b)
    return ops.matmul.default(a, b, bias=bias)


@scriptable
def addmv(
    input: Tensor,
    mat: Tensor,
    vec: Tensor,
    *,
    beta: complex = 1,
    alpha: complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.addmv`: `beta * input + alpha * (mat @ vec)`. A term scaled by 0 is not read."""
    if out is None:
        return ops.addmv.default(input, mat, vec, beta=beta, alpha=alpha)
    return ops.addmv.out(input, mat, vec, beta=beta, alpha=alpha, out=out)
