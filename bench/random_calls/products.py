"""Matrix products, of small and large sides."""

import math
import re
from dataclasses import dataclass

import torch

from bench.random_calls.call import Call
from bench.random_calls.dice import Dice, Shape
from bench.random_calls.operands import EXACT_TERMS, summands

# Stock takes nanoseconds for each small matrix, and for each term of a sum that it does not split.
MOST_BATCHES = 2_000_000
LONGEST_SUM = 300_000
MOST_MULTIPLICATIONS = 5 * 10**10


@dataclass(frozen=True)
class _Product:
    dice: Dice
    dtype: torch.dtype
    batches: int
    m: int
    k: int
    n: int

    def call(self, code: str, a: Shape, b: Shape, result: Shape, bias: Shape | None = None) -> Call:
        dice, dtype = self.dice, self.dtype
        operands = {
            "a": summands(dice, dtype, a, self.k),
            "b": summands(dice, dtype, b, min(self.k, EXACT_TERMS)),  # one sparse factor is enough
        }
        if bias is not None:
            operands["c"] = summands(dice, dtype, bias, 1)
        # The gradient of `a` sums over all that shares it.
        terms = max(math.prod(result) * self.k // math.prod(a), 1)
        differentiated = terms <= LONGEST_SUM and dice.chance(0.2)
        return Call(
            code,
            operands,
            gradient=summands(dice, dtype, result, terms) if differentiated else None,
        )


def _product(dice: Dice, *, batched: bool, vector: bool = False) -> _Product:
    """Draws two small sides or three, and gives the last side or the batches the call's size."""
    most = min(dice.pick(4, 16, 16, 128, 4096), math.isqrt(dice.elements))
    sides = [dice.side(most), dice.side(most), 1 if vector else dice.side(most)]
    if not batched or dice.chance(0.3):
        long = dice.below(2 if vector else 3)
        room = dice.elements // max(side for i, side in enumerate(sides) if i != long)
        sides[long] = dice.between(1, room) if batched else room
    sides[1] = min(sides[1], LONGEST_SUM if batched else 10 * LONGEST_SUM)
    m, k, n = sides
    batches = min(dice.elements // max(m * k, k * n, m * n), MOST_BATCHES) if batched else 1
    if batches * m * k * n > MOST_MULTIPLICATIONS:
        return _product(dice, batched=batched, vector=vector)
    return _Product(dice, dice.floating(), max(batches, 1), m, k, n)


def _factors(dice: Dice) -> str:
    return dice.pick("", "", ", beta=2, alpha=-1", ", beta=0")


def mv(dice: Dice) -> Call:
    p = _product(dice, batched=False, vector=True)
    shapes = (p.m, p.k), (p.k,), (p.m,)
    if dice.chance(0.5):
        return p.call("torch.mv(a, b)", *shapes)
    return p.call(f"torch.addmv(c, a, b{_factors(dice)})", *shapes, bias=(p.m,))


def mm(dice: Dice) -> Call:
    p = _product(dice, batched=False)
    shapes = (p.m, p.k), (p.k, p.n), (p.m, p.n)
    if dice.chance(0.5):
        return p.call("torch.mm(a, b)", *shapes)
    bias = dice.pick((p.n,), (p.m, 1), (p.m, p.n))
    return p.call(f"torch.addmm(c, a, b{_factors(dice)})", *shapes, bias=bias)


def bmm(dice: Dice) -> Call:
    p = _product(dice, batched=True, vector=dice.chance(0.2))
    shapes = (p.batches, p.m, p.k), (p.batches, p.k, p.n), (p.batches, p.m, p.n)
    if dice.chance(0.6):
        return p.call("torch.bmm(a, b)", *shapes)
    bias = dice.pick((p.n,), (p.m, p.n), shapes[2])
    return p.call(f"torch.baddbmm(c, a, b{_factors(dice)})", *shapes, bias=bias)


def matmul(dice: Dice) -> Call:
    p = _product(dice, batched=True, vector=dice.chance(0.25))
    x, y = dice.shape(p.batches, 2)
    a, b = dice.pick(
        ((x, y), (x, y)),
        ((x, 1), (x, y)),
        ((x, y), (y,)),
        ((x, 1), (1, y)),
        ((), (x, y)),
        ((x, y), ()),
    )
    columns = () if p.n == 1 and not b else (p.n,)
    return p.call("a @ b", (*a, p.m, p.k), (*b, p.k, *columns), (x, y, p.m, *columns))


def linear(dice: Dice) -> Call:
    p = _product(dice, batched=False)
    rows = dice.shape(p.m, dice.pick(1, 1, 2))
    shapes = (*rows, p.k), (p.n, p.k), (*rows, p.n)
    if dice.chance(0.4):
        return p.call("F.linear(a, b)", *shapes)
    return p.call("F.linear(a, b, c)", *shapes, bias=(p.n,))


def einsum(dice: Dice) -> Call:
    equation = dice.pick(
        "bmk,bkn->bmn",
        "bkm,bkn->bmn",
        "bmk,bnk->bnm",
        "bmk,kn->bmn",
        "mbk,bkn->mbn",
        "bmk,bk->bm",
        "bmk,bmk->bm",
    )
    p = _product(dice, batched=True, vector="n" not in equation)
    sizes = {"b": p.batches, "m": p.m, "k": p.k, "n": p.n}
    if equation == "bmk,bmk->bm":  # each row is a batch
        sizes["m"] = min(p.m, MOST_BATCHES // p.batches)
    a, b, result = (tuple(sizes[x] for x in term) for term in re.split(",|->", equation))
    return p.call(f"torch.einsum({equation!r}, a, b)", a, b, result)


FAMILIES = [mv, mm, bmm, matmul, linear, einsum]
