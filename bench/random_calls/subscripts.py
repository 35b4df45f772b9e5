"""`x[...]` with one to four indices or a mask, read and written."""

import math
from dataclasses import dataclass

from bench.inputs import i32, i64
from bench.random_calls.call import Call
from bench.random_calls.dice import Dice, Shape
from bench.random_calls.gathers import Read
from bench.random_calls.indices import (
    MOST_ENTRIES,
    SERIAL_HITS,
    Pattern,
    entries_and_rows,
    mask,
    pattern,
)
from bench.random_calls.operands import Operand, summands, values


@dataclass(frozen=True)
class _Subscript:
    table: Shape
    picked: Shape
    slots: list[str | None]  # for each dimension up to the last indexed one: its index's name
    indices: dict[str, Operand]
    hits: int


def _subscript(dice: Dice, most_hits: int) -> _Subscript:
    """With a `most_hits` of 1, no element is named twice."""
    names = "ijkl"[: dice.pick(1, 1, 2, 2, 3, 4)]
    # The dimensions that are taken whole: before, between and after the indexed ones.
    before = (dice.side(32),) * dice.chance(0.2)
    between = (dice.side(8),) * (len(names) > 1 and dice.chance(0.25))
    room = max(dice.elements // math.prod(before + between), 1)
    after = (dice.side(min(room, 512)),) * dice.chance(0.7)
    entries, count = entries_and_rows(dice, room // math.prod(after))
    # Further indices only spread the entries out, so the first one alone sets the most hits.
    least_others = 2 ** (len(names) - 1)
    shape = dice.shape(entries // least_others if most_hits == 1 else entries, dice.pick(1, 1, 2))
    rows = count if len(names) == 1 else dice.between(2, math.isqrt(count))
    leading = pattern(dice, math.prod(shape), rows, most_hits)
    others = [max(int(math.pow(count / leading.rows, 1 / len(names[1:]))), 2) for _ in names[1:]]
    dtype = dice.pick(i64, i64, i64, i32)
    indices = {names[0]: leading.index(dice, shape, dtype, wraps=True)}
    for name, side in zip(names[1:], others, strict=True):
        own = tuple(1 if len(shape) > 1 and dice.chance(0.3) else size for size in shape)
        each = Pattern(math.prod(own), side, dice.pick("random", "random", "sorted", "zipf"))
        indices[name] = each.index(dice, own, dtype, wraps=True)
    slots: list[str | None] = [*[None] * len(before), names[0], *[None] * len(between), *names[1:]]
    table = (*before, leading.rows, *between, *others, *after)
    # The dimensions of indices that are apart come first.
    picked = (*shape, *before, *between, *after) if between else (*before, *shape, *after)
    return _Subscript(table, picked, slots, indices, leading.hits)


def subscript(dice: Dice) -> Call:
    read = Read(dice, SERIAL_HITS)
    s = _subscript(dice, read.most_hits)
    code = f"x[{', '.join(slot or ':' for slot in s.slots)}]"
    return read.call(code, s.table, s.picked, s.hits, **s.indices)


def _put(dice: Dice, accumulate: bool) -> Call:
    dtype, s = dice.dtype(), _subscript(dice, SERIAL_HITS if accumulate else 1)
    shape = s.picked if accumulate or dice.chance(0.8) else ()
    operands = {
        "out": summands(dice, dtype, s.table, 1, expands=False),
        **s.indices,
        "x": summands(dice, dtype, shape, s.hits),
    }
    # The method takes no None.
    code = f"aten.index_put_(out, [{', '.join(map(str, s.slots))}], x, {accumulate})"
    return Call(code, operands, exact=not accumulate)


def index_put(dice: Dice) -> Call:
    return _put(dice, accumulate=False)


def index_put_accumulate(dice: Dice) -> Call:
    return _put(dice, accumulate=True)


def masked(dice: Dice) -> Call:
    dtype, shape = dice.dtype(), dice.shape(min(dice.elements, 2 * MOST_ENTRIES))
    first = dice.below(len(shape)) if dice.chance(0.2) else 0
    m = mask(dice, shape[first : first + 1 + dice.below(len(shape) - first)])
    if dice.chance(0.3):
        operands = {
            "x": values(dice, dtype, shape, expands=False),
            "m": m,
            "v": values(dice, dtype, ()),
        }
        return Call(f"aten.index_put_(x, [{'None, ' * first}m], v)", operands, exact=True)
    return Call(f"x[{':, ' * first}m]", {"x": values(dice, dtype, shape), "m": m}, exact=True)


FAMILIES = [subscript, index_put, index_put_accumulate, masked]
