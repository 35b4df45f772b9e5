"""Cases for index_add. The arguments are (out, index, source)."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

import fastpw
from bench.backward import with_backward
from bench.case import OPS, Args, Build, Case, Expected, Patched, gradients
from bench.check import is_half, rounded_once, steps, stock_bits, widened
from bench.floor import footprint, named_rows, read_once_write_once
from bench.inputs import LABEL, Inputs, K, M, Spread, bf16, f16, f32, f64, i8, i32, i64
from bench.variants import deterministic, forced, misaligned

MAX_HALF_ROUNDINGS = 32


def expected_sum(args: Args, dim: int, deterministic: bool) -> Expected:
    dtype = args[0].dtype
    if not dtype.is_floating_point:
        return Expected(args[0].index_add(dim, *args[1:]), dtype)
    out, index, source = widened(args)
    exact = out.index_add(dim, index, source)
    sizes = out.abs_().index_add_(dim, index, source.abs_())
    once = rounded_once(exact, sizes, dtype)
    if deterministic or not is_half(dtype):
        return once
    along_dim = [-1 if d == dim else 1 for d in range(out.dim())]
    count = torch.bincount(index, minlength=out.shape[dim]).view(along_dim)
    # Each rounding costs half a step of a partial sum, and the terms are standard normal.
    partial = torch.minimum(sizes, 8 * (count + 1).sqrt())
    bound = steps(partial, dtype, 0.5).mul_(count.clamp(max=MAX_HALF_ROUNDINGS))
    assert once.bound is not None
    # Over a whole tensor the roundings partly cancel, which gives a much tighter test.
    norm_bound = MAX_HALF_ROUNDINGS**0.5 * torch.finfo(dtype).eps / 2
    return Expected(exact, dtype, bound.add_(once.bound), norm_bound)


def in_place(name: str, build: Build, dim: int = 0) -> Case:
    def moved(args: Args, result: Tensor) -> int:
        out, index, source = args
        return 2 * named_rows(out, dim, index) + footprint(index) + footprint(source)

    return Case(
        name,
        build,
        lambda out, index, source: out.index_add_(dim, index, source),
        lambda out, index, source: OPS.index_add_(out, dim, index, source),
        lambda case, args: [expected_sum(args, dim, case.deterministic)],
        moved,
    )


def rows(
    dtype: torch.dtype,
    entries: int,
    width: int | None,
    into: int,
    spread: Spread = "random",
    index_dtype: torch.dtype = i64,
) -> Case:
    """A source of `entries` rows added to an output of `into` rows; 1-D if `width` is None."""
    row = [] if width is None else [width]

    def build(g: Inputs) -> Args:
        def values(count: int) -> Tensor:
            if dtype.is_floating_point:
                return g.normal(dtype, count, *row)
            return g.integers(dtype, -100, 100, count, *row)

        index = g.index(spread, g.n(entries), g.n(into)).to(index_dtype)
        return values(g.n(into)), index, values(len(index))

    shape = ",".join(map(str, [entries, *row]))
    note = "" if index_dtype == i64 else f", {LABEL[index_dtype]} index"
    return in_place(f"{LABEL[dtype]} [{shape}] into {into} rows, {spread}{note}", build)


def middle(
    name: str,
    dtype: torch.dtype,
    outer: int,
    entries: int,
    into: int,
    *inner: int,
    spread: Spread = "random",
) -> Case:
    def build(g: Inputs) -> Args:
        index = g.index(spread, g.n(entries), g.n(into))
        out = g.normal(dtype, outer, g.n(into), *inner)
        return out, index, g.normal(dtype, outer, len(index), *inner)

    return in_place(f"{LABEL[dtype]} {name}, dim=1", build, dim=1)


def as_scatter_add(case: Case) -> Case:
    """Stock spelled as graph libraries spell it; our side stays `index_add_`."""

    def stock(out: Tensor, index: Tensor, source: Tensor) -> Tensor:
        return out.scatter_add_(0, index.unsqueeze(1).expand(source.shape), source)

    return replace(case, name=f"{case.name}, as scatter_add_", stock=stock)


def out_of_place(case: Case) -> Case:
    return replace(
        case,
        name=f"{case.name}, out of place",
        stock=lambda out, index, source: out.index_add(0, index, source),
        ours=lambda out, index, source: OPS.index_add(out, 0, index, source),
        moved=read_once_write_once,
    )


def _gathered(grad: Tensor, index: Tensor, source: Tensor) -> int:
    return named_rows(grad, 0, index) + footprint(index) + source.nbytes


def both_passes(case: Case) -> Case:
    return with_backward(
        out_of_place(case), 2, moved=lambda inputs, grad: _gathered(grad, *inputs[1:])
    )


def row_gather(case: Case) -> Case:
    """The backward pass alone, from a forward pass that is made with the inputs and kept."""

    def build(g: Inputs) -> Args:
        grad, index, source = case.build(g)
        return grad, index, source, OPS.index_add(grad, 0, index, source.requires_grad_())

    return Case(
        f"{case.name}, row gather alone",
        build,
        lambda grad, index, source, result: grad.index_select(0, index),
        lambda grad, index, source, result: gradients(result, [source], grad, keep=True)[0],
        stock_bits,
        lambda args, result: _gathered(*args[:3]),
    )


def selected(case: Case, dim: int = 0) -> Case:
    """The gather that reads the rows which `case` adds to."""

    def stock(out: Tensor, index: Tensor) -> Tensor:
        return out.index_select(dim, index)

    name = f"{case.name}, as a gather"
    return Case(name, lambda g: case.build(g)[:2], stock, Patched(stock), stock_bits)


def two_indices(dtype: torch.dtype, entries: int, width: int, planes: int, lines: int) -> Case:
    def build(g: Inputs) -> Args:
        indices = g.index("last hot", entries, planes), g.index("random", entries, lines) - lines
        return g.normal(dtype, planes, lines, width), *indices, g.normal(dtype, entries, width)

    def stock(out: Tensor, plane: Tensor, line: Tensor, source: Tensor) -> Tensor:
        return out.index_put_((plane, line), source, accumulate=True).flatten(0, 1)

    def expect(case: Case, args: Args) -> list[Expected]:
        out, plane, line, source = args
        joined = plane * lines + line % lines
        return [expected_sum((out.flatten(0, 1), joined, source), 0, deterministic=True)]

    name = f"{LABEL[dtype]} [{entries},{width}] into {planes} x {lines} rows, as index_put_"
    return Case(name, build, stock, Patched(stock), expect)


def maxima(case: Case, positions: bool, smallest: bool) -> Case:
    """Each row's largest or smallest value, or the first entry that has it."""
    how = "min" if smallest else "max"

    def stock(out: Tensor, index: Tensor, source: Tensor) -> Tensor:
        spread = index[:, None].expand_as(source).long()
        values = torch.zeros_like(out).scatter_reduce_(
            0, spread, source, f"a{how}", include_self=False
        )
        if not positions:
            return values
        entries = torch.arange(len(index), device=index.device)[:, None]
        winners = torch.where(source == values[index], entries, len(index))
        return winners.new_full(out.shape, len(index)).scatter_reduce_(0, spread, winners, "amin")

    return Case(
        f"{case.name}, {'arg' * positions}{how}",
        case.build,
        stock,
        lambda out, index, source: OPS._index_max(source, 0, index, len(out), None, smallest)[
            positions
        ],
        stock_bits,
    )


