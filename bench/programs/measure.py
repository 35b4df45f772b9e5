"""Times, checks and profiles one program."""

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch._C._autograd import DeviceType

import fastpw
from bench.measure import noting_failure
from bench.programs import Program
from bench.programs.agreement import Reference
from bench.programs.step import Forward, Step
from bench.results import ProgramRow, Timing

MIN_ROUNDS = 3
BUDGET_S = 0.25  # for each side
TURN_S = 0.02  # short steps repeat, as the first one of a turn finds the host's caches cold
TOP_OPS = 5

Side = tuple[Forward, Callable[[], AbstractContextManager[object]]]


def _turn(step: Step, forward: Forward) -> list[float]:
    """The seconds that a batch took, in each run."""
    seconds: list[float] = []
    torch.cuda.synchronize()
    ends = time.perf_counter() + TURN_S
    while (start := time.perf_counter()) < ends or not seconds:
        step.run_batches(forward)
        torch.cuda.synchronize()
        seconds.append((time.perf_counter() - start) / step.batch_count)
    return seconds


def time_in_turns(step: Step, sides: dict[str, Side], held: int = 0) -> dict[str, Timing]:
    """In turns, so that a change in a clock falls on all sides alike.

    `held` is the bytes of GPU memory that are not the program's.
    """
    for forward, context in sides.values():
        with context():
            step.run_batches(forward)
    torch.cuda.synchronize()
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    peak_gb = {}
    rounds, deadline = 0, time.perf_counter() + BUDGET_S * len(sides)
    while rounds < MIN_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for name, (forward, context) in sides.items():
            torch.cuda.reset_peak_memory_stats()
            with context():
                seconds[name] += _turn(step, forward)
            peak_gb[name] = (torch.cuda.max_memory_allocated() - held) / 1e9
    return {name: Timing(1e3 * statistics.median(seconds[name]), peak_gb[name]) for name in sides}


def record(row: ProgramRow, name: str, timing: Timing) -> None:
    row.sides[name] = timing
    if not timing.agrees:
        problem = f"{name}: relative error {timing.error:.2e} is above {timing.allowed:.2e}"
        row.failure = row.failure or problem


def measure_program(
    program: Program, scale: float, interfaces: Sequence[str], device: str = "cuda"
) -> tuple[ProgramRow, Step | None]:
    """The sides that need no compiler. Eager always runs, as the others are checked against it."""
    row = ProgramRow(program.name, program.group)
    with noting_failure(row, "step"):
        gc.collect()  # memory that is freed later would be missing from the peak
        held = torch.cuda.memory_allocated()
        try:
            step = program.build(device, scale)
        except ModuleNotFoundError as error:
            row.skipped = f"no {error.name}"
            return row, None
        others: dict[str, Side] = {}
        if "patched" in interfaces:
            others["patched"] = step.forward, fastpw.patch
        if step.rewritten and "ours" in interfaces:
            others["index_sum"] = step.rewritten, nullcontext
        timings = time_in_turns(step, {"eager": (step.forward, nullcontext), **others}, held)
        row.sides["eager"] = timings["eager"]
        if others:
            reference = Reference(step)
            for name, (forward, context) in others.items():
                with context():
                    answers = step.answers(forward)
                record(row, name, reference.judged(timings[name], answers))
        return row, step
    return row, None


def dominant_ops(step: Step) -> dict[str, float]:
    """The ops with the most GPU time under the patch, and their shares of it."""
    with fastpw.patch(), torch.profiler.profile(acc_events=True) as profile:
        step.run(step.forward)
        torch.cuda.synchronize()
    # A kernel is listed on its own, and again under the op or the fused backward that launched it.
    times = {
        event.key.removeprefix("aten::"): event.self_device_time_total
        for event in profile.key_averages()
        if event.device_type == DeviceType.CPU
        and ("::" in event.key or "Backward" in event.key)
        and event.self_device_time_total
    }
    longest = sorted(times, key=lambda op: -times[op])[:TOP_OPS]
    return {op: times[op] / sum(times.values()) for op in longest}
