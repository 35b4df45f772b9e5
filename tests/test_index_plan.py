"""An IndexPlan gives the results of its index, and is never used once it is wrong."""

import pytest
import torch
from checks import assert_equal, assert_steps, run, traced
from fused_checks import (
    chain,
    check_device_asserts,
    check_error,
    check_streams_and_graphs,
    edges,
)
from support import (
    GPU,
    LAYOUTS,
    bf16,
    deterministic,
    each,
    f32,
    f64,
    i32,
    i64,
    make_index,
    uniform,
    whole,
)
from torch.autograd import gradcheck, gradgradcheck

import fastpw
from fastpw import IndexPlan

gpu = pytest.mark.gpu


def check_plan(index, size, note):
    """Sums of positions tell whether each entry is in the plan once, under its own row."""
    plan, kernels = traced(IndexPlan, index, size)
    assert kernels == (["IndexPlan: scatter.sort"] if index.is_cuda else []), note
    source = torch.arange(1, len(index) + 1, device=index.device)
    result, _ = run("index_sum", fastpw.index_sum, source, 0, plan, size)
    assert_equal(result, chain(source, 0, index, size), note)


@gpu
@each("kind", ["random", "sorted", "nearly-sorted", "descending", "power-law", "one-row"])
def test_any_number_of_entries_and_rows(kind):
    # The number of rows sets how many digits are sorted.
    for entries, size in [(1, 1), (33, 2), (4097, 256), (70_001, 257), (300_000, 2**20 + 1)]:
        for dtype in (i32, i64):
            check_plan(make_index(kind, entries, size, dtype), size, f"{entries}, {size}, {dtype}")


def test_strided_and_empty_indices(device):
    index, _ = edges(5000, 1, 300, device=device)
    for name, layout in LAYOUTS.items():
        check_plan(layout(index), 300, name)
    check_plan(index[:1].expand(5000), 300, "expanded")
    check_plan(index[:0], 300, "empty")
    check_plan(index[:0], 0, "no rows")


@each("dtype", [bf16, f32])
def test_plans_give_the_bits_of_their_indices(dtype, device):
    index, gather = edges(20_000, 900, 700, "power-law", device)
    leaves = [uniform(s, dtype, device=device).requires_grad_() for s in [(900, 40), (20_000, 1)]]

    def results(index, gather):
        result, _ = run(
            "index_sum", fastpw.index_sum, leaves[0], 0, index, 700, gather=gather, weight=leaves[1]
        )
        return result.detach(), *torch.autograd.grad(result, leaves, result.detach())

    expected, plans = results(index, gather), (IndexPlan(index, 700), IndexPlan(gather, 900))
    for arguments in [plans, plans, (plans[0], gather), (index, plans[1])]:
        for actual, bits in zip(results(*arguments), expected, strict=True):
            assert_steps(actual, bits, 0, [type(x).__name__ for x in arguments])


