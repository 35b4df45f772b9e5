"""Random cases of stock's gathers and scatters with several indices, or one for each element."""

import math

import torch
from support import INTS

from .scatters import partly_negative
from .sums import check_sums


def several_indices(case):
    dtype = case.sum_dtype(INTS)
    shape = [max(n, 1) for n in case.shape(case.pick(2, 2, 3, 4), fill=False)]
    dims = sorted(case.random.sample(range(len(shape)), case.pick(1, 2, 2, len(shape))))
    row = math.prod(n for d, n in enumerate(shape) if d not in dims)
    entries = case.shape(case.pick(1, 1, 2), case.budget // row)
    indices = [None] * (dims[-1] + 1)
    for d in dims:
        sizes = case.broadcastable(entries)
        flat = case.index(math.prod(sizes), shape[d], exactly=True)
        indices[d] = case.place(partly_negative(flat, shape[d]).view(sizes))
    spellings = {
        "patched x[i, j]": lambda x: torch.ops.aten.index(x, indices),
        "patched index_put": lambda x, v: torch.ops.aten.index_put(x, indices, v, True),
        "patched index_put_": lambda x, v: torch.ops.aten.index_put_(x, indices, v, True),
    }
    call = case.spell("subscripts", spellings)
    operands = [case.whole(shape, dtype, case.in_place)]
    if "put" in case.spelling:
        sizes = torch.ops.aten.index(operands[0], indices).shape
        operands.append(case.whole(case.broadcastable(sizes), dtype))
    reference = spellings[case.spelling.rstrip("_")]
    check_sums(case, call, reference, operands, f"at {dims} by {entries}")


def by_element(case):
    dtype = case.sum_dtype(INTS)
    sizes = case.shape(case.pick(2, 2, 3))
    dim = case.random.randrange(len(sizes))
    shape = [max(case.spread(1, 2 * n), 1) if d == dim else n for d, n in enumerate(sizes)]
    varying = case.broadcastable(sizes, same_rank=True)
    flat = case.index(math.prod(varying), shape[dim], exactly=True)
    index = case.place(flat.long().view(varying)).expand(sizes)
    spellings = {
        "patched gather": lambda x: x.gather(dim, index),
        "patched scatter_add": lambda x, v: x.scatter_add(dim, index, v),
        "patched scatter_add_": lambda x, v: x.scatter_add_(dim, index, v),
    }
    call = case.spell("subscripts", spellings)
    operands = [case.whole(shape, dtype, case.in_place)]
    if "scatter" in case.spelling:
        operands.append(case.whole(sizes, dtype))
    reference = spellings[case.spelling.rstrip("_")]
    details = f"along {dim} by {index.shape} {index.stride()}"
    atomic = "result" if "scatter" in case.spelling else "gradient"
    check_sums(case, call, reference, operands, details, atomic=atomic)
