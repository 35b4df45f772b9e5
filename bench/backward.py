"""Turns a case into one that times the forward and the backward pass together."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from bench.case import Args, Case, Expected, Fn
from bench.check import TOLERANCE, widened
from bench.floor import footprint
from bench.inputs import Inputs


def _near_float64(exact: Tensor, dtype: torch.dtype) -> Expected:
    # Where terms cancel, the error follows the typical element and not this one.
    typical = torch.linalg.vector_norm(exact) / exact.numel() ** 0.5
    return Expected(exact, dtype, (exact.abs() + typical).mul_(TOLERANCE[dtype]))


def with_backward(
    case: Case,
    *wrt: int,
    moved: Callable[[Args, Tensor], int] | None = None,
    exact: Fn | None = None,
) -> Case:
    """Differentiates `case` in the arguments `wrt`, from a dense random gradient.

    The floor is that of two passes. Unless `moved(inputs, gradient)` gives its bytes, the second
    reads the inputs and the gradient, and writes one gradient for each of `wrt`. The right
    gradients are those of `exact` in float64, or else of the stock spelling.
    """

    def build(g: Inputs) -> Args:
        inputs = case.build(g)
        result = case.stock(*inputs)
        return (*inputs, g.normal(result.dtype, *result.shape))

    def expect(both: Case, args: Args) -> list[Expected]:
        _, *wide = both.run(exact or case.stock, widened(args))
        grads = [_near_float64(grad, args[i].dtype) for i, grad in zip(wrt, wide, strict=True)]
        return case.expect(case, args[:-1]) + grads

    def both_passes(args: Args, result: Tensor) -> int:
        inputs = args[:-1]
        if moved:
            second = moved(inputs, args[-1])
        else:
            second = sum(map(footprint, args)) + sum(inputs[i].nbytes for i in wrt)
        return case.moved(inputs, result) + second

    return replace(case, build=build, expect=expect, moved=both_passes, wrt=wrt)


def and_gradient(case: Case, exact: Fn | None = None) -> Case:
    """In the first argument. The floor reads each argument and writes each result once."""
    return with_backward(
        replace(case, name=f"{case.name}, and gradient"),
        0,
        moved=lambda inputs, grad: grad.nbytes + inputs[0].nbytes,
        exact=exact,
    )


def and_gradients(case: Case, *wrt: int) -> Case:
    """`with_backward`, for a table in which other rows have no gradient."""
    return with_backward(replace(case, name=f"{case.name}, and gradients"), *wrt)