@gpu
@each("ordered", [False, True])
def test_index_add(ordered):
    # Sizes for the local, atomic and sorted kernels, with one plan for many widths.
    for entries, rows, widths in [(2000, 500, [16]), (200_000, 20_000, [1, 3, 128])]:
        index = make_index("half-on-one-row", entries, rows)
        plan = IndexPlan(index, rows)
        for width, dtype in [(width, dtype) for width in widths for dtype in (bf16, f32)]:
            target, source = whole((rows, width), dtype), whole((entries, width), dtype, -1, 1)
            # Few terms a row, so that even sums that round in half are exact.
            source[1000:] *= (index[1000:] != rows // 2)[:, None]
            expected = target.float().index_add(0, index, source.float(), alpha=2).to(dtype)
            with deterministic(ordered):
                for fn in (fastpw.index_add, fastpw.index_add_):
                    result, note = run("index_add", fn, target, 0, plan, source, alpha=2)
                    assert_equal(result, expected, note)
            assert_equal(target, expected, "in place")


def test_gradients_through_plans(device):
    index, gather = edges(6, 3, 4, device=device)
    plan, gather_plan = IndexPlan(index, 4), IndexPlan(gather, 3)

    def both(source, weight):
        sums = fastpw.index_sum(source, 1, plan, 4, gather=gather_plan, weight=weight, mean=True)
        return fastpw.index_add(sums, -1, plan, weight.expand(2, 6))

    leaves = [uniform(shape, f64, device=device).requires_grad_() for shape in [(2, 3), (6,)]]
    assert gradcheck(both, leaves, nondet_tol=1e-12)
    assert gradgradcheck(both, leaves, nondet_tol=1e-12)


def uses(plan, x):
    """Each place where a plan may stand, by op. `x` has as many rows as the plan has entries."""
    index = torch.zeros(len(x), dtype=i64, device=x.device)
    return [
        ("index_sum", lambda: fastpw.index_sum(x, 0, plan, len(x))),
        ("index_sum", lambda: fastpw.index_sum(x, 0, index, 9, gather=plan)),
        ("index_add", lambda: fastpw.index_add(x, 0, plan, x + 1)),
        ("index_add_", lambda: fastpw.index_add_(x, 0, plan, x + 1)),
    ]


def check_refused(plan, device, *patterns):
    x = torch.ones(5, 3, device=device)
    for op, call in uses(plan, x):
        check_error(op, call, RuntimeError, *patterns)
    assert (x == 1).all()


def test_a_stale_plan_raises(device):
    for change in (lambda base: base[0].fill_(1), lambda base: base.add_(1)):
        base = torch.zeros(2, 5, dtype=i64, device=device)
        plan = IndexPlan(base[0], 5)
        change(base)
        check_refused(plan, device, "stale")


def test_a_change_before_the_backward_is_noticed(device):
    index, gather = edges(6, 3, 4, device=device)
    source = torch.ones(3, 2, device=device, requires_grad=True)
    loss = fastpw.index_sum(source, 0, IndexPlan(index, 4), 4, gather=IndexPlan(gather, 3)).sum()
    gather.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_plan_for_another_size_raises(device):
    check_refused(IndexPlan(torch.arange(5, device=device), 7), device, "size 7, not 5")


@gpu
def test_a_plan_on_another_device_raises():
    check_refused(IndexPlan(torch.arange(5), 5), GPU, "cpu", "cuda")
    check_refused(IndexPlan(torch.arange(5, device=GPU), 5), "cpu", "cpu", "cuda")


def test_bad_input(device):
    index = torch.arange(5, device=device)
    check_error("IndexPlan", lambda: IndexPlan(index.float(), 5), RuntimeError, "float")
    check_error("IndexPlan", lambda: IndexPlan(index[None], 5), IndexError, r"\[1, 5\]")
    check_error("IndexPlan", lambda: IndexPlan(index, -2), RuntimeError, "-2")
    check_error("IndexPlan", lambda: IndexPlan(index, 0), IndexError, "size 0")
    check_error("IndexPlan", lambda: IndexPlan(index.cpu(), 4), IndexError, "size 4")
    check_error("IndexPlan", lambda: IndexPlan(index.cpu() - 1, 5), IndexError, "size 5")


def test_inference_tensors(device):
    with torch.inference_mode():
        check_plan(edges(5000, 1, 300, device=device)[0], 300, "inference mode")


@gpu
def test_what_the_host_cannot_know_is_a_device_assert():
    check_device_asserts(
        "with torch.inference_mode(): i = good + 0; plan = fastpw.IndexPlan(i, 4); "
        "i.zero_(); fastpw.index_sum(x, 0, plan, 4)",
        "fastpw.index_sum(x, 0, fastpw.IndexPlan(good + 1, 4), 4)",
    )


@gpu
def test_a_plan_made_in_a_graph_follows_its_index():
    check_streams_and_graphs(
        lambda index, source: fastpw.index_sum(source, 0, IndexPlan(index, 9000), 9000),
        lambda: (make_index("random", 50_000, 9000), whole((50_000, 16), f32)),
    )


def test_compile(device):
    index, gather = edges(50, 10, 7, device=device)
    plans, source = (IndexPlan(index, 7), IndexPlan(gather, 10)), whole((10, 3), f32, device=device)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def compiled(source):
        return fastpw.index_sum(source, 0, plans[0], 7, gather=plans[1])

    results = compiled(source.requires_grad_()), chain(source, 0, index, 7, gather=gather)
    torch.compiler.reset()
    assert_equal(*results)
    assert_equal(*(torch.autograd.grad(result.sum(), source)[0] for result in results))
