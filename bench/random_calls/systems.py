"""Determinants, inverses and solutions."""

import torch
from torch import Tensor

from bench.inputs import Inputs, f32, f64
from bench.ops.solve import rows_rotated, well_conditioned
from bench.random_calls.call import Call
from bench.random_calls.dice import Dice, Shape
from bench.random_calls.operands import laid_out, values

MOST_MATRICES = 3_000_000  # stock takes several nanoseconds for each


def _fill(g: Inputs, dtype: torch.dtype, shape: Shape) -> Tensor:
    return rows_rotated(g, well_conditioned(g, dtype, *shape))


def _call(dice: Dice, op: str, code: str) -> Call:
    dtype = dice.pick(f32, f32, f64)
    side = dice.pick(1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 24)
    count = min(min(dice.elements, 10 * MOST_MATRICES) // side**2, MOST_MATRICES)
    batch = dice.shape(count, dice.pick(1, 1, 2))
    shape = (*batch, side, side)
    operands = {"a": laid_out(dice, dtype, shape, "well conditioned", _fill, expands=False)}
    result = shape if op == "inv" else batch
    if op == "solve":
        result = (*batch, side, *dice.pick((), (), (1,), (3,), (side,)))
        operands["b"] = values(dice, dtype, result)
    return Call(code, operands, gradient=values(dice, dtype, result) if dice.chance(0.2) else None)


def det(dice: Dice) -> Call:
    return _call(dice, "det", dice.pick("torch.linalg.det(a)", "torch.linalg.slogdet(a)[1]"))


def inv(dice: Dice) -> Call:
    return _call(dice, "inv", dice.pick("torch.linalg.inv(a)", "torch.linalg.inv_ex(a)[0]"))


def solve(dice: Dice) -> Call:
    return _call(dice, "solve", "torch.linalg.solve(a, b)")


FAMILIES = [det, inv, solve]
