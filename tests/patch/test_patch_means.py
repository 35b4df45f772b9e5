"""Stock ops that count with scatter_add or index_add are ours whole, or stock's whole."""

import pytest
import torch
from checks import assert_equal, assert_within, sum_bound, traced
from spellings import across, patched
from support import FLOATS, GPU, bf16, each, f16, f32, i64, make_index, uniform, whole
from torch.autograd import forward_ad
from torch.testing import assert_close

import fastpw
from bench.ops.reduce import ANY_SIZE
from fastpw._tuning import tuned

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:index_reduce")]


def by_scatter(x, index, source, reduce, **keywords):
    return x.scatter_reduce(0, across(index, x.size(1)), source, reduce, **keywords)


def by_scatter_in_place(x, index, source, reduce, **keywords):
    return x.clone().scatter_reduce_(0, across(index, x.size(1)), source, reduce, **keywords)


FORMS = {
    "scatter_reduce": by_scatter,
    "scatter_reduce_": by_scatter_in_place,
    "index_reduce": lambda x, i, *rest, **keywords: x.index_reduce(0, i, *rest, **keywords),
    "index_reduce_": lambda x, i, *rest, **keywords: x.clone().index_reduce_(
        0, i, *rest, **keywords
    ),
}


@each("form", FORMS)
@each("include_self", [False, True])
def test_the_mean_of_many_ones_is_one(form, include_self):
    for dtype, count in [(bf16, 1000), (f16, 70_000), (f32, 20_000_000)]:
        ones = torch.ones(count, 1, dtype=dtype, device=GPU)
        index = torch.zeros(count, dtype=i64, device=GPU)
        with patched():
            mean = form(ones[:1], index, ones, "mean", include_self=include_self)
        assert mean.item() == 1, dtype


@each("form", FORMS)
@each("dtype", FLOATS)
def test_means_are_rounded_once(form, dtype):
    for entries, rows, width, include_self in [(9000, 700, 40, True), (30_000, 40_000, 9, False)]:
        index = make_index("power-law", entries, rows)
        x, source = whole((rows, width), dtype), whole((entries, width), dtype)
        with patched(), tuned(**ANY_SIZE):
            mean, kernels = traced(form, x, index, source, "mean", include_self=include_self)
        assert [kernel.split(": ")[1] for kernel in kernels] == ["scatter.sorted"]
        exact = form(x.double(), index, source.double(), "mean", include_self=include_self)
        assert_within(mean, exact, sum_bound(exact, exact.abs(), 2, dtype))


def test_a_mean_that_is_left_has_none_of_our_kernels():
    ones = torch.ones(1000, dtype=bf16, device=GPU)
    index = torch.zeros(999, dtype=i64, device=GPU)
    with patched():  # An output that needs resizing is stock's affair.
        mean, kernels = traced(
            lambda: torch.scatter_reduce(ones[:1], 0, index, ones, "mean", out=ones.new_empty(0))
        )
    assert (mean.item(), kernels) == (1, [])


def test_a_sum_does_not_stall():
    ones = torch.ones(5000, 1, dtype=bf16, device=GPU)
    with patched():
        total = by_scatter(ones[:1] * 0, torch.zeros(5000, dtype=i64, device=GPU), ones, "sum")
    assert total.item() == pytest.approx(5000, rel=2**-5)


def crowded(dtype):
    """More entries in one row, and more ties, than float16 can count."""
    index = make_index("half-on-one-row", 300_000, 50)
    return whole((50, 4), dtype, 0, 1), index, whole((len(index), 4), dtype, 0, 1)


@each("form", FORMS)
@each("reduce", ["mean", "amax", "amin"])
@each("include_self", [False, True])
def test_float16_gradients_survive_large_counts(form, reduce, include_self):
    x, index, source = crowded(f16)
    if not include_self:
        x += 0.5  # in stock, an excluded base that ties takes a share
    gradient = uniform(x.shape, f16, 1000, 2000)

    def gradients(dtype):
        leaves = [t.to(dtype).detach().requires_grad_() for t in (x, source)]
        result = form(leaves[0], index, leaves[1], reduce, include_self=include_self)
        return torch.autograd.grad(result, leaves, gradient.to(dtype))

    with patched():
        ours = gradients(f16)
    assert_close(ours, tuple(exact.half() for exact in gradients(torch.float64)))


def test_float16_gradients_of_gradients():
    x, index, source = crowded(f16)

    def second(dtype):
        weights, leaf = (t.to(dtype).detach().requires_grad_() for t in (x + 1, source))
        result = by_scatter(x.to(dtype), index, leaf, "amax")
        (first,) = torch.autograd.grad(result, leaf, weights, create_graph=True)
        return torch.autograd.grad(first, weights, torch.full_like(first, 0.25))[0]

    with patched():
        ours = second(f16)
    assert_close(ours, second(torch.float64).half(), rtol=2**-6, atol=0)


def test_float16_tangents_survive_many_ties():
    x, index, source = crowded(f16)
    with patched(), forward_ad.dual_level():
        dual = forward_ad.make_dual(source, torch.ones_like(source))
        result = by_scatter(x - 1, index, dual, "amax", include_self=False)
        tangent = forward_ad.unpack_dual(result).tangent
    assert_equal(tangent, torch.ones_like(x))


def test_a_changed_result_is_noticed_by_the_backward():
    x, index, source = crowded(f16)
    with fastpw.patch():
        result = by_scatter(x, index, source.requires_grad_(), "amax").add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()
