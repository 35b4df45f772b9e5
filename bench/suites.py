"""Which tables there are. A new table is one more entry in SUITES."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from bench.case import Case
from bench.inputs import bf16, f32
from bench.ops import (
    aggregate,
    cliffs,
    cross,
    fused,
    index_add,
    matmul,
    matvec,
    matvec_sweep,
    pow,
    reduce,
    remainder,
    segments,
    short,
    solve,
    subscripts,
)

_OPS = {
    "pow": pow,
    "remainder": remainder,
    "cross": cross,
    "index_add": index_add,
    "matvec": matvec,
    "fused": fused,
}
_DENSE = {"matmul": matmul, "short": short, "solve": solve}
_SPELLINGS = {"reduce": reduce, **_DENSE, "index": subscripts, "cliff": cliffs}

SUITES: dict[str, dict[str, list[Case]]] = {
    "published": {name: op.PUBLISHED for name, op in (_OPS | _SPELLINGS).items()},
    "layouts": {name: op.LAYOUTS for name, op in (_OPS | _DENSE).items()}
    | {"segments": segments.LAYOUTS},
    "backward": {name: op.BACKWARD for name, op in _OPS.items()},
    "kernels": {
        name: op.KERNELS
        for name, op in (
            _OPS | _DENSE | {"aggregate": aggregate, "reduce": reduce, "index": subscripts}
        ).items()
    },
    "sweep": {
        "matvec grid f32": matvec_sweep.grid(f32),
        "matvec grid bf16": matvec_sweep.grid(bf16),
        "matvec random": matvec_sweep.random_cases(),
    },
}
GENERATED = ("kernels", "sweep")  # too many rows to compile by default

# What pytest and the sanitizers run, and what names the kernels that the stress run has to reach.
KERNEL_CASES = {
    f"{name} {case.name}": case for name, cases in SUITES["kernels"].items() for case in cases
}


@dataclass(frozen=True)
class Table:
    suite: str
    name: str
    cases: list[Case]

    @property
    def title(self) -> str:
        return f"{self.suite}/{self.name}"


def select(suites: Iterable[str], pattern: str = "") -> list[Table]:
    """The tables of `suites`, cut to the cases where `pattern` is found in "<table> <case>"."""
    tables = [
        Table(suite, name, [case for case in cases if re.search(pattern, f"{name} {case.name}")])
        for suite in suites
        for name, cases in SUITES[suite].items()
    ]
    return [table for table in tables if table.cases]
