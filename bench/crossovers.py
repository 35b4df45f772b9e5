"""Measures where one kernel overtakes another, beside the threshold that chooses between them."""

import argparse
import itertools
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch

import fastpw
from bench.case import Case
from bench.grids import compact
from bench.inputs import Inputs, K, M, bf16, f32, f64
from bench.ops import index_add, matvec, pow
from bench.timing import capture_stream, device_us
from bench.variants import forced, misaligned
from fastpw._tuning import settings


@dataclass(frozen=True)
class Rival:
    launch: str
    settings: dict[str, float] = field(default_factory=dict)
    label: str = ""  # for rivals that `fastpw.explain` gives one name

    @property
    def name(self) -> str:
        return self.label or self.launch.partition(".")[2]


@dataclass(frozen=True)
class Sweep:
    setting: str
    values: Sequence[int]  # rising, in the setting's unit
    case: Callable[[int], Case]  # the work that has such a value
    below: Rival
    above: Rival


def _doubling(first: int, count: int = 6) -> list[int]:
    return [first << step for step in range(count)]


def _scatter(dtype: torch.dtype, source_bytes: int, row_bytes: int) -> Case:
    entries = source_bytes // row_bytes
    return index_add.rows(dtype, entries, row_bytes // dtype.itemsize, entries // 16)


def _multiprocessors() -> int:
    return int(settings()["multiprocessors"])


def _batches(busy_percent: int) -> Case:
    batches = max(busy_percent * _multiprocessors() // 100, 1)
    return index_add.middle("batches", f32, batches, 64 * K, 4 * K)


def _unaligned_powers(elements_per_sm: int) -> Case:
    count = elements_per_sm * _multiprocessors()
    return misaligned(pow.scalar("f32", 3, lambda g: (g.positive(f32, g.n(count)),)))


def _odd_rows(row_bytes: int) -> Case:
    # Rows of float64 are never peeled, so these give the direct kernel no vectors.
    return matvec.batched(f64, 2 * M // row_bytes, 32, row_bytes // 8 - 1)


_ATOMIC, _SORTED = Rival("index_add: scatter.atomic"), Rival("index_add: scatter.sorted")
_BLOCK_PER_RANGE = Rival("index_add: scatter.block_per_range")
_ROWS = Rival("matvec: matvec.rows")

SWEEPS = [
    Sweep("narrow_row_bytes", _doubling(16), partial(_scatter, f32, 256 * M), _ATOMIC, _SORTED),
    Sweep(
        "atomic_source_bytes",
        _doubling(4 * M),
        lambda size: _scatter(f32, size, 508),
        _ATOMIC,
        _SORTED,
    ),
    Sweep(
        "vector_atomic_source_bytes",
        _doubling(12 * M),
        lambda size: _scatter(f32, size, 512),
        _ATOMIC,
        _SORTED,
    ),
    Sweep(
        "thread_per_entry_max_threads",
        _doubling(16 * K),
        lambda threads: _scatter(bf16, 16 * threads, 16 * threads // (4 * K)),  # 16 bytes each
        Rival("index_add: scatter.thread_per_entry"),
        _BLOCK_PER_RANGE,
    ),
    Sweep(
        "block_per_range_source_bytes",
        _doubling(3 * M),
        lambda size: _scatter(bf16, size, size // (32 * K)),
        _BLOCK_PER_RANGE,
        _SORTED,
    ),
    Sweep(
        "block_per_batch_min_busy_percent",
        [10, 25, 40, 55, 70, 85, 100],
        _batches,
        _ATOMIC,
        Rival("index_add: scatter.block_per_batch"),
    ),
    Sweep(
        "sort_one_block_entries",
        [2 * K, 3 * K, 4 * K, 6 * K, 8 * K, 12 * K, 16 * K],
        lambda entries: index_add.sort(entries, 50_000),
        Rival("IndexPlan: scatter.sort", {"sort_one_block_entries": M}, "largest tiles"),
        Rival("IndexPlan: scatter.sort", {"sort_one_block_entries": 0}, "many blocks"),
    ),
    Sweep(
        "small_elements",
        _doubling(6000),
        _unaligned_powers,
        Rival("pow: pointwise.small"),
        Rival("pow: pointwise.strided"),
    ),
    Sweep("staged_max_row_bytes", _doubling(64), _odd_rows, Rival("matvec: matvec.staged"), _ROWS),
    Sweep(
        "matmul_unstaged_reuse",  # each element of the matrix is used once for each vector
        [2, 3, 4, 6, 8, 16],
        lambda vectors: matvec.linear(f32, vectors, 8 * K, 2 * K),
        _ROWS,
        Rival("matvec: matvec.cublas"),
    ),
]


def time_rival(case: Case, rival: Rival) -> float | None:
    """In microseconds, or None if that kernel cannot run the case."""
    case = forced(rival.launch, case, **rival.settings)
    with capture_stream(), case.mode():
        call = partial(case.run, case.ours, case.build(Inputs("cuda")))
        return device_us(call) if case.ran(fastpw.explain(call)) else None


def crossings(values: Sequence[int], ratios: Sequence[float]) -> list[float]:
    """Where the ratio of two times passes 1, on straight lines between the points."""
    return [
        x0 + (x1 - x0) * (1 - y0) / (y1 - y0)
        for (x0, y0), (x1, y1) in itertools.pairwise(zip(values, ratios, strict=True))
        if (y0 <= 1) != (y1 <= 1)
    ]


def _short(value: float) -> str:
    unit, suffix = (M, "M") if value >= M else (K, "K") if value >= K else (1, "")
    return f"{value / unit:.3g}{suffix}"


def run(sweep: Sweep) -> bool:
    """Prints the sweep's table. False if a kernel did not run where it was forced."""
    rivals = sweep.below, sweep.above
    times = [[time_rival(sweep.case(value), rival) for value in sweep.values] for rival in rivals]
    ratios = [a / b for a, b in zip(*times, strict=True) if a and b]
    is_whole = len(ratios) == len(sweep.values)
    if not is_whole:
        verdict = "FAILED: a forced kernel did not run"
    elif found := crossings(sweep.values, ratios):
        verdict = f"they cross at {', '.join(map(_short, found))}"
    else:
        verdict = f"{rivals[ratios[0] > 1].name} wins throughout"
    grid = [["us at", *map(_short, sweep.values)]] + [
        [rival.name, *(f"{us:.1f}" if us else "-" for us in row)]
        for rival, row in zip(rivals, times, strict=True)
    ]
    title = f"{sweep.setting} is {_short(settings()[sweep.setting])}; {verdict}"
    print(compact(title, grid), flush=True)
    return is_whole


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.crossovers", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex to find in a setting's name")
    pattern = parser.parse_args(argv).filter
    try:
        sweeps = [sweep for sweep in SWEEPS if re.search(pattern, sweep.setting)]
    except re.error as error:
        parser.error(f"the filter is not a regex: {error}")
    if not sweeps:
        parser.error(f"the filter matches none of {', '.join(sweep.setting for sweep in SWEEPS)}")
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA GPU, and torch sees none")
    whole = [run(sweep) for sweep in sweeps]
    return 0 if all(whole) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
