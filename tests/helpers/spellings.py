"""Stock's spellings that the patch takes, and how a test compares one with stock."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from checks import assert_same_layout, describe, traced
from support import GPU, f32, i64, whole
from torch.testing import assert_close

import fastpw

# The names that patch() takes, and the ATen ops that each stands for.
FAMILIES = {
    "pow": ["pow"],
    "remainder": ["remainder"],
    "cross": ["linalg_cross"],
    "index_add": [
        "index_add",
        "scatter_add",
        "index_put_impl",
        "put",
        "scatter",
        "scatter_reduce",
        "index_reduce",
        "segment_reduce",
        "embedding_dense_backward",
    ],
    "index_select": ["index_select", "gather", "index"],
    "matvec": ["mv", "addmv", "mm", "addmm", "bmm", "baddbmm", "matmul"],
    "solve": [
        "linalg_det",
        "linalg_slogdet",
        "linalg_inv_ex",
        "linalg_solve_ex",
        "linalg_lu_factor_ex",
        "linalg_lu_solve",
    ],
    "sum": ["sum", "mean", "linalg_vector_norm"],
    "cat": ["cat"],
    "arithmetic": ["add", "sub", "mul", "div"],
    "copy": ["copy"],
}


def family_of(spelling):
    op = spelling.removeprefix("aten::").split(".")[0].strip("_")
    return next((family for family, ops in FAMILIES.items() if op in ops), None)


def taken():
    """The families with a call that was taken since the stats were last reset."""
    return {family_of(name) for name, counts in fastpw.stats().items() if counts.taken}


@contextmanager
def patched(ops=None):
    fastpw.stats(reset=True)
    with fastpw.patch(ops):
        yield


def launched(kernels):
    return {kernel.split(":")[0] for kernel in kernels}


def assert_as_stock(ours, stock, family, note, strides=True):
    """For whole numbers, on which only pow may differ, and by its last bits."""
    __tracebackhide__ = True
    if strides:
        assert_same_layout(ours, stock, note)
    exact = {} if family == "pow" else {"rtol": 0, "atol": 0}
    assert_close(ours, stock, **exact, equal_nan=True, msg=lambda text: f"{note}\n{text}")


@dataclass(frozen=True)
class Rows:
    """Stands for an index into 20 rows."""

    shape: tuple = (50,)
    low: int = 0
    dtype: torch.dtype = i64


@dataclass(frozen=True)
class Spelling:
    family: str
    fn: Callable
    specs: tuple  # a shape or Rows for each argument
    backward: str | None  # the family that stock's derivative calls
    differentiable: bool

    def inputs(self, dtype=f32):
        low, high = (1, 3) if self.family in ("pow", "remainder") else (-2, 2)
        return [
            whole(spec.shape, spec.dtype, spec.low, 19)
            if isinstance(spec, Rows)
            else whole(spec, dtype, low, high)
            for spec in self.specs
        ]


def spellings(family, backward, *specs, **fns):
    return {
        f"{family}-{name}": Spelling(family, fn, specs, backward, not name.endswith("out"))
        for name, fn in fns.items()
    }


def into(fn, shape, **keywords):
    """An `out` of the right size: resizing one is left to stock."""
    return lambda *args: fn(*args, **keywords, out=args[0].new_full(shape, 99))


def across(index, width=24):
    return index[:, None].expand(-1, width)


X, TABLE, ENTRIES = (30, 24), (20, 24), (50, 24)
SPELLINGS = {
    **spellings(
        "pow",
        "pow",
        X,
        X,
        function=torch.pow,
        operator=lambda x, e: x**e,
        in_place=lambda x, e: x.clone().pow_(e),
        out=into(torch.pow, X),
    ),
    **spellings(
        "pow",
        "pow",
        X,
        scalar=lambda x: x**3,
        scalar_in_place=lambda x: x.clone().pow_(4),
        scalar_out=lambda x: into(torch.pow, X)(x, 3),
    ),
    **spellings(
        "pow",
        None,
        X,
        square=torch.square,
        scalar_base=lambda x: 2**x,
        scalar_base_out=lambda x: torch.pow(2, x, out=x.new_empty(0)),
    ),
    **spellings(
        "remainder",
        None,
        X,
        (24,),
        operator=lambda a, b: -a % b,
        in_place=lambda a, b: a.clone().remainder_(b),
        out=into(torch.remainder, X),
        scalar_dividend=lambda a, b: 7 % a.detach() * a * b,  # stock has no derivative for it
    ),
    **spellings(
        "remainder",
        None,
        X,
        scalar=lambda a: a % 2,
        scalar_in_place=lambda a: a.clone().remainder_(2),
        scalar_out=lambda a: into(torch.remainder, X)(a, 2),
    ),
    **spellings(
        "cross",
        "cross",
        (3, 10, 3),
        (3, 1, 3),
        linalg=torch.linalg.cross,
        method=lambda a, b: a.cross(b, dim=0),
        first_dimension_of_3=torch.cross,
        out=into(torch.linalg.cross, (3, 10, 3)),
    ),
    **spellings(
        "index_add",
        "index_select",
        TABLE,
        Rows(),
        ENTRIES,
        function=lambda x, i, s: torch.index_add(x, 0, i, s, alpha=2),
        last_dim=lambda x, i, s: x.T.index_add(-1, i.int(), s.T),
        in_place=lambda x, i, s: x.clone().index_add_(0, i, s),
        out=lambda x, i, s: into(torch.index_add, TABLE)(x, 0, i, s),
        scatter=lambda x, i, s: x.scatter_add(0, across(i), s),
        scatter_1d=lambda x, i, s: x[:, 0].scatter_add(0, i, s[:, 0]),
        scatter_last_dim=lambda x, i, s: x.T.scatter_add(1, across(i).T, s.T),
        scatter_in_place=lambda x, i, s: x.clone().scatter_add_(0, across(i), s),
        reduce_sum=lambda x, i, s: x.scatter_reduce(0, across(i), s, "sum"),
        scatter_out=lambda x, i, s: into(torch.scatter_add, TABLE)(x, 0, across(i), s),
    ),
    **spellings(
        "index_add",
        "index_select",
        TABLE,
        Rows(low=-20),
        ENTRIES,
        put=lambda x, i, s: x.index_put((i,), s, accumulate=True),
        put_in_place=lambda x, i, s: x.clone().index_put_((i.int(),), s, accumulate=True),
        put_one_row=lambda x, i, s: x.index_put((i,), s[0], accumulate=True),
        put_2d_index=lambda x, i, s: x.index_put((i.view(5, 10),), s.view(5, 10, 24), True),
    ),
    **spellings(
        "index_select",
        "index_add",
        TABLE,
        Rows(),
        function=lambda x, i: torch.index_select(x, 0, i),
        last_dim=lambda x, i: x.T.index_select(-1, i.int()),
        out=lambda x, i: into(torch.index_select, ENTRIES)(x, 0, i),
        gather=lambda x, i: x.gather(0, across(i)),
        gather_1d=lambda x, i: x[:, 0].gather(0, i),
        gather_out=lambda x, i: into(torch.gather, ENTRIES)(x, 0, across(i)),
    ),
    **spellings(
        "index_select",
        "index_add",
        (20, 20, 3),
        Rows((10, 5), low=-20),
        subscript=lambda x, i: x[i[:, 0]],
        subscript_2d_index=lambda x, i: x[i.int()],
        subscript_second_dim=lambda x, i: x[:, i[:, 0]],
    ),
    **spellings(
        "matvec",
        "matvec",
        X,
        (24,),
        mv=torch.mv,
        mv_out=into(torch.mv, (30,)),
        operator=lambda a, v: a @ v,
        vector_first=lambda a, v: v @ a.T,
        mm_column=lambda a, v: a.mm(v[:, None]),
        mm_row=lambda a, v: v[None].mm(a.T),
        mm_outer=lambda a, v: a[:, :1].mm(v[None]),
        mm_out=lambda a, v: into(torch.mm, (30, 1))(a, v[:, None]),
    ),
    **spellings(
        "matvec",
        "matvec",
        (30,),
        X,
        (24,),
        addmv=lambda y, a, v: torch.addmv(y, a, v, beta=2, alpha=-1),
        addmv_in_place=lambda y, a, v: y.clone().addmv_(a, v),
        addmv_out=into(torch.addmv, (30,), beta=0),
    ),
    **spellings(
        "matvec",
        "matvec",
        (40, 4, 3),
        (40, 3, 1),
        bmm_column=torch.bmm,
        bmm_row=lambda a, v: v.mT.bmm(a.mT),
        bmm_outer=lambda a, v: a[..., :1].bmm(v.mT),
        bmm_out=into(torch.bmm, (40, 4, 1)),
        einsum=lambda a, v: torch.einsum("bij,bj->bi", a, v[..., 0]),
    ),
    **spellings(
        "matvec",
        "matvec",
        (40, 4, 1),
        (40, 4, 3),
        (40, 3, 1),
        baddbmm=lambda y, a, v: torch.baddbmm(y, a, v, beta=-1, alpha=2),
        baddbmm_broadcast=lambda y, a, v: torch.baddbmm(y[0], a, v),
        baddbmm_in_place=lambda y, a, v: y.clone().baddbmm_(a, v),
        baddbmm_out=into(torch.baddbmm, (40, 4, 1)),
    ),
    **spellings(
        "matvec",
        "matvec",
        (2, 1, 4, 3),
        (2, 25, 3, 1),
        matmul_column=torch.matmul,
        matmul_row=lambda a, v: v.mT @ a.mT,
        matmul_outer=lambda a, v: a[..., :1] @ v.mT,
        matmul_one_matrix=lambda a, v: a[0, 0] @ v,
        matmul_one_vector=lambda a, v: a @ v[0, 0, :, 0],
        matmul_vector_first=lambda a, v: v[0, 0, :, 0] @ a.mT,
        matmul_out=into(torch.matmul, (2, 25, 4, 1)),
    ),
    **spellings(
        "matvec",
        "matvec",
        (40, 4, 3),
        (40, 3, 5),
        (5,),
        small_bmm=lambda a, b, bias: a.bmm(b) + bias,
        small_baddbmm=lambda a, b, bias: torch.baddbmm(bias, a, b, alpha=2),
        small_einsum=lambda a, b, bias: torch.einsum("bij,bjk->bki", a, b) * bias[:4],
        tall_linear=lambda a, b, bias: torch.nn.functional.linear(a, b[0].T, bias),
        tall_addmm_in_place=lambda a, b, bias: (a[:, 0, :1] + bias).addmm_(a[:, 0], b[0]),
        tall_addmm_out=lambda a, b, bias: into(torch.addmm, (40, 5))(bias, a[:, 0], b[0]),
        long_mm=lambda a, b, bias: a[:, 0].T.mm(b[:, 0]) + bias,
    ),
    **spellings("matvec", "matvec", (40, 1, 4, 3), (7, 3, 5), matmul_broadcast=torch.matmul),
    **spellings(
        "index_select",
        "index_add",
        (20, 20, 3),
        Rows((10, 5), low=-20),
        subscript_two=lambda x, i: x[i[:, :1], i[0]],
        subscript_apart=lambda x, i: x[i[0], :, i[1] % 3],
        by_batch=lambda x, i: x[:10].gather(1, i[..., None].expand(-1, -1, 3) % 20),
        by_element=lambda x, i: x[:10, :, 0].take_along_dim(i % 20, 1),
    ),
}


def with_gradients(spelling, inputs):
    """The result and the gradients, and the kernels of the forward and of the backward pass."""
    wanted = spelling.differentiable
    inputs = [x.detach().requires_grad_(wanted and x.is_floating_point()) for x in inputs]
    result, forward = traced(spelling.fn, *inputs)
    if not result.requires_grad:
        return [result], forward, None
    grad = (torch.arange(result.numel(), device=GPU).fmod(3) - 1).view(result.shape).to(result)
    leaves = [x for x in inputs if x.requires_grad]
    gradients, backward = traced(torch.autograd.grad, result, leaves, grad)
    return [result, *gradients], forward, backward


def check_spelling(name, inputs, must_launch=True):
    spelling = SPELLINGS[name]
    stock, *_ = with_gradients(spelling, inputs)
    with patched():
        ours, forward, backward = with_gradients(spelling, inputs)
    note = f"{name} by {forward}, then {backward}, on {describe(inputs)}"
    for i, pair in enumerate(zip(ours, stock, strict=True)):
        # matmul's derivative is our own, and stock's strides there are those of its copies.
        strides = i == 0 or "matmul" not in name
        assert_as_stock(*pair, spelling.family, f"result {i} of {note}", strides)
    if must_launch:
        assert spelling.family in launched(forward) & taken(), f"{fastpw.stats()}: {note}"
        if spelling.backward and backward is not None:
            assert spelling.backward in launched(backward), f"{fastpw.stats()}: {note}"