def sort(entries: int, into: int) -> Case:
    """The making of a plan, which starts with a (row, position) pair for each entry."""
    return Case(
        f"IndexPlan of {entries} entries into {into} rows",
        lambda g: (g.index("random", g.n(entries), into),),
        lambda index: torch.stack(index.sort(stable=True), 1).flatten().to(i32),
        lambda index: fastpw.IndexPlan(index, into)._entries[: 2 * len(index)],
        stock_bits,
    )


PUBLISHED = [
    rows(f16, 2 * M, 128, 100_000),
    rows(bf16, 2 * M, 128, 100_000),
    rows(f32, 2 * M, 128, 100_000),
    rows(bf16, 2 * M, 128, 100_000, "sorted"),
    rows(f32, 2 * M, 128, 100_000, "sorted"),
    rows(bf16, 2 * M, 128, 100_000, "zipf"),
    rows(bf16, 2 * M, 128, M, "half hot"),
    rows(f16, 2 * M, 127, 100_000),
    rows(bf16, 4 * M, 64, 2 * M),
    rows(f16, 8 * M, 16, 500_000),
    rows(bf16, 2 * M, 128, 1024, "sorted"),
    rows(bf16, 8 * K, 4096, 32 * K, "unique"),
    rows(bf16, 64 * K, 2048, 16 * K),
    rows(bf16, 64 * K, 768, 50257, "zipf"),
    rows(f32, 12 * M, 3, 2 * M),
    rows(f32, 16 * M, None, 256),
    rows(f16, 16 * M, None, M),
    rows(f64, 200_000, 512, 5000, "sorted"),
    deterministic(rows(bf16, 2 * M, 128, 100_000)),
    deterministic(rows(f32, 2 * M, 128, 100_000)),
    deterministic(rows(bf16, 2 * M, 128, 100_000, "zipf")),
    middle("[16,128K,64] into [16,8K,64]", bf16, 16, 128 * K, 8 * K, 64),
    middle("[256,256K] into [256,16K]", f16, 256, 256 * K, 16 * K),
    as_scatter_add(rows(bf16, 2 * M, 128, 100_000)),
    as_scatter_add(rows(f32, 2 * M, 128, 100_000)),
]

