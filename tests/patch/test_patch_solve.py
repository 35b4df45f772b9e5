"""Determinants, inverses and solves of small matrices under the patch."""

import pytest
import torch
from bad_inputs import error_of
from checks import assert_equal, assert_same_layout, traced
from hypothesis import given
from hypothesis import strategies as st
from spellings import launched, patched
from support import GPU, draw_layout, each, f32, f64, inf, nan, tensor, uniform, whole
from torch import linalg
from torch.testing import assert_close

import fastpw

pytestmark = pytest.mark.gpu

SIDES = range(1, 9)
OF_MATRICES = {
    "det": linalg.det,
    "slogdet": lambda a: torch.stack(linalg.slogdet(a)),
    "inv": linalg.inv,
    "lu": lambda a: linalg.lu_factor(a)[0],
    "solve": lambda a: linalg.solve(a, a.detach().sum(-1) + 1),
}


def invertible(shape, dtype):
    """Each needs its own pivots."""
    matrices = uniform(shape, dtype, -0.1, 0.1) + torch.eye(shape[-1], device=GPU)
    return matrices.take_along_dim(uniform(shape[:-1], f32).argsort()[..., None], -2)


def both(fn, *args):
    """Ours and stock's."""
    with patched():
        ours, kernels = traced(fn, *args)
    assert "solve" in launched(kernels), fastpw.stats()
    return ours, fn(*args)


@each("name", list(OF_MATRICES))
@given(data=st.data())
def test_any_side_and_layout(name, data):
    side, dtype = data.draw(st.sampled_from(SIDES)), data.draw(st.sampled_from([f32, f64]))
    batch = data.draw(st.sampled_from([(), (1,), (33,), (700,), (3, 50)]))
    ours, stock = both(
        OF_MATRICES[name], draw_layout(data, invertible((*batch, side, side), dtype), True)
    )
    assert_same_layout(ours, stock)
    assert_close(ours, stock)


@given(data=st.data())
def test_any_right_hand_side(data):
    side, columns = data.draw(st.sampled_from(SIDES)), data.draw(st.sampled_from([1, 2, 5, 70]))
    batches = data.draw(st.sampled_from([((), ()), ((90,), (90,)), ((), (90,)), ((9, 1), (11,))]))
    left, wants_gradient = data.draw(st.booleans()), data.draw(st.booleans())
    a = invertible((*batches[0], side, side), f64).requires_grad_(wants_gradient)
    b = uniform((*batches[1], *((side, columns) if left else (columns, side))), f64)

    def solve(a, b):
        x = linalg.solve(a, b, left=left)
        return (x, *(torch.autograd.grad(x.square().sum(), a) if wants_gradient else ()))

    ours, stock = both(solve, a, draw_layout(data, b))
    assert_same_layout(ours[0], stock[0])
    assert_close(ours, stock)


@each("name", ["det", "slogdet", "inv", "solve"])
@each("side", [1, 2, 3, 4, 6])
def test_gradients(name, side):
    fn, a = OF_MATRICES[name], invertible((3, side, side), f64).requires_grad_()
    if name == "solve":
        right = uniform((3, side), f64)
        fn = lambda a: linalg.solve(a, right)  # noqa: E731
    for given_matrices in (a, a.mT):
        assert_close(*both(lambda x: torch.autograd.grad(fn(x).sum(), a), given_matrices))
    with patched():
        assert torch.autograd.gradcheck(fn, a, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(fn, a, fast_mode=True)


@each("create_graph", [False, True])
def test_the_gradient_of_a_determinant_of_0_is_stocks(create_graph):
    a = tensor([[[1, 2, 3], [2, 4, 6], [1, 0, 1]]] * 20, f64).requires_grad_()
    gradient = lambda a: torch.autograd.grad(linalg.det(a).sum(), a, create_graph=create_graph)  # noqa: E731
    assert_close(*both(gradient, a))


@each("side", [2, 3, 4, 8])
@each("dtype", [f32, f64])
def test_the_same_matrices_are_singular(side, dtype):
    a = whole((2000, side, side), dtype)
    a[::2, -1] = 3 * a[::2, 0]
    assert_equal(*both(lambda a: linalg.inv_ex(a).info, a))
    assert_equal(*both(lambda a: linalg.solve_ex(a, a[..., 0]).info, a))
    assert_equal(*both(lambda a: linalg.det(a) == 0, a))
    assert_equal(*both(lambda a: linalg.slogdet(a).sign, a))


@each("shape", [(3, 3), (50, 3, 3), (5, 10, 3, 3)])
@each(
    "call",
    {
        "inv": linalg.inv,
        "inv_ex": lambda a: linalg.inv_ex(a, check_errors=True),
        "solve": lambda a: linalg.solve(a, a),
        "solve_ex": lambda a: linalg.solve_ex(a, a, check_errors=True),
        "with a gradient": lambda a: linalg.solve(a.detach().requires_grad_(), a),
    },
)
def test_a_singular_matrix_raises_as_in_stock(shape, call):
    a = invertible(shape, f32)
    a.view(-1, 3, 3)[-17 % a[..., 0, 0].numel(), :, 1] = 0
    stock = error_of(call, a)
    with patched():
        assert error_of(call, a) == stock
    assert "singular" in str(stock)


@each("dtype", [f32, f64])
def test_ill_conditioned_matrices_are_as_accurate_as_stocks(dtype):
    turns = linalg.qr(uniform((2, 3000, 4, 4), f64)).Q
    sizes = torch.logspace(0, -5 if dtype == f32 else -13, 4, device=GPU, dtype=f64)
    a = ((turns[0] * sizes) @ turns[1]).to(dtype)
    b = uniform((3000, 4, 1), dtype)
    residuals = [
        ((a.double() @ x.double() - b).norm(dim=1) / x.norm(dim=1)).mean()
        for x in both(linalg.solve, a, b)
    ]
    assert residuals[0] <= 1.2 * residuals[1]


def test_values_that_are_not_finite_stay_in_their_own_matrix():
    a = invertible((64, 3, 3), f32)
    clean = both(lambda a: linalg.inv_ex(a).inverse, a)[0]
    a[5, 1, 1], a[40, 0, 2] = nan, inf
    ours, stock = both(lambda a: linalg.inv_ex(a).inverse, a)
    kept = a.isfinite().all(-1).all(-1)
    assert_equal(ours[kept], clean[kept])
    assert ours[5].isnan().any()
    assert stock[5].isnan().any()


def test_vmap_reaches_the_lu_kernel():
    assert_close(*both(torch.vmap(linalg.det), invertible((100, 3, 3), f32)))


@each(
    "a",
    {
        "large": lambda: invertible((4, 9, 9), f32),
        "complex": lambda: invertible((4, 3, 3), f32).cfloat(),
    },
)
def test_left_to_stock(a):
    matrices = a()
    with patched():
        result, kernels = traced(linalg.inv, matrices)
    assert "solve" not in launched(kernels)
    assert fastpw.stats()["aten::linalg_inv_ex"].left
    assert_equal(result, linalg.inv(matrices))
