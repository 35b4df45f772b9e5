"""The README's chart: one bar for each table and each program."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.grids import geometric_mean
from bench.report import describe
from bench.results import Results

PROGRAM_COLUMNS = 3
INCHES_PER_BAR = 0.2


def _draw_bars(axes: Axes, bars: list[tuple[str, float]], longest: float, rows: int) -> None:
    drawn = axes.barh([name for name, _ in bars], [x for _, x in bars], color="#0072b2", log=True)
    axes.bar_label(drawn, fmt="%.2fx", padding=3, fontsize=8)
    axes.set_xlim(1 / 1.1, longest**1.35)  # with room for the labels
    axes.set_ylim(rows - 0.5, -0.5)
    axes.xaxis.set_visible(False)
    axes.tick_params(labelsize=8, length=0)
    axes.spines[:].set_visible(False)


def draw_headline(results: Results, path: Path) -> None:
    ops = [
        (title.removeprefix("published/"), mean)
        for title, rows in results.tables.items()
        # The cliffs are there to stay level with stock.
        if title.startswith("published/") and title != "published/cliff"
        if (mean := geometric_mean(row.over_ours("eager") for row in rows if not row.failure))
    ]
    programs = [
        (row.name, speedup)
        for row in results.programs
        # Under the patch, a program with a rewritten side is only another gcn.
        if "index_sum" not in row.name
        if not row.failure and (speedup := row.speedup("patched", "eager"))
    ]
    height = max(math.ceil(len(programs) / PROGRAM_COLUMNS), len(ops), 1)
    columns = [ops, *(programs[i : i + height] for i in range(0, len(programs), height))]
    longest = max([2, *(speedup for _, speedup in ops + programs)])
    figure = Figure(figsize=(11, 1 + INCHES_PER_BAR * height), layout="constrained")
    panels = figure.subplots(1, len(columns), squeeze=False)[0]
    for axes, bars in zip(panels, columns, strict=True):
        _draw_bars(axes, bars, longest, height)
    titles = ("Ops, mean of each table", "Unchanged programs, patched")
    for axes, title in zip(panels, titles, strict=False):
        axes.set_title(title, loc="left", fontsize=9, fontweight="bold")
    heading = f"Speed over stock eager, on a log scale\n{describe(results.environment)}"
    figure.suptitle(heading, fontsize=9)
    figure.savefig(path, dpi=110)
