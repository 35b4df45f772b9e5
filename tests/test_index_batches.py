"""Scatters and gathers that are large enough for the kernels which work across batches or sort."""

import pytest
import torch
from checks import assert_equal, traced
from support import DTYPES, GPU, each, f32, make_index, whole

import fastpw

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("kind", ["random", "sorted", "power-law"])
@pytest.mark.parametrize(
    ("batch", "rows", "width"), [(301, 50, 1), (100, 9000, 3), (1001, 7, 2), (130, 999, 4)]
)
@each("dtype", DTYPES)
def test_blocks_that_own_their_columns(dtype, batch, rows, width, kind):
    entries = 5003
    index = make_index(kind, entries, rows)
    whole_target = whole((batch, rows + 1, width), dtype)
    source = whole((batch, entries, width), dtype)
    wide = torch.float64 if dtype.is_floating_point else torch.int64
    exact = whole_target.to(wide, copy=True)
    exact[:, 1:].index_add_(1, index, source.to(wide))

    _, kernels = traced(fastpw.index_add_, whole_target[:, 1:], 1, index, source)
    assert kernels == ["index_add: scatter.private"]
    assert_equal(whole_target, exact.to(dtype), kernels)


@pytest.mark.parametrize(
    ("shape", "dim", "entries"),
    [
        ((20_000, 1024), 0, 70_001),
        ((2, 30_000, 513), 1, 90_000),
        ((67, 5000, 3), 1, 9001),
        ((999, 127), 0, 20_000),
    ],
)
def test_row_gathers(shape, dim, entries):
    source = whole(shape, f32)
    index = torch.randint(-shape[dim], shape[dim], (entries,), device=GPU)
    subscript = (slice(None),) * dim + (index,)
    with fastpw.patch():
        result, kernels = traced(source.__getitem__, subscript)
    assert kernels == ["index_select: gather.rows"]
    assert_equal(result, source[subscript], kernels)


@pytest.mark.parametrize(
    ("batch", "rows", "width"), [(301, 9001, 1), (100, 5000, 3), (130, 4100, 2)]
)
@each("dtype", DTYPES)
def test_gathers_that_hold_a_batch_in_shared_memory(dtype, batch, rows, width):
    source = whole((batch, rows + 1, width + 1), dtype)[:, 1:, 1:]
    index = torch.randint(-rows, rows, (10_007,), device=GPU)
    with fastpw.patch():
        result, kernels = traced(lambda: source[:, index])
    assert kernels == ["index_select: gather.private"]
    assert_equal(result, source[:, index], kernels)
