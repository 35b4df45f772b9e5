"""Runs the suites that the command line asks for, and publishes their results."""

import argparse
import gc
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import torch

import fastpw
from bench import report
from bench.case import Case
from bench.grids import compact
from bench.interfaces import COMPILED
from bench.measure import gpu_is_usable, measure, noting_failure
from bench.options import interfaces_of, parse
from bench.precompile import precompile
from bench.programs import Program, select_programs
from bench.programs.compiled import add_compiled
from bench.programs.measure import dominant_ops, measure_program
from bench.programs.report import program_grids
from bench.random_calls import RandomCall, select_calls
from bench.random_calls.measure import measure_call
from bench.random_calls.report import random_grids
from bench.results import AnyRow, ProgramRow, Results
from bench.small import SMALL_CALLS, SmallCall, measure_small
from bench.suites import SUITES, Table, select
from bench.timing import copy_rate

SAVED = "results.json"
SWEEP_ROWS_SHOWN = 12
FAILURES_SHOWN = 15

Work = TypeVar("Work", Case, SmallCall, RandomCall, Program)
Result = TypeVar("Result", bound=AnyRow)

_START = time.monotonic()


class GpuLostError(Exception):
    """A kernel faulted, and only a new process can use the GPU again."""


def progress(message: str, *, passing: bool = False) -> None:
    """A `passing` message is overwritten by the next one, and is kept out of logs."""
    line = f"[{time.monotonic() - _START:4.0f} s] {message}"
    if sys.stderr.isatty():
        print(f"\033[K{line[:100]}", end="\r" if passing else "\n", file=sys.stderr, flush=True)
    elif not passing:
        print(line, file=sys.stderr, flush=True)


def environment(scale: float) -> dict[str, str]:
    return {
        "GPU": torch.cuda.get_device_name(),
        "torch": str(torch.__version__),
        "fastpw": fastpw.__version__,
        "copy rate": f"{copy_rate() / 1e6:.2f} TB/s",
        "scale": f"{scale:g}",
    }


def run_each(
    title: str,
    work: Sequence[Work],
    rows: list[Result],
    run: Callable[[Work], Result],
    *,
    quiet: bool = False,
) -> bool:
    """Adds a row for each piece of `work` that has none. Returns whether there was any."""
    done = {row.name for row in rows}
    work = [piece for piece in work if piece.name not in done]
    for number, piece in enumerate(work, 1):
        progress(f"{title} {number}/{len(work)} {piece.name}", passing=True)
        rows.append(run(piece))
        if rows[-1].failure and not gpu_is_usable():
            raise GpuLostError(piece.name)
    if work:
        progress(f"{title} done", passing=quiet)
    return bool(work)


def run_table(table: Table, options: argparse.Namespace, results: Results) -> None:
    is_sweep = table.suite == "sweep"
    interfaces = interfaces_of(table.suite, options)
    rows = results.tables.setdefault(table.title, [])
    if not run_each(
        table.title, table.cases, rows, lambda case: measure(case, options.scale, interfaces)
    ):
        return
    limit = SWEEP_ROWS_SHOWN if options.worst is None and is_sweep else options.worst
    shown = rows if limit is None else report.worst(rows, limit)
    if shown:
        print(compact(table.title, report.table_grid(shown, ("ours",))), flush=True)


def run_random(calls: list[RandomCall], results: Results) -> None:
    for family in dict.fromkeys(call.family for call in calls):
        members = [call for call in calls if call.family == family]
        run_each(family, members, results.random.setdefault(family, []), measure_call, quiet=True)
    progress("random calls done")


def run_programs(programs: list[Program], options: argparse.Namespace, results: Results) -> None:
    interfaces = interfaces_of("programs", options)
    to_profile = []

    def run(program: Program) -> ProgramRow:
        row, step = measure_program(program, options.scale, interfaces)
        if step and "patched" in row.sides:
            to_profile.append((row, step))
        return row

    run_each("programs", programs, results.programs, run)
    results.save(options.out / SAVED)
    # Last, as the profiler slows every later launch a little.
    while to_profile:
        row, step = to_profile.pop()
        with noting_failure(row, "profile"):
            row.dominant = dominant_ops(step)
        del step
    if set(COMPILED) & set(interfaces):
        progress("compiling programs")
        gc.collect()  # the workers need the room
        add_compiled(results.programs, options.scale, interfaces)


def publish(results: Results, folder: Path, worst: int | None = None) -> None:
    (folder / "results.md").write_text(report.markdown(results), encoding="utf-8")
    if results.small:
        print(compact("small calls, us", report.small_grid(results.small)))
    if results.tables:
        print(compact("geometric means", report.summary_grid(results.tables)))
    if len(patched := report.patched_grid(results.tables)) > 1:
        print(compact("under the patch", patched))
    grids = random_grids(results.random, worst) | program_grids(results.programs)
    for title, grid in grids.items():
        print(compact(title, grid))
    print(report.describe(results.environment))
    failures = results.failures()
    for failure in failures[:FAILURES_SHOWN]:
        print("FAILED", failure)
    if len(failures) > FAILURES_SHOWN:
        print(f"and {len(failures) - FAILURES_SHOWN} more failures")
    sys.stdout.flush()
    try:
        from bench.chart import draw
        from bench.headline import draw_headline
    except ModuleNotFoundError as error:
        progress(f"no chart without {error.name}")
    else:
        if results.tables:
            draw(results, folder / "results.png")
        if results.tables and results.programs:
            draw_headline(results, folder / "headline.png")
    progress(f"results are in {folder}")


def main(argv: list[str]) -> int:
    options = parse(argv)
    suites = [suite for suite in options.suite if suite in SUITES]
    tables = select(suites, options.filter)
    calls = SMALL_CALLS if "small" in options.suite else []
    calls = [call for call in calls if re.search(options.filter, call.name)]
    compiling = bool(set(COMPILED) & set(interfaces_of("programs", options)))
    programs = select_programs(options.filter, compiling=compiling)
    programs = programs if "programs" in options.suite else []
    drawn = []
    if "random" in options.suite:
        drawn = select_calls(options.filter, options.scale, options.seed)
    if not (tables or calls or programs or drawn):
        print(f"No workload matches {options.filter!r}.", file=sys.stderr)
        return 2
    if not torch.cuda.is_available():
        print("The benchmark needs a CUDA GPU, and torch sees none.", file=sys.stderr)
        return 2

    options.out.mkdir(parents=True, exist_ok=True)
    saved = options.out / SAVED
    resuming = options.resume and saved.exists()
    to_compile = [table.suite for table in tables if table.suite not in options.uncompiled]
    compilers = [name for name in COMPILED if name in options.interfaces]
    if to_compile and compilers and not resuming:
        progress("compiling")
        precompile(list(dict.fromkeys(to_compile)), options.filter, options.scale, compilers)
    progress("measuring")
    results = Results.load(saved) if resuming else Results(environment(options.scale))
    try:
        for table in tables:
            run_table(table, options, results)
            results.save(saved)
        run_each("small", calls, results.small, measure_small)
        if drawn:
            run_random(drawn, results)
            results.save(saved)
        if programs:  # last, as they end with the profiler
            run_programs(programs, options, results)
    except GpuLostError as error:
        progress(f"a kernel faulted in {error}")
        if options.restarts > 0:
            results.save(saved)
            again = [*argv, "--resume", f"--restarts={options.restarts - 1}"]
            os.execv(sys.executable, [sys.executable, "-m", "bench", *again])
        progress("no restarts are left, so the remaining rows were not run")
    results.save(saved)
    publish(results, options.out, options.worst)
    return 1 if results.failures() else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
