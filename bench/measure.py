"""Checks and times one case."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch

import fastpw
from bench.case import Args, Case, Fn
from bench.check import first_mismatch
from bench.inputs import Inputs
from bench.results import Row, SmallRow
from bench.timing import BUDGET_US, Call, capture_stream, copy_rate, device_us


def compiled(case: Case) -> Fn:
    from torch._inductor import config  # a slow import that most runs do without

    config.compile_threads = 1  # a pool for each process would swamp the cores
    torch.compiler.reset()  # cases share code objects, and would pass the recompile limit
    return torch.compile(lambda *args: case.stock(*args), dynamic=False)


# The ways to run a case. A new entry is a new column in every report.
INTERFACES: dict[str, Callable[[Case], Fn]] = {
    "ours": lambda case: case.ours,
    "eager": lambda case: case.stock,
    "compile": compiled,
}


@contextmanager
def noting_failure(row: Row | SmallRow, stage: str) -> Iterator[None]:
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


def verify(case: Case, args: Args) -> tuple[str | None, int]:
    """Runs our side once. Returns what is wrong with it, if anything, and the floor in bytes."""
    expected = case.expect(case, args)  # first, as an in-place case changes its arguments
    with case.mode():
        results = case.run(case.ours, args)
    return first_mismatch(results, expected), case.moved(args, results[0])


def measure(
    case: Case,
    scale: float = 1.0,
    interfaces: Sequence[str] = ("ours", "eager"),
    *,
    budget_us: float = BUDGET_US,
) -> Row:
    """One row of a table. A wrong result or an exception ends up in its `failure`."""
    row = Row(case.name)
    with noting_failure(row, "ours"), capture_stream():
        args = case.build(Inputs("cuda", scale))
        row.failure, moved = verify(case, args)
        row.floor_us = moved / copy_rate()
        with case.mode():
            row.kernels = fastpw.explain(case.run, case.ours, args)
        for name in interfaces:
            with noting_failure(row, name), case.mode():
                call = partial(case.run, INTERFACES[name](case), args)
                row.us[name] = device_us(call, budget_us)
                row.extra_mb[name] = extra_mb(call)
    return row


def gpu_is_usable() -> bool:
    """False after a fault in a kernel, which ends all CUDA work in this process."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
