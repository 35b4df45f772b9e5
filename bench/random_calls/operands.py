"""Descriptions of tensors: each has the text for a call's name, and a way to draw it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.check import is_half
from bench.inputs import Inputs, f32, i8, label, listed, u8
from bench.random_calls.dice import Dice, Shape

Fill = Callable[[Inputs, torch.dtype, Shape], Tensor]

# A sum of this many ones and minus ones stays below 256, up to which bfloat16 is exact.
EXACT_TERMS = 1000


@dataclass(frozen=True)
class Operand:
    text: str
    draw: Callable[[Inputs], Tensor]


def _normal(g: Inputs, dtype: torch.dtype, shape: Shape) -> Tensor:
    if dtype.is_floating_point:
        return g.normal(dtype, *shape)
    return g.integers(dtype, 0 if dtype == u8 else -100, 100, *shape)


def _positive(g: Inputs, dtype: torch.dtype, shape: Shape) -> Tensor:
    return g.positive(dtype, *shape) if dtype.is_floating_point else g.integers(dtype, 1, 8, *shape)


def _with(special: float, share: float, fill: Fill) -> Fill:
    return lambda g, dtype, shape: fill(g, dtype, shape).masked_fill_(
        g.uniform(f32, 0, 1, *shape) < share, special
    )


def _whole(g: Inputs, dtype: torch.dtype, shape: Shape) -> Tensor:
    return g.integers(i8, -1, 2, *shape).to(dtype)


FILLS: dict[str, Fill] = {
    "normal": _normal,
    "positive": _positive,
    "half zeros": _with(0, 0.5, _positive),
    "hundreds": lambda g, dtype, shape: torch.full(shape, 100, dtype=dtype, device=g.device),
    "signs": lambda g, dtype, shape: g.integers(i8, 0, 2, *shape).mul_(2).sub_(1).to(dtype),
    # The rest are for floating dtypes.
    "below 1": lambda g, dtype, shape: g.uniform(dtype, 0, 1, *shape),
    "some NaN": _with(math.nan, 0.01, _positive),
    "some inf": _with(math.inf, 0.01, _positive),
    "subnormal": lambda g, dtype, shape: g.uniform(dtype, 0, 1, *shape).mul_(
        torch.finfo(dtype).tiny
    ),
}


def _strides(sizes: list[int], order: list[int], step: int) -> list[int]:
    """`order` lists the dimensions from the outermost in."""
    strides = [0] * len(sizes)
    for dim in reversed(order):
        strides[dim] = step
        step *= sizes[dim]
    return strides


def laid_out(
    dice: Dice,
    dtype: torch.dtype,
    shape: Shape,
    note: str,
    fill: Fill,
    *,
    expands: bool = True,
    layout: str | None = None,
) -> Operand:
    """A tensor in a random layout. Unless it `expands`, no two of its elements share memory."""
    layouts = [
        "transposed",
        "transposed",
        "sliced",
        "stepped",
        "misaligned",
        *["expanded"] * expands,
    ]
    layout = layout or (dice.pick(*layouts) if shape and dice.chance(0.4) else "dense")
    stored, room = list(shape), list(shape)
    order, step, offset = list(range(len(shape))), 1, 0
    if layout == "transposed":
        swapped = [*order[:-2], *order[-2:][::-1]]
        order = dice.pick(swapped, dice.shuffled(len(shape)))
    elif layout == "sliced":
        gap = dice.pick(1, 1, shape[-1], 2 * shape[-1])
        room[-1], offset = shape[-1] + gap, dice.pick(0, gap)
    elif layout == "stepped":
        step = 2
    elif layout == "misaligned":
        offset = 1
    elif layout == "expanded":
        dim = dice.below(len(shape))
        stored[dim] = room[dim] = 1
    strides = _strides(room, order, step)
    shown = [0 if kept < size else x for x, kept, size in zip(strides, stored, shape, strict=True)]

    def draw(g: Inputs) -> Tensor:
        x = fill(g, dtype, tuple(stored))
        if layout != "dense":
            memory = x.new_empty(offset + step * math.prod(room))
            x = memory.as_strided(stored, strides, offset).copy_(x)
        return x.expand(shape)

    is_dense = shown == _strides(list(shape), list(range(len(shape))), 1)
    words = [label(dtype, *shape), note]
    words += [f"strides {listed(*shown)}" * (not is_dense), f"offset {offset}" * bool(offset)]
    return Operand(" ".join(filter(None, words)), draw)


def values(
    dice: Dice,
    dtype: torch.dtype,
    shape: Shape,
    fill: str = "normal",
    *,
    expands: bool = True,
    layout: str | None = None,
) -> Operand:
    note = "" if fill == "normal" else fill
    return laid_out(dice, dtype, shape, note, FILLS[fill], expands=expands, layout=layout)


def awkward(dice: Dice, dtype: torch.dtype, usual: str = "normal") -> str:
    """A fill that is mostly `usual`."""
    if not dtype.is_floating_point or dice.chance(0.7):
        return usual
    return dice.pick("half zeros", "some NaN", "some inf", "subnormal")


def summands(
    dice: Dice, dtype: torch.dtype, shape: Shape, terms: int, *, expands: bool = True
) -> Operand:
    """Values of which stock can add up `terms` without stalling, or cancelling all their digits."""
    if not dtype.is_floating_point or (terms <= 100 and not is_half(dtype)):
        return values(dice, dtype, shape, expands=expands)
    if not is_half(dtype) or terms <= EXACT_TERMS:
        return laid_out(dice, dtype, shape, "whole", _whole, expands=expands and not is_half(dtype))
    sparse = _with(0, 1 - EXACT_TERMS / terms, _whole)
    return laid_out(dice, dtype, shape, "whole and sparse", sparse, expands=False)
