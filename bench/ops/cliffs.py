"""Stock's spellings at the shapes and values where our kernels most easily lose to stock's."""

from dataclasses import replace

import torch
from torch import Tensor

from bench.case import Args, Build, Case
from bench.check import out_of_place, stock_bits, sum_of_products
from bench.inputs import Inputs, K, M, bf16, f32, f64, i16, u8
from bench.ops import index_add, pow
from bench.variants import spelled, under_the_patch


def added(name: str, build: Build, dim: int = 0) -> Case:
    return under_the_patch(name, index_add.in_place(name, build, dim))


def put(name: str, build: Build) -> Case:
    def stock(out: Tensor, index: Tensor, values: Tensor) -> Tensor:
        return out.index_put_((index,), values, accumulate=True)

    return under_the_patch(name, replace(index_add.in_place(name, build), stock=stock))


def raised(name: str, exponent: float, build: Build) -> Case:
    return under_the_patch(name, pow.scalar(name, exponent, build))


def _one_row(dtype: torch.dtype, width: int) -> Build:
    return lambda g: (
        g.normal(dtype, 8, g.n(width)),
        g.index("random", 1, 8),
        g.normal(dtype, 1, g.n(width)),
    )


def _into_odd_length(g: Inputs, dtype: torch.dtype, entries: int, rows: int) -> Args:
    index = g.index("random", entries, rows)
    return g.integers(dtype, 0, 9, rows | 1), index, g.integers(dtype, 0, 9, entries)


def _rectified(g: Inputs) -> Args:
    return (g.normal(f32, g.n(30 * M)).relu(),)


PUBLISHED = [
    added("bf16 index_add_ of 1 row into [8,1M]", _one_row(bf16, M)),
    added(
        "bf16 index_add_ of 2 entries into [128K,8,4], dim 1",
        lambda g: (
            g.normal(bf16, g.n(128 * K), 8, 4),
            g.index("random", 2, 8),
            g.normal(bf16, g.n(128 * K), 2, 4),
        ),
        dim=1,
    ),
    put("f32 index_put_ of 1 row into [8,16M]", _one_row(f32, 16 * M)),
    put(
        "u8 index_put_ of 6696 entries into [3,64]",
        lambda g: (
            g.integers(u8, 0, 9, 3, 64),
            g.index("random", g.n(6696), 3),
            g.integers(u8, 0, 9, g.n(6696), 64),
        ),
    ),
    added(
        "u8 index_add_ of 1000 into an odd length", lambda g: _into_odd_length(g, u8, 1000, g.n(M))
    ),
    added(
        "i16 index_add_ of 32M into an odd 16M",
        lambda g: _into_odd_length(g, i16, g.n(32 * M), g.n(16 * M)),
    ),
    added(
        "bf16 index_add_ of 400K scalars into 6.4M",
        index_add.rows(bf16, 400_000, None, 6_400_000).build,
    ),
    added(
        "bf16 index_add_ of 3.8M scalars into 11.4M",
        index_add.rows(bf16, 3_800_000, None, 11_400_000).build,
    ),
    added(
        "f64 index_add_ [550K,64], both transposed",
        lambda g: (
            g.normal(f64, 64, 50_000).T,
            g.index("random", g.n(550_000), 50_000),
            g.normal(f64, 64, g.n(550_000)).T,
        ),
    ),
    raised("f32 rand ** 64, which underflows", 64, lambda g: (g.uniform(f32, 0, 1, g.n(30 * M)),)),
    raised("f64 ** 33", 33, lambda g: (g.positive(f64, g.n(30 * M)),)),
    raised("f32 relu(x) ** -0.75", -0.75, _rectified),
    spelled("f32 10000 % relu(x)", _rectified, lambda x: 10000.0 % x, stock_bits),
    raised("u8 [100M] ** 2", 2, lambda g: (g.integers(u8, 0, 255, g.n(100 * M)),)),
    spelled(
        "bf16 baddbmm_ [64,512,1] @ [64,1,512]",
        lambda g: tuple(g.normal(bf16, g.n(64), m, n) for m, n in [(512, 512), (512, 1), (1, 512)]),
        torch.Tensor.baddbmm_,
        out_of_place(sum_of_products),
    ),
]
