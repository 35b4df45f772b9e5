"""Random indices, with no more duplicates than stock gets through in a few milliseconds."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.inputs import Inputs, Spread, f32, i64, listed
from bench.random_calls.dice import Dice, Shape
from bench.random_calls.operands import Operand, laid_out

# The most entries that may name one row, by what stock does with them.
READ_HITS = 10**9
ATOMIC_HITS = 100_000
SERIAL_HITS = 10_000  # after a sort, one thread walks them
RETRY_HITS = 32  # in a compare-and-swap loop, each may retry for each other

MOST_ENTRIES = 20_000_000


def add_hits(dtype: torch.dtype) -> int:
    return RETRY_HITS if dtype.itemsize < 4 and not dtype.is_floating_point else ATOMIC_HITS


def _hits(spread: Spread, entries: int, rows: int) -> int:
    """About how many entries name the most frequent row."""
    if spread == "unique":
        return 1
    one_in = {"zipf": math.log2(rows + 1), "half hot": 2 / (1 + 1 / rows)}
    return math.ceil(entries / one_in.get(spread, rows))


@dataclass(frozen=True)
class Pattern:
    entries: int
    rows: int
    spread: Spread

    @property
    def hits(self) -> int:
        return _hits(self.spread, self.entries, self.rows)

    def index(
        self,
        dice: Dice,
        shape: Shape | None = None,
        dtype: torch.dtype = i64,
        *,
        wraps: bool = False,
    ) -> Operand:
        """In a negative index, which needs a spelling that `wraps`, rows count from the end."""
        shift = self.rows if wraps and dice.chance(0.2) else 0

        def fill(g: Inputs, dtype: torch.dtype, shape: Shape) -> Tensor:
            index = g.index(self.spread, math.prod(shape), self.rows)
            return (index - shift).to(dtype).view(shape)

        note = f"{self.spread} of {self.rows}{' negative' * bool(shift)}"
        shape = (self.entries,) if shape is None else shape
        layout = "dense" if dice.chance(0.6) else None
        return laid_out(dice, dtype, shape, note, fill, expands=False, layout=layout)


def pattern(
    dice: Dice, entries: int, rows: int, most_hits: int, *, batched: bool = False
) -> Pattern:
    """It has more than `rows` rows if those would be hit too often. A `most_hits` of 1 is strict.

    A `batched` index has `entries` for each batch, and is cut from one long draw.
    """
    rows = max(rows, math.ceil(entries / most_hits))
    if most_hits == 1:
        return Pattern(entries, rows, "unique")
    spreads: list[Spread] = ["random", "random", "random", "zipf", "half hot"]
    if not batched:
        spreads += ["sorted", "sorted", "unique"] if entries <= rows else ["sorted", "sorted"]
    allowed = [spread for spread in spreads if _hits(spread, entries, rows) <= most_hits]
    return Pattern(entries, rows, dice.pick(*allowed))


def entries_and_rows(dice: Dice, longer: int) -> tuple[int, int]:
    """One of them is `longer`: mostly the entries, and mostly by a small factor."""
    longer = min(max(longer, 1), MOST_ENTRIES)
    shorter = dice.pick(max(longer // dice.between(1, 64), 1), dice.between(1, longer))
    return (shorter, longer) if dice.chance(0.25) else (longer, shorter)


@dataclass(frozen=True)
class Rows:
    """An index between dimension `dim` of a table, and of a tensor with a row for each entry."""

    outer: Shape
    pattern: Pattern
    inner: Shape

    @property
    def dim(self) -> int:
        return len(self.outer)

    @property
    def table(self) -> Shape:
        return (*self.outer, self.pattern.rows, *self.inner)

    @property
    def picked(self) -> Shape:
        return (*self.outer, self.pattern.entries, *self.inner)


def random_rows(
    dice: Dice,
    most_hits: int,
    *,
    outer: float = 0.25,
    batched: bool = False,
    longest: int = MOST_ENTRIES,
) -> Rows:
    """`outer` is the chance of a dimension before the indexed one."""
    room = min(dice.elements, MOST_ENTRIES) if batched or most_hits == RETRY_HITS else dice.elements
    before = (dice.between(2, min(room // 4, 4096)),) if dice.chance(outer) else ()
    room //= math.prod(before)
    widest = room if dice.chance(0.1) else min(room // 2, 1024)
    inner = dice.shape(dice.side(widest), dice.pick(1, 1, 1, 2)) if dice.chance(0.8) else ()
    entries, rows = entries_and_rows(dice, min(room // math.prod(inner), longest))
    return Rows(before, pattern(dice, entries, rows, most_hits, batched=batched), inner)


def along_dim(dice: Dice, most_hits: int) -> tuple[Rows, Operand, str]:
    """An index `i` for scatter or gather, and the code that gives it all dimensions."""
    kind = dice.pick("expanded", "expanded", "by batch", "by element")
    outer = 1 if kind == "by batch" else 0.25
    rows = random_rows(dice, most_hits, outer=outer, batched=kind != "expanded")
    if kind == "by element":
        return rows, rows.pattern.index(dice, rows.picked), "i"
    batches = rows.outer if kind == "by batch" else (1,) * rows.dim
    shape = (*batches, rows.pattern.entries, *(1,) * len(rows.inner))
    return rows, rows.pattern.index(dice, shape), f"i.expand({listed(*rows.picked)})"


def mask(dice: Dice, shape: Shape) -> Operand:
    share = dice.pick(0.01, 0.2, 0.5, 0.8, 0.99)
    return laid_out(
        dice,
        torch.bool,
        shape,
        f"{share:.0%} set",
        lambda g, dtype, shape: g.uniform(f32, 0, 1, *shape) < share,
    )


def flat_places(dice: Dice, most_hits: int) -> tuple[Shape, Pattern]:
    """A shape, and an index into all of its elements."""
    entries, count = entries_and_rows(dice, dice.elements)
    # A shape may have only half of the elements that it was asked for.
    shape = dice.shape(max(count, 2 * math.ceil(entries / most_hits)), dice.pick(1, 2))
    return shape, pattern(dice, entries, math.prod(shape), most_hits)
