"""Runs an unchanged script under the patch."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from fastpw._patch import patch, stats


def print_stats() -> None:
    lines = ["fastpw: calls by ATen op"]
    for spelling, (taken, left) in stats().items():
        lines.append(f"  {spelling}: {taken} taken, {sum(left.values())} left to stock")
        lines += [f"    {count}: {reason}" for reason, count in left.items()]
    print(*lines, sep="\n", file=sys.stderr)


def run_script(script: str, arguments: Sequence[str], show_stats: bool) -> None:
    """Runs `script` as python would. Its exceptions and its exit pass through."""
    sys.argv = [script, *arguments]
    sys.path[0] = str(Path(script).resolve().parent)
    # Never undone: the script's threads and exit handlers outlive its last line.
    patch()
    try:
        runpy.run_path(script, run_name="__main__")
    finally:
        if show_stats:
            print_stats()
