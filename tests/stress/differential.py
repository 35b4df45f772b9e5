"""Seeded random cases against stock and float64, spread over worker processes."""

import multiprocessing
import os
import sys
import traceback
from collections import Counter, deque
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from unittest import mock

import checks
import support
import torch

from . import everyday, pointwise, products, reductions, scatters, subscripts
from .case import MEDIUM, Case
from .coverage import report_kernels

GENERATORS = [
    *[pointwise.pow, pointwise.remainder, scatters.index_sum] * 3,
    *[scatters.index_add, products.matvec, products.matrix_product, reductions.aggregate] * 4,
    *[pointwise.cross, scatters.gather, reductions.index_softmax] * 2,
    *[subscripts.several_indices, subscripts.by_element, everyday.short_sum] * 2,
    *[pointwise.unit_cross, products.addmv, everyday.concatenation, everyday.small_solve],
]
BATCH = 200  # cases between two synchronisations
MAX_CRASHES = 40  # each costs a new CUDA context
HANG_SECONDS = 120
SHOWN_PER_OP = 3


@dataclass
class Tally:
    launches: Counter = field(default_factory=Counter)
    cases: Counter = field(default_factory=Counter)  # by op and spelling
    launching: Counter = field(default_factory=Counter)  # those that reached a kernel of ours
    failures: list = field(default_factory=list)  # (seed, op, message)


def attempt(seed):
    """Returns the case and, if it failed, why."""
    case = Case(seed)
    try:
        case.pick(*GENERATORS)(case)
    except AssertionError as error:
        return case, str(error)
    except Exception:
        return case, traceback.format_exc(limit=-2)
    finally:
        if case.budget > MEDIUM:
            torch.cuda.empty_cache()  # the other workers need the room
    return case, None


def run_batch(seeds):
    tally, flags, owners, reasons = Tally(), [], [], {}

    def defer(wrong, actual, expected, rule, note, inputs=()):
        flags.append(wrong.any())
        owners.append((seed, f"not {rule}: {note}"))

    with mock.patch.object(checks, "assert_none_wrong", defer):
        for seed in seeds:
            case, reason = attempt(seed)
            tally.launches.update(case.launches)
            tally.cases[case.op, case.spelling] += 1
            tally.launching[case.op, case.spelling] += bool(case.launches)
            if reason:
                reasons[seed] = reason
    torch.get_device_module(support.GPU).synchronize()  # a device fault ends the worker here
    verdicts = torch.stack(flags).tolist() if flags else []
    reasons |= dict(owner for owner, wrong in zip(owners, verdicts, strict=True) if wrong)
    for seed, first in reasons.items():
        case, reason = attempt(seed)  # with the checks at once, which name the wrong elements
        reason = reason or f"passed when repeated, so a race or a stray access. At first: {first}"
        tally.failures.append((seed, case.op, f"{case.spelling} {case.note}\n{reason}"))
    return tally


def serve(connection):
    try:
        if support.GPU == "cuda":
            torch.cuda.init()
        while seeds := connection.recv():
            connection.send(run_batch(seeds))
    except Exception as error:
        print(f"a worker ends: {error!r:.300}")
        os._exit(1)


class Pool:
    """Yields a Tally per batch. A batch that kills its worker is run again seed by seed."""

    def __init__(self, seeds, workers):
        self.pending = deque(seeds[i : i + BATCH] for i in range(0, len(seeds), BATCH))
        self.workers = workers
        self.busy = {}
        self.crashes = 0

    def __iter__(self):
        while self.busy or self.has_work():
            while self.has_work() and len(self.busy) < self.workers:
                ours, theirs = multiprocessing.Pipe()
                process = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
                process.start()
                theirs.close()
                self.feed(ours, process)
            ready = wait(list(self.busy), HANG_SECONDS)
            if not ready:
                for process, _ in self.busy.values():
                    process.kill()
            for connection in ready:
                yield self.collect(connection)

    def has_work(self):
        return self.pending and self.crashes < MAX_CRASHES

    def feed(self, connection, process):
        seeds = self.pending.popleft() if self.has_work() else None
        connection.send(seeds)
        if seeds:
            self.busy[connection] = process, seeds

    def collect(self, connection):
        process, seeds = self.busy.pop(connection)
        try:
            tally = connection.recv()
        except (EOFError, ConnectionError):
            process.join()
            self.crashes += 1
            ending = f"exit code {process.exitcode}"
            if len(seeds) == 1:
                return Tally(failures=[(seeds[0], "crash", ending)])
            print(f"seeds {seeds[0]} to {seeds[-1]} ended a worker with {ending}")
            self.pending.extendleft([seed] for seed in reversed(seeds))
            return Tally()
        self.feed(connection, process)
        return tally


def main(options):
    seeds = options.only or range(options.seed, options.seed + options.cases)
    pool, total, failed = Pool(seeds, options.workers), Tally(), {}
    for tally in pool:
        before = total.cases.total()
        total.launches += tally.launches
        total.cases += tally.cases
        total.launching += tally.launching
        for seed, op, message in tally.failures:
            failed.setdefault(op, []).append(seed)
            if options.only or len(failed[op]) <= SHOWN_PER_OP:
                print(f"FAILED --only {seed}: {op} {message}\n")
        if before // 20_000 < total.cases.total() // 20_000:
            print(f"{total.cases.total()} cases so far")

    problems = [
        f"{op}: {len(bad)} failed, such as --only {' '.join(map(str, sorted(bad)[:20]))}"
        for op, bad in failed.items()
    ]
    if pool.crashes:
        problems.append(f"{pool.crashes} workers crashed")
    if options.device == "cuda" and not options.only:
        problems += [f"{kernel} was not reached" for kernel in report_kernels(total.launches)]
        # A right answer from ATen proves nothing. Only empty and odd calls are left to it.
        problems += [
            f"{' '.join(key)}: only {total.launching[key]} of {count} cases launched a kernel"
            for key, count in total.cases.items()
            if count >= 100 and total.launching[key] < count / 3
        ]
    print(f"{total.cases.total()} of {len(seeds)} cases ran, in {len(total.cases)} spellings")
    sys.exit("\n".join(problems) or 0)
