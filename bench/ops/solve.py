"""Determinants, inverses and solutions of many small systems."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from bench.backward import and_gradient, and_gradients
from bench.case import Args, Case, Expected, Fn
from bench.check import steps, widened
from bench.inputs import LABEL, Inputs, M, f32, f64, i64, listed
from bench.reductions import along
from bench.variants import forced, misaligned, spelled

# The error for each row of a matrix, in epsilons of the largest element of its result. Elimination
# errs by about the condition number, which `well_conditioned` keeps below 8.
EPSILONS = 8


def well_conditioned(g: Inputs, dtype: torch.dtype, *shape: int) -> Tensor:
    """Matrices near twice the identity."""
    matrices = g.normal(dtype, *shape).mul_(0.2 * min(1, (8 / shape[-1]) ** 0.5))
    matrices.diagonal(dim1=-2, dim2=-1).add_(2)
    return matrices


def rows_rotated(g: Inputs, matrices: Tensor) -> Tensor:
    """Each by a random count, so that neighbouring matrices need different pivots."""
    side = matrices.shape[-1]
    first = g.integers(i64, 0, side, *matrices.shape[:-2], 1)
    rows = (first + g.arange(side)) % side
    return matrices.take_along_dim(rows[..., None], -2)


def systems(
    op: str, stock: Fn, dtype: torch.dtype, count: int, side: int, least_size: float = 0
) -> Case:
    """`stock` of `count` matrices. Errors are measured against at least `least_size`."""

    def expect(case: Case, args: Args) -> list[Expected]:
        exact = case.stock(*widened(args))
        largest = exact.reshape(len(exact), -1).abs().amax(1).clamp_(min=least_size)
        return [Expected(exact, dtype, along(steps(largest, dtype, EPSILONS * side), exact))]

    return spelled(
        f"{LABEL[dtype]} {op} {listed(count, side, side)}",
        lambda g: (well_conditioned(g, dtype, g.n(count), side, side),),
        stock,
        expect,
    )


def det(dtype: torch.dtype, count: int, side: int) -> Case:
    return systems("det", torch.linalg.det, dtype, count, side)


def slogdet(dtype: torch.dtype, count: int, side: int) -> Case:
    # A logarithm turns a relative error into an absolute one.
    return systems("slogdet", lambda a: torch.linalg.slogdet(a)[1], dtype, count, side, 1)


def inv(dtype: torch.dtype, count: int, side: int) -> Case:
    return systems("inv", torch.linalg.inv, dtype, count, side)


def solve(dtype: torch.dtype, count: int, side: int, columns: int | None = None) -> Case:
    """The right-hand sides are vectors if `columns` is None."""
    case = systems("solve", torch.linalg.solve, dtype, count, side)
    right = [side] if columns is None else [side, columns]
    return replace(
        case,
        name=f"{case.name}, {'one vector' if columns is None else f'{columns} columns'}",
        build=lambda g: (*case.build(g), g.normal(dtype, g.n(count), *right)),
    )


def _with_matrices(note: str, case: Case, change: Callable[[Inputs, Tensor], Tensor]) -> Case:
    def build(g: Inputs) -> Args:
        matrices, *rest = case.build(g)
        return change(g, matrices), *rest

    return replace(case, name=f"{case.name}, {note}", build=build)


def pivoting(case: Case) -> Case:
    return _with_matrices("pivoting", case, rows_rotated)


def transposed(case: Case) -> Case:
    return _with_matrices("transposed", case, lambda g, a: a.mT)


def sliced(case: Case) -> Case:
    """As the rotation of a homogeneous transform is."""
    return _with_matrices("sliced", case, lambda g, a: functional.pad(a, (0, 1, 0, 1))[:, :-1, :-1])


def shared(case: Case) -> Case:
    """One matrix for all right-hand sides, which must be columns."""
    return _with_matrices("one matrix", case, lambda g, a: a[:1])


PUBLISHED = [
    op(dtype, count, side)
    for dtype, count, side in [(f32, 4 * M, 3), (f64, M, 4)]
    for op in (det, inv, solve)
]

LAYOUTS = [
    det(f32, 4 * M, 2),
    pivoting(det(f32, M, 6)),
    pivoting(det(f64, 250_000, 8)),
    transposed(det(f64, M, 3)),
    slogdet(f32, 2 * M, 3),
    pivoting(slogdet(f64, 500_000, 5)),
    inv(f32, 4 * M, 2),
    inv(f32, 20_000, 3),
    pivoting(inv(f32, M, 4)),
    inv(f64, 250_000, 6),
    pivoting(inv(f32, 250_000, 8)),
    sliced(inv(f32, 2 * M, 3)),
    misaligned(transposed(inv(f32, 500_000, 5))),
    solve(f64, 2 * M, 2),
    pivoting(solve(f32, M, 6)),
    solve(f32, 500_000, 7, columns=2),
    transposed(solve(f64, 250_000, 8)),
    sliced(solve(f32, M, 3, columns=3)),
    shared(solve(f32, M, 4, columns=2)),
    and_gradient(det(f32, M, 3)),
    and_gradient(pivoting(slogdet(f64, 500_000, 4))),
    and_gradient(inv(f32, M, 3)),
    and_gradients(solve(f64, 500_000, 4), 0, 1),
]


def _inverse(a: Tensor) -> Tensor:
    """Unlike `inv`, this does not wait for the GPU."""
    inverse: Tensor = torch.linalg.inv_ex(a).inverse
    return inverse


KERNELS = [
    forced("solve: solve.registers", case)
    for case in (
        and_gradient(pivoting(det(f32, 1001, 3))),
        and_gradient(sliced(slogdet(f64, 333, 2))),
        misaligned(pivoting(systems("inv_ex", _inverse, f64, 301, 4))),
        transposed(systems("inv_ex", _inverse, f32, 70, 8)),
        and_gradient(systems("solve_ex", lambda a: torch.linalg.solve_ex(a, a.mT)[0], f64, 99, 5)),
    )
]
