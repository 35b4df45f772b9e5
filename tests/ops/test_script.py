"""TorchScript compiles calls of the wrappers, and modules that hold plans."""

import importlib
import inspect
import io

import pytest
import torch
from checks import traced
from support import each, f64, require_torchscript, uniform
from torch.testing import assert_close

import fastpw
from fastpw import IndexPlan, _ops, unit_cross

require_torchscript()
_script_ops = importlib.import_module("fastpw._script_ops")


def powers(x, y, index):
    return [
        fastpw.pow(x, y),
        fastpw.pow(x, 2),
        fastpw.pow(0.5, x),
        fastpw.pow(index, 2),
        fastpw.pow(x, 1j).real,
        fastpw.pow(x, index[0].item()),
        fastpw.pow(input=x.detach(), exponent=1.5, out=torch.empty_like(x)),
    ]


def remainders(x, y, index):
    return [
        fastpw.remainder(x, y),
        fastpw.remainder(index, 3),
        fastpw.remainder(x, 0.3),
        fastpw.remainder(7, y.detach()),
        fastpw.remainder(input=x.detach(), other=y.detach(), out=torch.empty_like(x)),
    ]


def crosses(x, y, index):
    return [
        fastpw.cross(x, y),
        fastpw.cross(input=x.t().detach(), other=y.t().detach(), dim=0, out=x.new_empty(3, 6)),
        unit_cross(x, y),
        fastpw.unit_cross(a=x.t(), b=y.t(), dim=0, eps=0.5),
    ]


def index_adds(x, y, index):
    out = torch.empty_like(x)
    return [
        fastpw.index_add(x, 0, index, y),
        fastpw.index_add(x, -2, index, y, alpha=2),
        fastpw.index_add(input=x.detach(), dim=0, index=index, source=y.detach(), out=out),
        fastpw.index_add_(x.clone(), 0, index, y),
        fastpw.index_add_(input=x.clone(), dim=0, index=index, source=y, alpha=0.5),
    ]


def index_sums(x, y, index):
    return [
        fastpw.index_sum(x, 0, index, 8),
        fastpw.index_sum(x, 0, index, 8, gather=None, weight=None),
        fastpw.index_sum(
            source=x, dim=0, index=index, size=8, gather=index.flip(0), weight=y, mean=True
        ),
    ]


def reductions(x, y, index):
    return [
        fastpw.aggregate(x, 0, index, 8, "max"),
        fastpw.aggregate(x, 0, index, 8, "var", correction=1),
        fastpw.aggregate(x, 0, index, 8, "std", gather=index.flip(0), weight=y, correction=0.5),
        torch.stack(torch.ops.fastpw.aggregate(x, 0, index, 8, ["min", "mean"])),
        fastpw.index_softmax(source=x, dim=0, index=index, size=8) * y,
        fastpw.index_dot(a=x, b=y, a_index=index, b_index=index.flip(0)),
    ]


def products(x, y, index):
    vec = y[0].detach()
    return [
        fastpw.matvec(x, y[0]),
        fastpw.matvec(mat=x[:, None], vec=y, bias=y[:, :1], index=index),
        fastpw.matmul(x, y.t(), bias=y[:, 0]),
        fastpw.addmv(y[:, 0], x, y[0]),
        fastpw.addmv(input=vec[0], mat=x.detach(), vec=vec, beta=2, alpha=0.5, out=x.new_empty(6)),
    ]


PROGRAMS = {
    f.__name__: f
    for f in (powers, remainders, crosses, index_adds, index_sums, reductions, products)
}
WRAPPERS = [name for name in fastpw.__all__ if getattr(_ops, name, IndexPlan) is not IndexPlan]


def saved_and_loaded(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    file.seek(0)
    return torch.jit.load(file)


@each("fn", PROGRAMS)
def test_scripted_calls_equal_eager_ones(fn, device):
    leaves = [uniform((6, 3), f64, 0.5, 2, device).requires_grad_() for _ in range(2)]
    index = torch.tensor([2, 0, 5, 2, 2, 1], device=device)

    def outcome(program):
        results, kernels = traced(program, *leaves, index)
        assert bool(kernels) == index.is_cuda, kernels
        return results, torch.autograd.grad(sum(result.sum() for result in results), leaves)

    scripted = torch.jit.script(fn)
    # TorchScript optimises a graph after its first runs.
    for program in (scripted, scripted, scripted, saved_and_loaded(scripted)):
        assert_close(outcome(program), outcome(fn))


@each("name", WRAPPERS)
def test_each_wrapper_keeps_its_arguments(name):
    eager, twin = (
        [(p.name, p.default) for p in inspect.signature(getattr(space, name)).parameters.values()]
        for space in (fastpw, _script_ops)
    )
    assert twin == eager
    scripted = torch.jit.script(getattr(fastpw, name))
    assert [argument.name for argument in scripted.schema.arguments] == [n for n, _ in eager]


class Planned(torch.nn.Module):
    def __init__(self, index):
        super().__init__()
        self.into, self.out_of = IndexPlan(index, 6), IndexPlan(index.flip(0), 6)

    def forward(self, x):
        sums = fastpw.index_sum(x, 0, self.into, self.into.size, gather=self.out_of)
        sums = sums + fastpw.aggregate(x, 0, self.into, 6, "max", gather=self.out_of)
        sums = sums + fastpw.index_softmax(x, 0, self.into, 6)
        sums = sums + fastpw.index_dot(x, x, self.into, self.out_of)[:, None]
        return fastpw.index_add_(fastpw.index_add(sums, 0, self.into, x), 0, self.out_of, x)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_module_that_holds_plans(device):
    model = Planned(torch.tensor([2, 0, 5, 2, 2, 1], device=device))
    x = uniform((6, 3), f64, device=device)
    scripted = torch.jit.script(model)
    for program in (scripted, saved_and_loaded(scripted), torch.jit.trace(model, x)):
        result, kernels = traced(program, x * 2)
        assert_close(result, model(x * 2))
        assert "IndexPlan: scatter.sort" not in kernels
    with pytest.raises(torch.jit.Error, match=r"fastpw\.index_sum: the plan is for size 6, not 7"):
        scripted(x.new_ones(7, 3))
