"""Our launches do not need the whole GPU, take another's error for theirs, or hide their own."""

import pytest
import torch
from checks import assert_equal, traced
from sequences.disturbances import beside_a_busy_stream, pending_error
from sequences.processes import Fresh
from support import GPU, bf16, deterministic, each, f32, make_index, whole

import fastpw
from fastpw._tuning import tuned

pytestmark = pytest.mark.gpu


def sorting_calls():
    """Calls that sort a million entries, each with its right result."""
    rows, index = 100_000, make_index("random", 1_080_000, 100_000)
    table, source = whole((rows, 256), f32), whole((len(index), 64), bf16, -1, 1)
    zeros = source.new_zeros(rows, 64)
    sums = zeros.float().index_add(0, index, source.float()).to(bf16)
    return {
        "gather": (lambda: table[index], table[index]),
        "index_add_": (lambda: zeros.clone().index_add_(0, index, source), sums),
        "fastpw.index_add": (lambda: fastpw.index_add(zeros, 0, index, source), sums),
        "index_sum": (lambda: fastpw.index_sum(source, 0, index, rows), sums),
        "plan": (lambda: fastpw.index_sum(source, 0, fastpw.IndexPlan(index, rows), rows), sums),
    }


def test_no_call_waits_for_another_stream():
    for name, (call, expected) in sorting_calls().items():
        with fastpw.patch():
            result, kernels = traced(beside_a_busy_stream, call)
        assert kernels, name
        assert_equal(result, expected, name)


def run_on_a_few_multiprocessors():
    calls = sorting_calls()
    ones = torch.ones(1_000_000, 64, dtype=bf16, device=GPU)
    hot = make_index("one-row", len(ones), 100_000)
    expected = ones.new_zeros(100_000, 64).index_fill_(0, hot[:1], len(ones))
    calls["no stall"] = lambda: torch.zeros_like(expected).index_add_(0, hot, ones), expected
    torch.cuda.synchronize()
    context = torch.cuda.green_contexts.GreenContext.create(16, 0)
    context.set_context()
    for name, (call, expected) in calls.items():
        with fastpw.patch():
            result, kernels = traced(call)
        assert kernels, name
        assert_equal(result, expected, name)
    context.pop_context()


def test_in_a_green_context():
    Fresh(run_on_a_few_multiprocessors).result()


ops = torch.ops.fastpw
# Each takes a tensor of threes to nines. Applied twice, it would go further.
IN_PLACE = {
    "pow_": lambda x, six, first: x.pow_(2),
    "index_add_": lambda x, six, first: x.index_add_(0, first, six),
    "scatter_add_": lambda x, six, first: x.scatter_add_(0, first, six),
    "index_put_": lambda x, six, first: x.index_put_((first,), six, accumulate=True),
    "addmv_": lambda x, six, first: x.addmv_(six[None], six, alpha=1 / 6),
    "fastpw.pow_": lambda x, six, first: ops.pow_(x, 2),
    "fastpw.index_add_": lambda x, six, first: ops.index_add_(x, 0, first, six),
}


@each("call", IN_PLACE)
def test_an_op_applies_once_while_an_error_is_pending(call):
    x, six = torch.tensor([[3.0], [6.0]], device=GPU)
    x, first = x.clone(), torch.zeros(1, dtype=torch.long, device=GPU)
    with fastpw.patch(), pending_error():
        call(x, six, first)
    assert x.item() == pytest.approx(9)


def test_a_pending_error_is_left_for_its_owner():
    index, source = make_index("random", 50_000, 900), whole((50_000, 32), bf16)
    plan = fastpw.IndexPlan(index, 900)
    # A chain of our kernels, and none of ATen's, which would report the error.
    expected, finished = fastpw.index_sum(source, 0, plan, 900), []
    with pending_error():
        finished.append(fastpw.index_sum(source, 0, plan, 900))
        with pytest.raises(RuntimeError, match="already mapped"):
            source.add(1)
    assert_equal(finished[0], expected)


@each("patched", [False, True])
def test_a_failed_launch_raises(patched):
    """The sort's third kernel asks for more shared memory than the GPU has."""
    index = make_index("random", 3_000_000, 900)
    target, source = whole((900, 12), f32), whole((len(index), 12), f32)
    add = torch.Tensor.index_add_ if patched else fastpw.index_add_
    before = target.clone()
    with (
        fastpw.patch(),
        deterministic(),
        tuned(shared_bytes=1 << 20),
        pytest.raises(RuntimeError, match="CUDA error: invalid argument"),
    ):
        add(target, 0, index, source)
    assert_equal(target, before)
