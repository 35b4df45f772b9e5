"""The random calls' rows as grids."""

from bench.grids import Grid, amount, geometric_mean, kernels, label, ratio
from bench.results import Row

SLOWER, MUCH_SLOWER = 1.1, 1.5
NOISE_US = 3
WORST_SHOWN = 25


def _speedup(row: Row) -> float | None:
    return row.speedup("patched", "eager")


def is_slower(row: Row, factor: float = SLOWER) -> bool:
    if _speedup(row) is None:
        return False
    stock = row.us["eager"]
    return row.us["patched"] > max(factor * stock, stock + NOISE_US)


def _summary(name: str, rows: list[Row]) -> list[str]:
    right = [row for row in rows if not row.failure]  # a wrong answer earns no speed-up
    taken = [row for row in right if row.kernels]
    return [
        name,
        str(len(rows)),
        f"{len(taken) / len(right):.0%}" if right else "-",
        ratio(geometric_mean(map(_speedup, right))),
        ratio(geometric_mean(map(_speedup, taken))),
        *(str(sum(is_slower(row, factor) for row in rows)) for factor in (SLOWER, MUCH_SLOWER)),
        str(len(rows) - len(right)),
    ]


def random_grids(families: dict[str, list[Row]], worst_shown: int | None = None) -> dict[str, Grid]:
    """By title."""
    rows = [row for family in families.values() for row in family]
    if not rows:
        return {}
    # Below the noise, a ratio says little. Such calls only fill the list up.
    timed = sorted(filter(_speedup, rows), key=lambda row: (not is_slower(row), _speedup(row)))
    worst = [["call", "eager", "patched", "patched/eager", "kernel"]] + [
        [
            label(row),
            amount(row.us["eager"]),
            amount(row.us["patched"]),
            ratio(row.speedup("eager", "patched")),
            kernels(row.kernels),
        ]
        for row in timed[: WORST_SHOWN if worst_shown is None else worst_shown]
    ]
    header = ["family", "calls", "taken", "eager/patched", "of those taken"]
    header += [f"over {factor}x and {NOISE_US} us slower" for factor in (SLOWER, MUCH_SLOWER)]
    summary = [[*header, "failed"], *(_summary(*family) for family in families.items())]
    return {"random calls, the worst": worst, "random calls": [*summary, _summary("all", rows)]}
