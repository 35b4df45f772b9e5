"""Reads by one index, and the sums that are their gradients."""

import math

from bench.inputs import i32, i64
from bench.random_calls.call import Call
from bench.random_calls.dice import Dice, Shape
from bench.random_calls.indices import (
    ATOMIC_HITS,
    READ_HITS,
    along_dim,
    entries_and_rows,
    flat_places,
    pattern,
    random_rows,
)
from bench.random_calls.operands import Operand, summands, values


class Read:
    """What all gathers choose alike. `backward_hits` holds if the call is to have a gradient."""

    def __init__(
        self, dice: Dice, backward_hits: int = ATOMIC_HITS, gradients: float = 0.4
    ) -> None:
        self._dice = dice
        self._differentiated = dice.chance(gradients)
        self._dtype = dice.floating() if self._differentiated else dice.dtype()
        self.most_hits = backward_hits if self._differentiated else READ_HITS

    def call(self, code: str, table: Shape, picked: Shape, hits: int, **indices: Operand) -> Call:
        dice, dtype = self._dice, self._dtype
        gradient = summands(dice, dtype, picked, hits) if self._differentiated else None
        return Call(code, {"x": values(dice, dtype, table), **indices}, True, gradient)


def index_select(dice: Dice) -> Call:
    read = Read(dice)
    rows = random_rows(dice, read.most_hits)
    i = rows.pattern.index(dice, None, dice.pick(i64, i64, i32))
    return read.call(
        f"x.index_select({rows.dim}, i)", rows.table, rows.picked, rows.pattern.hits, i=i
    )


def embedding(dice: Dice) -> Call:
    read, width = Read(dice, gradients=0.85), dice.side(min(dice.elements // 4, 4096))
    entries, rows = entries_and_rows(dice, dice.elements // width)
    shape = dice.shape(entries, dice.pick(1, 2))
    ids = pattern(dice, math.prod(shape), rows, read.most_hits)
    code = f"F.embedding(i, x{dice.pick('', '', '', ', padding_idx=0')})"
    i = ids.index(dice, shape, dice.pick(i64, i64, i32))
    return read.call(code, (ids.rows, width), (*shape, width), ids.hits, i=i)


def gather(dice: Dice) -> Call:
    read = Read(dice)
    rows, i, index = along_dim(dice, read.most_hits)
    code = dice.pick(f"x.gather({rows.dim}, {index})", f"x.take_along_dim(i, {rows.dim})")
    return read.call(code, rows.table, rows.picked, rows.pattern.hits, i=i)


def take(dice: Dice) -> Call:
    read = Read(dice)
    table, places = flat_places(dice, read.most_hits)
    i = places.index(dice, wraps=True)
    return read.call("x.take(i)", table, (places.entries,), places.hits, i=i)


FAMILIES = [index_select, embedding, gather, take]
