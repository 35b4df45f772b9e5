"""Results as text."""

from collections.abc import Iterable

from bench.grids import Grid, amount, geometric_mean, kernels, label, markdown_table, ratio
from bench.programs.report import program_grids
from bench.random_calls.report import random_grids
from bench.results import Results, Row, SmallRow

NOISE = 0.05

# (interface, rival): compared in the summary wherever both were timed.
PAIRS = [("patched", "eager"), ("backend", "compile"), ("planned", "cuSPARSE")]


def interfaces(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.us))


def _is_slower(row: Row, interface: str = "ours", rival: str = "eager") -> bool:
    speedup = row.speedup(interface, rival)
    return speedup is not None and 1 / speedup > 1 + NOISE


def worst(rows: list[Row], count: int) -> list[Row]:
    """The `count` rows farthest from their floor, then up to as many that lose to eager."""
    by_floor = sorted(rows, key=lambda row: -(row.over_floor() or 0))
    losers = sorted(filter(_is_slower, by_floor[count:]), key=lambda r: r.over_ours("eager") or 0)
    return by_floor[:count] + losers[:count]


def table_grid(rows: list[Row], memory_of: tuple[str, ...] = ("ours", "eager")) -> Grid:
    timed = interfaces(rows)
    header = ["workload", "floor", *timed, "eager/ours", "ours/floor"]
    return [[*header, *(f"{name} MB" for name in memory_of), "kernel"]] + [
        [
            label(row),
            amount(row.floor_us),
            *(amount(row.us.get(name)) for name in timed),
            ratio(row.over_ours("eager")),
            ratio(row.over_floor()),
            *(amount(row.extra_mb.get(name)) for name in memory_of),
            kernels(row.kernels),
        ]
        for row in rows
    ]


def _compared(rows: list[Row], interface: str, rival: str) -> list[str]:
    mean = geometric_mean(row.speedup(interface, rival) for row in rows)
    slower = sum(_is_slower(row, interface, rival) for row in rows)
    return [ratio(mean), "-" if mean is None else str(slower)]


def summary_grid(tables: dict[str, list[Row]]) -> Grid:
    header = ["table", "rows", "eager/ours", "best stock/ours", "ours/floor", "worst/floor"]
    timed = interfaces(row for rows in tables.values() for row in rows)
    pairs = [pair for pair in PAIRS if set(pair) <= set(timed)]
    header.append("slower than eager")
    for name, rival in pairs:
        header += [f"{rival}/{name}", f"{name} slower"]
    grid = [[*header, "failed"]]
    for title, rows in tables.items():
        right = [row for row in rows if not row.failure]  # a wrong answer earns no speed-up
        grid.append(
            [
                title,
                str(len(rows)),
                ratio(geometric_mean(row.over_ours("eager") for row in right)),
                ratio(geometric_mean(row.over_ours("eager", "compile") for row in right)),
                ratio(geometric_mean(row.over_floor() for row in right)),
                ratio(max(filter(None, (row.over_floor() for row in right)), default=None)),
                str(sum(map(_is_slower, right))),
                *(cell for pair in pairs for cell in _compared(right, *pair)),
                str(len(rows) - len(right)),
            ]
        )
    return grid


def patched_grid(tables: dict[str, list[Row]]) -> Grid:
    """For each table that was timed under the patch: its mean, and the row that gains least."""
    grid = [["table", "eager/patched", "worst", "worst row"]]
    for title, rows in tables.items():
        gains = {
            row.name: gain
            for row in rows
            if not row.failure and (gain := row.speedup("patched", "eager"))
        }
        if gains:
            least = min(gains, key=gains.__getitem__)
            mean = geometric_mean(gains.values())
            grid.append([title, ratio(mean), ratio(gains[least]), least])
    return grid


def _patch_cost(row: SmallRow) -> str:
    if not {"patched", "stock"} <= row.host_us.keys():
        return "-"
    return f"{row.host_us['patched'] - row.host_us['stock']:+.2f}"


def small_grid(rows: list[SmallRow]) -> Grid:
    host = list(dict.fromkeys(name for row in rows for name in row.host_us))
    device = list(dict.fromkeys(name for row in rows for name in row.device_us))
    header = ["call", *(f"host {name}" for name in host), *(f"device {name}" for name in device)]
    return [[*header, "patched - stock", "kernel"]] + [
        [
            label(row),
            *(amount(row.host_us.get(name)) for name in host),
            *(amount(row.device_us.get(name)) for name in device),
            _patch_cost(row),
            kernels(row.kernels),
        ]
        for row in rows
    ]


def describe(environment: dict[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in environment.items())


def markdown(results: Results) -> str:
    parts = ["# fastpw benchmark", describe(results.environment) + "."]
    if results.tables:
        parts += [
            "Times are in µs: the median of CUDA-graph replays, each with a cold L2. The floor is "
            "the fewest bytes that a call must move, at the copy rate above. MB is the peak "
            "memory that a call takes beyond its results.",
            "## Summary",
            "Ratios are geometric means. Best stock is the faster of eager and torch.compile on "
            f"each row. A row counts as slower when it loses by more than {NOISE:.0%}.",
            markdown_table(summary_grid(results.tables)),
        ]
    if len(patched := patched_grid(results.tables)) > 1:
        parts += ["## Under the patch", markdown_table(patched)]
    for title, rows in results.tables.items():
        parts += [f"## {title}", markdown_table(table_grid(rows))]
    if results.small:
        parts += [
            "## Small calls",
            "µs for each of many calls in a row, with a warm L2: medians, but minima for a call "
            "that is left to stock.",
            markdown_table(small_grid(results.small)),
        ]
    for title, grid in (random_grids(results.random) | program_grids(results.programs)).items():
        parts += [f"## {title}", markdown_table(grid)]
    if failures := results.failures():
        parts += ["## Failures", "\n".join(f"- `{failure}`" for failure in failures)]
    return "\n\n".join(parts) + "\n"