LAYOUTS = [
    # Few entries into a huge output: nothing may cost as much as a pass over its rows.
    rows(bf16, 1000, 64, 4 * M),
    rows(f32, 4096, None, 128 * M),
    rows(f16, 50_000, 8, 16 * M),
    rows(bf16, 400_000, 1, 6_400_000),
    # Narrow rows under each kind of index.
    rows(f32, 8 * M, None, M, "sorted"),
    rows(f32, 8 * M, None, M, "zipf"),
    rows(f32, 4 * M, None, M, "half hot"),
    rows(bf16, 8 * M, None, 100_000, "sorted"),
    rows(bf16, 8 * M, None, M, "zipf"),
    rows(f32, 8 * M, 3, M, "sorted"),
    rows(f16, 4 * M, 3, M, "zipf"),
    rows(bf16, 4 * M, 16, 250_000, "sorted"),
    rows(bf16, 4 * M, 16, 250_000, "zipf"),
    rows(f16, 2 * M, 8, 250_000, "half hot"),
    rows(f32, 4 * M, 8, 4 * M, "unique"),
    # Small outputs, other widths and other dtypes.
    rows(bf16, 2 * M, 32, 64),
    rows(f32, 500_000, 100, 50_000, "zipf"),
    rows(f64, 4 * M, 3, 500_000),
    rows(i64, 8 * M, None, 1000),
    rows(i32, M, 32, 100_000),
    rows(bf16, M, 128, 100_000, index_dtype=i32),
    rows(f32, 8 * M, None, M, index_dtype=i32),
    out_of_place(rows(bf16, M, 128, 500_000)),
    # Each deterministic row follows the same work in the default mode.
    rows(bf16, 500_000, 64, 50_000, "zipf"),
    deterministic(rows(bf16, 500_000, 64, 50_000, "zipf")),
    rows(f32, 4 * M, 3, 500_000),
    deterministic(rows(f32, 4 * M, 3, 500_000)),
    # Sizes at which launches count. The last two differ only by ten times the entries.
    rows(bf16, 20_000, 64, 5000),
    rows(f32, 20_000, 128, 2000, "sorted"),
    rows(f16, 50_000, 16, 10_000, "zipf"),
    rows(f32, 100_000, 3, 20_000),
    rows(f32, 200_000, 64, 20_000),
    rows(bf16, 200_000, 128, 20_000),
    rows(bf16, 2_000_000, 128, 20_000),
    # Views.
    in_place(
        "bf16 [1M,256][:, :128] into [100K,256][:, 128:]",
        lambda g: (
            g.normal(bf16, g.n(100 * K), 256)[:, 128:],
            g.index("random", g.n(M), g.n(100 * K)),
            g.normal(bf16, g.n(M), 256)[:, :128],
        ),
    ),
    in_place(
        "f16 [1M,129][:, 1:] into [100K,131][:, 3:]",
        lambda g: (
            g.normal(f16, g.n(100 * K), 131)[:, 3:],
            g.index("random", g.n(M), g.n(100 * K)),
            g.normal(f16, g.n(M), 129)[:, 1:],
        ),
    ),
    in_place(
        "f32 [64,512K].T into [50K,64]",
        lambda g: (
            g.normal(f32, g.n(50 * K), 64),
            g.index("random", g.n(512 * K), g.n(50 * K)),
            g.normal(f32, 64, g.n(512 * K)).T,
        ),
    ),
    middle("[32,256K,3] into [32,40K,3]", f32, 32, 256 * K, 40 * K, 3),
    middle("[64K,512] into [64K,64]", f32, 64 * K, 512, 64),
]

