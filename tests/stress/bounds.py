"""Error bounds for results that are rounded more than once."""

import checks
import torch
from checks import roundoff, sum_bound


def assert_bounded(actual, exact, magnitude, bound, note):
    """`assert_within`, for sums that may overflow on the way if their `magnitude` does."""
    assert actual.shape == exact.shape, f"got {checks.describe(actual)}, not {exact.shape}: {note}"
    close = (actual.double() - exact).abs() <= bound
    overflowed = ~actual.isfinite() & (magnitude + bound > torch.finfo(actual.dtype).max)
    checks.assert_none_wrong(~(close | overflowed), actual, exact, "within the error bound", note)


def assert_whole_sum(actual, exact, magnitude, roundings, note):
    """A sum of whole numbers is exact, in any order, while the dtype holds every partial sum."""
    unit = roundoff(actual.dtype)
    bound = magnitude * (magnitude > 1 / unit) * ((1 + unit) ** roundings - 1)
    assert_bounded(actual, exact, magnitude, bound, note)


def assert_sum_of_terms(actual, terms, errors, note):
    """The gradient of a broadcast operand sums `terms`, each of which may be off by its error."""
    exact, error, magnitude = (x.sum_to_size(actual.shape) for x in (terms, errors, terms.abs()))
    count = terms.numel() // max(actual.numel(), 1)
    if count > 1:
        error = error + sum_bound(exact.abs() + error, magnitude + error, count, actual.dtype)
    assert_bounded(actual, exact, magnitude, error, note)
