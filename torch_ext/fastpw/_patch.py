"""Sends stock PyTorch's calls to fastpw's kernels."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

from fastpw._library import ops as _ops

_SYNONYMS = {"matvec": "matmul"}

_lock = threading.Lock()
_active: list["Patch"] = []


class Patch:
    """One call of `patch`. It is in force until its `with` block ends, `undo` or `unpatch`."""

    def __init__(self, ops: frozenset[str]) -> None:
        self.ops = ops

    def __repr__(self) -> str:
        return f"Patch({sorted(self.ops)})"

    def __enter__(self) -> "Patch":
        with _lock:
            if self not in _active:
                _apply([*_active, self])
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def undo(self) -> None:
        """Ends this patch. Ops that another patch names stay patched."""
        with _lock:
            _apply([other for other in _active if other is not self])


def _apply(patches: list[Patch]) -> None:
    _ops._set_patched(sorted({op for each in patches for op in each.ops}))
    _active[:] = patches


def patch(ops: str | Iterable[str] | None = None) -> Patch:
    """Makes stock PyTorch use fastpw's kernels on CUDA, in every thread of the process.

    `ops` picks groups of spellings, such as "index_add" or "matmul". The default is all. Call it
    once, or write `with fastpw.patch():`.
    """
    known = frozenset(_ops._patch_groups())
    names = known if ops is None else [ops] if isinstance(ops, str) else ops
    chosen = frozenset(_SYNONYMS.get(name, name) for name in names)
    if unknown := chosen - known:
        raise ValueError(
            f"fastpw.patch: unknown {', '.join(sorted(map(repr, unknown)))}. "
            f"The ops are: {', '.join(sorted(known | _SYNONYMS.keys()))}"
        )
    return Patch(chosen).__enter__()


def unpatch() -> None:
    """Ends every patch, and leaves PyTorch's dispatch table as it was before the first."""
    with _lock:
        _apply([])


class Counts(NamedTuple):
    """The calls of one spelling that fastpw took, and those that it left to stock, by reason."""

    taken: int
    left: dict[str, int]


def stats(reset: bool = False) -> dict[str, Counts]:
    """What became of the patched calls so far, by ATen op. `reset` starts the count anew."""
    tallies: dict[str, dict[str, int]] = {}
    for spelling, reason, count in zip(*_ops._patch_counts(reset), strict=True):
        tally = tallies.setdefault(spelling, {})
        tally[reason] = tally.get(reason, 0) + count
    return {name: Counts(tally.pop("", 0), tally) for name, tally in sorted(tallies.items())}
