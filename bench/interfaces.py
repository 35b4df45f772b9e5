"""The ways to run a case. A new entry in INTERFACES is a new column in every report."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

import fastpw
from bench.case import Case, Fn

COMPILED = ("compile", "backend")


def compiler(name: str) -> Any:
    """The `backend=` of torch.compile for one of COMPILED."""
    from torch._inductor import config  # a slow import that most runs do without

    from fastpw._compile import backend  # what "fastpw" names, but found without an install

    config.compile_threads = 1  # a pool for each process would swamp the cores
    return backend if name == "backend" else "inductor"


def compiled(case: Case, name: str) -> Fn:
    torch.compiler.reset()  # cases share code objects, and would pass the recompile limit
    return torch.compile(lambda *args: case.stock(*args), dynamic=False, backend=compiler(name))


@dataclass(frozen=True)
class Interface:
    spell: Callable[[Case], Fn]
    context: Callable[[], AbstractContextManager[object]] = nullcontext
    replaces: str | None = None  # the interface that runs the same code without fastpw


INTERFACES = {
    "ours": Interface(lambda case: case.ours),
    "eager": Interface(lambda case: case.stock),
    "patched": Interface(lambda case: case.stock, fastpw.patch, replaces="eager"),
    "compile": Interface(lambda case: compiled(case, "compile")),
    "backend": Interface(lambda case: compiled(case, "backend"), replaces="compile"),
}
