"""Sums, concatenations, arithmetic and copies along short dimensions, under the patch."""

import pytest
import torch
from bad_inputs import error_of
from checks import (
    assert_equal,
    assert_guards_intact,
    assert_same_layout,
    assert_steps,
    describe,
    traced,
)
from hypothesis import given
from hypothesis import strategies as st
from spellings import launched, patched
from support import (
    DTYPES,
    FLOATS,
    GPU,
    LAYOUTS,
    SPECIALS,
    bf16,
    bits,
    broadcastable,
    draw_layout,
    each,
    every_pair,
    f16,
    f32,
    f64,
    random_bits,
    shapes,
    uniform,
    whole,
)
from torch.testing import assert_close

import fastpw
from bench.ops.short import ANY_SIZE
from fastpw._tuning import tuned

pytestmark = pytest.mark.gpu

ARITHMETIC = {
    "add": torch.add,
    "add scaled": lambda a, b, **out: torch.add(a, b, alpha=0.3, **out),
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
}


def both(fn, *args):
    """Ours, stock's, and a note. However small the call is, it is considered."""
    with patched(), tuned(**ANY_SIZE):
        ours, kernels = traced(fn, *args)
    return ours, fn(*args), f"by {kernels} on {describe(args)}"


def assert_stocks_bits(fn, *args, op=None):
    ours, stock, note = both(fn, *args)
    assert_same_layout(ours, stock, note)
    assert_steps(ours, stock, 0, note)
    assert op is None or f"{op}: " in note, note


@each("name", list(ARITHMETIC))
@given(data=st.data())
def test_arithmetic_on_any_layout_and_dtypes(name, each_gpu_size, data):
    shape, dtype = data.draw(shapes()), data.draw(st.sampled_from(FLOATS))
    other = data.draw(st.sampled_from([dtype] * 8 + [t for t in DTYPES if t != torch.bool]))
    a, b = (
        draw_layout(data, uniform(data.draw(broadcastable(shape)), t, -9, 9))
        for t in (dtype, other)
    )
    assert_stocks_bits(ARITHMETIC[name], *data.draw(st.permutations([a, b])))


@each("name", list(ARITHMETIC))
@each("dtype", [f16, bf16, f32])
def test_arithmetic_on_special_values(name, dtype):
    info = torch.finfo(dtype)
    a, b = every_pair([*SPECIALS, info.max, info.tiny, info.tiny / 4, 0.1], dtype)
    assert_stocks_bits(ARITHMETIC[name], LAYOUTS["stepped"](a), b, op="arithmetic")


@each("dtype", [f16, bf16, f32])
@each("number", [1.7, 3, 70000.0, 1e-9])
def test_a_number_is_not_rounded_to_half(dtype, number):
    x = LAYOUTS["sliced"](uniform((50, 24), dtype))
    for fn in (torch.add, torch.sub, torch.mul):
        assert_stocks_bits(fn, x, number, op="arithmetic")
    assert_stocks_bits(torch.div, x, number)
    assert_stocks_bits(torch.rsub, x, number)


@each("layout", list(LAYOUTS))
@each("sizes", [((999, 1, 7), (999, 3, 1)), ((2, 601, 5, 3), (2, 601, 1, 3))])
def test_in_place_and_out(layout, sizes, each_gpu_size):
    a, b = (whole(shape, f32) for shape in sizes)
    out = LAYOUTS[layout].poisoned(a * b)
    with patched(), tuned(**ANY_SIZE):
        kernels = fastpw.explain(lambda: torch.mul(a, b, out=out).sub_(b))
    assert len(kernels) == 2
    assert_equal(out, a * b - b, kernels)
    assert_guards_intact(out, kernels)


@each("dtype", [t for t in DTYPES if t != torch.bool])
def test_a_transposing_copy_keeps_every_bit(dtype, each_gpu_size):
    x = random_bits(700 * 90, dtype).view(700, 90).T
    ours, stock, note = both(torch.Tensor.contiguous, x)
    assert "copy: " in note
    assert_equal(bits(ours), bits(stock), note)


@given(data=st.data())
def test_copies_between_any_layouts_and_dtypes(each_gpu_size, data):
    shape = data.draw(shapes())
    source = uniform(data.draw(broadcastable(shape)), data.draw(st.sampled_from(DTYPES)), 0, 9)
    source = draw_layout(data, source)
    out = draw_layout(data, whole(shape, data.draw(st.sampled_from(DTYPES))), writable=True)
    expected = out.clone().copy_(source)
    with patched(), tuned(**ANY_SIZE):
        kernels = fastpw.explain(out.copy_, source)
    assert_equal(out, expected, kernels)
    if out.dtype != torch.bool:
        assert_guards_intact(out, kernels)


@given(data=st.data())
def test_cat_and_stack(each_gpu_size, data):
    rows = data.draw(st.sampled_from([(1,), (33,), (5000,), (7, 90), (2, 3, 40)]))
    trailing = data.draw(st.sampled_from([(), (), (2,), (4,)]))
    dtype = data.draw(st.sampled_from(DTYPES))
    widths = data.draw(st.lists(st.sampled_from([1, 1, 2, 3, 4, 8, 17]), min_size=1, max_size=12))
    pieces = [draw_layout(data, whole((*rows, w, *trailing), dtype)) for w in widths]
    assert_stocks_bits(lambda *xs: torch.cat(xs, len(rows)), *pieces)
    assert_stocks_bits(lambda *xs: torch.stack([x.select(len(rows), 0) for x in xs], -1), *pieces)


