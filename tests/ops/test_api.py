"""The ways to call an op, and what each does to its arguments."""

import pytest
import torch
from checks import assert_same_layout, traced
from forms import FORMS, IN_PLACE_FORMS, OUT_FORMS
from support import GPU, HALVES, bf16, each, f16, f32, f64, uniform
from torch.testing import assert_close

import fastpw


def wrapper(overload):
    return getattr(fastpw, overload.overloadpacket.__name__)


@each("form", FORMS)
def test_functional(form, device):
    inputs = form.inputs(device, transposed=True)
    copies, expected = [x.clone() for x in inputs], form.theirs(*inputs)
    versions = [x._version for x in inputs]
    for fn in (form.op, form.op.overloadpacket, wrapper(form.op)):
        result, kernels = traced(form.call, fn, inputs)
        assert_close(result, expected)
        assert bool(kernels) == result.is_cuda, kernels
    assert_close(inputs, copies, rtol=0, atol=0)
    assert [x._version for x in inputs] == versions


@each("form", IN_PLACE_FORMS)
def test_in_place(form, device):
    for fn in (form.in_place, form.in_place.overloadpacket):
        inputs = form.inputs(device)
        expected, version = form.theirs(*inputs), inputs[0]._version
        assert form.call(fn, inputs) is inputs[0]
        assert_close(inputs[0], expected)
        assert inputs[0]._version > version


@each("form", OUT_FORMS)
def test_out(form, device):
    inputs = form.inputs(device, transposed=True)
    expected = form.theirs(*inputs)
    for fn in (form.out, form.out.overloadpacket, wrapper(form.out)):
        out = torch.full_like(expected, torch.nan)
        version = out._version
        assert form.call(fn, inputs, out=out) is out
        assert_close(out, expected)
        assert out._version > version


@each("form", OUT_FORMS)
def test_an_empty_out_is_resized(form, device):
    inputs = form.inputs(device, transposed=True)
    ours, stock = (
        form.call(fn, inputs, out=inputs[0].new_empty(0)) for fn in (form.out, form.stock)
    )
    assert_same_layout(ours, stock)
    assert_close(ours, stock)


@each("form", FORMS)
def test_empty_inputs(form, device):
    inputs = form.inputs(device, n=0)
    assert_close(form.ours(*inputs), form.theirs(*inputs))


@each("form", FORMS)
def test_inference_mode(form, device):
    with torch.inference_mode():
        inputs = form.inputs(device)
        expected = form.theirs(*inputs)
        result, kernels = traced(form.ours, *inputs)
        assert_close(result, expected)
        assert bool(kernels) == result.is_cuda, kernels
        if form.in_place:
            assert_close(form.call(form.in_place, inputs), expected)
    if form.in_place:
        with pytest.raises(RuntimeError, match=r"[Ii]nference"):
            form.call(form.in_place, inputs)


@each("form", {name: form for name, form in FORMS.items() if "remainder" not in name})
def test_complex_goes_to_aten(form, device):
    inputs = [x * (1 + 0.5j) if x.is_floating_point() else x for x in form.inputs(device, f32)]
    result, kernels = traced(form.ours, *inputs)
    assert_close(result, form.theirs(*inputs))
    assert kernels == []


@each("form", FORMS)
def test_lazily_negated_inputs(form, device):
    inputs = form.inputs(device)
    negated = [torch._neg_view(-x) if x.is_floating_point() else x for x in inputs]
    assert_close(form.ours(*negated), form.theirs(*inputs))


@pytest.mark.gpu
@each("dtype", HALVES)
@each("name", list(FORMS))
def test_autocast(name, dtype):
    form = FORMS[name]
    casts = {"pow": f32, "matvec": dtype, "matmul": dtype, "addmv": dtype}
    for given in (dtype, f32, f64):
        cast = casts.get(name.split(".")[0], given)
        cast = f64 if given == f64 else cast
        inputs = form.inputs(GPU, given, n=1, requires_grad=True)  # one term: no order of sums
        with torch.autocast("cuda", dtype=dtype):
            result = form.ours(*inputs)
        expected = form.ours(*(x.to(cast) if x.is_floating_point() else x for x in inputs))
        assert result.dtype == cast, f"from {given}"
        assert_close(result, expected)
        grads = [torch.autograd.grad(y.sum(), inputs[0]) for y in (result, expected)]
        assert_close(*grads)


@pytest.mark.gpu
def test_autocast_takes_cross_to_the_widest_dtype():
    a, b = uniform((5, 3), f16), uniform((5, 3), f32)
    with torch.autocast("cuda", dtype=f16):
        results = fastpw.cross(a, b), -fastpw.cross(b, a)
    assert_close(results, (torch.linalg.cross(a.float(), b),) * 2)


@pytest.mark.gpu
def test_autocast_takes_mixed_matvec_operands():
    mat, vec, bias = uniform((5, 4), f32), uniform((4,), bf16), uniform((5,), f32)
    with torch.autocast("cuda", dtype=bf16):
        result = fastpw.matvec(mat, vec, bias=bias)
    assert_close(result, fastpw.matvec(mat.to(bf16), vec, bias=bias.to(bf16)), rtol=0, atol=0)


@each("op", ["pow", "remainder"])
def test_a_packet_does_not_take_a_tensor_for_a_scalar(op, device):
    """Matching a tensor of no dimensions to a Scalar overload would drop its gradient."""
    x = uniform((5,), f64, 3, 9, device).requires_grad_()
    y = uniform((), f64, 1, 2, device).requires_grad_()
    for args in [(x, y), (y, x)]:
        ours, stock = (getattr(space, op)(*args).sum() for space in (torch.ops.fastpw, torch))
        assert_close(torch.autograd.grad(ours, args), torch.autograd.grad(stock, args))
