"""The random choices that the families share."""

import math
import random
from typing import TypeVar

import torch

from bench.inputs import bf16, f16, f32, f64, i8, i16, i32, i64, u8

FEWEST_ELEMENTS, MOST_ELEMENTS = 10**3, 10**8
RARE_FROM = 10**7  # larger calls take most of the time

T = TypeVar("T")
Shape = tuple[int, ...]


class Dice:
    def __init__(self, seed: int, most_elements: int = MOST_ELEMENTS) -> None:
        self._rng = random.Random(seed)
        self.elements = self.between(FEWEST_ELEMENTS, most_elements)  # in the largest tensor
        while not self.chance(math.sqrt(RARE_FROM / self.elements)):
            self.elements = self.between(FEWEST_ELEMENTS, most_elements)

    def chance(self, probability: float) -> bool:
        return self._rng.random() < probability

    def pick(self, *choices: T) -> T:
        return self._rng.choice(choices)

    def below(self, count: int) -> int:
        return self._rng.randrange(count)

    def between(self, low: int, high: int) -> int:
        """Log-uniform, with both ends. It is `low` if `high` is less."""
        return int(low * math.pow((max(high, low) + 1) / low, self._rng.random()))

    def shuffled(self, count: int) -> list[int]:
        return self._rng.sample(range(count), count)

    def some(self, count: int) -> list[int]:
        """At least one of the numbers below `count`, in order."""
        return sorted(self.shuffled(count)[: 1 + self.below(count)])

    def side(self, most: int) -> int:
        """Half of the time, a size that programs favour."""
        usual = [side for side in (1, 2, 3, 3, 4, 8, 16, 32, 64, 128, 256) if side <= most]
        return self.pick(*usual) if usual and self.chance(0.5) else self.between(1, most)

    def shape(self, elements: int, rank: int | None = None) -> Shape:
        """Of about `elements`, with one long dimension that is mostly the first."""
        elements = max(elements, 1)
        sides: list[int] = []
        for _ in range((rank or self.pick(1, 2, 2, 2, 3, 3, 4)) - 1):
            sides.append(self.side(min(elements // math.prod(sides), 4096)))
        long = elements // math.prod(sides)
        sides.insert(0 if self.chance(0.6) else self.below(len(sides) + 1), long)
        return tuple(sides)

    def floating(self) -> torch.dtype:
        return self.pick(f32, f32, f32, bf16, bf16, f16, f64)

    def dtype(self) -> torch.dtype:
        return self.pick(u8, i8, i16, i32, i64) if self.chance(0.2) else self.floating()