BACKWARD = [
    both_passes(rows(bf16, 2 * M, 128, 100_000)),
    both_passes(rows(f32, 2 * M, 128, 100_000)),
    both_passes(rows(bf16, 2 * M, 128, 100_000, "zipf")),
    both_passes(rows(f32, 12 * M, 3, 2 * M)),
    row_gather(rows(f32, 2_500_000, 256, 170_000)),
    row_gather(rows(bf16, 2_500_000, 256, 170_000)),
    row_gather(rows(bf16, 2 * M, 128, 100_000)),
    row_gather(rows(f16, 2 * M, 127, 100_000)),
    row_gather(rows(f16, 8 * M, 16, 500_000)),
    row_gather(rows(f32, 12 * M, 3, 2 * M)),
    row_gather(rows(f32, 16 * M, None, M)),
]

# The kernel, then the dtype, entries, width, rows, spread, and whether all is misaligned.
AWKWARD: list[tuple[str, torch.dtype, int, int, int, Spread, bool]] = [
    ("atomic", f32, 7, 3, 5, "random", True),
    ("atomic", f64, 3000, 5, 40, "sorted", False),
    ("atomic", i8, 500, 3, 12, "last hot", False),
    ("atomic", f32, 1500, 260, 100, "last hot", False),  # several slabs, once sorted
    ("atomic", f16, 5000, 33, 301, "last hot", False),  # half atomics would reach past the end
    ("atomic", f16, 70_000, 3, 1000, "last hot", True),  # float32 scratch, padded
    ("atomic", bf16, 20_000, 8, 600, "random", False),  # and in whole vectors
    ("atomic", f32, 140_000, 1, 50, "random", False),  # a table that holds every row
    ("atomic", f32, 270_000, 4, 100_000, "last hot", False),  # and one that does not
    ("thread_per_entry", f16, 33, 7, 9, "last hot", True),
    ("thread_per_entry", bf16, 600, 131, 50, "random", True),
    ("thread_per_entry", bf16, 5000, 64, 300, "last hot", False),  # several ranges
    ("thread_per_entry", f16, 1100, 3, 9000, "last hot", False),  # atomics on single halves
    ("thread_per_entry", f16, 5000, 2, 70_000, "random", False),  # empty rows; several sort passes
    ("block_per_range", bf16, 17_000, 16, 300, "last hot", False),  # several ranges
    ("block_per_range", f16, 2100, 264, 200, "random", False),  # and several slabs
    ("sorted", i8, 500, 3, 11, "last hot", True),  # the output ends within a word
]


