"""The command line: `python -m fastpw`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import fastpw
from fastpw import _demo
from fastpw._run import run_script


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m fastpw",
        description="Print the environment, check fastpw and compare it with stock PyTorch.",
    )
    parser.add_argument("--version", action="version", version=f"fastpw {fastpw.__version__}")
    commands = parser.add_subparsers(dest="command")
    run = commands.add_parser("run", help="run a script under fastpw.patch()")
    run.add_argument("--stats", action="store_true", help="print what the patch took, at the end")
    run.add_argument("script", help="the Python file")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    options = parser.parse_args(argv)
    if options.command is None:
        return 0 if _demo.run() else 1
    if not Path(options.script).exists():
        run.error(f"no such file: {options.script}")
    run_script(options.script, options.arguments, options.stats)
    return 0


if __name__ == "__main__":
    sys.exit(main())
