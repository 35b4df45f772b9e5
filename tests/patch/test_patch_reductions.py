"""scatter_reduce, index_reduce, segment_reduce and embedding under the patch, against float64."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
from bad_inputs import error_of
from checks import (
    assert_equal,
    assert_guards_intact,
    assert_same_layout,
    assert_steps,
    extra_memory,
    traced,
)
from fused_checks import check_device_asserts, check_streams_and_graphs, widened, with_length
from row_reductions import operands, outcome
from spellings import launched, patched, taken
from support import (
    FLOATS,
    GPU,
    HALVES,
    INTS,
    LAYOUTS,
    bf16,
    deterministic,
    each,
    f32,
    f64,
    i32,
    i64,
    inf,
    make_index,
    nan,
    tensor,
    uniform,
    whole,
)
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.functional import embedding
from torch.testing import assert_close
from watching import compiled_backward

from bench.ops.reduce import ANY_SIZE
from fastpw._tuning import settings, tuned

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:index_reduce")]


@contextmanager
def patched_at_any_size():
    with patched(), tuned(**ANY_SIZE):
        yield


def ours(fn, *args, **kwargs):
    """The result of a call that the patch must take, and a note."""
    with patched_at_any_size():
        result, kernels = traced(fn, *args, **kwargs)
    assert kernels
    assert "index_add" in taken(), kernels
    return result, f"by {kernels}"


def assert_rounded(actual, exact, note=""):
    """Right to the precision of the dtype, within which small whole numbers are exact."""
    __tracebackhide__ = True
    assert_close(actual, exact.to(actual.dtype), equal_nan=True, msg=lambda text: f"{note}\n{text}")


def by_scatter(x, dim, index, source, reduce, spelling=torch.scatter_reduce, **keywords):
    along = index.view(with_length([1] * x.dim(), dim, len(index)))
    return spelling(x, dim, along.expand(source.shape), source, reduce, **keywords)


def scatter_in_place(x, *args, **keywords):
    return by_scatter(x, *args, spelling=torch.Tensor.scatter_reduce_, **keywords)


# Each with its in-place form.
OPS = {
    "scatter_reduce": (by_scatter, scatter_in_place),
    "index_reduce": (torch.index_reduce, torch.Tensor.index_reduce_),
}
FUSED_BACKWARD = ["mean", "amax", "amin"]


def cases(reductions):
    pairs = [(op, r) for op in OPS for r in reductions if (op, r) != ("index_reduce", "sum")]
    return each("case", {f"{op}-{reduce}": (*OPS[op], reduce) for op, reduce in pairs})


each_case = cases([*FUSED_BACKWARD, "prod", "sum"])
each_include_self = each("include_self", [False, True])


def inputs(reduce, dtype, entries=600, rows=200, width=24, kind="power-law"):
    x, source = (operands(reduce, (n, width), dtype, GPU, 2) for n in (rows, entries))
    return x, make_index(kind, entries, rows), source


def in_float64(x, dim, index, source, reduce, include_self):
    """Unpatched stock, with an excluded base moved to where it cannot tie."""
    if reduce in ("amax", "amin") and not include_self and x.is_floating_point():
        x = x.index_fill(dim, index, -inf if reduce == "amax" else inf)
    return by_scatter(x, dim, index, source, reduce, include_self=include_self)


@each_case
@each_include_self
def test_functional_in_place_and_out(case, include_self):
    function, in_place, reduce = case
    for dtype in FLOATS if reduce == "mean" else [*FLOATS, *INTS]:
        x, index, source = inputs(reduce, dtype)
        exact = in_float64(widened(x), 0, index, widened(source), reduce, include_self)
        rest, before = (0, index, source, reduce), x.clone()
        result, note = ours(function, x, *rest, include_self=include_self)
        assert_same_layout(result, x, note)
        assert_rounded(result, exact, f"{dtype} {note}")
        out = torch.full_like(x, 99)
        assert ours(function, x, *rest, include_self=include_self, out=out)[0] is out
        assert_rounded(out, exact, f"{dtype} out")
        assert_equal(x, before)
        version = x._version
        assert ours(in_place, x, *rest, include_self=include_self)[0] is x
        assert_rounded(x, exact, f"{dtype} in place")
        assert x._version > version


@each_case
@each_include_self
def test_hot_rows_and_narrow_ones(case, include_self):
    function, _, reduce = case
    for entries, rows, width, kind in [
        (60_000, 50, 16, "half-on-one-row"),
        (99_001, 5000, 1, "power-law"),
        (3000, 50_000, 3, "sorted"),
    ]:
        x, index, source = inputs(reduce, f32, entries, rows, width, kind)
        with patched_at_any_size():
            result = function(x, 0, index, source, reduce, include_self=include_self)
        exact = in_float64(x.double(), 0, index, source.double(), reduce, include_self)
        assert_rounded(result, exact, kind)


@each_case
@each_include_self
def test_views_and_dims(case, include_self):
    function, in_place, reduce = case
    for name, layout in LAYOUTS.items():
        x, index, source = inputs(reduce, bf16)
        for dim, x_view, source_view in [(0, x, source), (-1, x.T, source.T)]:
            rest = dim, layout(index), layout(source_view), reduce
            exact = in_float64(
                x_view.double(), dim, index, source_view.double(), reduce, include_self
            )
            target = layout(x_view)
            stock = function(target, *rest, include_self=include_self)
            with patched_at_any_size():
                result = function(target, *rest, include_self=include_self)
                in_place(target, *rest, include_self=include_self)
            assert_same_layout(result, stock, name)
            assert_rounded(result, exact, name)
            assert_rounded(target, exact, f"{name} in place")
            assert_guards_intact(target, name)


@cases(["amax", "amin"])
@each_include_self
def test_special_values(case, include_self):
    function, _, reduce = case
    x, index, source = inputs(reduce, f32)
    x[::3, 0], source[::7, 1], x[::2, 2], source[:, 3], source[:, 4] = nan, nan, inf, -inf, inf
    result, note = ours(function, x, 0, index, source, reduce, include_self=include_self)
    stock = function(x.cpu(), 0, index.cpu(), source.cpu(), reduce, include_self=include_self)
    assert_rounded(result.cpu(), stock, note)


@each("op", list(OPS))
@each_include_self
def test_integer_means_and_bools_are_stocks(op, include_self):
    for dtype, reduce in [(i32, "mean"), (i64, "mean"), (torch.bool, "amax")]:
        x, index, source = inputs(reduce, dtype)
        call = partial(OPS[op][0], x, 0, index, source, reduce, include_self=include_self)
        with patched_at_any_size():
            error = error_of(call)
            result = None if error else call()
        assert error == error_of(call)
        if not error:
            assert_equal(result, call())


@each_case
@each_include_self
@each("dtype", FLOATS)
def test_gradients_of_base_and_source(dtype, case, include_self):
    function, in_place, reduce = case
    x, index, source = inputs(reduce, dtype)
    if reduce == "prod":
        x[::9], source[::31] = 0, 0
    grad = whole(x.shape, dtype)

    def on_a_view(x, *args, **keywords):
        base = torch.stack([x, x])
        in_place(base[1], *args, **keywords)
        return base[1]

    def gradients(fn, x, source, wanted):
        x, source = x.detach().requires_grad_(wanted[0]), source.detach().requires_grad_(wanted[1])
        result = fn(x, 0, index, source, reduce, include_self=include_self)
        leaves = [leaf for leaf in (x, source) if leaf.requires_grad]
        found, kernels = traced(torch.autograd.grad, result, leaves, grad.to(result))
        return [result.detach(), *found], kernels

    for wanted in [(True, True), (False, True), (True, False)]:
        expected, _ = gradients(in_float64, x.double(), source.double(), wanted)
        for fn in (function, on_a_view):
            # With a gradient, these are taken at any size.
            with patched() if reduce in FUSED_BACKWARD else patched_at_any_size():
                found, kernels = gradients(fn, x, source, wanted)
            assert kernels or not wanted[1] or reduce not in FUSED_BACKWARD
            for i, pair in enumerate(zip(found, expected, strict=True)):
                assert_rounded(*pair, f"result {i} of {fn.__name__} for {wanted} by {kernels}")


@each("op", list(OPS))
def test_an_excluded_base_takes_no_share_of_a_tie(op):
    for include_self, expected in [(False, [[0], [1, 0]]), (True, [[0.5], [0.5, 0]])]:
        x, source = tensor([0.0]).requires_grad_(), tensor([0.0, -1.0]).requires_grad_()
        with patched():
            OPS[op][0](x, 0, tensor([0, 0]), source, "amax", include_self=include_self).backward()
        assert [x.grad.tolist(), source.grad.tolist()] == expected


@each_case
@each_include_self
def test_second_order(case, include_self):
    function, _, reduce = case
    index = tensor([0, 3, 0, 0, 1, 3])
    leaves = [uniform((rows, 3), f64, 0.5, 2).requires_grad_() for rows in (4, 6)]

    def call(x, source):
        return function(x, 0, index, source, reduce, include_self=include_self)

    # Stock has forward mode for scatter_reduce alone, and gets its product's wrong.
    forward = function is by_scatter and reduce != "prod"
    with patched_at_any_size():
        assert gradcheck(call, leaves, fast_mode=True, check_forward_ad=forward, nondet_tol=1e-12)
        assert gradgradcheck(call, leaves, fast_mode=True, nondet_tol=1e-12)


@each("reduce", FUSED_BACKWARD)
def test_compiled_autograd(reduce):
    x, index, source = inputs(reduce, f64)
    leaves = x.requires_grad_(), source.requires_grad_()

    def call(x, source):
        return by_scatter(x, 0, index, source, reduce)

    with patched():
        compiled_backward(call(*leaves).square().sum())
    torch.compiler.reset()
    assert_close((x.grad, source.grad), outcome(call, leaves)[1])


@cases(FUSED_BACKWARD)
def test_the_backward_has_no_temporary_of_the_size_of_the_source(case):
    function, _, reduce = case
    x, index, source = inputs(reduce, f32, 200_000, 2000, 128)

    def step():
        result = function(x, 0, index, source.requires_grad_(), reduce, include_self=False)
        return torch.autograd.grad(result, source, x)

    with patched():
        assert extra_memory(step) < source.numel()


def test_without_a_gradient_only_large_calls_and_half_sums_are_taken():
    def kernels(reduce, dtype, entries):
        x, index, source = inputs(reduce, dtype, entries, 20, 64, "random")
        with patched():
            return traced(by_scatter, x, 0, index, source, reduce, include_self=False)[1]

    large = int(settings()["reduce_min_elements"]) // 32
    middling = int(settings()["scatter_extremum_min_elements"]) // 32
    assert kernels("amax", f32, middling) == ["index_add: scatter.atomic"]
    assert kernels("prod", f32, middling) == kernels("amax", f64, middling) == []
    for reduce in ("amax", "amin", "prod"):
        assert kernels(reduce, f32, 30) == []
        assert kernels(reduce, f32, large)
    for dtype in HALVES:
        assert kernels("sum", dtype, 30)
        assert kernels("mean", dtype, 30)


def test_an_index_per_element():
    x, _, source = inputs("amax", f32)
    index = whole(source.shape, i64, 0, len(x) - 1)
    with patched_at_any_size():
        result, kernels = traced(x.scatter_reduce, 0, index, source, "amax")
    assert kernels == ["index_add: scatter.atomic"]
    assert_equal(result, x.scatter_reduce(0, index, source, "amax"))


def test_streams_and_graphs():
    def step(x, index, source):
        leaf = source.detach().requires_grad_()
        result = by_scatter(x, 0, index, leaf, "amax", include_self=False)
        return torch.cat([result.detach(), *torch.autograd.grad(result, leaf, x)])

    with patched():
        check_streams_and_graphs(step, partial(inputs, "amax", f32, 30_000, 9000))


def test_an_index_out_of_range_is_a_device_assert():
    call = "fastpw.patch(); x.index_reduce(0, {}, x.clone().requires_grad_(), 'amax')"
    check_device_asserts(call.format("good + 1"), call.format("good - 1"))


SEGMENT_REDUCTIONS = ["sum", "mean", "max", "min", "prod"]
LENGTHS = [0, 3, 1, 0, 0, 9000, 40, 2, 0]


def bounds(kind, lengths, dtype=i64):
    values = tensor(lengths) if kind == "lengths" else tensor([0, *lengths]).cumsum(0)
    return {kind: values.to(dtype)}


def check_segments(data, reduce, must_take=True, **keywords):
    """The result and its gradient. Stock shares only a positive gradient among ties."""

    def results(data):
        leaf = data.detach().requires_grad_()
        result = torch.segment_reduce(leaf, reduce, **keywords)
        grad = (torch.arange(result.numel(), device=GPU) % 3 + 1).view(result.shape)
        without_gradient = torch.segment_reduce(data, reduce, **keywords)
        return without_gradient, result, *torch.autograd.grad(result, leaf, grad.to(result))

    with patched_at_any_size():
        found, kernels = traced(results, data)
    note = f"{reduce} of {data.dtype} {data.shape} with {keywords} by {kernels}"
    assert not must_take or (kernels and "index_add" in taken()), note
    for actual, exact in zip(found, results(data.double()), strict=True):
        assert actual.dtype == data.dtype, note
        assert_rounded(actual.detach(), exact.detach(), note)


@each("reduce", SEGMENT_REDUCTIONS)
@each("kind", ["lengths", "offsets"])
@each("dtype", FLOATS)
def test_segments(dtype, kind, reduce):
    for shape, index_dtype in [((), i64), ((24,), i32), ((2, 3), i64)]:
        data = operands(reduce, (sum(LENGTHS), *shape), dtype, GPU)
        check_segments(data, reduce, **bounds(kind, LENGTHS, index_dtype))


@each("reduce", SEGMENT_REDUCTIONS)
@each("kind", ["lengths", "offsets"])
def test_segments_with_an_initial_value(kind, reduce):
    data = operands(reduce, (sum(LENGTHS), 8), f32, GPU)
    for initial in (-2, 0, 4.0):
        for unsafe in (False, True):
            keywords = {"initial": initial, "unsafe": unsafe, **bounds(kind, LENGTHS)}
            check_segments(data, reduce, must_take=False, **keywords)


@each("reduce", SEGMENT_REDUCTIONS)
def test_segments_of_any_layout(reduce):
    data = operands(reduce, (sum(LENGTHS), 8), f32, GPU)
    for layout in LAYOUTS.values():
        check_segments(layout(data), reduce, lengths=layout(tensor(LENGTHS)), unsafe=True)


@each("reduce", SEGMENT_REDUCTIONS)
def test_segments_that_start_and_end_around_the_cuts(reduce):
    choices = tensor([0, 0, 1, 1, 31, 32, 33, 64, 255, 256, 257, 512, 3000])
    for width in (1, 3, 8, 130):
        offsets = choices[whole((300,), i64, 0, len(choices) - 1)].cumsum(0)
        data = operands(reduce, (int(offsets[-1]) + width, width), f32, GPU)
        for threads in (1, 1024):  # the longest pieces, and the shortest
            with tuned(team_per_row_threads=threads):
                check_segments(data, reduce, offsets=offsets[width // 2 :])


@each("dtype", HALVES)
def test_a_half_segment_does_not_stall(dtype):
    ones = torch.ones(4000, 2, dtype=dtype, device=GPU)
    with patched():
        sums = torch.segment_reduce(ones, "sum", lengths=tensor([4000]))
    assert sums.tolist() == [[4000, 4000]]


def test_scalar_segments_are_taken_only_if_very_short_or_very_long():
    def is_taken(rows, length):
        data, lengths = whole((rows * length,), f32), tensor([length]).expand(rows)
        with patched():
            return traced(lambda: torch.segment_reduce(data, "max", lengths=lengths))[1] != []

    assert [is_taken(20_000, 8), is_taken(300, 5000), is_taken(2, 1 << 19)] == [True, False, True]


def test_offsets_that_decrease_or_leave_the_data_are_a_device_assert():
    call = "torch.segment_reduce(x.repeat(2000, 1), 'max', offsets=good.new_tensor({}))"
    call = f"fastpw.patch(); {call}"
    check_device_asserts(*map(call.format, [[0, 9, 8, 8000], [0, 8001], [-1, 8000]]))


@each("reduce", SEGMENT_REDUCTIONS)
def test_segments_that_do_not_cover_the_data(reduce):
    data = operands(reduce, (50, 8), f32, GPU)
    check_segments(data, reduce, must_take=False, lengths=tensor([3, 0, 20]), unsafe=True)
    check_segments(data, reduce, must_take=False, offsets=tensor([5, 9, 9, 30]))


@each("reduce", ["sum", "max"])
def test_segments_with_lengths_for_each_row(reduce):
    lengths = tensor([[2, 0, 3], [1, 4, 0]])
    check_segments(whole((2, 5, 4), f32), reduce, must_take=False, lengths=lengths, axis=1)


@each("reduce", ["max", "min"])
def test_segments_with_special_values(reduce):
    data = tensor([1, nan, 2, -inf, -inf, inf, inf, 3, nan, inf, nan, -inf])
    check_segments(data[:, None].repeat(1, 8), reduce, lengths=tensor([3, 2, 0, 2, 1, 4]))


@each("reduce", ["max", "min"])
def test_segments_share_a_negative_gradient_among_ties(reduce):
    data = torch.ones(4, 8, device=GPU, requires_grad=True)
    with patched_at_any_size():
        (-torch.segment_reduce(data, reduce, lengths=tensor([4]))).sum().backward()
    assert data.grad.unique().tolist() == [-0.25]


def test_bad_segments_raise_as_in_stock():
    data = whole((6, 8), f32)
    for reduce, keywords in [
        ("sum", {"lengths": tensor([2, 3])}),
        ("sum", {"lengths": tensor([7, -1])}),
        ("sum", {"lengths": tensor([2.0, 4.0])}),
        ("sum", {"lengths": tensor([2, 4]).cpu()}),
        ("sum", {"lengths": tensor([2, 4]), "axis": 1}),
        ("median", {"lengths": tensor([2, 4])}),
        ("sum", {}),
    ]:
        stock = error_of(torch.segment_reduce, data, reduce, **keywords)
        assert stock, keywords
        with patched_at_any_size():
            assert error_of(torch.segment_reduce, data, reduce, **keywords) == stock


def table_gradient(ids, grad, rows=300, **options):
    table = grad.new_zeros(rows, grad.size(-1)).requires_grad_()
    (gradient,), kernels = traced(
        torch.autograd.grad, embedding(ids, table, **options), table, grad
    )
    return gradient, kernels


@each("dtype", FLOATS)
@each("padding_idx", [None, 150, 0, -1])
@each("scale_grad_by_freq", [False, True])
def test_embedding_gradients(scale_grad_by_freq, padding_idx, dtype):
    options = {"padding_idx": padding_idx, "scale_grad_by_freq": scale_grad_by_freq}
    # Row 150 is the hot one.
    ids = make_index("half-on-one-row", 5000, 300).view(50, 100)
    for ids_view, grad in [
        (ids, whole((50, 100, 64), dtype)),
        (ids.int().T, whole((50, 100, 3), dtype).transpose(0, 1)),
        (ids.flatten(), whole((1, 1), dtype, 1, 1).expand(5000, 40)),
    ]:
        with patched():
            gradient, kernels = table_gradient(ids_view, grad, **options)
        assert launched(kernels) & {"index_add", "index_sum", "aggregate"}, kernels
        assert "index_add" in taken()
        exact, _ = table_gradient(ids_view, grad.double(), **options)
        assert_same_layout(gradient, exact.to(dtype))
        assert_rounded(gradient, exact, kernels)


def test_a_padding_row_ignores_nan():
    ids, grad = make_index("random", 5000, 300), whole((5000, 16), f32)
    grad[ids == 7] = nan
    with patched():
        gradient, _ = table_gradient(ids, grad, padding_idx=7)
    assert_equal(gradient, table_gradient(ids, grad, padding_idx=7)[0])


@each("width", [2, 64])
def test_embedding_gradients_repeat_their_bits_as_in_stock(width):
    ids, grad = make_index("power-law", 50_000, 300), uniform((50_000, width), f32)
    with patched():
        first, _ = table_gradient(ids, grad)
        for flag in (False, True):
            with deterministic(flag):
                assert_steps(table_gradient(ids, grad)[0], first)


def test_few_ids_and_sparse_gradients_are_left_to_stock():
    for entries, sparse in [(3072, False), (5000, True)]:
        ids, grad = make_index("random", entries, 300), whole((entries, 16), f32)
        with patched("index_add"):
            gradient, kernels = table_gradient(ids, grad, sparse=sparse)
        assert (kernels, gradient.is_sparse) == ([], sparse)
        assert_equal(gradient.to_dense(), table_gradient(ids, grad)[0])


def test_second_order_through_an_embedding():
    ids, table = make_index("random", 4000, 30), uniform((30, 8), f64).requires_grad_()

    def second():
        loss = embedding(ids, table, padding_idx=3).sin().sum()
        (first,) = torch.autograd.grad(loss, table, create_graph=True)
        return torch.autograd.grad(first.square().sum(), table)

    assert_close(ours(second)[0], second())
