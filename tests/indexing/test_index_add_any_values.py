"""The kernels whose path depends on the values: sums in fixed point, and sparse half sums."""

import pytest
import torch
from checks import assert_equal, assert_guards_intact, assert_steps, assert_within, roundoff, traced
from support import (
    GPU,
    HALVES,
    INDEX_KINDS,
    LAYOUTS,
    bf16,
    bits,
    deterministic,
    each,
    f32,
    f64,
    i64,
    inf,
    make_index,
    nan,
    uniform,
    whole,
)

import fastpw
from fastpw._tuning import tuned

pytestmark = pytest.mark.gpu


def added(kernel, out, index, source):
    with tuned(kernel), deterministic(kernel == "scatter.fixed_point"):
        result, kernels = traced(fastpw.index_add_, out, 0, index, source)
    assert kernels == [f"index_add: {kernel}"]
    return result


def spread_over(shape, dtype, binades):
    return (uniform(shape, f64) * uniform(shape, f64, -binades, binades).exp2()).to(dtype)


SOURCES = {
    "alike": lambda index, dtype: uniform((len(index), 3), dtype),
    "wide range": lambda index, dtype: spread_over(
        (len(index), 3), dtype, 8 if dtype != f32 else 100
    ),
    "a scale for each row": lambda index, dtype: (
        uniform((len(index), 3), f64) * 2.0 ** -(index[:, None] % 140).double()
    ).to(dtype),
    "mostly zeros": lambda index, dtype: (
        uniform((len(index), 3), dtype) * (uniform((len(index), 3), f32) > 0.999)
    ),
}


@each("dtype", [*HALVES, f32])
@each("make", SOURCES)
@each("case", [("random", 20_000), ("sorted", 600_000), ("half-on-one-row", 20_000)])
def test_fixed_point_is_accurate_in_each_element_and_repeats(dtype, make, case):
    index = make_index(*case, 3000)
    source = make(index, dtype)
    first, second = (
        added("scatter.fixed_point", source.new_zeros(3000, 3), index, source) for _ in range(2)
    )
    assert_steps(first, second)
    exact, sizes = (
        x.new_zeros(3000, 3).index_add_(0, index, x)
        for x in (source.double(), source.double().abs())
    )
    smallest = torch.finfo(dtype).smallest_normal
    bound = 1.01 * roundoff(dtype) * (exact.abs() + smallest) + 2 * roundoff(f32) * sizes
    assert_within(first, exact, bound)


def test_fixed_point_keeps_a_lone_value_whole():
    source = spread_over((9000, 2), f32, 140).nan_to_num(0, 0, 0)
    index = make_index("unique", 9000, 9000)
    result = added("scatter.fixed_point", torch.zeros_like(source), index, source)
    assert_equal(result[index], source)


@each("kernel", ["scatter.fixed_point", "scatter.sparse"])
def test_values_that_are_not_finite(kernel):
    index = torch.arange(6000, device=GPU) % 6
    source = torch.ones(6000, 2, device=GPU, dtype=bf16) * 2.0**-120
    source[6:12, 0] = source.new_tensor([inf, -inf, inf, nan, 3e38, 0])
    source[-6:, 0] = source.new_tensor([inf, 1, -inf, 1, 3e38, 0])
    result = added(kernel, source.new_zeros(6, 2), index, source)
    assert_steps(result[:5, 0], result.new_tensor([inf, -inf, nan, nan, inf]))
    assert result[:, 1].isfinite().all()


@each("dtype", HALVES)
@each("kind", INDEX_KINDS)
@each("width", [1, 2, 3, 8])
@each("scale", [1, 2**-9])
def test_sparse_half_sums_keep_their_bound(dtype, kind, width, scale):
    rows, index = 50_000, make_index(kind, 20_000, 50_000)
    base, source = (
        uniform((rows, width), dtype, 1, 2),
        uniform((len(index), width), dtype, 0, scale),
    )
    out = LAYOUTS["misaligned" if width == 3 else "dense"](base)
    added("scatter.sparse", out, index, source)
    exact = base.double().index_add_(0, index, source.double())
    roundings = (2 * index.bincount(minlength=rows)).clamp(max=32)[:, None]
    assert_within(out, exact, roundings * roundoff(dtype) * exact)
    assert_guards_intact(out)


@each("dtype", HALVES)
def test_sparse_half_sums_leave_their_neighbours_bits(dtype):
    out = LAYOUTS["dense"].poisoned(torch.empty(40_001, device=GPU, dtype=dtype))
    out[::2] = 0
    added("scatter.sparse", out, 2 * whole((30_000,), i64, 0, 20_000), out.new_ones(30_000))
    assert (bits(out[1::2]) == -1).all()
    assert out[::2].double().sum() == 30_000


@each("dtype", HALVES)
def test_sparse_half_sums_reach_an_element_whose_word_is_cut_off(dtype):
    out, index = torch.zeros(40_001, device=GPU, dtype=dtype), whole((8192,), i64, 0, 39_999)
    index[::2] = 40_000
    added("scatter.sparse", out, index, out.new_ones(8192))
    assert_equal(out, index.bincount().to(dtype))


def test_every_place_can_be_crowded():
    index = torch.arange(400_000, device=GPU) % 4000 * 25
    out = torch.full((100_000,), 256, device=GPU, dtype=bf16)
    added("scatter.sparse", out, index, out.new_ones(400_000))
    assert (out[::25] >= 256 + 100 - 8 - 2).all()
    assert (out[::25] <= 256 + 100).all()
