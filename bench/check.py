"""Right answers that several ops share, and the comparison of a result with one."""

from dataclasses import replace

import torch
from torch import Tensor

from bench.case import Args, Case, Expect, Expected
from bench.inputs import bf16, f16, f32, f64, i16, i32, i64, u8

# The error of a float32 or float64 sum, in epsilons of the sum of its terms' sizes. That is a
# strict bound up to 32 terms. Longer sums keep to it because every input here has a mean of zero.
SUM_EPSILONS = 16

# Wide enough for a formula that rounds at each step, as stock's do.
TOLERANCE = {bf16: 4e-2, f16: 5e-3, f32: 1e-4, f64: 1e-11}

_BITS = {1: u8, 2: i16, 4: i32, 8: i64}


def is_half(dtype: torch.dtype) -> bool:
    return dtype in (torch.float16, torch.bfloat16)


def steps(size: Tensor, dtype: torch.dtype, count: float) -> Tensor:
    """At least `count` gaps between neighbouring values of `dtype` near `size`."""
    info = torch.finfo(dtype)
    return size.abs().clamp_(min=info.smallest_normal).mul_(count * info.eps)


def widened(args: Args) -> Args:
    """Copies of the arguments, the floating ones in float64."""
    return tuple(x.to(f64 if x.is_floating_point() else x.dtype, copy=True) for x in args)


def stock_bits(case: Case, args: Args) -> list[Expected]:
    value = case.stock(*args)
    return [Expected(value, value.dtype)]


def rounded_once(exact: Tensor, term_sizes: Tensor, dtype: torch.dtype) -> Expected:
    """A sum taken in float32 or wider and then rounded to `dtype`."""
    bound = steps(term_sizes, f64 if dtype == f64 else f32, SUM_EPSILONS)
    return Expected(exact, dtype, bound.add_(steps(exact, dtype, 0.5)))


def out_of_place(expect: Expect) -> Expect:
    """`expect`, for a spelling that writes to its first argument."""

    def on_a_copy(case: Case, args: Args) -> list[Expected]:
        return expect(replace(case, stock=lambda out, *rest: case.stock(out.clone(), *rest)), args)

    return on_a_copy


def sum_of_products(case: Case, args: Args) -> list[Expected]:
    wide = widened(args)
    exact = case.stock(*wide)
    return [rounded_once(exact, case.stock(*(x.abs_() for x in wide)), args[0].dtype)]


def roughly(value: Tensor, dtype: torch.dtype) -> Expected:
    """`value` as a chain of stock ops may give it: near as a whole, if not in every element."""
    if not dtype.is_floating_point:
        return Expected(value, dtype)
    return Expected(value.double(), dtype, value.new_full((), torch.inf), TOLERANCE[dtype])


def relative_error(got: Tensor, value: Tensor) -> float:
    """The norm of the error over that of `value`."""
    got, value = got.double(), value.double()
    return float(torch.dist(got, value) / torch.linalg.vector_norm(value).clamp(min=1e-300))


def mismatch(got: Tensor, want: Expected) -> str | None:
    """How `got` is wrong, or None if it is right."""
    value = want.value
    if got.shape != value.shape or got.dtype != want.dtype:
        return f"got {got.dtype} {list(got.shape)}, expected {want.dtype} {list(value.shape)}"
    if want.bound is None:
        bits = _BITS[got.element_size()]
        wrong = got.view(bits) != value.view(bits)
    else:
        error = (got - value).abs_()
        wrong = ~((error <= want.bound) | (got == value))  # an equal inf has a NaN error
        if want.norm_bound is not None:
            wrong |= value.isinf() & (got != value)  # the norm leaves these out
    wrong &= ~(got.isnan() & value.isnan())  # a NaN's bits mean nothing
    if wrong.any():
        first = int(wrong.flatten().byte().argmax())
        return (
            f"{int(wrong.sum())} of {wrong.numel()} elements are off; element {first} is "
            f"{got.flatten()[first].item()}, expected {value.flatten()[first].item()}"
        )
    if want.norm_bound is not None:
        finite = value.isfinite()
        relative = relative_error(got.where(finite, 0), value.where(finite, 0))
        if relative > want.norm_bound:
            return f"relative error {relative:.2e} is above {want.norm_bound:.2e}"
    return None


def first_mismatch(results: Args, expected: list[Expected]) -> str | None:
    for position, (got, want) in enumerate(zip(results, expected, strict=True)):
        if problem := mismatch(got, want):
            return f"gradient {position}: {problem}" if position else problem
    return None
