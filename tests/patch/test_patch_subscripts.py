"""Every kind of index under the patch: several, masks, and one for each batch or element."""

import pytest
import torch
from bad_inputs import error_of
from checks import (
    assert_equal,
    assert_guards_intact,
    assert_same_layout,
    describe,
    extra_memory,
    traced,
)
from fused_checks import check_device_asserts
from hypothesis import given
from hypothesis import strategies as st
from spellings import launched, patched
from support import (
    FLOATS,
    GPU,
    HALVES,
    NUMBERS,
    broadcastable,
    deterministic,
    draw_layout,
    each,
    f32,
    f64,
    i32,
    i64,
    uniform,
    whole,
)
from torch.testing import assert_close

import fastpw
from bench.ops.reduce import ANY_SIZE
from fastpw._tuning import tuned

pytestmark = pytest.mark.gpu

aten = torch.ops.aten
SHAPES = st.lists(st.sampled_from([1, 2, 3, 4, 8, 17]), min_size=1, max_size=4)


def draw_subscript(data, shape):
    """A list for aten.index, with one mask or any integer indices."""
    if data.draw(st.integers(0, 3)) == 0:
        first = data.draw(st.integers(0, len(shape) - 1))
        mask = whole(shape[first : data.draw(st.integers(first + 1, len(shape)))], torch.bool)
        mask.view(-1)[0] = True
        return [*[None] * first, draw_layout(data, mask, writable=True)]
    entries = data.draw(st.sampled_from([(5,), (70,), (6, 9), (3, 4, 5), (90, 60)]))
    dims = data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))

    def index(size):
        sizes, dtype = data.draw(broadcastable(entries)), data.draw(st.sampled_from([i32, i64]))
        return draw_layout(data, whole(sizes, dtype, -size, size - 1))

    return [index(size) if d in dims else None for d, size in enumerate(shape[: max(dims) + 1])]


@given(data=st.data())
def test_reading(data):
    shape = data.draw(SHAPES)
    x = draw_layout(data, whole(shape, data.draw(st.sampled_from(NUMBERS))))
    indices = draw_subscript(data, shape)
    with patched():
        ours, kernels = traced(aten.index, x, indices)
    stock, note = aten.index(x, indices), f"{kernels} on {describe([x, *indices])}"
    assert_same_layout(ours, stock, note)
    assert_equal(ours, stock, note)
    if all(t is None or t.is_contiguous() for t in [x, *indices]):
        assert "index_select" in launched(kernels), note


@each("accumulates", [True, False])
@given(data=st.data())
def test_writing(accumulates, data):
    shape, dtype = data.draw(SHAPES), data.draw(st.sampled_from(NUMBERS))
    x, indices = draw_layout(data, whole(shape, dtype), writable=True), draw_subscript(data, shape)
    # Duplicates assign equal values, so it does not matter which is the last.
    values = aten.index(whole(shape, dtype), indices)
    if accumulates:
        values = whole(data.draw(broadcastable(values.shape)), dtype, -1, 1)
    values = draw_layout(data, values, writable=not accumulates)
    wide = f64 if dtype.is_floating_point else i64
    expected = aten.index_put(x.to(wide), indices, values.to(wide), accumulates).to(dtype)
    with patched():
        _, kernels = traced(aten.index_put_, x, indices, values, accumulates)
    note = f"{kernels} on {describe([x, *indices, values])}"
    assert_equal(x, expected, note)
    assert_guards_intact(x, note)
    assert kernels or not (accumulates and dtype.is_floating_point), note


