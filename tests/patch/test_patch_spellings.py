"""Under the patch, stock's spellings reach our kernels and give stock's results."""

import pytest
import torch
from checks import assert_equal, extra_memory, traced
from fused_checks import check_device_asserts
from spellings import (
    SPELLINGS,
    across,
    assert_as_stock,
    check_spelling,
    family_of,
    launched,
    patched,
    taken,
)
from support import FLOATS, TRANSPOSED, each, f32, i32, i64, u8, whole

import fastpw

pytestmark = pytest.mark.gpu


@pytest.mark.filterwarnings("ignore:Using torch.cross without")
@each("name", list(SPELLINGS))
def test_taken(name):
    spelling = SPELLINGS[name]
    for dtype in FLOATS if spelling.family == "matvec" else [*FLOATS, u8, i32, i64]:
        check_spelling(name, spelling.inputs(dtype))
    # x[i] is left to stock when its result follows the input's order in memory.
    check_spelling(name, list(map(TRANSPOSED, spelling.inputs())), "subscript" not in name)


LEFT = {
    "pow-complex": lambda x, i, s: x.cfloat() ** 2,
    "cross-complex": lambda x, i, s: torch.linalg.cross(x[:, :3].cfloat(), x[:, 3:6].cfloat()),
    "index_add-fill": lambda x, i, s: x.index_put((i,), s[0, 0]),
    "index_select-permuted": lambda x, i, s: x.T[i],
    "index_select-byte-mask": lambda x, i, s: x[(x[:, 0] > 0).byte()],
    "matvec-mm": lambda x, i, s: x @ s.T,
    "matvec-bmm": lambda x, i, s: s.expand(2, -1, -1).bmm(s.T.expand(2, -1, -1)),
    "matvec-matmul": lambda x, i, s: s.expand(2, 2, -1, -1) @ s.T.expand(2, -1, -1),
}


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
@each("name", list(LEFT))
def test_left_to_stock_with_a_reason(name):
    family, inputs = name.split("-")[0], SPELLINGS["index_add-function"].inputs()
    with patched():
        result, kernels = traced(LEFT[name], *inputs)
    assert_as_stock(result, LEFT[name](*inputs), family, kernels)
    assert family not in launched(kernels) | taken()
    reasons = [r for op, c in fastpw.stats().items() if family_of(op) == family for r in c.left]
    assert reasons
    assert all(reasons)


REASONS = {
    "aten::mm": (lambda x, i: x.repeat(2, 2) @ x.repeat(2, 2).T, "too large"),
    "aten::index.Tensor, five": (lambda x, i: x.view(20, 2, 2, 2, 3)[(i * 0,) * 5], "four indices"),
    "aten::index.Tensor, host": (lambda x, i: torch.ops.aten.index(x, [i.cpu()]), "same device"),
    "aten::_index_put_impl_": (lambda x, i: x.index_put((i,), x[0, 0]), "variant"),
    "aten::linalg_vector_norm": (lambda x, i: x.repeat(999, 1).norm(1, dim=1), "variant"),
    "aten::add.Tensor": (lambda x, i: x + x, "too small"),
}


@each("name", list(REASONS))
def test_the_reason_is_the_true_one(name):
    (call, words), (x, index, _) = REASONS[name], SPELLINGS["index_add-function"].inputs()
    with patched():
        call(x, index)
    (reason,) = fastpw.stats()[name.split(",")[0]].left
    assert words in reason


@each("dtype", [*FLOATS, u8, i64])
def test_accumulating_with_several_indices(dtype):
    grid, values = whole((3, 7, 9, 5, 4), dtype), whole((3, 40, 30, 4), dtype, 0, 1)
    i, j, k = whole((40, 1), i64, -7, 6), whole((40, 30), i32, -9, 8), whole((30,), i64, 0, 4)
    cases = [([None, i, j, k], values), ([i % 3, i, j, k, k % 4], values[0, ..., 0])]
    for number, (indices, terms) in enumerate(cases):
        with patched():
            result, kernels = traced(torch.ops.aten.index_put, grid, indices, terms, True)
        assert_equal(result, torch.ops.aten.index_put(grid, indices, terms, True))
        assert ("index_add" in launched(kernels)) == (number == 0), "five indices are too many"


