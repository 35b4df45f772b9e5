"""Checks and times one random call, stock against patched."""

import statistics
from functools import partial

import fastpw
from bench.case import Args
from bench.check import first_mismatch
from bench.inputs import Inputs
from bench.measure import noting_failure
from bench.random_calls import RandomCall
from bench.random_calls.report import is_slower
from bench.results import Row
from bench.timing import Call, cold_us, queued_us

FIRST_SAMPLES = 3
# Cycles. That is enough to queue most calls, and a call that it makes look slower is timed again.
SHORT_HEAD_START = 400_000
RETIME_BUDGET_US = 20_000.0


def _quick_us(call: Call) -> float:
    return statistics.median(cold_us(call, SHORT_HEAD_START) for _ in range(FIRST_SAMPLES))


def measure_call(call: RandomCall, device: str = "cuda") -> Row:
    case, row = call.case, Row(call.name)
    with noting_failure(row, "eager"):
        args = case.build(Inputs(device, seed=call.seed))
        expected = case.expect(case, args)
    if row.failure:
        return row
    run = partial(case.run, case.stock, args)
    with noting_failure(row, "patched"), case.mode():
        results: list[Args] = []
        with fastpw.patch():
            row.kernels = fastpw.explain(lambda: results.append(run()))
            row.failure = first_mismatch(results.pop(), expected)
            row.us["patched"] = _quick_us(run)
        row.us["eager"] = _quick_us(run)
        if is_slower(row):
            row.us["eager"] = queued_us(run, RETIME_BUDGET_US)
            with fastpw.patch():
                row.us["patched"] = queued_us(run, RETIME_BUDGET_US)
    return row
