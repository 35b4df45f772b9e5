"""Random cases of pow, remainder, cross and unit_cross."""

import math
import operator

import torch
from checks import (
    POW_STEPS,
    assert_equal,
    assert_same_layout,
    assert_steps,
    roundoff,
    steps_from_stock,
    sum_bound,
)
from support import DTYPES, FLOATS, NUMBERS, f32, f64, pointwise_operands, random_bits, u8
from torch.nn.functional import normalize

import fastpw

from .bounds import assert_sum_of_terms
from .case import widened

ops = torch.ops.fastpw

# Integers first. pow's are exact in every dtype, and remainder's are not.
SCALARS = {
    ("pow", 0): ([1, 2, 3, 10], [0.5, 2.5]),
    ("pow", 1): ([0, 1, 2, 3, 4, 7], [0.5, -0.5, -1.0, -2.0, -3.0, 1.5, 1.703125]),
    ("remainder", 0): ([0, 5, 100], [-7.0, 1.7, 99.5]),
    ("remainder", 1): ([1, 2, 7, 64, -1, -3], [1.0, 0.25, 1.7, -math.pi]),
}
# The roundings in a gradient of pow: `e - 1` (5, as the power amplifies it), the power (8),
# the logarithm (2), three products and the result.
POW_GRADIENT_ROUNDINGS = 19


def binary_spellings(op, first_is_tensor):
    spellings = {
        "ops": getattr(ops, op),
        "ops out=": getattr(ops, op),
        "wrapper": getattr(fastpw, op),
        "wrapper out=": getattr(fastpw, op),
        "patched function": getattr(torch, op),
    }
    if first_is_tensor:
        spellings[f"ops {op}_"] = getattr(ops, f"{op}_")
        spellings["patched out="] = getattr(torch, op)
        spellings["patched operator"] = operator.pow if op == "pow" else operator.mod
        spellings[f"patched {op}_"] = getattr(torch.Tensor, f"{op}_")
    return spellings


def draw_number(case, op, side, dtype):
    """A Python number, or a 0-dim tensor on the CPU, to go with a tensor of `dtype`."""
    integers, reals = SCALARS[op, side]
    as_tensor = case.chance(0.2)
    promotes = not case.in_place and not as_tensor and case.chance(0.2)
    choices = integers + reals if dtype.is_floating_point or promotes else integers
    number = case.pick(*(n for n in choices if n >= 0 or dtype != u8))
    return torch.tensor(number, dtype=dtype) if as_tensor else number


def terms_of_gradients(reference, wide, wanted, grad):
    """The gradients before they are summed over broadcast dimensions."""
    wide = [
        x.expand(grad.shape).clone().requires_grad_() if i in wanted else x
        for i, x in enumerate(wide)
    ]
    return torch.autograd.grad(reference(*wide), [wide[i] for i in wanted], grad.double())


def binary(case, op):
    number_side = case.pick(None, None, None, None, 1, 1, 0)
    call = case.spell(op, binary_spellings(op, number_side != 0))
    shape = case.shape(case.pick(0, 1, 1, 2, 2, 2, 3, 3, 4))
    shapes = [shape if case.in_place else case.broadcastable(shape), case.broadcastable(shape)]
    dtypes = [case.pick(*NUMBERS, *FLOATS)] * 2
    if number_side is None and not case.in_place and case.chance(0.2):
        dtypes[case.pick(0, 1)] = case.pick(*DTYPES)
    values = list(pointwise_operands(op, shapes, dtypes))

    uniform = dtypes[0] == dtypes[1]
    wanted = [i for i in case.differentiated(values) if uniform and i != number_side]
    if op == "remainder" and wanted:
        # Stock has no derivative for a number on the left, and only whole quotients are exact.
        wanted = [] if number_side == 0 else wanted
        values = [x.round() for x in values]
    # ATen's vectorised CPU kernels disagree with its scalar ones on extreme values.
    if not wanted and uniform and number_side is None and case.on_gpu and case.chance(0.25):
        values[0] = random_bits(math.prod(shapes[0]) + 1, dtypes[0])[1:].view(shapes[0])
    operands = [
        draw_number(case, op, i, dtypes[0])
        if i == number_side
        else case.place(x, writable=case.in_place and i == 0)
        for i, x in enumerate(values)
    ]

    if case.patched and number_side == 0 and torch.is_tensor(operands[0]):
        wanted = []  # stock's own gradient mixes the devices, and raises

    reference = getattr(torch, op)
    stock = reference(*operands)
    dtype = stock.dtype
    wide = [widened(torch.as_tensor(x, dtype=dtype)) for x in operands]
    if number_side is not None:
        wide[number_side] = wide[number_side].item()
    result, grad, found = case.run(call, operands, stock.shape, dtype, wanted)

    if not case.in_place and not case.takes_out:
        assert_same_layout(result, stock)
    assert_steps(result, stock, steps_from_stock(op, dtype), "against stock")
    if dtype.is_floating_point:
        steps = POW_STEPS[f32] if op == "pow" and dtype == f32 else steps_from_stock(op, dtype)
        assert_steps(result, reference(*wide).to(dtype), steps, "against float64")
    if not wanted:
        return
    all_terms = terms_of_gradients(reference, wide, wanted, grad)
    roundings = (POW_GRADIENT_ROUNDINGS if op == "pow" else 1) * (2 if dtype == f64 else 1)
    for i, actual, terms in zip(wanted, found, all_terms, strict=True):
        errors = (terms.abs() + torch.finfo(dtype).smallest_normal) * (roundings * roundoff(dtype))
        assert_sum_of_terms(actual, terms, errors, f"gradient {i}")


