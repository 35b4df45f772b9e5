"""One picture of a run: how far each interface is from the floor on each row."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.report import describe, interfaces, worst
from bench.results import Results, Row

MAX_ROWS = 40  # a longer table shows its worst rows
INCHES_PER_ROW = 0.17
HEADING_ROWS = 4

_STYLES = {
    "patched": ("#009e73", "^"),
    "backend": ("#cc79a7", "v"),
    "ours": ("#0072b2", "o"),
    "eager": ("#d55e00", "s"),
    "compile": ("#777777", "x"),
}


def _draw_table(axes: Axes, rows: list[Row], names: list[str]) -> None:
    for order, name in enumerate(names):
        colour, marker = _STYLES.get(name, (f"C{order}", "D"))
        ratios = [row.over_floor(name) or float("nan") for row in rows]
        layer = 3 + len(names) - order
        axes.scatter(ratios, range(len(rows)), 22, colour, marker=marker, label=name, zorder=layer)
    axes.axvline(1, color="black", linewidth=0.8)
    labels = [row.name + (" FAILED" if row.failure else "") for row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=7)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.grid(color="#e6e6e6", linewidth=0.6)

    # The ops differ a hundredfold in how far stock is off, so each has its own axis.
    known = [ratio for row in rows for name in names if (ratio := row.over_floor(name))]
    low, high = min([1.0, *known]) / 1.15, max([2.0, *known]) * 1.15
    ticks = [1, 1.25, 1.5, 2, 3, 5] if high < 8 else [1, 2, 5, 10, 20, 50, 100, 200, 500]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks], fontsize=8)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(low, high)


def draw(results: Results, path: Path) -> None:
    shown = {}
    for title, rows in results.tables.items():
        if len(rows) > MAX_ROWS:
            shown[f"{title}, worst of {len(rows)} rows"] = worst(rows, MAX_ROWS // 2)
        else:
            shown[title] = rows
    names = interfaces(row for rows in shown.values() for row in rows)
    heights = [len(rows) + 1 for rows in shown.values()]
    inches = 1 + INCHES_PER_ROW * (sum(heights) + HEADING_ROWS * len(heights))
    figure = Figure(figsize=(10, inches), layout="constrained")
    panels = figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, rows) in zip(panels, shown.items(), strict=True):
        _draw_table(axes, rows, names)
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    if names:
        handles, _ = panels[0].get_legend_handles_labels()
        figure.legend(handles=handles, loc="outside lower center", ncols=len(names), fontsize=8)
    heading = f"Time over the memory floor (lower is better)\n{describe(results.environment)}"
    figure.suptitle(heading, fontsize=9)
    figure.savefig(path, dpi=110)
