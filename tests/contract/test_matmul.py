"""fastpw.matmul, and the same products under the patch."""

import pytest
import torch
from checks import assert_equal, assert_within, extra_memory, run, sum_bound, traced
from hypothesis import given
from hypothesis import strategies as st
from spellings import patched
from support import (
    FLOATS,
    GPU,
    HALVES,
    LAYOUTS,
    bf16,
    broadcastable,
    draw_layout,
    each,
    f32,
    f64,
    uniform,
    whole,
)
from torch.nn import functional
from torch.testing import assert_close

import fastpw
from fastpw._tuning import tuned

gpu = pytest.mark.gpu

SIDES = st.sampled_from([2, 3, 4, 5, 6, 8, 9, 12, 16])
KERNELS = [None, "matvec.staged_tiles", "matvec.tiles", "matvec.staged"]


def exact_product(a, b, bias=None):
    product = a.double() @ b.double()
    return (product if bias is None else product + bias).to(a.dtype)


@gpu
@each("kernel", KERNELS)
@given(data=st.data())
def test_any_shape_and_layout(kernel, each_gpu_size, data):
    dtype = data.draw(st.sampled_from(FLOATS))
    sides = [data.draw(SIDES) for _ in "mkn"]
    batch = data.draw(st.sampled_from([(), (3,), (700,), (5, 33), (2, 3, 40)]))
    if len(batch) < 2 and batch != (700,):
        sides[data.draw(st.integers(0, 2))] = data.draw(st.sampled_from([7, 1000, 2501]))
    m, k, n = sides
    a, b = (
        draw_layout(data, whole((*data.draw(broadcastable(batch)), *shape), dtype, -2, 2))
        for shape in ((m, k), (k, n))
    )
    bias = None
    if data.draw(st.booleans()):
        shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n)
        bias = draw_layout(data, whole(data.draw(broadcastable(shape)), dtype))
    with tuned(kernel, matmul_any_side=10_000):
        result, note = run("matvec", fastpw.matmul, a, b, bias=bias)
    assert result.is_contiguous(), note
    assert_equal(result, exact_product(a, b, bias), note)


@each("shapes", [((4,), (4,)), ((4,), (5, 4, 3)), ((5, 3, 4), (4,)), ((0, 3, 4), (4, 2))])
def test_vectors_and_empty_batches_follow_matmul(device, shapes):
    a, b = (whole(shape, f32, device=device) for shape in shapes)
    assert_equal(fastpw.matmul(a, b), a @ b)


def test_an_empty_sum_gives_the_bias(device):
    a, b, bias = (whole(s, f32, device=device) for s in [(9, 3, 0), (9, 0, 2), (2,)])
    assert_equal(fastpw.matmul(a, b, bias=bias), bias.expand(9, 3, 2))


@each(
    "case",
    {
        "depth": (((3, 4), (5, 2), None), "a has 4 columns, but b has 5 rows"),
        "batch": (((2, 3, 4), (5, 4, 2), None), "do not broadcast"),
        "scalar": (((), (4,), None), "at least 1 dimension"),
        "bias": (((3, 4), (4, 2), (7, 3, 2)), "does not broadcast to the result"),
        "large bias": (((64, 64), (64, 64), (7, 64, 64)), "does not broadcast to the result"),
    },
)
def test_bad_shapes_raise(device, case):
    shapes, words = case
    a, b, bias = (None if s is None else torch.ones(s, device=device) for s in shapes)
    with pytest.raises(RuntimeError, match=words):
        fastpw.matmul(a, b, bias=bias)


@gpu
@each("dtype", FLOATS)
@each("shape", {"batch": (3000, 12, 12, 12), "tall": (1, 90_000, 3, 5), "deep": (1, 3, 200_000, 3)})
def test_sums_are_wide_round_once_and_repeat(dtype, shape):
    batch, m, k, n = shape
    a, b = uniform((batch, m, k), dtype), uniform((batch, k, n), dtype)
    result, note = run("matvec", fastpw.matmul, a, b)
    exact, sizes = a.double() @ b.double(), a.double().abs() @ b.double().abs()
    assert_within(result, exact, sum_bound(exact, sizes, min(k, 32), dtype), note)
    assert_equal(fastpw.matmul(a, b), result, note)