def _awkward() -> Iterator[Case]:
    for kernel, dtype, entries, width, into, spread, offset in AWKWARD:
        case = misaligned(rows(dtype, entries, width, into, spread, i32 if offset else i64), offset)
        yield forced(f"index_add: scatter.{kernel}", case)
        yield forced("index_select: gather.rows", selected(case))
        if entries <= 100_000:
            yield forced("index_add: scatter.sorted", deterministic(case))
        if entries <= 10_000 and dtype.is_floating_point:
            name = f"[{width},{entries}] into {into}, {spread}"
            columns = misaligned(middle(name, dtype, width, entries, into, spread=spread), offset)
            yield forced(f"index_add: scatter.{kernel}", columns)
            yield forced("index_select: gather.rows", selected(columns, 1))


# With these settings, the atomic kernel looks for runs in an index of any length.
RUNS = {"table_min_entries": 0, "table_min_crowded_entries": 0, "run_min_items": 0}

KERNELS = [
    *_awkward(),
    *(
        forced(f"index_add: scatter.{kernel}", misaligned(case, offset))
        for kernel, case in [
            ("few_entries", rows(bf16, 31, 5000, 4)),
            ("few_entries", rows(i8, 9, 1001, 20)),
            ("sparse", rows(f16, 9001, None, 50_000)),
            ("sparse", rows(bf16, 3001, 6, 9000, "zipf")),
            ("fixed_point", deterministic(rows(bf16, 5001, None, 300, "last hot"))),
            ("fixed_point", deterministic(rows(f32, 600_001, 2, 9000, "zipf"))),
        ]
        # A sparse sum needs its output to end on a whole word.
        for offset in (False, True)[: 1 if kernel == "sparse" else 2]
    ),
    *(
        forced("index_add: scatter.atomic", case, **RUNS)
        for case in (
            misaligned(rows(f32, 9001, 3, 1500, "sorted", i32)),
            rows(f32, 5003, 8, 3, "sorted"),
            rows(f16, 9002, 3, 700, "sorted"),
            rows(bf16, 4000, 16, 250, "sorted"),
            rows(i64, 30_000, None, 4000, "sorted"),
        )
    ),
    *(
        forced("index_add: scatter.block_per_batch", case)
        for case in (
            middle("[301,700] into [301,45]", f16, 301, 700, 45, spread="last hot"),
            middle("[200,700,3] into [200,45,3]", f32, 200, 700, 45, 3, spread="last hot"),
        )
    ),
    forced(
        "index_select: gather.block_per_batch",
        misaligned(selected(middle("[100,1501,3] into [100,1401,3]", f32, 100, 1501, 1401, 3), 1)),
    ),
    forced("index_select: gather.rows", both_passes(rows(f32, 5000, 64, 999))),
    # Rows that L2 cannot keep are gathered in sorted order.
    forced("index_select: gather.rows", selected(rows(f32, 12_000, 68, 4000)), l2_bytes=K),
    forced("index_add: scatter.sorted", two_indices(bf16, 3000, 5, 7, 43)),
    *(
        forced("index_max: scatter.sorted", maxima(case, positions, smallest))
        for case in (
            misaligned(rows(bf16, 3000, 7, 2000, "last hot")),  # with ties and empty rows
            rows(f32, 1500, 260, 100, "last hot"),
        )
        for positions, smallest in [(False, False), (True, False), (True, True)]
    ),
    # More entries than the sort's blocks hold at once.
    forced("IndexPlan: scatter.sort", sort(2_500_000, 200)),
]