def pow(case):
    binary(case, "pow")


def remainder(case):
    binary(case, "remainder")


def draw_vectors(case, dtype):
    batch = case.shape(case.pick(0, 1, 1, 1, 2, 2, 3), case.budget // 3)
    dim = case.pick(len(batch), case.random.randint(0, len(batch)))
    batches = [case.broadcastable(batch, same_rank=True) for _ in range(2)]
    operands = [case.whole((*s[:dim], 3, *s[dim:]), dtype) for s in batches]
    return operands, case.pick(dim, dim - len(batch) - 1)


def cross(case):
    dtype = case.sum_dtype(NUMBERS)
    operands, dim = draw_vectors(case, dtype)
    spellings = {
        "ops": ops.cross,
        "ops out=": ops.cross,
        "wrapper": fastpw.cross,
        "wrapper out=": fastpw.cross,
        "patched linalg.cross": torch.linalg.cross,
        "patched out=": torch.linalg.cross,
        "patched cross": torch.cross,
    }
    fn = case.spell("cross", spellings)
    wanted = case.differentiated(operands)
    wide = [widened(x).requires_grad_(i in wanted) for i, x in enumerate(operands)]
    exact = torch.linalg.cross(*wide, dim=dim)

    def call(a, b, **keywords):
        return fn(a, b, dim=dim, **keywords)

    result, grad, found = case.run(call, operands, exact.shape, dtype, wanted, f"dim={dim}")
    assert case.takes_out or result.is_contiguous(), "not contiguous"
    assert_equal(result, exact.detach().to(dtype), "against float64")
    if wanted:
        expected = torch.autograd.grad(exact, [wide[i] for i in wanted], grad.double())
        for i, actual, each in zip(wanted, found, expected, strict=True):
            assert_equal(actual, each.to(dtype), f"gradient {i}")


def unit_cross(case):
    dtype = case.sum_dtype()
    operands, dim = draw_vectors(case, dtype)
    fn = case.spell("unit_cross", {"ops": ops.unit_cross, "wrapper": fastpw.unit_cross})
    wanted = case.differentiated(operands)
    # No length equals these. The default would make the gradient of parallel vectors overflow.
    eps = case.pick(0.5, 7.5) if wanted else case.pick(1e-12, 7.5)

    def reference(a, b):
        return normalize(torch.linalg.cross(a, b, dim=dim), dim=dim, eps=eps)

    wide = [widened(x) for x in operands]
    exact = reference(*wide)
    result, grad, found = case.run(
        lambda a, b: fn(a, b, dim, eps), operands, exact.shape, dtype, wanted, f"{dim=} {eps=}"
    )
    assert result.is_contiguous(), "not contiguous"
    # The three squares, their root, its reciprocal and the product.
    assert_sum_of_terms(result, exact, sum_bound(exact, exact.abs(), 4, dtype), "against float64")
    if not wanted:
        return
    length = torch.linalg.cross(*wide, dim=dim).norm(dim=dim, keepdim=True).clamp_min(eps)
    all_terms = terms_of_gradients(reference, wide, wanted, grad)
    for i, actual, terms in zip(wanted, found, all_terms, strict=True):
        # Each term is a component of the gradient times one of the other input, by the length.
        norms = [x.double().abs().sum(dim, keepdim=True) for x in (grad, wide[1 - i])]
        errors = sum_bound(terms, norms[0] * norms[1] / length, 16, dtype)
        assert_sum_of_terms(actual, terms, errors, f"gradient {i}")
