"""Elementwise spellings."""

import torch

from bench.inputs import f32
from bench.random_calls.call import Call
from bench.random_calls.dice import Dice, Shape
from bench.random_calls.operands import Operand, awkward, values


def _broadcast(dice: Dice, shape: Shape) -> tuple[Shape, Shape]:
    """Two shapes that broadcast to `shape`."""
    ones = dice.some(len(shape)) if dice.chance(0.6) else []
    second = tuple(1 if dim in ones else size for dim, size in enumerate(shape))
    if dice.chance(0.2):
        return tuple(size if dim in ones else 1 for dim, size in enumerate(shape)), second
    return (second, shape) if dice.chance(0.15) else (shape, second)


def _pair(dice: Dice, dtype: torch.dtype, x_fill: str, y_fill: str) -> dict[str, Operand]:
    x, y = _broadcast(dice, dice.shape(dice.elements))
    other = dice.floating() if dice.chance(0.2) else dtype
    return {
        "x": values(dice, dtype, x, awkward(dice, dtype, x_fill)),
        "y": values(dice, other, y, awkward(dice, other, y_fill)),
    }


def _one(dice: Dice, dtype: torch.dtype, fill: str) -> dict[str, Operand]:
    return {"x": values(dice, dtype, dice.shape(dice.elements), awkward(dice, dtype, fill))}


def pow_tensor(dice: Dice) -> Call:
    return Call("x ** y", _pair(dice, dice.dtype(), "positive", "positive"))


def pow_scalar(dice: Dice) -> Call:
    dtype = dice.dtype()
    if dice.chance(0.25):
        return Call(f"{dice.pick(2, 10, 0.9, 100.0)} ** x", _one(dice, dtype, "positive"))
    if not dtype.is_floating_point:
        return Call(f"x ** {dice.pick(2, 3, 5, 1.5)}", _one(dice, dtype, "positive"))
    if dice.chance(0.25):  # most results underflow
        return Call(f"x ** {dice.pick(12, 33, 64, 100.5)}", _one(dice, dtype, "below 1"))
    exponent = dice.pick(2, 2, 3, 5, 6, 0.5, 0.75, 2.2, -0.5, -0.75, -1, -2, -3)
    return Call(f"x ** {exponent}", _one(dice, dtype, "positive"))


def remainder(dice: Dice) -> Call:
    dtype = dice.dtype()
    if dice.chance(0.5):
        return Call("x % y", _pair(dice, dtype, "normal", "positive"), exact=True)
    number = dice.pick(0.37, 6.283, -1.5, 10000.0) if dtype.is_floating_point else dice.pick(2, 97)
    if dice.chance(0.25):
        return Call(f"{number} % x", _one(dice, dtype, "positive"), exact=True)
    return Call(f"x % {number}", _one(dice, dtype, "normal"), exact=True)


def cross(dice: Dice) -> Call:
    dtype = dice.dtype()
    shapes = _broadcast(dice, dice.shape(dice.elements // 3, dice.pick(1, 1, 2, 3)))
    dim = len(shapes[0]) if dice.chance(0.6) else dice.below(len(shapes[0]))
    x, y = (values(dice, dtype, (*s[:dim], 3, *s[dim:]), expands=False) for s in shapes)
    return Call(f"torch.linalg.cross(x, y, dim={dim})", {"x": x, "y": y})


def _arithmetic(dice: Dice, signs: str) -> Call:
    dtype, sign = dice.dtype(), dice.pick(*signs)
    if dice.chance(0.1):
        return Call(f"x {sign} {dice.pick(3, 0.37)}", _one(dice, dtype, "normal"), exact=True)
    if sign == "+" and dice.chance(0.3):  # a product in place would overflow as it repeats
        shape = dice.shape(dice.elements)
        x = values(dice, dtype, shape, expands=False)
        y = values(dice, dtype, _broadcast(dice, shape)[1])
        return Call(f"x.add_(y, alpha={dice.pick(1, 2)})", {"x": x, "y": y}, exact=True)
    return Call(f"x {sign} y", _pair(dice, dtype, "normal", "positive"), exact=True)


def add_sub(dice: Dice) -> Call:
    return _arithmetic(dice, "+-")


def mul_div(dice: Dice) -> Call:
    return _arithmetic(dice, "**/")


def copy(dice: Dice) -> Call:
    dtype, shape = dice.dtype(), dice.shape(dice.elements, dice.pick(2, 2, 3, 4))
    x = values(dice, dtype, shape, awkward(dice, dtype), layout=dice.pick("transposed", None))
    target = dice.pick(dtype, dtype, f32, dice.floating())
    if dice.chance(0.3):
        out = values(dice, target, shape, expands=False)
        return Call("out.copy_(x)", {"out": out, "x": x}, exact=True)
    if target != dtype and dice.chance(0.5):
        return Call(f"x.to({target})", {"x": x}, exact=True)
    code = f"x.to({target}, memory_format=torch.contiguous_format, copy=True)"
    return Call(code, {"x": x}, exact=True)


FAMILIES = [pow_tensor, pow_scalar, remainder, cross, add_sub, mul_div, copy]
