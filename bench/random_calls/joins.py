"""Concatenations and stacks."""

from bench.random_calls.call import Call
from bench.random_calls.dice import Dice, Shape
from bench.random_calls.operands import values


def _count(dice: Dice) -> int:
    return dice.pick(2, 2, 2, 3, 3, 4, 6, 9, 20)


def _joined(dice: Dice, op: str, shapes: list[Shape], dim: int) -> Call:
    dtype, layout = dice.dtype(), dice.pick("dense", None)
    pieces = {f"x{i}": values(dice, dtype, shape, layout=layout) for i, shape in enumerate(shapes)}
    return Call(f"torch.{op}([{', '.join(pieces)}], {dim})", pieces, exact=True)


def cat(dice: Dice) -> Call:
    widest = dice.pick(4, 16, 256)
    widths = [dice.side(widest) for _ in range(_count(dice))]
    rest = dice.shape(dice.elements // sum(widths), dice.pick(1, 1, 2, 3))
    dim = dice.pick(len(rest), dice.below(len(rest) + 1))
    return _joined(dice, "cat", [(*rest[:dim], width, *rest[dim:]) for width in widths], dim)


def stack(dice: Dice) -> Call:
    count = _count(dice)
    shape = dice.shape(dice.elements // count, dice.pick(1, 1, 2, 3))
    return _joined(dice, "stack", [shape] * count, dice.pick(-1, dice.below(len(shape) + 1)))


FAMILIES = [cat, stack]
