"""Cases for pow."""

import torch

from bench.backward import with_backward
from bench.case import OPS, Args, Build, Case, Expected
from bench.check import is_half, out_of_place, steps
from bench.inputs import LABEL, K, M, bf16, f16, f32, f64, i32, i64
from bench.ops import elementwise
from bench.variants import forced, misaligned


def _near_stock(case: Case, args: Args) -> list[Expected]:
    value = case.stock(*args)
    dtype = value.dtype
    if not dtype.is_floating_point:
        return [Expected(value, dtype)]
    wide = value.float() if is_half(dtype) else value
    # CUDA documents 4 ulp for powf, and stock and we may err in opposite directions.
    return [Expected(wide, dtype, steps(wide, dtype, 1 if is_half(dtype) else 8))]


def tensors(name: str, build: Build) -> Case:
    return Case(name, build, torch.pow, OPS.pow, _near_stock)


def scalar(name: str, exponent: float, build: Build) -> Case:
    return Case(
        f"{name} ** {exponent}",
        build,
        lambda x: x**exponent,
        lambda x: OPS.pow(x, exponent),
        _near_stock,
    )


def flat(dtype: torch.dtype, exponent: float, millions: int = 64) -> Case:
    name = f"{LABEL[dtype]} [{millions}M]"
    return scalar(name, exponent, lambda g: (g.positive(dtype, g.n(millions * M)),))


def flat_pair(dtype: torch.dtype) -> Case:
    return tensors(
        f"{LABEL[dtype]} [64M] ** [64M]",
        lambda g: (g.positive(dtype, g.n(64 * M)), g.positive(dtype, g.n(64 * M))),
    )


def scalar_base(dtype: torch.dtype, base: float) -> Case:
    return Case(
        f"{LABEL[dtype]} {base} ** [64M]",
        lambda g: (g.positive(dtype, g.n(64 * M)),),
        lambda x: base**x,
        lambda x: OPS.pow(base, x),
        _near_stock,
    )


def transposed(dtype: torch.dtype) -> Case:
    return tensors(
        f"{LABEL[dtype]} [8K,8K] ** [8K,8K].T",
        lambda g: (g.positive(dtype, g.n(8 * K), 8 * K), g.positive(dtype, 8 * K, g.n(8 * K)).T),
    )


def in_place(name: str, build: Build) -> Case:
    return Case(
        f"{name} **= 2",
        build,
        lambda x: x.pow_(2),
        lambda x: OPS.pow_(x, 2),
        out_of_place(_near_stock),
    )


_PER_CHANNEL = tensors(
    "bf16 [64,3,512,512] ** [3,1,1]",
    lambda g: (g.positive(bf16, g.n(64), 3, 512, 512), g.positive(bf16, 3, 1, 1)),
)

PUBLISHED = [
    flat(f32, 3),
    flat(bf16, 2),
    flat(bf16, 3),
    flat(f32, 2.2),
    flat(f32, 5),
    flat(bf16, 2.2),
    flat(f16, 0.75),
    flat(f64, 2.2),
    flat(f64, 6),
    flat_pair(f32),
    flat_pair(bf16),
    scalar_base(f32, 10000),
    tensors(
        "f16 [256,2048,14,14] ** [1]",
        lambda g: (g.positive(f16, g.n(256), 2048, 14, 14), g.positive(f16, 1) + 2),
    ),
    _PER_CHANNEL,
    scalar(
        "bf16 [16K,8192][:, :4096]", 2, lambda g: (g.positive(bf16, g.n(16 * K), 8192)[:, :4096],)
    ),
    scalar("bf16 [64M+1][1:]", 3, lambda g: (g.positive(bf16, g.n(64 * M) + 1)[1:],)),
    tensors(
        "bf16 [64M] ** f32 [64M]",
        lambda g: (g.positive(bf16, g.n(64 * M)), g.positive(f32, g.n(64 * M))),
    ),
    transposed(f32),
    scalar("i32 [64M]", 5, lambda g: (g.integers(i32, -50, 50, g.n(64 * M)),)),
]

LAYOUTS = [
    flat(bf16, 0.5),
    flat(f16, -1),
    flat(f32, -0.5),
    flat(bf16, 2.2, millions=2),
    scalar_base(bf16, 2),
    transposed(bf16),
    tensors(
        "bf16 [64,3,512,512] channels-last ** [3,1,1]",
        lambda g: (
            g.positive(bf16, g.n(64), 512, 512, 3).permute(0, 3, 1, 2),
            g.positive(bf16, 3, 1, 1),
        ),
    ),
    tensors(
        "f16 [1024,1024,7,7] ** [1024,1,1]",
        lambda g: (g.positive(f16, g.n(1024), 1024, 7, 7), g.positive(f16, 1024, 1, 1)),
    ),
    tensors(
        "f32 [8K,1] ** [1,8K]",
        lambda g: (g.positive(f32, g.n(8 * K), 1), g.positive(f32, 1, 8 * K)),
    ),
    tensors(
        "bf16 [16M,3] ** [16M,1]",
        lambda g: (g.positive(bf16, g.n(16 * M), 3), g.positive(bf16, g.n(16 * M), 1)),
    ),
    tensors(
        "f16 [64M+1][1:] ** [64M+3][3:]",
        lambda g: (g.positive(f16, g.n(64 * M) + 1)[1:], g.positive(f16, g.n(64 * M) + 3)[3:]),
    ),
    scalar(
        "bf16 [64K,1001][:, 1:998]", 2, lambda g: (g.positive(bf16, g.n(64 * K), 1001)[:, 1:998],)
    ),
    scalar("f32 [64M][::2]", 2.2, lambda g: (g.positive(f32, 2 * g.n(32 * M))[::2],)),
    scalar("i32 [64M]", 0.5, lambda g: (g.integers(i32, 0, 1000, g.n(64 * M)),)),
    tensors(
        "i64 [32M] ** [32M]",
        lambda g: (g.integers(i64, -50, 50, g.n(32 * M)), g.integers(i64, 0, 12, g.n(32 * M))),
    ),
]

BACKWARD = [
    with_backward(flat(f32, 3), 0),
    with_backward(flat(f32, 2.2), 0),
    with_backward(flat(bf16, 2), 0),
    with_backward(flat(bf16, 2.2), 0),
    with_backward(flat_pair(f32), 0, 1),
    with_backward(flat_pair(bf16), 0, 1),
    with_backward(scalar_base(f32, 10000), 0),
    with_backward(scalar_base(bf16, 2), 0),
    with_backward(_PER_CHANNEL, 0, 1),
]

KERNELS = [
    *elementwise.on_each_kernel("pow", tensors, scalar),
    *(
        forced(f"pow: pointwise.{kernel}", misaligned(in_place(*elementwise.ragged(dtype, m * n))))
        for dtype, m, n in elementwise.SHAPES
        for kernel in ("strided", "small")
    ),
    forced(
        "pow:",
        tensors("f32 [5000] ** [1]", lambda g: (g.positive(f32, 5000), g.positive(f32, 1) + 2)),
    ),
]
