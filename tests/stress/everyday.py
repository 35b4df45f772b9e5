"""Random cases of the sums, concatenations and small solves that the patch takes."""

import torch
from support import f32, f64

from .sums import check_sums


def short_sum(case):
    shape = case.shape(case.pick(2, 2, 3, 4))
    dim = case.random.randrange(len(shape))
    call = case.spell("sum", {"patched sum": lambda x: x.sum(dim)})
    check_sums(case, call, call, [case.whole(shape, case.sum_dtype())], f"over {dim}")


def concatenation(case):
    dtype, rows = case.sum_dtype(), case.shape(case.pick(1, 1, 2), case.budget // 16)
    call = case.spell("cat", {"patched cat": lambda *pieces: torch.cat(pieces, -1)})
    widths = [case.pick(1, 1, 2, 3, 4, 8) for _ in range(case.pick(2, 3, 9))]
    check_sums(case, call, call, [case.whole((*rows, width), dtype) for width in widths], "")


def small_solve(case):
    """A permutation's solutions are exact, and need every pivot."""
    dtype, side = case.pick(f32, f64), case.pick(1, 2, 3, 3, 4, 5, 6, 7, 8)
    batch = case.shape(case.pick(1, 1, 2), case.budget // side**2)
    right = case.whole((*batch, side, case.pick(1, 2, 3, 20)), dtype)
    order = torch.rand(*batch, side, device=right.device).argsort()
    matrices = case.place(torch.eye(side, device=right.device, dtype=dtype)[order], writable=True)
    call = case.spell("solve", {"patched solve": lambda b: torch.linalg.solve_ex(matrices, b)[0]})
    check_sums(case, call, lambda b: matrices.double().mT @ b, [right], f"side {side}")
