"""Times, checks and profiles the steps of one model."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from torch._C._autograd import DeviceType

import fastpw
from bench.check import is_half
from bench.interfaces import INTERFACES
from bench.measure import noting_failure
from bench.models.step import Model, Step
from bench.results import ModelRow, Timing

WARM_UPS = 3  # TorchScript, which e3nn uses, optimizes on its third run
MIN_ROUNDS = 5
BUDGET_S = 0.4
TURN_S = 0.02  # short steps repeat, as the first one of a turn finds the host's caches cold
TOP_OPS = 5

Side = tuple[Callable[[], float], Callable[[], AbstractContextManager[object]]]


def time_in_turns(sides: dict[str, Side]) -> dict[str, Timing]:
    """In turns, so that a change in a clock falls on all sides alike."""
    first = {}
    for name, (step, context) in sides.items():
        with context():
            for _ in range(WARM_UPS):
                torch.cuda.reset_peak_memory_stats()
                first[name] = step(), torch.cuda.max_memory_allocated() / 1e6
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    rounds, deadline = 0, time.perf_counter() + BUDGET_S
    while rounds < MIN_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for name, (step, context) in sides.items():
            with context():
                turn_ends = time.perf_counter() + TURN_S
                while (start := time.perf_counter()) < turn_ends:
                    step()
                    seconds[name].append(time.perf_counter() - start)
    return {name: Timing(1e3 * statistics.median(seconds[name]), *first[name]) for name in sides}


def dominant_ops(step: Step) -> dict[str, float]:
    """The ops with the most GPU time under the patch, and their shares of it."""
    with fastpw.patch(), torch.profiler.profile(acc_events=True) as profile:
        step.run()
    # A kernel is listed on its own, and again under the op that launched it.
    times = {
        event.key.removeprefix("aten::"): event.self_device_time_total
        for event in profile.key_averages()
        if event.device_type == DeviceType.CPU
        and "::" in event.key
        and event.self_device_time_total
    }
    longest = sorted(times, key=lambda op: -times[op])[:TOP_OPS]
    return {op: times[op] / sum(times.values()) for op in longest}


def check_losses(model: Model, row: ModelRow) -> None:
    # Stock's half sums stall on hubs and ours do not, which shows in the loss.
    tolerance = 5e-2 if is_half(model.dtype) else 1e-3
    if eager := row.sides.get("eager"):
        for name, side in row.sides.items():
            if not abs(side.loss - eager.loss) <= tolerance * abs(eager.loss):
                row.failure = row.failure or f"{name}: loss {side.loss:.5g}, not {eager.loss:.5g}"


def measure_model(model: Model, scale: float, interfaces: Sequence[str]) -> ModelRow:
    """The sides that need no compiler. Eager always runs, as the others are checked against it."""
    row = ModelRow(model.name)
    with noting_failure(row, "step"):
        try:
            step = model.build("cuda", scale)
        except ModuleNotFoundError as error:
            row.skipped = f"no {error.name}"
            return row
        names = ["eager", "patched"] if "patched" in interfaces else ["eager"]
        sides: dict[str, Side] = {name: (step.run, INTERFACES[name].context) for name in names}
        if step.rewritten and "ours" in interfaces:
            sides["index_sum"] = partial(step.run, step.rewritten), nullcontext
        row.sides = time_in_turns(sides)
        check_losses(model, row)
        if "patched" in sides:
            row.dominant = dominant_ops(step)
    return row
