"""Tables of text: Markdown for the file, and the same without padding for the terminal."""

import itertools
import statistics
from collections.abc import Iterable

from bench.results import AnyRow

Grid = list[list[str]]  # the first line is the header

_TEXT_COLUMNS = ("kernel", "worst row", "group", "sides", "ops", "why")


def geometric_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.geometric_mean(known) if known else None


def amount(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if 0.05 <= value < 100 else f"{value:.0f}"


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def kernels(launches: list[str]) -> str:
    names = (launch.rpartition(": ")[2] for launch in launches)
    return " ".join(name for name, _ in itertools.groupby(names))


def label(row: AnyRow) -> str:
    return f"{row.name} FAILED" if row.failure else row.name


def compact(title: str, grid: Grid) -> str:
    return "\n".join([f"# {title}", *("|".join(line) for line in grid)])


def markdown_table(grid: Grid) -> str:
    header, *body = grid
    rule = ["---" if i == 0 or name in _TEXT_COLUMNS else "--:" for i, name in enumerate(header)]
    lines = [header, rule, *([f"`{first}`", *rest] for first, *rest in body)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
