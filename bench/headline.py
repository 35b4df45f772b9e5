"""The README's chart: one bar for each table and each model."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.report import describe, geometric_mean
from bench.results import Results


def draw_headline(results: Results, path: Path) -> None:
    ops = {
        title.removeprefix("published/"): geometric_mean(row.over_ours("eager") for row in rows)
        for title, rows in results.tables.items()
        if title.startswith("published/")
    }
    models = {row.name: row.speedup("patched", "eager") for row in results.models}
    titles = ("Ops, geometric mean of each table", "Unchanged models under fastpw.patch()")
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, title, bars in zip(figure.subplots(1, 2), titles, (ops, models), strict=True):
        known = {name: value for name, value in bars.items() if value}
        drawn = axes.barh(list(known), list(known.values()), color="#0072b2", log=True)
        axes.bar_label(drawn, fmt="%.2fx", padding=3, fontsize=8)
        axes.set_xlim(1 / 1.1, 1.6 * max([2, *known.values()]))
        axes.invert_yaxis()
        axes.xaxis.set_visible(False)
        axes.tick_params(labelsize=8, length=0)
        axes.spines[:].set_visible(False)
        axes.set_title(title, loc="left", fontsize=9, fontweight="bold")
    heading = f"Speed over stock eager, on a log scale\n{describe(results.environment)}"
    figure.suptitle(heading, fontsize=9)
    figure.savefig(path, dpi=110)
