"""Stock's spellings of reductions by an index. The patched column is the one to read."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from bench import reductions
from bench.backward import and_gradient, with_backward
from bench.case import OPS, Args, Case, Expected, Patched
from bench.check import widened
from bench.inputs import LABEL, Inputs, M, Spread, bf16, f16, f32, f64
from bench.variants import forced, misaligned
from fastpw import torch_scatter

# With these settings, the patch takes a reduction however small or narrow it is.
ANY_SIZE = {
    "reduce_min_elements": 0,
    "segment_min_entries": 0,
    "scalar_segment_long_entries": 0,
    "segment_backward_plan_elements": 0,
    "segment_backward_min_elements": 0,
}
OUR_NAME = {"amax": "max", "amin": "min"}


def _spread_name(spread: Spread) -> str:
    return "power law" if spread == "zipf" else spread


def pooled(
    how: str,
    dtype: torch.dtype,
    entries: int,
    width: int,
    into: int,
    spread: Spread = "random",
    *,
    gradient: bool = False,
) -> Case:
    """`scatter_reduce` into a fresh output. The arguments are (x, index, rows)."""
    reduce = OUR_NAME.get(how, how)

    def build(g: Inputs) -> Args:
        index = g.index(spread, g.n(entries), g.n(into))
        return g.normal(dtype, len(index), width), index, g.rows(g.n(into))

    def expect(case: Case, args: Args) -> list[Expected]:
        x, index, rows = widened(args)
        return [reductions.expected(reduce, x, index, len(rows), dtype)]

    def exact(x: Tensor, index: Tensor, rows: Tensor) -> Tensor:
        return reductions.reduced(reduce, x, index, len(rows))

    case = Case(
        f"{LABEL[dtype]} scatter_reduce {how} [{entries},{width}] into {into}, "
        f"{_spread_name(spread)}",
        build,
        lambda x, index, rows: reductions.scattered(how, x, index, len(rows), int(how == "prod")),
        lambda x, index, rows: OPS.aggregate(x, 0, index, len(rows), reduce),
        expect,
    )
    return and_gradient(case, exact) if gradient else case


def added(dtype: torch.dtype, entries: int, width: int, into: int, spread: Spread) -> Case:
    def stock(x: Tensor, index: Tensor, rows: Tensor) -> Tensor:
        return x.new_zeros(len(rows), width).index_add_(0, index, x)

    return replace(
        pooled("sum", dtype, entries, width, into, spread),
        name=f"{LABEL[dtype]} index_add_ [{entries},{width}] into {into}, {spread}",
        stock=stock,
        ours=lambda x, index, rows: OPS.index_sum(x, 0, index, len(rows)),
    )


def with_base(
    op: str, how: str, dtype: torch.dtype, entries: int, width: int, into: int, spread: Spread
) -> Case:
    """`op` is scatter_reduce or index_reduce. The arguments are (base, index, x)."""

    def build(g: Inputs) -> Args:
        index = g.index(spread, g.n(entries), g.n(into))
        return g.normal(dtype, g.n(into), width), index, g.normal(dtype, len(index), width)

    def stock(base: Tensor, index: Tensor, x: Tensor) -> Tensor:
        if op == "index_reduce":
            return base.index_reduce(0, index, x, how)
        return base.scatter_reduce(0, index[:, None].expand_as(x), x, how)

    def expect(case: Case, args: Args) -> list[Expected]:
        base, index, x = widened(args)
        index = torch.cat([torch.arange(len(base), device=x.device), index])
        both = torch.cat([base, x])
        return [reductions.expected(OUR_NAME.get(how, how), both, index, len(base), dtype)]

    name = f"{LABEL[dtype]} {op} {how} [{entries},{width}] into {into} with a base, {spread}"
    return Case(name, build, stock, Patched(stock), expect)


def _maxima_with_base(base: Tensor, index: Tensor, x: Tensor) -> Tensor:
    named = base.new_zeros(len(base), 1, dtype=torch.bool).index_fill_(0, index, True)
    return torch.where(named, base.maximum(OPS.aggregate(x, 0, index, len(base), "max")), base)


def by_lengths(
    name: str, how: str, dtype: torch.dtype, entries: int, width: int, into: int, gradient: bool
) -> Case:
    """`segment_reduce`, with no segment empty. The arguments are (x, lengths)."""

    def build(g: Inputs) -> Args:
        rows = g.n(into)
        lengths = reductions.counts(g.index("zipf", g.n(entries) - rows, rows), rows) + 1
        return g.normal(dtype, g.n(entries), width), lengths

    def ours(x: Tensor, lengths: Tensor) -> Tensor:
        plan = OPS._plan_offsets(functional.pad(lengths.cumsum(0), (1, 0)), len(x))
        index = plan[2 * len(x) : 3 * len(x)]
        result: Tensor = OPS.aggregate(x, 0, index, len(lengths), how, plan=plan)
        return result

    def exact(x: Tensor, lengths: Tensor) -> Tensor:
        return reductions.reduced(how, x, torch.repeat_interleave(lengths), len(lengths))

    def expect(case: Case, args: Args) -> list[Expected]:
        x, lengths = widened(args)
        return [reductions.expected(how, x, torch.repeat_interleave(lengths), len(lengths), dtype)]

    case = Case(
        f"{LABEL[dtype]} segment_reduce {how} {name} by power-law lengths",
        build,
        lambda x, lengths: torch.segment_reduce(x, how, lengths=lengths, unsafe=True),
        ours,
        expect,
    )
    return and_gradient(case, exact) if gradient else case


def by_pointers(how: str, dtype: torch.dtype, entries: int, width: int, into: int) -> Case:
    """torch_scatter's `segment_csr`, beside `segment_reduce`. The arguments are (x, offsets)."""

    def build(g: Inputs) -> Args:
        rows = g.n(into)
        lengths = reductions.counts(g.index("random", g.n(entries) - rows, rows), rows) + 1
        return g.normal(dtype, g.n(entries), width), functional.pad(lengths.cumsum(0), (1, 0))

    def expect(case: Case, args: Args) -> list[Expected]:
        x, lengths = args[0].double(), args[1].diff()
        return [reductions.expected(how, x, torch.repeat_interleave(lengths), len(lengths), dtype)]

    return Case(
        f"segment_csr {how} {LABEL[dtype]} [{entries},{width}] into {into}",
        build,
        lambda x, offsets: torch.segment_reduce(x, how, offsets=offsets),
        lambda x, offsets: torch_scatter.segment_csr(x, offsets, reduce=how),
        expect,
    )


