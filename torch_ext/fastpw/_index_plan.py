"""An index that is grouped once and used many times."""

import torch
from torch import Tensor

from fastpw._library import ops


class IndexPlan:
    """Stands in for `index` in `index_sum` and `index_add`, and saves them grouping it each time.

    `size` is the length of the dimension that the index points into: the result's for an `index`,
    the source's for a `gather`. The plan takes 12 bytes an entry and refers to `index`, which must
    not change afterwards.
    """

    def __init__(self, index: Tensor, size: int) -> None:
        self.index = index
        self.size = size
        self._entries: Tensor = ops._plan_index.default(index, size)
        self._version = _version_of(index)

    def __repr__(self) -> str:
        return f"IndexPlan({self.index.numel()} entries, size={self.size}, on {self.index.device})"

    def _checked_entries(self, op: str, size: int, device: torch.device) -> Tensor:
        if self.size != size:
            raise RuntimeError(f"fastpw.{op}: the plan is for size {self.size}, not {size}")
        if self._entries.device != device:
            raise RuntimeError(f"fastpw.{op}: the plan is on {self._entries.device}, not {device}")
        version = _version_of(self.index)
        if version is not None and self._version is not None and version != self._version:
            raise RuntimeError(
                f"fastpw.{op}: the plan is stale: its index was changed in place. "
                "Make a new IndexPlan."
            )
        return self._entries


def _version_of(index: Tensor) -> int | None:
    # Without a version, the kernel still finds a change: it compares the plan with the index.
    if torch.compiler.is_compiling() or index.is_inference():
        return None
    return index._version


def unpack(
    op: str, index: "Tensor | IndexPlan", like: Tensor, dim: int, size: int | None = None
) -> tuple[Tensor, Tensor | None]:
    """The index and the plan, if any, for a dimension of `size`, or else for `like`'s own."""
    if not isinstance(index, IndexPlan):
        return index, None
    if size is None:
        size = like.size(dim) if like.dim() else 1
    return index.index, index._checked_entries(op, size, like.device)
