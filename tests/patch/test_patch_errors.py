"""Under the patch, a bad call raises stock's own error."""

import pytest
import torch
from bad_inputs import error_of, index, overlapping, t
from spellings import across, patched
from support import GPU, each, f16, f64, i32, i64

pytestmark = pytest.mark.gpu


def onto_itself(fn):
    target, source = overlapping(5, 3)
    return fn(target, source)


def put(target, rows, values):
    return target.index_put_((rows,), values, accumulate=True)


BAD = {
    "pow": {
        "shapes": lambda: t(5) ** t(7),
        "negative integer": lambda: t(5, dtype=i32) ** -3,
        "beyond half": lambda: t(5, dtype=f16) ** 70000,
        "bool": lambda: t(5).bool() ** t(5).bool(),
        "cpu operand": lambda: t(5) ** t(5, device="cpu"),
        "would grow": lambda: t(5).pow_(t(7, 5)),
        "would promote": lambda: t(5, dtype=i64).pow_(2.5),
        "expanded": lambda: t(1).expand(5).pow_(3),
        "overlap": lambda: onto_itself(torch.Tensor.pow_),
        "integer out": lambda: torch.pow(t(5), t(5), out=t(5, dtype=i64)),
        "leaf": lambda: t(5).requires_grad_().pow_(3),
    },
    "remainder": {
        "shapes": lambda: t(5) % t(7),
        "bool": lambda: t(5).bool() % t(5).bool(),
        "complex": lambda: t(5).cfloat() % 2,
        "would promote": lambda: t(5, dtype=i64).remainder_(2.5),
        "overlap": lambda: onto_itself(torch.Tensor.remainder_),
        "cpu out": lambda: torch.remainder(t(5), t(5), out=t(5, device="cpu")),
    },
    "cross": {
        "size": lambda: torch.linalg.cross(t(5, 4), t(5, 4)),
        "ranks": lambda: torch.linalg.cross(t(5, 3), t(3)),
        "shapes": lambda: torch.linalg.cross(t(5, 3), t(7, 3)),
        "dim": lambda: torch.linalg.cross(t(5, 3), t(5, 3), dim=7),
        "dtypes": lambda: torch.linalg.cross(t(5, 3), t(5, 3, dtype=f64)),
        "bool": lambda: torch.linalg.cross(t(3).bool(), t(3).bool()),
        "out dtype": lambda: torch.linalg.cross(t(3), t(3), out=t(3, dtype=f64)),
        "overlap": lambda: onto_itself(lambda out, a: torch.linalg.cross(a, a + 1, out=out)),
    },
    "index_add": {
        "dim": lambda: t(4, 3).index_add(7, index(5), t(5, 3)),
        "index rank": lambda: t(4, 3).index_add(0, index(3, 2), t(6, 3)),
        "index dtype": lambda: t(4).index_add(0, index(5, dtype=f16), t(5)),
        "index length": lambda: t(4, 3).index_add_(0, index(5), t(7, 3)),
        "no broadcast": lambda: t(4, 7).index_add_(0, index(5), t(5, 1)),
        "dtypes": lambda: t(4).index_add_(0, index(5), t(5, dtype=f16)),
        "cpu index": lambda: t(4).index_add_(0, index(5, device="cpu"), t(5)),
        "expanded": lambda: t(3).expand(4, 3).index_add_(0, index(5), t(5, 3)),
        "overlap": lambda: onto_itself(lambda x, s: x.index_add_(0, index(5), s)),
        "scatter: dim": lambda: t(4).scatter_add(3, index(5), t(5)),
        "scatter: short source": lambda: t(4, 3).scatter_add(0, across(index(5), 3), t(4, 3)),
        "scatter: narrow source": lambda: t(4, 3).scatter_add(0, across(index(5), 3), t(5, 1)),
        "scatter: ranks": lambda: t(4, 3).scatter_add(0, index(5), t(5, 3)),
        "scatter: dtypes": lambda: t(4).scatter_add_(0, index(5), t(5, dtype=f64)),
        "scatter: index dtype": lambda: t(4).scatter_add_(0, index(5, dtype=f16), t(5)),
        "scatter: expanded": lambda: t(1).expand(4).scatter_add_(0, index(5), t(5)),
        "scatter: overlap": lambda: onto_itself(
            lambda x, s: x.scatter_add_(0, across(index(5), 3), s)
        ),
        "put: shapes": lambda: put(t(4, 3), index(5), t(7, 3)),
        "put: index dtype": lambda: put(t(4, 3), index(5, dtype=f16), t(5, 3)),
        "put: no dimension": lambda: put(t(), index(5), t(5)),
    },
    "index_select": {
        "dim": lambda: t(4, 3).index_select(7, index(5)),
        "index rank": lambda: t(4, 3).index_select(0, index(3, 2)),
        "index dtype": lambda: t(4, 3).index_select(0, index(5, dtype=f16)),
        "cpu index": lambda: t(4, 3).index_select(0, index(5, device="cpu")),
        "out dtype": lambda: torch.index_select(t(4), 0, index(5), out=t(5, dtype=f64)),
        "expanded out": lambda: torch.index_select(t(4), 0, index(5), out=t(1).expand(5)),
        "gather: wide index": lambda: t(4, 3).gather(0, across(index(5), 7)),
        "gather: ranks": lambda: t(4, 3).gather(0, index(5)),
        "gather: index dtype": lambda: t(4).gather(0, index(5, dtype=f16)),
        "subscript: index dtype": lambda: t(4, 3)[index(5, dtype=f16)],
        "subscript: no rows": lambda: t(0, 3)[index(5)],
    },
    "matvec": {
        "mv: k": lambda: t(4, 5).mv(t(7)),
        "mv: k of 1": lambda: t(4, 5).mv(t(1)),
        "mv: batched": lambda: t(2, 4, 5).mv(t(5)),
        "mv: dtypes": lambda: t(4, 5).mv(t(5, dtype=f64)),
        "mv: integers": lambda: t(4, 5).long().mv(t(5).long()),
        "mv: cpu vector": lambda: t(4, 5).mv(t(5, device="cpu")),
        "addmv: self size": lambda: t(7).addmv(t(5, 3), t(3)),
        "mm: k of 1": lambda: t(4, 1).mm(t(5, 3)),
        "mm: dtypes": lambda: t(4, 5).mm(t(5, 1, dtype=f16)),
        "mm: out dtype": lambda: torch.mm(t(4, 5), t(5, 1), out=t(4, 1, dtype=f64)),
        "bmm: no broadcast": lambda: t(1, 4, 5).bmm(t(3, 5, 1)),
        "bmm: ranks": lambda: t(4, 5).bmm(t(5, 1)),
        "bmm: integers": lambda: t(2, 4, 5).long().bmm(t(2, 5, 1).long()),
        "baddbmm: self size": lambda: t(2, 7, 1).baddbmm(t(2, 4, 5), t(2, 5, 1)),
        "baddbmm: would grow": lambda: t(1, 4, 1).baddbmm_(t(2, 4, 5), t(2, 5, 1)),
        "matmul: k of 1": lambda: t(2, 4, 5) @ t(2, 1, 1),
        "matmul: batches": lambda: t(2, 4, 5) @ t(3, 5, 1),
        "matmul: dtypes": lambda: t(2, 4, 5) @ t(5, dtype=f64),
        "matmul: no dimension": lambda: t(2, 4, 1) @ t(),
    },
}


@each("family", list(BAD))
def test_bad_calls(family):
    stock = {name: error_of(call) for name, call in BAD[family].items()}
    with patched():
        ours = {name: error_of(call) for name, call in BAD[family].items()}
    assert [f"{name}: {ours[name]}, not {e}" for name, e in stock.items() if ours[name] != e] == []
    assert [name for name, error in stock.items() if error is None] == [], "stock takes these"


def test_an_integer_divisor_of_zero_does_not_raise_as_it_does_in_fastpw():
    x = torch.ones(5, dtype=i32, device=GPU)
    with patched():
        ours = error_of(lambda: x % 0)
    assert ours == error_of(lambda: x % 0)