def embedding(dtype: torch.dtype, rows: int, width: int, ids: int, spread: Spread) -> Case:
    def expect(case: Case, args: Args) -> list[Expected]:
        table, index, grad = args
        sums = reductions.expected("sum", grad.double(), index, len(table), dtype)
        return [Expected(table[index], dtype), sums]

    forward = Case(
        f"{LABEL[dtype]} embedding [{rows},{width}], {ids} {_spread_name(spread)} ids",
        lambda g: (g.normal(dtype, g.n(rows), width), g.index(spread, g.n(ids), g.n(rows))),
        lambda table, index: functional.embedding(index, table),
        lambda table, index: OPS._index_select(table, 0, index),
        expect,
    )
    return replace(and_gradient(forward), expect=expect)


def embedding_gradient(dtype: torch.dtype, width: int, padded: bool, by_frequency: bool) -> Case:
    """The backward pass alone, of more ids than stock adds without sorting them."""

    def build(g: Inputs) -> Args:
        index = g.index("last hot", g.n(3500), g.n(900))
        return g.normal(dtype, len(index), width), index, g.rows(g.n(900))

    def stock(grad: Tensor, index: Tensor, rows: Tensor) -> Tensor:
        padding = len(rows) - 1 if padded else -1
        result: Tensor = torch.ops.aten.embedding_dense_backward(
            grad, index, len(rows), padding, by_frequency
        )
        return result

    def expect(case: Case, args: Args) -> list[Expected]:
        grad, index, rows = widened(args)
        if padded:
            grad[index == len(rows) - 1] = 0
        how = "mean" if by_frequency else "sum"
        return [reductions.expected(how, grad, index, len(rows), dtype)]

    name = f"{LABEL[dtype]} embedding's gradient, width {width}, {padded=}, {by_frequency=}"
    return Case(name, build, stock, Patched(stock), expect)


