"""The command line of `python -m bench`."""

import argparse
import re
from pathlib import Path

from bench.interfaces import COMPILED, INTERFACES
from bench.suites import GENERATED, SUITES

DESCRIPTION = "Times fastpw, eager and torch.compile beside the memory floor, and checks results."


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=DESCRIPTION)
    add = parser.add_argument
    add("filter", nargs="?", default="", help='a regex to find in "<table> <workload>"')
    add(
        "--suite",
        action="extend",
        nargs="+",
        choices=[*SUITES, "small", "programs", "random"],
        help="what to run (default: published small)",
    )
    add(
        "--scale",
        type=float,
        default=1.0,
        help="multiplies the sizes, or the number of random calls (default: 1)",
    )
    add("--seed", type=int, default=0, help="picks the random calls (default: 0)")
    add(
        "--interfaces",
        action="extend",
        nargs="+",
        choices=list(INTERFACES),
        help="the columns to time (default: all; generated suites and programs compile if asked)",
    )
    add("--no-compile", action="store_true", help="leave compile and backend out")
    add("--worst", type=int, metavar="N", help="print only each table's N worst rows")
    add(
        "--out",
        type=Path,
        default=Path(__file__).parent / "results",
        help="the folder for results.md, .json and .png (default: bench/results)",
    )
    add("--resume", action="store_true", help="keep the rows that results.json has, run the rest")
    add(
        "--restarts",
        type=int,
        default=2,
        metavar="N",
        help="how often to go on in a new process after a kernel faults (default: 2)",
    )
    options = parser.parse_args(argv)
    try:
        re.compile(options.filter)
    except re.error as error:
        parser.error(f"the filter is not a regex: {error}")
    if not options.scale > 0:
        parser.error("--scale must be positive")
    if options.seed < 0:
        parser.error("--seed must not be negative")
    options.suite = list(dict.fromkeys(options.suite or ["published", "small"]))
    options.uncompiled = () if options.interfaces else (*GENERATED, "programs")
    options.interfaces = [
        name
        for name in INTERFACES
        if name in (options.interfaces or INTERFACES)
        and not (options.no_compile and name in COMPILED)
    ]
    return options


def interfaces_of(suite: str, options: argparse.Namespace) -> list[str]:
    skipped = COMPILED if suite in options.uncompiled else ()
    return [name for name in options.interfaces if name not in skipped]
