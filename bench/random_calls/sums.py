"""Sums, means and norms over some dimensions."""

import math

import torch

from bench.check import is_half
from bench.inputs import listed
from bench.random_calls.call import Call
from bench.random_calls.dice import Dice
from bench.random_calls.operands import summands, values


def _reduction(dice: Dice, how: str, dtype: torch.dtype) -> Call:
    shape = dice.shape(dice.elements, dice.pick(2, 2, 3, 3, 4))
    rank = len(shape)
    dims = dice.pick([rank - 1], [dice.below(rank)], dice.some(rank))
    terms = math.prod(shape[dim] for dim in dims)
    x = values(dice, dtype, shape) if how == "norm" else summands(dice, dtype, shape, terms)
    options = [f"dim={listed(*dims)}", *["keepdim=True"] * dice.chance(0.3)]
    options += ["dtype=torch.float32"] * (is_half(dtype) and dice.chance(0.2))
    options += ["p=2"] * (how == "norm")  # the default is for two dimensions at most
    return Call(f"x.{how}({', '.join(options)})", {"x": x})


def sum_mean(dice: Dice) -> Call:
    dtype = dice.dtype()
    return _reduction(
        dice, dice.pick("sum", "sum", "mean") if dtype.is_floating_point else "sum", dtype
    )


def norm(dice: Dice) -> Call:
    return _reduction(dice, "norm", dice.floating())


FAMILIES = [sum_mean, norm]
