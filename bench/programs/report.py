"""The programs' rows as grids."""

from bench.grids import Grid, amount, geometric_mean, label, ratio
from bench.interfaces import COMPILED
from bench.programs import COMPILED_GROUP
from bench.results import ProgramRow

# (side, rival): compared wherever both were timed.
PAIRS = [
    ("patched", "eager"),
    ("index_sum", "eager"),
    ("compile", "eager"),
    ("backend", "eager"),
    ("backend", "compile"),
]


def _pair_grid(rows: list[ProgramRow], side: str, rival: str) -> Grid:
    both = (rival, side)
    compiled = [name for name in both if rows[0].sides[name].compile_s is not None]
    header = ["program", "group", *(f"{name} ms" for name in both), f"{rival}/{side}"]
    header += [*(f"{name} GB" for name in both), *(f"{name} compile s" for name in compiled)]
    return [[*header, "error", "agrees"]] + [
        [
            label(row),
            row.group,
            *(f"{row.sides[name].ms:.2f}" for name in both),
            ratio(row.speedup(side, rival)),
            *(f"{row.sides[name].peak_gb:.2f}" for name in both),
            *(amount(row.sides[name].compile_s) for name in compiled),
            f"{row.sides[side].error:.0e}",
            "yes" if row.sides[side].agrees else "NO",
        ]
        for row in rows
    ]


def _groups(rows: list[ProgramRow], side: str) -> dict[str, list[ProgramRow]]:
    groups: dict[str, list[ProgramRow]] = {}
    for row in rows:
        groups.setdefault(row.group, []).append(row)
    groups.pop("compiled", None)
    if side in COMPILED:
        groups["compiled"] = [row for row in rows if row.name in COMPILED_GROUP]
    return {group: members for group, members in groups.items() if members}


def _quotient(value: float | None, rival: float | None) -> float | None:
    return value / rival if value and rival else None


def _means(rows: list[ProgramRow], side: str, rival: str) -> list[str]:
    right = [row for row in rows if row.sides[side].agrees]  # a wrong answer earns no speed-up
    pairs = [(row.sides[side], row.sides[rival]) for row in right]
    speedups = [theirs.ms / ours.ms for ours, theirs in pairs]
    return [
        f"{len(right)} of {len(rows)}",
        ratio(geometric_mean(speedups)),
        ratio(min(speedups, default=None)),
        ratio(geometric_mean(_quotient(a.peak_gb, b.peak_gb) for a, b in pairs)),
        ratio(geometric_mean(_quotient(a.compile_s, b.compile_s) for a, b in pairs)),
    ]


def program_grids(rows: list[ProgramRow]) -> dict[str, Grid]:
    """By title, and only those that have rows."""
    grids = {}
    means = [["group", "sides", "agree", "speed-up", "worst", "peak memory", "compile time"]]
    for side, rival in PAIRS:
        if timed := [row for row in rows if row.speedup(side, rival)]:
            grids[f"programs, {side} against {rival}"] = _pair_grid(timed, side, rival)
            for group, members in _groups(timed, side).items():
                means.append([group, f"{side} against {rival}", *_means(members, side, rival)])
    profiles = [["program", "ops"]] + [
        [row.name, ", ".join(f"{op} {share:.0%}" for op, share in row.dominant.items())]
        for row in rows
        if row.dominant
    ]
    grids = {
        "programs, GPU time under the patch": profiles,
        **grids,
        "programs, skipped": [
            ["program", "why"],
            *([r.name, r.skipped] for r in rows if r.skipped),
        ],
        "programs, geometric means": means,
    }
    return {title: grid for title, grid in grids.items() if len(grid) > 1}