PUBLISHED = [
    pooled("amax", f32, 2 * M, 128, 100_000),
    pooled("amax", bf16, 2 * M, 128, 100_000, "zipf"),
    pooled("amin", f32, 12 * M, 3, 2 * M),
    pooled("amax", f32, 2 * M, 128, 100_000, gradient=True),
    pooled("amax", bf16, 2 * M, 128, 100_000, gradient=True),
    pooled("amin", f32, 2 * M, 128, 100_000, "zipf", gradient=True),
    pooled("amax", f32, 2_500_000, 8, 170_000, gradient=True),
    pooled("amax", f16, M, 64, 50_000, "sorted", gradient=True),
    pooled("amax", f32, 65536, 1024, 64, "sorted", gradient=True),
    pooled("sum", f32, 2 * M, 64, 100_000),
    pooled("mean", bf16, 2 * M, 128, 100_000, gradient=True),
    replace(
        with_base("index_reduce", "amax", f32, M, 256, 50_000, "random"),
        name="f32 index_reduce amax [1M,256] into 50000",
        ours=_maxima_with_base,
    ),
    added(f32, 12 * M, 3, 2 * M, "sorted"),
    added(f16, 8 * M, 16, 500_000, "sorted"),
    by_lengths("[2M,64]", "max", f32, 2 * M, 64, 50_000, gradient=True),
    embedding(f32, 100_000, 128, M, "random"),
    embedding(f32, 500_000, 2, 4 * M, "random"),
    embedding(f32, 6000, 16, M, "zipf"),
]


def _gradient_alone(case: Case) -> Case:
    """For a backward pass that is ours only while the patch is on."""

    def gradient(*args: Tensor) -> Tensor:
        return case.run(case.stock, args)[1]

    return Case(
        f"{case.name} alone",
        case.build,
        gradient,
        gradient,
        lambda _, args: case.expect(case, args)[1:],
    )


def _through_the_patch(launch: str, case: Case) -> Case:
    case = forced(launch, replace(case, ours=Patched(case.stock)))
    return replace(case, settings=dict(ANY_SIZE))


def _spellings() -> Iterator[Case]:
    cases = [
        misaligned(pooled(how, f32, 3000, 7, 2000))
        for how in ("amax", "amin", "prod", "sum", "mean")
    ]
    for how in ("amax", "amin", "prod", "mean"):
        cases.append(with_base("scatter_reduce", how, f64, 900, 6, 301, "random"))
        cases.append(with_base("index_reduce", how, f32, 700, 132, 200, "random"))
    for how in ("amax", "amin", "mean"):
        cases += [
            misaligned(pooled(how, f32, 3000, 7, 2000, "last hot", gradient=True)),
            with_backward(with_base("scatter_reduce", how, bf16, 1500, 40, 99, "last hot"), 0, 2),
            with_backward(with_base("index_reduce", how, f16, 900, 5, 600, "last hot"), 0, 2),
        ]
    for case in cases:
        yield _through_the_patch("index_add: scatter.sorted", case)
    for case in (
        misaligned(pooled("amin", f16, 3000, 7, 2000)),
        with_base("index_reduce", "amax", f32, 700, 3, 200, "sorted"),
    ):
        yield _through_the_patch("index_add: scatter.atomic", case)
    for how in ("max", "min", "sum", "mean"):
        segments = partial(by_lengths, "[3000,12]", how, f32, 3000, 12, 200)
        yield _through_the_patch(
            "segment_reduce: scatter.team_per_row",
            misaligned(segments(gradient=False), how == "min"),
        )
        yield _through_the_patch(
            "IndexPlan: scatter.offsets", _gradient_alone(segments(gradient=True))
        )
    for case in (
        misaligned(embedding_gradient(f32, 3, padded=False, by_frequency=False)),
        embedding_gradient(bf16, 40, padded=True, by_frequency=False),
        embedding_gradient(f32, 132, padded=True, by_frequency=True),
    ):
        yield _through_the_patch("index_sum: scatter.sorted", case)


KERNELS = [
    *_spellings(),
    forced("segment_csr: scatter.team_per_row", by_pointers("max", f16, 3000, 24, 40)),
]
