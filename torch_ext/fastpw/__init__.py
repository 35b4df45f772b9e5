"""pow, remainder, cross, index_add and matvec for PyTorch at the speed of GPU memory."""

from fastpw._explain import explain
from fastpw._index_plan import IndexPlan
from fastpw._ops import (
    addmv,
    aggregate,
    cross,
    index_add,
    index_add_,
    index_dot,
    index_softmax,
    index_sum,
    matmul,
    matvec,
    pow,
    remainder,
    unit_cross,
)
from fastpw._patch import Counts, Patch, patch, stats, unpatch
from fastpw._version import __version__

__all__ = [
    "Counts",
    "IndexPlan",
    "Patch",
    "__version__",
    "addmv",
    "aggregate",
    "cross",
    "explain",
    "index_add",
    "index_add_",
    "index_dot",
    "index_softmax",
    "index_sum",
    "matmul",
    "matvec",
    "patch",
    "pow",
    "remainder",
    "stats",
    "unit_cross",
    "unpatch",
]