def test_each_of_several_indices_is_checked_on_its_own():
    check_device_asserts(
        "fastpw.patch(); x.index_put_((good * 0, good + 5), x[0, :4].clone(), accumulate=True)"
    )


# Valid calls at the edge of what is taken. Whoever runs them, the result is stock's.
EDGES = {
    "cpu scalar exponent": lambda x, i, s: x ** torch.tensor(2.0),
    "cpu scalar dividend": lambda x, i, s: torch.tensor(7.0) % (x + 3),
    "promotion": lambda x, i, s: x.int() % (s[0].half() + 3),
    "lazy negation": lambda x, i, s: torch._neg_view(x) % 3,
    "cpu index": lambda x, i, s: x[i.cpu()],
    "list index": lambda x, i, s: x[[3, -1, 3]],
    "0-dim index": lambda x, i, s: x.index_select(0, i[0]),
    "0-dim source": lambda x, i, s: x[0, 0].index_select(0, i[:1] * 0),
    "no entries": lambda x, i, s: x.index_add(0, i[:0], s[:0]),
    "no entries to scatter": lambda x, i, s: x.scatter_add(0, across(i[:0]), s),
    "longer source": lambda x, i, s: x.scatter_add(0, across(i[:9]), s),
    "wider source": lambda x, i, s: x[:, :7].scatter_add(0, across(i, 7), s),
    "index expanded along dim": lambda x, i, s: x.scatter_add(0, i[:1, None].expand(50, 24), s),
    "index expanded only along dim": lambda x, i, s: x.gather(0, i[None, :24].expand(50, 24)),
    "index of one column": lambda x, i, s: x.gather(0, i[:, None]),
    "expanded target": lambda x, i, s: x[0].expand(20, 24).index_add(0, i, s),
    "bool sums": lambda x, i, s: (x > 1).index_put((i,), s > 1, accumulate=True),
    "cpu scalar value": lambda x, i, s: x.index_put((i,), torch.tensor(2.0), accumulate=True),
    "values with a leading 1": lambda x, i, s: x.index_put((i,), s[:1], accumulate=True),
    "channels last": lambda x, i, s: x.view(20, 2, 3, 4).permute(0, 3, 1, 2)[i],
    "transposed index": lambda x, i, s: x[i.view(5, 10).T],
    "mv with K of 0": lambda x, i, s: x[:, :0] @ s[0, :0],
    "mm with K of 0": lambda x, i, s: x[:, :0] @ s[:0, :1],
    "empty batch": lambda x, i, s: x.view(5, 4, 24)[:0] @ s[0],
    "beta of 0": lambda x, i, s: torch.addmv(x[:, 0] * torch.nan, x, s[0], beta=0),
    "batched beta of 0": lambda x, i, s: (x[0, 0] * torch.nan).baddbmm(
        x[None], s[:1, :, None], beta=0
    ),
    "transposed out": lambda x, i, s: torch.mm(x[:, :1], s[:1], out=x.new_empty(24, 20).T),
    "transposed out for a 2-D index": lambda x, i, s: torch.ops.aten.index.Tensor_out(
        x, [i.view(5, 10)], out=x.new_empty(24, 10, 5).permute(2, 1, 0)
    ),
    "sparse": lambda x, i, s: x.to_sparse() @ s[:1].T,
}


def test_edges():
    inputs = SPELLINGS["index_add-function"].inputs()
    for name, fn in EDGES.items():
        with patched():
            result, kernels = traced(fn, *inputs)
        assert_as_stock(result, fn(*inputs), None, f"{name} by {kernels}")


def test_cpu_tensors_are_not_seen():
    x = torch.ones(4, 3, 3, requires_grad=True)
    with patched():
        assert fastpw.explain(lambda: (x**3 @ x[0, 0]).sum().backward()) == []
    assert taken() == set()
    assert x.grad is not None


def test_a_broadcast_matmul_copies_nothing():
    vec, mat = (whole(s, f32).requires_grad_() for s in [(256, 64, 1, 100), (64, 100, 100)])
    copy = 256 * mat.nbytes
    with patched():
        assert extra_memory(lambda: vec @ mat) < copy / 16
        assert extra_memory(lambda: torch.autograd.grad((vec @ mat).sum(), (vec, mat))) < copy / 16
        result = vec @ mat
    assert_equal(result, torch.einsum("abik,bkj->abij", vec, mat))
