"""Seeded random calls of stock's spellings, to find those that the patch slows down or gets wrong.

A family is a function that rolls `Dice` and gives a `Call`. The families take turns.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from bench.case import Case
from bench.random_calls import (
    gathers,
    joins,
    pointwise,
    products,
    scatters,
    subscripts,
    sums,
    systems,
)
from bench.random_calls.call import Call
from bench.random_calls.dice import MOST_ELEMENTS, Dice

COUNT = 3000
SEEDS_PER_SWEEP = 1_000_000

FAMILIES: dict[str, Callable[[Dice], Call]] = {
    family.__name__: family
    for module in (pointwise, scatters, gathers, subscripts, products, systems, sums, joins)
    for family in module.FAMILIES
}


@dataclass(frozen=True)
class RandomCall:
    family: str
    seed: int
    case: Case

    @property
    def name(self) -> str:
        return self.case.name


def random_call(seed: int, most_elements: int = MOST_ELEMENTS) -> RandomCall:
    """Depends on nothing but its arguments, so a name's seed brings its call back."""
    family = list(FAMILIES)[seed % len(FAMILIES)]
    return RandomCall(family, seed, FAMILIES[family](Dice(seed, most_elements)).case(seed))


def select_calls(pattern: str = "", scale: float = 1, sweep: int = 0) -> list[RandomCall]:
    """The calls where `pattern` is found in "random <family> <name>"."""
    first = sweep * SEEDS_PER_SWEEP
    calls = map(random_call, range(first, first + max(round(COUNT * scale), 1)))
    return [call for call in calls if re.search(pattern, f"random {call.family} {call.name}")]