def test_cat_of_expanded_and_sliced_pieces_into_an_out():
    points, cloud = whole((6, 500, 4), f32)[..., :3], whole((6, 1, 5), f32).expand(-1, 500, -1)
    expected = torch.cat([points, cloud], -1)
    out = LAYOUTS["misaligned"].poisoned(expected)
    with patched(), tuned(**ANY_SIZE):
        assert fastpw.explain(torch.cat, [points, cloud], -1, out=out) == ["cat: gather.pieces"]
    assert_equal(out, expected)
    assert_guards_intact(out)


@each("how", ["sum", "mean", "norm"])
@given(data=st.data())
def test_reductions_over_any_dimensions(how, each_gpu_size, data):
    shape, dtype = data.draw(shapes().filter(len)), data.draw(st.sampled_from(FLOATS))
    dims = data.draw(st.lists(st.integers(-len(shape), -1), min_size=1, unique=True))
    keep, wanted = data.draw(st.booleans()), data.draw(st.sampled_from([None, None, f32, f64]))
    if wanted and wanted.itemsize < dtype.itemsize:
        wanted = None
    x = draw_layout(data, whole(shape, dtype, -2, 2))
    fn = torch.linalg.vector_norm if how == "norm" else getattr(torch, how)
    ours, stock, note = both(lambda x: fn(x, dim=dims, keepdim=keep, dtype=wanted), x)
    assert_same_layout(ours, stock, note)
    assert_steps(ours + 0, stock + 0, 0 if how == "sum" else 1, note)


@each("dtype", FLOATS)
@each("case", [((400_000, 3), 1), ((100_000, 16), 1), ((1_000_000, 3), 0), ((20_000, 128), 0)])
def test_sums_are_as_accurate_as_stocks_and_repeat(dtype, case):
    shape, dim = case
    x = uniform(shape, dtype, 0, 0.1)
    ours, stock, note = both(lambda x: x.sum(dim), x)
    assert "sum: " in note
    assert_equal(both(lambda x: x.sum(dim), x)[0], ours)
    exact = x.double().sum(dim)
    worst = [((found - exact) / exact).abs().max() for found in (ours, stock)]
    assert worst[0] <= max(worst[1], 4 * torch.finfo(dtype).eps)


def test_autocast_sums_halves_in_float32_without_a_copy():
    x = uniform((100_000, 8, 4), bf16)
    with torch.autocast(GPU, bf16):
        ours, stock, note = both(lambda x: x.sum(-1), x)
    assert note.startswith("by ['sum: ")
    assert ours.dtype == f32
    assert_close(ours, stock)


LARGE = (1 << 19, 3)
CALLS = {
    "aten::mul.Tensor": ("arithmetic", lambda x: x * x[:, :1]),
    "aten::sum.dim_IntList": ("sum", lambda x: x.sum(1)),
    "aten::linalg_vector_norm": ("sum", lambda x: x.norm(dim=1)),
    "aten::cat": ("cat", lambda x: torch.cat([x, x], 1)),
    "aten::copy_": ("copy", lambda x: x.T.contiguous()),
}


@each("spelling", list(CALLS))
def test_only_large_calls_are_taken_and_each_by_its_own_group(spelling):
    (group, call), x = CALLS[spelling], whole(LARGE, f32)
    with patched([group]):
        assert fastpw.explain(call, x[:100]) == []
        assert launched(fastpw.explain(call, x)) == {group}
    assert fastpw.stats()[spelling] == (1, {"the call is too small to gain": 1})
    with patched(["pow"]):
        assert fastpw.explain(call, x) == []


def test_regular_calls_are_left():
    x = whole((2048, 4096), f32)
    with patched():
        assert (
            fastpw.explain(lambda: [x + x, x.T * 2, x.sum(1), torch.cat([x, x], 1), x.half()]) == []
        )
        assert fastpw.explain(torch.sub, x.view(-1, 1)[:2000], x.view(1, -1)[:, :2000])


BAD = {
    "sizes": lambda x: x + x[:, :2],
    "growing in place": lambda x: x[:, :1].clone().mul_(x),
    "overlap": lambda x: x[1:].add_(x[:-1, :1]),
    "expanded out": lambda x: x[:, :1].expand(-1, 3).mul_(x),
    "integer out": lambda x: x.int().mul_(x[:, :1]),
    "bool": lambda x: x[:, :1] - (x > 0),
    "bool alpha": lambda x: torch.add(x, x[:, :1], alpha=True),
    "device": lambda x: x + x[:, :1].cpu(),
    "copy sizes": lambda x: x[:, :1].clone().copy_(x),
    "copy overlap": lambda x: x[:, :1].expand(-1, 3).copy_(x.clone()),
    "cat sizes": lambda x: torch.cat([x, x[1:]], 1),
    "cat ranks": lambda x: torch.cat([x, x[:, 0]], 1),
    "sum dim": lambda x: x.sum(2),
    "sum twice": lambda x: x.sum((1, -1)),
}


@each("call", BAD)
def test_errors_are_stocks(call):
    x = whole(LARGE, f32)
    stock = error_of(call, x)
    with patched():
        assert error_of(call, x) == stock
