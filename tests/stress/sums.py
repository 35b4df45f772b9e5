"""The check of an op that sums products of its operands, which hold small whole numbers."""

import torch
from checks import assert_equal, assert_within, roundoff, sum_bound
from support import HALVES

from .bounds import assert_bounded, assert_whole_sum
from .case import widened

ATOMIC_ROUNDINGS = 32
# A product, a sum along an index, and autograd's sum over broadcast dimensions.
GRADIENT_ROUNDINGS = 3


def evaluate(reference, operands, wanted):
    wide = [widened(x) for x in operands]
    leaves = [wide[i].requires_grad_() for i in wanted]
    return reference(*wide), leaves


def check_sums(case, call, reference, operands, details, *, atomic=None, mean_of=None):
    """`atomic` is "result" or "gradient" if that may use half atomics.

    `mean_of` is the number of terms in all, if each sum is divided by a count.
    """
    dtype = operands[0].dtype
    # The gradient of a mean of more would be subnormal in float16.
    wanted = case.differentiated(operands) if (mean_of or 0) <= 2**14 else []
    if dtype not in HALVES or case.deterministic:
        atomic = None
    exact, leaves = evaluate(reference, operands, wanted)
    if wanted or atomic == "result":
        absolute = [x if x is None else abs(x) for x in operands]
        magnitude, absolute_leaves = evaluate(reference, absolute, wanted)

    result, grad, found = case.run(call, operands, exact.shape, dtype, wanted, details)
    if not (case.patched or case.in_place or case.takes_out):
        assert result.is_contiguous(), "not contiguous"
    values = exact.detach()
    if mean_of is not None:
        assert_within(result, values, sum_bound(values, values.abs(), 2, dtype), "the mean")
    elif atomic == "result":
        assert_whole_sum(result, values, magnitude.detach(), ATOMIC_ROUNDINGS, "against float64")
    else:
        assert_equal(result, values.to(dtype), "against float64")
    if not wanted:
        return

    expected = torch.autograd.grad(exact, leaves, grad.double())
    magnitudes = torch.autograd.grad(magnitude, absolute_leaves, grad.double().abs())
    roundings = ATOMIC_ROUNDINGS if atomic == "gradient" else GRADIENT_ROUNDINGS
    for i, actual, each, size in zip(wanted, found, expected, magnitudes, strict=True):
        if mean_of is None:
            assert_whole_sum(actual, each, size, roundings, f"gradient {i}")
        else:
            bound = sum_bound(each, size, mean_of, dtype) + roundings * roundoff(dtype) * size
            assert_bounded(actual, each, size, bound, f"gradient {i} of the mean")
