"""Calls so small that their cost is the host's: dispatch, checks, allocation and the launch."""

import statistics
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch

import fastpw
from bench.case import OPS, Fn
from bench.check import relative_error
from bench.inputs import LABEL, Inputs, bf16, f32, i64
from bench.measure import noting_failure
from bench.results import SmallRow
from bench.timing import capture_stream, device_us, host_us

ROUNDS = 11
FINE_ROUNDS = 150
CALLS_PER_GRAPH = 20  # one such call is shorter than the cost of starting a graph

Arguments = tuple[Any, ...]
T = TypeVar("T")


@dataclass(frozen=True)
class SmallCall:
    name: str
    op: str | None  # None for a call that the patch leaves to stock
    stock: Fn
    build: Callable[[Inputs], Arguments]
    for_stock: Callable[[Arguments], Arguments] = tuple  # so that no view is made while timing

    def spellings(self, device: str) -> dict[str, tuple[Fn, Arguments]]:
        """Each function with its own, equal, arguments. No lambda stands between."""
        spellings = {
            name: (self.stock, self.for_stock(self.build(Inputs(device))))
            for name in ("stock", "patched")
        }
        if self.op:
            for name, module in (("torch.ops", OPS), ("fastpw", fastpw)):
                spellings[name] = getattr(module, self.op), self.build(Inputs(device))
        return spellings


def _citation_graph(dtype: torch.dtype) -> SmallCall:
    return SmallCall(
        f"index_add_ {LABEL[dtype]} [10556,16] into 2708 rows",
        "index_add_",
        torch.Tensor.index_add_,
        lambda g: (
            g.normal(dtype, 2708, 16),
            0,
            g.integers(i64, 0, 2708, 10556),
            g.normal(dtype, 10556, 16),
        ),
    )


SMALL_CALLS = [
    SmallCall("pow f32 [1024] ** 2.2", "pow", torch.pow, lambda g: (g.positive(f32, 1024), 2.2)),
    SmallCall(
        "pow f32 [1024] ** [1024]",
        "pow",
        torch.pow,
        lambda g: (g.positive(f32, 1024), g.positive(f32, 1024)),
    ),
    SmallCall(
        "remainder f32 [1024] % 1.5",
        "remainder",
        torch.remainder,
        lambda g: (g.normal(f32, 1024), 1.5),
    ),
    SmallCall(
        "cross f32 [1024,3]",
        "cross",
        torch.linalg.cross,
        lambda g: (g.normal(f32, 1024, 3), g.normal(f32, 1024, 3)),
    ),
    _citation_graph(f32),
    _citation_graph(bf16),
    SmallCall(
        "matvec f32 [256,256], as mv",
        "matvec",
        torch.mv,
        lambda g: (g.normal(f32, 256, 256), g.normal(f32, 256)),
    ),
    SmallCall(
        "matvec f32 [1024,3,3], as bmm",
        "matvec",
        torch.bmm,
        lambda g: (g.normal(f32, 1024, 3, 3), g.normal(f32, 1024, 3)),
        lambda args: (args[0], args[1].unsqueeze(-1)),
    ),
    SmallCall(
        "mm f32 [32,32], left to stock",
        None,
        torch.mm,
        lambda g: (g.normal(f32, 32, 32), g.normal(f32, 32, 32)),
    ),
]


def _under(name: str, fn: Callable[..., T], *args: Any) -> T:
    """Calls `fn` with the patch on if the spelling `name` needs it."""
    with fastpw.patch() if name == "patched" else nullcontext():
        return fn(*args)


def _warm_host_us(fn: Fn, args: Arguments) -> float:
    _repeat(fn, args)  # changing the dispatch table leaves the CPU's caches cold
    return host_us(fn, args)


def disagreement(spellings: dict[str, tuple[Fn, Arguments]]) -> str | None:
    results = {name: _under(name, fn, *args).flatten() for name, (fn, args) in spellings.items()}
    for name, result in results.items():
        relative = relative_error(result, results["stock"])
        if not relative <= 8 * torch.finfo(result.dtype).eps:
            return f"{name} differs from stock by {relative:.2e}"
    return None


def _repeat(fn: Fn, args: Arguments) -> None:
    for _ in range(CALLS_PER_GRAPH):
        fn(*args)


def measure_small(call: SmallCall) -> SmallRow:
    row = SmallRow(call.name)
    with noting_failure(row, "ours"), capture_stream():
        spellings = call.spellings("cuda")
        row.failure = disagreement(spellings)
        name = "torch.ops" if call.op else "patched"
        fn, args = spellings[name]
        row.kernels = _under(name, fastpw.explain, fn, *args)
        # What the patch adds to a call that it leaves is far below the noise of a median.
        count = ROUNDS if call.op else FINE_ROUNDS
        pick: Callable[[list[float]], float] = statistics.median if call.op else min
        # In turns, so that a change in the CPU's clock falls on all alike.
        rounds = [
            {name: _under(name, _warm_host_us, *spelling) for name, spelling in spellings.items()}
            for _ in range(count)
        ]
        row.host_us = {name: pick([r[name] for r in rounds]) for name in spellings}
        if call.op:
            for column, name in (("stock", "stock"), ("ours", "torch.ops")):
                repeated = partial(_repeat, *spellings[name])
                row.device_us[column] = device_us(repeated) / CALLS_PER_GRAPH
        elif row.kernels:
            row.failure = "the patch took the call"
    return row
