"""Everyday ops along short dimensions: sums, copies, concatenations and broadcasts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bench.backward import and_gradient, and_gradients
from bench.case import Args, Build, Case, Fn
from bench.check import stock_bits, sum_of_products
from bench.inputs import LABEL, Inputs, K, M, bf16, f16, f32, f64, i64
from bench.variants import forced, misaligned, spelled

# With these settings, the patch considers a call however small it is.
ANY_SIZE = {"arithmetic_min_elements": 0, "sum_min_elements": 0, "cat_min_elements": 0}


def normal(dtype: torch.dtype, *shapes: Sequence[int]) -> Build:
    """A tensor of each shape. First sizes follow `--scale`, unless they are 1."""

    def build(g: Inputs) -> Args:
        return tuple(g.normal(dtype, 1 if n == 1 else g.n(n), *rest) for n, *rest in shapes)

    return build


def reduced(name: str, build: Build, how: str, *dims: int) -> Case:
    """`how` is sum, mean or norm."""
    return spelled(name, build, lambda x: getattr(x, how)(dim=dims), sum_of_products)


def exact(name: str, build: Build, stock: Fn) -> Case:
    """A spelling whose bits do not depend on any order, such as arithmetic."""
    return spelled(name, build, stock, stock_bits)


def copied(name: str, build: Build, dtype: torch.dtype | None = None) -> Case:
    """Makes a view contiguous, and may convert it."""

    def stock(x: Tensor) -> Tensor:
        return x.to(dtype or x.dtype, memory_format=torch.contiguous_format, copy=True)

    return exact(name, build, stock)


def joined(name: str, build: Build, dim: int = -1) -> Case:
    return exact(name, build, lambda *pieces: torch.cat(pieces, dim))


def stacked(dtype: torch.dtype, count: int, shape: str, *sizes: int) -> Case:
    name = f"{LABEL[dtype]} stack({count} x {shape}, -1)"
    return exact(name, normal(dtype, *[sizes] * count), lambda *pieces: torch.stack(pieces, -1))


PUBLISHED = [
    reduced("f32 [16M,3].sum(-1)", normal(f32, (16 * M, 3)), "sum", -1),
    reduced("f32 [4M,16].sum(-1)", normal(f32, (4 * M, 16)), "sum", -1),
    reduced("bf16 [1M,8,32].sum(-1)", normal(bf16, (M, 8, 32)), "sum", -1),
    reduced("bf16 [600K,128].sum(0), a bias gradient", normal(bf16, (600_000, 128)), "sum", 0),
    reduced("f32 [57344,128,3,5].sum(2)", normal(f32, (57344, 128, 3, 5)), "sum", 2),
    copied(
        "f32 [128K,3,16,16] permuted, made contiguous",
        lambda g: (g.normal(f32, g.n(128 * K), 3, 16, 16).permute(1, 2, 3, 0),),
    ),
    reduced("f32 [16M,3].norm(dim=-1)", normal(f32, (16 * M, 3)), "norm", -1),
    stacked(f32, 9, "[4M]", 4 * M),
    stacked(f32, 3, "[16M]", 16 * M),
    joined("f32 cat([16M,3], [16M,1])", normal(f32, (16 * M, 3), (16 * M, 1))),
    exact(
        "bf16 [1M,256] * f32 [1M,1]",
        lambda g: (g.normal(bf16, g.n(M), 256), g.normal(f32, g.n(M), 1)),
        torch.mul,
    ),
    exact("bf16 [1M,8,32] * [1M,8,1]", normal(bf16, (M, 8, 32), (M, 8, 1)), torch.mul),
    exact(
        "f32 [200K,1,128] * [200K,3,1]", normal(f32, (200_000, 1, 128), (200_000, 3, 1)), torch.mul
    ),
    exact("f32 [4K,1,3] - [1,4K,3]", normal(f32, (4 * K, 1, 3), (1, 4 * K, 3)), torch.sub),
    exact(
        "bf16 [500K,768][:, 256:512] + [500K,256]",
        lambda g: (
            g.normal(bf16, g.n(500_000), 768)[:, 256:512],
            g.normal(bf16, g.n(500_000), 256),
        ),
        torch.add,
    ),
]

LAYOUTS = [
    reduced("f16 [16M,2].sum(-1)", normal(f16, (16 * M, 2)), "sum", -1),
    reduced("f64 [2M,3,3].sum((1, 2))", normal(f64, (2 * M, 3, 3)), "sum", 1, 2),
    reduced("f32 [16M,3].sum(0)", normal(f32, (16 * M, 3)), "sum", 0),
    reduced("f32 [500K,27,3].sum(1)", normal(f32, (500_000, 27, 3)), "sum", 1),
    reduced("f32 [4M,7].mean(-1)", normal(f32, (4 * M, 7)), "mean", -1),
    reduced("bf16 [256K,8,64].mean(1)", normal(bf16, (256 * K, 8, 64)), "mean", 1),
    reduced("bf16 [2M,48].norm(dim=-1)", normal(bf16, (2 * M, 48)), "norm", -1),
    reduced(
        "f32 [8M,4][:, :3].norm(dim=-1)",
        lambda g: (g.normal(f32, g.n(8 * M), 4)[:, :3],),
        "norm",
        -1,
    ),
    and_gradient(reduced("f32 [8M,3].norm(dim=-1)", normal(f32, (8 * M, 3)), "norm", -1)),
    copied("f32 [4M,3,3].mT, made contiguous", lambda g: (g.normal(f32, g.n(4 * M), 3, 3).mT,)),
    copied("i64 [2,16M].T, made contiguous", lambda g: (g.integers(i64, 0, M, 2, g.n(16 * M)).T,)),
    copied(
        "bf16 [64,3,512,512] made channels-last",
        lambda g: (g.normal(bf16, g.n(64), 3, 512, 512).permute(0, 2, 3, 1),),
    ),
    copied("f32 [8K,8K].T to bf16", lambda g: (g.normal(f32, g.n(8 * K), 8 * K).T,), bf16),
    stacked(bf16, 4, "[8M]", 8 * M),
    stacked(f64, 2, "[2M,3]", 2 * M, 3),
    joined("f32 cat([4M,4], [4M,3], [4M,2])", normal(f32, (4 * M, 4), (4 * M, 3), (4 * M, 2))),
    joined("bf16 cat([1M,128], [1M,3])", normal(bf16, (M, 128), (M, 3))),
    joined("f32 cat([2M,3,4], [2M,1,4], dim=1)", normal(f32, (2 * M, 3, 4), (2 * M, 1, 4)), 1),
    exact("f32 [16M,3] / [16M,1]", normal(f32, (16 * M, 3), (16 * M, 1)), torch.div),
    exact("f64 [2M,3,3] + [1,3,3]", normal(f64, (2 * M, 3, 3), (1, 3, 3)), torch.add),
    exact(
        "f16 [8M,4][:, 1:] - f32 [8M,3]",
        lambda g: (g.normal(f16, g.n(8 * M), 4)[:, 1:], g.normal(f32, g.n(8 * M), 3)),
        torch.sub,
    ),
    exact(
        "f32 [4M,3,3] + [4M,3,3].mT",
        lambda g: (g.normal(f32, g.n(4 * M), 3, 3), g.normal(f32, g.n(4 * M), 3, 3).mT),
        torch.add,
    ),
    and_gradients(
        exact(
            "bf16 [500K,8,32] * [500K,8,1]",
            normal(bf16, (500_000, 8, 32), (500_000, 8, 1)),
            torch.mul,
        ),
        0,
        1,
    ),
]

KERNELS = [
    forced(launch, misaligned(case, offset), multiprocessors=1, **ANY_SIZE)
    for launch, case in [
        ("sum:", reduced("f32 [9001,3].sum(1)", normal(f32, (9001, 3)), "sum", 1)),
        ("sum:", reduced("bf16 [999,304].sum(1)", normal(bf16, (999, 304)), "sum", 1)),
        ("sum:", reduced("f16 [9001,24].mean(0)", normal(f16, (9001, 24)), "mean", 0)),
        ("sum:", reduced("f32 [9001,5].norm(dim=1)", normal(f32, (9001, 5)), "norm", 1)),
        ("cat: gather.pieces", stacked(bf16, 5, "[3001]", 3001)),
        ("cat: gather.pieces", joined("f32 cat of 4 and 8", normal(f32, (3001, 4), (3001, 8)))),
        (
            "arithmetic: pointwise.repeating",
            exact("f16 [701,1,7] * [701,3,1]", normal(f16, (701, 1, 7), (701, 3, 1)), torch.mul),
        ),
        ("copy:", copied("f32 [301,130].T", lambda g: (g.normal(f32, 301, 130).T,))),
    ]
    for offset in (False, True)
]