@gpu
def test_a_matrix_times_its_transpose_is_symmetric(each_gpu_size):
    a = uniform((40_000, 6, 5), f32)
    result, note = run("matvec", fastpw.matmul, a, a.mT)
    assert_equal(result, result.mT, note)
    assert_close(result, a @ a.mT)


@gpu
def test_large_matrices_go_to_aten():
    a, b, bias = whole((4, 200, 96), f32), whole((96, 128), f32), whole((128,), f32)
    result, kernels = traced(fastpw.matmul, a, b, bias=bias)
    assert kernels == []
    assert_equal(result, a @ b + bias)


@gpu
def test_a_traced_program_meets_large_matrices():
    compiled = torch.compile(fastpw.matmul, dynamic=True, backend="aot_eager", fullgraph=True)
    for side, is_ours in [(3, True), (130, False)]:
        a, b = (whole(s, f32).requires_grad_() for s in [(9, side, side + 1), (side + 1, side + 2)])
        result, kernels = traced(compiled, a, b)
        assert bool(kernels) == is_ours
        assert_equal(result, a @ b)
        assert_close(*(torch.autograd.grad(r.sum(), (a, b)) for r in (result, a @ b)))


@gpu
@each("call", {"ours": fastpw.matmul, "patched": torch.matmul})
def test_broadcast_batches_are_not_copied(call):
    a, b = (whole(s, f32).requires_grad_() for s in [(300, 1, 4, 4), (1, 300, 4, 4)])
    grad = whole((300, 300, 4, 4), f32)
    with patched():
        assert extra_memory(lambda: call(a, b)) < grad.nbytes / 8
        result = call(a, b)
        backward = lambda: torch.autograd.grad(result, (a, b), grad, retain_graph=True)  # noqa: E731
        assert extra_memory(backward) < grad.nbytes / 8
        found = backward()
    assert_close(found, torch.autograd.grad(a @ b, (a, b), grad), rtol=0, atol=0)


@gpu
@each("shapes", [((7, 2, 3), (7, 3, 4)), ((3, 3), (5, 3, 2)), ((4, 1, 2, 3), (3, 3, 2))])
def test_second_order_under_the_patch(shapes):
    inputs = [uniform(shape, f64).requires_grad_() for shape in shapes]
    with patched():
        assert fastpw.explain(torch.matmul, *inputs)
        assert torch.autograd.gradgradcheck(torch.matmul, inputs)


@gpu
def test_autocast_and_tf32():
    a, b = uniform((5000, 3, 3), f32), uniform((5000, 3, 3), f32)
    with torch.autocast(GPU, bf16):
        assert_equal(fastpw.matmul(a, b), fastpw.matmul(a.to(bf16), b.to(bf16)))
    before = fastpw.matmul(a, b)
    torch.set_float32_matmul_precision("high")
    try:
        assert_equal(fastpw.matmul(a, b), before)
    finally:
        torch.set_float32_matmul_precision("highest")


@gpu
@each("dtype", [*HALVES, f32, f64])
@each("layout", ["dense", "misaligned"])
@each("bias_shape", [(96,), (4000, 96), (4000, 1)])
def test_a_bias_on_cublas_is_added_before_rounding(dtype, layout, bias_shape):
    x, weight = whole((4000, 320), dtype), whole((96, 320), dtype)
    bias = LAYOUTS[layout](whole(bias_shape, dtype, -50, 50))
    result, kernels = traced(fastpw.matvec, weight, x, bias=bias)
    assert kernels == ["matvec: matvec.cublas"]
    assert_equal(result, (functional.linear(x.double(), weight.double()) + bias).to(dtype))
    if layout == "dense" and bias_shape[-1] > 1:
        assert extra_memory(lambda: fastpw.matvec(weight, x, bias=bias)) <= 1 << 20
