"""Stock's subscripts: several indices, an index for each batch or element, and masks."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bench.backward import and_gradient
from bench.case import Args, Build, Case, Expected
from bench.check import stock_bits
from bench.inputs import LABEL, Inputs, K, M, bf16, f16, f32, i64
from bench.ops.index_add import expected_sum
from bench.variants import deterministic, forced, spelled


def _row_numbers(out: Tensor, dims: int) -> Tensor:
    """Numbers the places in the first `dims` dimensions. Any subscript of it is a 1-D index."""
    shape = out.shape[:dims]
    return torch.arange(math.prod(shape), device=out.device).view(shape)


def _sum_of_rows(out: Tensor, rows: Tensor, values: Tensor, dims: int, once: bool) -> Expected:
    row = out.shape[dims:]
    flat = expected_sum((out.reshape(-1, *row), rows.flatten(), values.reshape(-1, *row)), 0, once)
    bound = None if flat.bound is None else flat.bound.view(out.shape)
    return replace(flat, value=flat.value.view(out.shape), bound=bound)


def accumulated(name: str, build: Build) -> Case:
    """`out[indices] += values` into a copy. The arguments are (out, *indices, values)."""

    def expect(case: Case, args: Args) -> list[Expected]:
        out, *indices, values = args
        rows = _row_numbers(out, len(indices))[tuple(indices)]
        return [_sum_of_rows(out, rows, values, len(indices), once=True)]

    return spelled(name, build, lambda out, *rest: out.index_put(rest[:-1], rest[-1], True), expect)


def into_grid(name: str, dtype: torch.dtype, entries: int, width: int, *sides: int) -> Case:
    def build(g: Inputs) -> Args:
        indices = [g.index("random", g.n(entries), side) for side in sides]
        return g.normal(dtype, *sides, width), *indices, g.normal(dtype, g.n(entries), width)

    return accumulated(name, build)


def by_element(name: str, build: Build) -> Case:
    """`scatter_add` along dimension 1. The arguments are (out, index, values)."""

    def expect(case: Case, args: Args) -> list[Expected]:
        out, index, values = args
        places = _row_numbers(out, out.dim()).gather(1, index)
        return [_sum_of_rows(out, places, values, out.dim(), case.deterministic)]

    return spelled(name, build, lambda out, index, x: out.scatter_add(1, index, x), expect)


def _particles(g: Inputs) -> Args:
    """Each adds a vector to the 27 cells around it."""
    count, side = g.n(500_000), g.side(128, 3, least=4)
    stencil = torch.cartesian_prod(*[g.arange(3)] * 3)
    cells = g.integers(i64, 0, side - 2, count, 1, 3) + stencil
    indices = [axis.contiguous() for axis in cells.unbind(-1)]
    return g.normal(f32, side, side, side, 3), *indices, g.normal(f32, count, 27, 3)


def _grouped(points: Tensor, index: Tensor) -> Tensor:
    return points[torch.arange(len(points), device=points.device)[:, None], index]


def _points(dtype: torch.dtype, width: int, *trailing: int, count: int = 64 * K) -> Build:
    return lambda g: (
        g.normal(dtype, 16, g.n(4096), width),
        g.integers(i64, 0, g.n(4096), 16, g.n(count), *trailing),
    )


PUBLISHED = [
    accumulated("f32 grid[i,j,k] += [500K,27,3] into 128^3", _particles),
    into_grid("f32 grid[b,i,j] += [1M,64] into [4,128,128]", f32, M, 64, 4, 128, 128),
    into_grid("f32 table[i,j] += [4M,3] into [8,8]", f32, 4 * M, 3, 8, 8),
    and_gradient(
        spelled(
            "f32 points[b, i], [16,4096,64] by [16,64K]", _points(f32, 64), _grouped, stock_bits
        )
    ),
    and_gradient(
        spelled(
            "bf16 gather by a [16,64K,1] index, expanded",
            _points(bf16, 128, 1),
            lambda x, index: x.gather(1, index.expand(-1, -1, 128)),
            stock_bits,
        )
    ),
    spelled(
        "f32 x[mask], [1M,64], 80% kept",
        lambda g: (g.normal(f32, g.n(M), 64), g.uniform(f32, 0, 1, g.n(M)) < 0.8),
        lambda x, mask: x[mask],
        stock_bits,
    ),
    and_gradient(
        spelled(
            "f32 pos[j], [262144,3] by 7M",
            lambda g: (g.normal(f32, g.n(256 * K), 3), g.index("random", g.n(7 * M), g.n(256 * K))),
            lambda x, index: x[index],
            stock_bits,
        )
    ),
    by_element(
        "f16 scatter_add by element, [32,1M] into 64 slots",
        lambda g: (
            g.normal(f16, 32, 64),
            g.integers(i64, 0, 64, 32, g.n(M)),
            g.normal(f16, 32, g.n(M)),
        ),
    ),
    deterministic(
        by_element(
            "f32 scatter_add by element, [1000,16384] into 4096",
            lambda g: (
                g.normal(f32, g.n(1000), 4096),
                g.integers(i64, 0, 4096, g.n(1000), 16384),
                g.normal(f32, g.n(1000), 16384),
            ),
        )
    ),
    spelled(
        "f32 x[i] = v, 1M distinct rows of 64",
        lambda g: (
            g.normal(f32, g.n(M) + 9, 64),
            g.index("unique", g.n(M), g.n(M)),
            g.normal(f32, g.n(M), 64),
        ),
        lambda x, index, values: x.index_put((index,), values),
        stock_bits,
    ),
]


def _slots(dtype: torch.dtype, batches: int, entries: int, slots: int) -> Case:
    return by_element(
        f"{LABEL[dtype]} scatter_add by element, [{batches},{entries}] into {slots}",
        lambda g: (
            g.normal(dtype, batches, slots),
            g.integers(i64, 0, slots, batches, entries),
            g.normal(dtype, batches, entries),
        ),
    )


KERNELS = [
    forced("index_add: scatter.fixed_point", into_grid("f32 [9001,3] +=", f32, 9001, 3, 5, 7, 9)),
    forced("index_add: scatter.sorted", into_grid("bf16 [3001,40] +=", bf16, 3001, 40, 5, 7)),
    forced("index_add: scatter.few_entries", into_grid("f16 [19,4100] +=", f16, 19, 4100, 2, 3)),
    forced("index_add: scatter.atomic", _slots(f16, 7, 3001, 50)),
    forced("index_add: scatter.fixed_point", deterministic(_slots(f32, 7, 3001, 50))),
    forced(
        "index_select: gather.rows",
        and_gradient(spelled("f32 points[b, i]", _points(f32, 3, count=500), _grouped, stock_bits)),
    ),
    forced(
        "index_put: gather.rows",
        spelled(
            "f16 x[:, i] = v",
            lambda g: (
                g.normal(f16, 3, 900, 6),
                g.index("unique", 700, 900),
                g.normal(f16, 700, 6),
            ),
            lambda x, index, values: torch.ops.aten.index_put(x, [None, index], values),
            stock_bits,
        ),
    ),
]
