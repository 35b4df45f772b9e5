"""PyTorch's modes and transforms behave under the patch as they do without it."""

import pytest
import test_launches as launches
import torch
from checks import assert_same_layout, assert_steps, assert_within, sum_bound, traced
from spellings import (
    FAMILIES,
    SPELLINGS,
    across,
    assert_as_stock,
    check_spelling,
    patched,
    taken,
)
from support import GPU, bf16, deterministic, each, f32, f64, make_index, uniform
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import fastpw

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:Using torch.cross without")]
each_family = each("family", list(FAMILIES))


def spellings_of(family, differentiable=False):
    return {
        name: spelling
        for name, spelling in SPELLINGS.items()
        if spelling.family == family and (spelling.differentiable or not differentiable)
    }


def compare(family, observe, dtype=f64):
    """`observe(fn, inputs)` sees the same with and without the patch, for every spelling."""
    for name, spelling in spellings_of(family, differentiable=True).items():
        inputs = spelling.inputs(dtype)
        expected = observe(spelling.fn, inputs)
        with patched():
            actual = observe(spelling.fn, inputs)
        assert_close(actual, expected, msg=lambda text, name=name: f"{name}: {text}")


@each_family
def test_autocast(family):
    for name, spelling in spellings_of(family).items():
        for dtype in (bf16, f32):
            with torch.autocast(GPU, bf16):
                check_spelling(name, spelling.inputs(dtype))


@each_family
def test_inference_mode(family):
    for name, spelling in spellings_of(family).items():
        with torch.inference_mode():
            inputs = spelling.inputs()
            with patched():
                result = spelling.fn(*inputs)
            assert_as_stock(result, spelling.fn(*inputs), family, name)
        assert family in taken(), name


@each_family
def test_second_derivatives_and_forward_mode(family):
    def observe(fn, inputs):
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        leaves, values = [x for x in inputs if x.requires_grad], [fn(*inputs)]
        for _ in range(2):
            loss = sum((0.1 * value).sin().sum() for value in values)
            values = torch.autograd.grad(loss, leaves, create_graph=True)
        with forward_ad.dual_level():
            duals = [forward_ad.make_dual(x, x.cos()) if x.requires_grad else x for x in inputs]
            return values, forward_ad.unpack_dual(fn(*duals)).tangent

    compare(family, observe)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@each_family
def test_func_transforms(family):
    def observe(fn, inputs):
        x, *rest = inputs

        def loss(x):
            return fn(x, *rest).sin().sum()

        return {
            "per-sample grad": torch.func.vmap(torch.func.grad(loss))(torch.stack([x, x + 1])),
            "jvp": torch.func.jvp(loss, (x,), (x.cos(),)),
            "functionalize": torch.func.functionalize(fn)(*inputs),
        }

    compare(family, observe)


@each_family
def test_wrapper_subclasses(family):
    def observe(fn, inputs):
        result = fn(*(TwoTensor(x, x + 1 if x.is_floating_point() else x.clone()) for x in inputs))
        return result.a, result.b

    compare(family, observe)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.append(op)
        return op(*args, **(kwargs or {}))


class Tagged(torch.Tensor):
    pass


@each_family
def test_modes_and_fake_tensors_see_what_they_see_in_stock(family):
    for name, spelling in spellings_of(family, differentiable=True).items():
        inputs = spelling.inputs()
        with Recorder() as stock:
            expected = spelling.fn(*inputs)
        with patched():
            with Recorder() as ours:
                spelling.fn(*inputs)
            tagged = spelling.fn(*(x.as_subclass(Tagged) for x in inputs))
            with FakeTensorMode() as mode:
                fake, kernels = traced(spelling.fn, *map(mode.from_tensor, inputs))
        assert ours.ops == stock.ops, name
        assert type(tagged) is Tagged, name
        assert (fake.shape, fake.dtype, kernels) == (expected.shape, expected.dtype, []), name


SUMS = {
    "index_add": lambda x, i, s: x.index_add(0, i, s),
    "scatter_add": lambda x, i, s: x.scatter_add(0, across(i, s.size(1)), s),
    "index_put": lambda x, i, s: x.index_put((i,), s, accumulate=True),
}


@each("dtype", [bf16, f32])
@each("name", list(SUMS))
@each("case", [(8, "scatter.fixed_point"), (24, "scatter.sorted")])
def test_deterministic_sums(name, dtype, case):
    width, kernel = case
    index = make_index("power-law", 100_000, 500)
    target, source = uniform((500, width), dtype), uniform((100_000, width), dtype)
    # Stock's accumulating index_put is deterministic without the flag.
    with patched(), deterministic(name != "index_put"):
        results, kernels = traced(lambda: [SUMS[name](target, index, source) for _ in range(3)])
    assert kernels == [f"index_add: {kernel}"] * 3
    exact = target.double().index_add(0, index, source.double())
    magnitude = target.double().abs().index_add(0, index, source.double().abs())
    terms = index.bincount(minlength=500)[:, None] + 1
    assert_within(results[0], exact, sum_bound(exact, magnitude, terms, dtype))
    for result in results[1:]:
        assert_steps(result, results[0])


@each(
    "name",
    [
        "pow-operator",
        "remainder-scalar",
        "cross-linalg",
        "index_add-scatter",
        "index_add-put",
        "index_select-gather",
        "index_select-subscript",
        "matvec-baddbmm",
        "matvec-matmul_column",
    ],
)
def test_graph_replay_on_changed_data(name):
    spelling = SPELLINGS[name]
    with patched():
        launches.test_graph_replay_on_changed_data((spelling.fn, spelling.inputs))
    assert spelling.family in taken()


def test_in_place_calls_bump_the_version_once():
    for name, spelling in SPELLINGS.items():
        if name.endswith(("in_place", "out")):
            inputs = spelling.inputs()
            with patched():
                version = spelling.fn(*inputs)._version
            assert version == spelling.fn(*inputs)._version, name


def test_compile():
    def program(points, rotations, index):
        turned = (rotations[:, None] @ points[..., None])[..., 0]
        normals = torch.linalg.cross(turned, points[None])[:, index] ** 2 % 7
        return torch.zeros_like(turned).index_add(1, index, normals)

    leaves = [uniform(shape, f64).requires_grad_() for shape in [(50, 3), (4, 3, 3)]]
    index = make_index("random", 80, 50)
    expected = program(*leaves, index)
    with fastpw.patch():
        result = torch.compile(program, fullgraph=True, backend="aot_eager")(*leaves, index)
        gradients = torch.autograd.grad(result.sum(), leaves)
    torch.compiler.reset()
    assert_same_layout(result, expected)
    assert_close((result, gradients), (expected, torch.autograd.grad(expected.sum(), leaves)))
