"""Checks and times one case."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import torch

import fastpw
from bench.case import Args, Case, Expected, Fn, Patched
from bench.check import first_mismatch, roughly
from bench.inputs import Inputs
from bench.interfaces import INTERFACES
from bench.results import AnyRow, Row
from bench.timing import BUDGET_US, Call, capture_stream, copy_rate, device_us, queued_us


@contextmanager
def noting_failure(row: AnyRow, stage: str) -> Iterator[None]:
    """Turns an exception into the row's failure, so that the run can go on."""
    try:
        yield
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        row.failure = row.failure or f"{stage}: {type(error).__name__}: {first_line[:200]}"


def extra_mb(call: Call) -> float:
    """The peak of the memory that `call` takes and gives back: all but its results."""
    torch.cuda.reset_peak_memory_stats()
    results = call()
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del results
    return extra / 1e6


def verify(
    case: Case, args: Args, expected: list[Expected] | None = None
) -> tuple[str | None, int]:
    """Runs our side once. Returns what is wrong with it, if anything, and the floor in bytes."""
    expected = expected or case.expect(case, args)  # first, as a case may change its arguments
    with case.mode():
        results = case.run(case.ours, args)
    return first_mismatch(results, expected), case.moved(args, results[0])


def verify_stock_spelling(
    case: Case, name: str, fn: Fn, fresh: Callable[[], Args], expected: list[Expected]
) -> str | None:
    """What is wrong with `fn`, the patched or compiled stock spelling, if anything.

    Stock's ops still do part of the work, or all of it, and round in their own way. So a result
    also passes if it is near the right one as a whole, or near that of the interface it replaces.
    """
    interface = INTERFACES[name]
    assert interface.replaces
    args = fresh()
    with case.mode(), interface.context():
        results = case.run(fn, args)
    if not first_mismatch(results, expected):
        return None
    problem = first_mismatch(results, [roughly(want.value, want.dtype) for want in expected])
    if not problem:
        return None
    args = fresh()
    with case.mode():
        stock = case.run(INTERFACES[interface.replaces].spell(case), args)
    return problem if first_mismatch(results, [roughly(x, x.dtype) for x in stock]) else None


def measure(
    case: Case,
    scale: float = 1.0,
    interfaces: Sequence[str] = ("ours", "eager"),
    *,
    budget_us: float = BUDGET_US,
) -> Row:
    """One row of a table. A wrong result or an exception ends up in its `failure`."""
    row = Row(case.name)

    def fresh() -> Args:
        return case.build(Inputs("cuda", scale))

    def record(name: str, fn: Fn, problem: str | None) -> None:
        if problem:
            row.failure = row.failure or f"{name}: {problem}"
        # Patching takes longer than many a call, so it stays outside of the timing.
        call = partial(case.run, fn.stock if isinstance(fn, Patched) else fn, args)
        with case.mode(), fastpw.patch() if isinstance(fn, Patched) else nullcontext():
            row.us[name] = (queued_us if case.queued else device_us)(call, budget_us)
            row.extra_mb[name] = extra_mb(call)

    with noting_failure(row, "ours"), capture_stream():
        args = fresh()
        expected = case.expect(case, args)
        row.failure, moved = verify(case, args, expected)
        row.floor_us = moved / copy_rate()
        with case.mode():
            row.kernels = fastpw.explain(case.run, case.ours, args)
        for name in interfaces:
            with noting_failure(row, name):
                interface = INTERFACES[name]
                fn, problem = interface.spell(case), None
                if interface.replaces:
                    problem = verify_stock_spelling(case, name, fn, fresh, expected)
                with interface.context():
                    record(name, fn, problem)
        for name, prepare in case.prepared.items() if "ours" in interfaces else ():
            with noting_failure(row, name):
                fn = prepare(args)
                # A rival's accuracy is its own affair.
                is_ours = name == "planned"
                record(name, fn, first_mismatch(case.run(fn, args), expected) if is_ours else None)
    return row


def gpu_is_usable() -> bool:
    """False after a fault in a kernel, which ends all CUDA work in this process."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
