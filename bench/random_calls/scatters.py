"""Sums and other reductions by an index."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from bench.check import is_half
from bench.inputs import Inputs, i32, i64
from bench.random_calls.call import Call
from bench.random_calls.dice import Dice
from bench.random_calls.indices import (
    MOST_ENTRIES,
    RETRY_HITS,
    SERIAL_HITS,
    Rows,
    add_hits,
    along_dim,
    flat_places,
    random_rows,
)
from bench.random_calls.operands import Operand, awkward, summands, values
from bench.reductions import counts

COUNT_HITS = 100  # stock counts a mean's terms in the dtype, and bfloat16 stops at 256
MOST_SEGMENTS = 3_000_000  # for 1-D data, stock starts a block for each


def _sum(dice: Dice, op: str, dtype: torch.dtype, rows: Rows, i: Operand, index: str) -> Call:
    operands = {
        "out": summands(dice, dtype, rows.table, 1, expands=False),
        "i": i,
        "x": summands(dice, dtype, rows.picked, rows.pattern.hits),
    }
    deterministic = rows.pattern.hits <= SERIAL_HITS and dice.chance(0.15)
    # Stock then sorts an index for each element.
    deterministic &= op == "index_add" or math.prod(rows.picked) <= MOST_ENTRIES
    code = f"out.{op}{dice.pick('', '_', '_')}({rows.dim}, {index}, x)"
    return Call(code, operands, deterministic=deterministic)


def index_add(dice: Dice) -> Call:
    dtype = dice.dtype()
    rows = random_rows(dice, add_hits(dtype))
    return _sum(
        dice,
        "index_add",
        dtype,
        rows,
        rows.pattern.index(dice, None, dice.pick(i64, i64, i32)),
        "i",
    )


def scatter_add(dice: Dice) -> Call:
    dtype = dice.dtype()
    return _sum(dice, "scatter_add", dtype, *along_dim(dice, add_hits(dtype)))


def _most_hits(how: str, dtype: torch.dtype) -> int:
    if how == "prod":
        return RETRY_HITS
    if how == "mean" and is_half(dtype):
        return COUNT_HITS
    return min(add_hits(dtype), SERIAL_HITS) if how in ("amax", "amin") else add_hits(dtype)


def _reduction(
    dice: Dice, op: str, how: str, dtype: torch.dtype, rows: Rows, i: Operand, index: str
) -> Call:
    include_self, is_extremum = dice.chance(0.4), how in ("amax", "amin")
    differentiated = dtype.is_floating_point and how != "prod" and dice.chance(0.35)
    if how == "prod":
        x, out = (values(dice, dtype, shape, "signs") for shape in (rows.picked, rows.table))
    elif is_extremum:
        # Stock counts ties in the dtype, and gives a share even to a base that it leaves out.
        # So a gradient needs values that seldom tie, and never with such a base.
        fill = "normal" if differentiated else awkward(dice, dtype)
        x = values(dice, dtype, rows.picked, fill, expands=not differentiated)
        out = values(dice, dtype, rows.table, "normal" if include_self else "hundreds")
    else:
        x = summands(dice, dtype, rows.picked, rows.pattern.hits)
        out = summands(dice, dtype, rows.table, 1)
    return Call(
        f"out.{op}({rows.dim}, {index}, x, {how!r}, include_self={include_self})",
        {"x": x, "out": out, "i": i},
        exact=is_extremum,
        gradient=values(dice, dtype, rows.table) if differentiated else None,
    )


def scatter_reduce(dice: Dice) -> Call:
    how, dtype = dice.pick("amax", "amax", "amin", "mean", "mean", "sum", "prod"), dice.dtype()
    return _reduction(dice, "scatter_reduce", how, dtype, *along_dim(dice, _most_hits(how, dtype)))


def index_reduce(dice: Dice) -> Call:
    how, dtype = dice.pick("amax", "amin", "mean", "prod"), dice.dtype()
    rows = random_rows(dice, _most_hits(how, dtype))
    return _reduction(dice, "index_reduce", how, dtype, rows, rows.pattern.index(dice), "i")


def segment_reduce(dice: Dice) -> Call:
    how, dtype = dice.pick("max", "min", "sum", "mean"), dice.floating()
    rows = random_rows(dice, SERIAL_HITS, outer=0, longest=MOST_SEGMENTS)
    each, form = rows.pattern, dice.pick("lengths", "offsets")

    def draw(g: Inputs) -> Tensor:
        lengths = counts(g.index(each.spread, each.entries, each.rows), each.rows)
        return lengths if form == "lengths" else functional.pad(lengths.cumsum(0), (1, 0))

    is_extremum = how in ("max", "min")
    x = (
        values(dice, dtype, rows.picked, expands=False)
        if is_extremum
        else summands(dice, dtype, rows.picked, each.hits)
    )
    # Stock gives a negative gradient whole to each of those that tie.
    gradient = values(dice, dtype, rows.table, "positive") if dice.chance(0.35) else None
    return Call(
        f"torch.segment_reduce(x, {how!r}, {form}=n, unsafe=True)",
        {"x": x, "n": Operand(f"{each.rows} {each.spread} segments", draw)},
        exact=is_extremum,
        gradient=gradient,
    )


def put(dice: Dice) -> Call:
    dtype, accumulate = dice.dtype(), dice.chance(0.6)
    # Without accumulation, it is open which of two duplicates stays.
    table, places = flat_places(dice, add_hits(dtype) if accumulate else 1)
    operands = {
        "out": summands(dice, dtype, table, 1, expands=False),
        "i": places.index(dice, wraps=True),
        "x": summands(dice, dtype, (places.entries,), places.hits),
    }
    return Call(f"out.put_(i, x, accumulate={accumulate})", operands, exact=not accumulate)


FAMILIES = [index_add, scatter_add, put, scatter_reduce, index_reduce, segment_reduce]