@each("reduce", ["sum", "amax", "amin", "mean"])
@given(data=st.data())
def test_an_index_for_each_batch_or_element(reduce, data):
    shape = data.draw(SHAPES)
    dtype = data.draw(st.sampled_from(FLOATS if reduce == "mean" else NUMBERS))
    dim = data.draw(st.integers(0, len(shape) - 1))
    sizes = [data.draw(st.sampled_from([n, n, n, (n + 1) // 2])) for n in shape]
    sizes[dim] = data.draw(st.sampled_from([1, 7, 100]))
    index = whole(data.draw(broadcastable(sizes, same_rank=True)), i64, 0, shape[dim] - 1)
    index = draw_layout(data, index).expand(sizes)
    x = draw_layout(data, whole(shape, dtype))
    source = draw_layout(
        data, whole([n + data.draw(st.integers(0, 1)) for n in sizes], dtype, -1, 1)
    )
    includes = data.draw(st.booleans())

    def call(x, source):
        return x.scatter_reduce(dim, index, source, reduce, include_self=includes)

    with patched(), tuned(**ANY_SIZE), deterministic(data.draw(st.booleans())):
        ours, kernels = traced(call, x, source)
        gathered = x.gather(dim, index)
    note = f"{kernels} along {dim} of {describe([x, index, source])}"
    stock = call(x.double(), source.double()).to(dtype) if dtype in HALVES else call(x, source)
    assert_close(ours, stock, msg=lambda text: f"{note}\n{text}")
    assert kernels or not dtype.is_floating_point, note
    assert_equal(gathered, x.gather(dim, index), note)


def gradient_of(read, like):
    leaf = torch.zeros_like(like, requires_grad=True)
    return torch.autograd.grad(read(leaf).sum(), leaf)[0]


# Each adds `ones` [2, 5000] to column 1 of both rows of `x` [2, 3], by the `index` of ones.
HALF_SUMS = {
    "scatter_add": lambda x, index, ones: x.scatter_add(1, index, ones),
    "longer source": lambda x, index, ones: x.scatter_add(1, index, ones.repeat(2, 2)),
    "resized out": lambda x, i, ones: torch.scatter_add(x, 1, i, ones, out=x.new_empty(0)),
    "scatter_reduce": lambda x, index, ones: x.scatter_reduce(1, index, ones, "sum"),
    "without self": lambda x, i, ones: x.scatter_reduce(1, i, ones, "sum", include_self=False),
    "scatter": lambda x, index, ones: x.scatter(1, index, ones, reduce="add"),
    "scatter a number": lambda x, index, ones: x.scatter(1, index, 1.0, reduce="add"),
    "put_": lambda x, index, ones: x.put_(index + 3 * index.cumsum(0) - 3, ones, accumulate=True),
    "put_ strided": lambda x, i, ones: x.T.put_(i + i.cumsum(0), ones, accumulate=True).T,
    "two indices": lambda x, i, ones: x.index_put((i.cumsum(0) - 1, i), ones, accumulate=True),
    "five indices": lambda x, i, ones: x[None, None, None].index_put(
        (*[i - 1] * 3, i.cumsum(0) - 1, i), ones, True
    )[0, 0, 0],
    "host index": lambda x, i, ones: x.T.index_put((i[0].cpu(),), ones.T, accumulate=True).T,
    "gather": lambda x, index, ones: gradient_of(lambda x: x.gather(1, index), x),
    "take_along_dim": lambda x, index, ones: gradient_of(lambda x: x.take_along_dim(index, 1), x),
    "take": lambda x, i, ones: gradient_of(lambda x: x.take(i + 3 * i.cumsum(0) - 3), x),
}


@pytest.mark.filterwarnings("ignore:The reduce argument")
@each("dtype", HALVES)
@each("call", HALF_SUMS)
def test_no_half_sum_stalls(dtype, call):
    ones = torch.ones(2, 5000, device=GPU, dtype=dtype)
    with patched():
        result = call(ones.new_zeros(2, 3), ones.long(), ones)
    assert_close(result, ones.new_tensor([[0, 5000, 0]] * 2), rtol=2**-7, atol=0)


def test_sums_of_several_indices_repeat_and_store_no_joined_index():
    i, j = whole((3000, 1), i64, 0, 31), whole((1, 500), i64, 0, 31)
    values, grid = uniform((3000, 500, 3), f32), uniform((32, 32, 3), f32)
    with patched():
        first, second = (grid.index_put((i, j), values, accumulate=True) for _ in range(2))
        assert (
            extra_memory(lambda: grid.index_put_((i, j), values, accumulate=True)) < 2 * 3000 * 500
        )
        assert extra_memory(lambda: grid[i, j]) == 0
    assert_equal(first, second)


def test_a_mask_that_selects_nothing_is_not_searched_again_by_stock():
    x = whole((6, 5), f32)
    mask, expected = x[:, 0] > 1000, x.clone()
    with patched():
        assert x[mask].shape == (0, 5)
        x[mask] = x[0].clone()
    assert_equal(x, expected)
    assert [fastpw.stats()[f"aten::{op}"].taken for op in ("index.Tensor", "_index_put_impl_")] == [
        1,
        1,
    ]


def test_values_with_interleaved_rows_are_still_summed_by_row():
    index, values = whole((4096, 16), i64, 0, 499), whole((4096, 64, 16), f32).mT
    expected = values.new_zeros(500, 64).index_put_((index,), values, accumulate=True)
    with patched():
        found, kernels = traced(values.new_zeros(500, 64).index_put_, (index,), values, True)
    assert kernels[-1] == "index_add: scatter.sorted"
    assert_equal(found, expected)


def test_put_is_still_refused_in_deterministic_mode():
    x, index = whole((9,), f32), whole((50,), i64, 0, 8)
    with deterministic():
        stock = error_of(x.put_, index, index.float(), True)
        with patched():
            assert error_of(x.put_, index, index.float(), True) == stock


BAD = {
    "mask shape": lambda x, i: x[x[1:, 0] > 0],
    "indices do not broadcast": lambda x, i: x[i, i[1:]],
    "too many": lambda x, i: aten.index(x, [i, i, i]),
    "values shape": lambda x, i: x.index_put_((i, i), x[0].clone()),
    "values dtype": lambda x, i: x.index_put_((i, i), i, accumulate=True),
    "values overlap": lambda x, i: x.index_put_((i[:6], i[:6]), x[0], accumulate=True),
    "no rows": lambda x, i: x[:0][i, i],
    "wide index": lambda x, i: x.gather(0, i.view(1, -1)),
    "short source": lambda x, i: x.scatter_add(0, i.view(-1, 2), x[:2]),
    "source dtype": lambda x, i: x.scatter_add(0, i[:4].view(2, 2), x.double()),
    "put count": lambda x, i: x.put_(i, x[0].clone(), accumulate=True),
}


@each("dtype", [f32, HALVES[1]])
@each("call", BAD)
def test_errors_are_stocks(dtype, call):
    x, index = whole((5, 6), dtype), whole((40,), i64, 0, 4)
    stock = error_of(call, x, index)
    with patched():
        assert error_of(call, x, index) == stock


def test_every_index_is_checked_on_its_own():
    check_device_asserts(
        "fastpw.patch(); x[good * 0, good + 5]",
        "fastpw.patch(); x[good * 0, good + 5] = x[0, :4].clone()",
        "fastpw.patch(); x.scatter_add(1, good.view(2, 2) - 9, x)",
    )
