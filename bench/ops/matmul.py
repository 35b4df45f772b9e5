"""Cases for products of small and skinny matrices."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from bench.backward import and_gradient, and_gradients
from bench.case import OPS, Build, Case, Fn
from bench.check import sum_of_products
from bench.inputs import LABEL, K, M, bf16, f16, f32, f64, label, listed
from bench.variants import forced, misaligned


def _matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = OPS.matmul(a, b, bias=bias)
    return result


def product(name: str, build: Build, stock: Fn = torch.matmul, ours: Fn = _matmul) -> Case:
    return Case(name, build, stock, ours, sum_of_products, queued=True)


def batched(dtype: torch.dtype, batch: int, m: int, k: int, n: int) -> Case:
    return product(
        f"{label(dtype, batch, m, k)} @ {listed(batch, k, n)}",
        lambda g: (g.normal(dtype, g.n(batch), m, k), g.normal(dtype, g.n(batch), k, n)),
    )


def biased(name: str, build: Build) -> Case:
    """`baddbmm`. The arguments are (a, b, bias)."""
    return product(name, build, lambda a, b, bias: torch.baddbmm(bias, a, b))


def linear(dtype: torch.dtype, shape: str, rows: int, k: int, n: int) -> Case:
    return product(
        f"{LABEL[dtype]} linear {shape} to {n}, with bias",
        lambda g: (g.normal(dtype, g.n(rows), k), g.normal(dtype, n, k), g.normal(dtype, n)),
        functional.linear,
        lambda x, weight, bias: _matmul(x, weight.T, bias),
    )


def gram(dtype: torch.dtype, shape: str, rows: int, m: int, n: int) -> Case:
    """A long sum into a small result. `shape` names the rows."""
    return product(
        f"{LABEL[dtype]} [{shape},{m}].T @ [{shape},{n}]",
        lambda g: (g.normal(dtype, g.n(rows), m).T, g.normal(dtype, g.n(rows), n)),
    )


PUBLISHED = [
    batched(f32, 4 * M, 3, 3, 3),
    batched(bf16, 4 * M, 3, 3, 3),
    batched(f64, M, 3, 3, 3),
    batched(f32, 4 * M, 4, 4, 4),
    batched(f32, 4 * M, 2, 3, 2),
    batched(f32, M, 6, 6, 6),
    batched(f16, M, 8, 8, 8),
    batched(f32, 200_000, 12, 12, 12),
    batched(f32, 100_000, 16, 16, 16),
    batched(f32, 200_000, 128, 3, 5),
    batched(f32, 500_000, 27, 3, 3),
    product(
        "f32 [3,3] @ [4M,3,3]", lambda g: (g.normal(f32, 3, 3), g.normal(f32, g.n(4 * M), 3, 3))
    ),
    product(
        "f64 [600K,6,12].mT @ [600K,6,12]",
        lambda g: (g.normal(f64, g.n(600_000), 6, 12).mT, g.normal(f64, g.n(600_000), 6, 12)),
    ),
    product("f32 [16M,3] @ [3,3]", lambda g: (g.normal(f32, g.n(16 * M), 3), g.normal(f32, 3, 3))),
    gram(f32, "16M", 16 * M, 3, 3),
    product(
        "f32 [64,250K,3].mT @ [64,250K,3]",
        lambda g: (g.normal(f32, 64, g.n(250_000), 3).mT, g.normal(f32, 64, g.n(250_000), 3)),
    ),
    linear(f32, "[8M,3]", 8 * M, 3, 3),
    and_gradient(replace(batched(f32, 4 * M, 3, 3, 3), name="f32 [4M,3,3] @ [4M,3,3]")),
]

LAYOUTS = [
    batched(f32, 4 * M, 2, 2, 2),
    batched(f16, 2 * M, 3, 4, 5),
    batched(bf16, M, 5, 7, 5),
    batched(f64, 250_000, 9, 9, 9),
    batched(f32, 100_000, 5, 64, 3),
    batched(f32, 200_000, 3, 3, 128),
    batched(bf16, 100_000, 16, 16, 16),
    batched(f32, 30_000, 24, 24, 24),
    batched(f32, 20_000, 4, 4, 4),
    product(
        "f32 [4M,3,3] @ [4M,3,3].mT",
        lambda g: (g.normal(f32, g.n(4 * M), 3, 3), g.normal(f32, g.n(4 * M), 3, 3).mT),
    ),
    product(
        "f32 [2M,4,4][:, :3, :3] @ [2M,4,4][:, :3]",
        lambda g: (
            g.normal(f32, g.n(2 * M), 4, 4)[:, :3, :3],
            g.normal(f32, g.n(2 * M), 4, 4)[:, :3],
        ),
    ),
    product(
        "f32 [3,3,2M].permute(2,0,1) @ [2M,3,3]",
        lambda g: (
            g.normal(f32, 3, 3, g.n(2 * M)).permute(2, 0, 1),
            g.normal(f32, g.n(2 * M), 3, 3),
        ),
    ),
    product(
        "f32 [64K,1,4,4] @ [64K,24,4,4]",
        lambda g: (g.normal(f32, g.n(64 * K), 1, 4, 4), g.normal(f32, g.n(64 * K), 24, 4, 4)),
    ),
    product(
        "f32 [2K,1,3,3] @ [1,1K,3,3]",
        lambda g: (g.normal(f32, g.n(2 * K), 1, 3, 3), g.normal(f32, 1, K, 3, 3)),
    ),
    product(
        "f32 [4,4] @ [8M,4].T", lambda g: (g.normal(f32, 4, 4), g.normal(f32, g.n(8 * M), 4).T)
    ),
    gram(bf16, "8M", 8 * M, 4, 6),
    gram(f64, "2M", 2 * M, 6, 6),
    linear(bf16, "[4M,6]", 4 * M, 6, 12),
    linear(f32, "[1M,64]", M, 64, 4),
    biased(
        "f32 [2M,3,3] @ [2M,3,3] + [3,3]",
        lambda g: (*batched(f32, 2 * M, 3, 3, 3).build(g), g.normal(f32, 3, 3)),
    ),
    biased(
        "f16 [1M,4,6] @ [1M,6,4] + [1M,4,4]",
        lambda g: (*batched(f16, M, 4, 6, 4).build(g), g.normal(f16, g.n(M), 4, 4)),
    ),
    and_gradients(batched(f32, M, 4, 4, 4), 0, 1),
    and_gradients(batched(f64, 250_000, 6, 3, 6), 0, 1),
    and_gradients(linear(f32, "[4M,3]", 4 * M, 3, 8), 0, 1, 2),
]

KERNELS = [
    forced(f"matvec: matvec.{kernel}", misaligned(case, offset), multiprocessors=1)
    for kernel, case in [
        ("staged_tiles", batched(f32, 1001, 3, 3, 3)),
        ("staged_tiles", batched(f16, 301, 8, 8, 8)),
        ("staged_tiles", and_gradients(batched(f64, 101, 12, 6, 13), 0, 1)),
        ("staged_tiles", linear(bf16, "[5001,7]", 5001, 7, 12)),
        ("tiles", gram(f32, "30001", 30_001, 3, 5)),
        ("tiles", batched(bf16, 7, 6, 501, 9)),
    ]
    for offset in (False, True)
]
