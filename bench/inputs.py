"""Seeded input tensors, and the short names that cases use for sizes and dtypes."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

K = 1 << 10
M = 1 << 20

f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
u8, i8, i16, i32, i64 = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
LABEL = {
    f16: "f16",
    bf16: "bf16",
    f32: "f32",
    f64: "f64",
    u8: "u8",
    i8: "i8",
    i16: "i16",
    i32: "i32",
    i64: "i64",
    torch.bool: "bool",
}

Spread = Literal["random", "sorted", "zipf", "half hot", "last hot", "unique"]


def label(dtype: torch.dtype, *shape: int) -> str:
    """Such as "f32 [100,3]"."""
    return f"{LABEL[dtype]} {listed(*shape)}"


def listed(*sizes: int) -> str:
    return f"[{','.join(map(str, sizes))}]"


class Inputs:
    """Draws the tensors of one case."""

    def __init__(self, device: str = "cuda", scale: float = 1.0, seed: int = 0) -> None:
        self.device = device
        self.scale = scale
        self._rng = torch.Generator(device).manual_seed(seed)

    def n(self, size: int, least: int = 2) -> int:
        """A size that follows `--scale`. At 1, strides would stop mattering."""
        return max(int(size * self.scale), least)

    def side(self, size: int, dims: int, least: int = 2) -> int:
        """The side of a square or cube whose volume follows `--scale`."""
        return max(round(size * math.pow(self.scale, 1 / dims)), least)

    def normal(self, dtype: torch.dtype, *shape: int) -> Tensor:
        return self._empty(dtype, shape).normal_(generator=self._rng)

    def uniform(self, dtype: torch.dtype, low: float, high: float, *shape: int) -> Tensor:
        return self._empty(f32, shape).uniform_(low, high, generator=self._rng).to(dtype)

    def positive(self, dtype: torch.dtype, *shape: int) -> Tensor:
        """Uniform on [0.05, 2.05), where any power is finite."""
        return self.uniform(dtype, 0.05, 2.05, *shape)

    def integers(self, dtype: torch.dtype, low: int, high: int, *shape: int) -> Tensor:
        return self._empty(dtype, shape).random_(low, high, generator=self._rng)

    def index(self, spread: Spread, entries: int, rows: int) -> Tensor:
        """`entries` int64 row numbers below `rows`."""
        if spread == "unique":
            return self._shuffled(rows)[:entries]
        if spread == "zipf":
            # A log-uniform rank has a frequency close to 1 / rank. The shuffle parts the hubs.
            logs = self._empty(f64, (entries,)).uniform_(0, math.log1p(rows), generator=self._rng)
            return self._shuffled(rows)[logs.expm1().long().clamp(max=rows - 1)]
        index = self.integers(i64, 0, rows, entries)
        if spread == "sorted":
            return index.sort().values
        if spread in ("half hot", "last hot"):
            hot = 0 if spread == "half hot" else rows - 1
            return index.masked_fill(self.integers(i64, 0, 2, entries) == 0, hot)
        return index

    def rows(self, count: int) -> Tensor:
        """A tensor with no elements, to pass a number of rows among a case's arguments."""
        return self._empty(u8, (count, 0))

    def arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self.device)

    def eye(self, side: int) -> Tensor:
        return torch.eye(side, device=self.device)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, device=self.device)

    def tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, device=self.device)

    def _empty(self, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def _shuffled(self, size: int) -> Tensor:
        return torch.randperm(size, device=self.device, generator=self._rng)
