"""Random cases of matvec, addmv and matrix products."""

import math

import torch
from support import stock_matvec

import fastpw

from .scatters import partly_negative
from .sums import check_sums

ops = torch.ops.fastpw


def draw_sizes(case, batch_rank):
    """The batch, M and K."""
    if case.small:
        *batch, m, k = case.shape(batch_rank + 2)
        return tuple(batch), m, k
    tiny = (1, 2, 3, 4, 6, 8, 9, 16, 32)
    m, k = case.pick(
        (case.pick(*tiny), case.pick(*tiny)),
        (case.pick(*tiny), case.pick(*tiny)),
        (case.pick(8, 64, 100, 1024), 1),  # an outer product
        (case.pick(1, 3, 8), case.budget // 8),  # few long rows
        (case.budget // 32, case.pick(*tiny)),
        (case.spread(16, 1000), case.spread(16, 1000)),
        (8 * case.spread(2, 128), 8 * case.spread(2, 128)),
    )
    return case.shape(batch_rank, max(case.budget // (m * k), 1)), m, k


def product(mat, vec):
    return (mat * vec[..., None, :]).sum(-1)


def matvec(case):
    dtype = case.sum_dtype()
    batch, m, k = draw_sizes(case, case.pick(0, 1, 1, 1, 2, 3))
    batches = [case.broadcastable(batch), case.broadcastable(batch)]
    if not case.small and case.chance(0.25):
        # One matrix under many vectors, on both sides of the size at which that is a GEMM.
        m, k, batches = case.spread(160, 320), case.spread(96, 256), [(), (case.spread(160, 320),)]
    index = None

    def named(fn):
        return lambda mat, vec, bias: fn(mat, vec, bias=bias, index=index)

    spellings = {
        "ops": named(ops.matvec),
        "wrapper": named(fastpw.matvec),
        "ops index=": named(ops.matvec),
        "wrapper index=": named(fastpw.matvec),
        "patched A @ v": stock_matvec,
        "patched v @ A": lambda mat, vec, _: (vec[..., None, :] @ mat.mT)[..., 0, :],
        "patched einsum": lambda mat, vec, _: torch.einsum("...mk,...k->...m", mat, vec),
    }
    call = case.spell("matvec", spellings)
    bias = None
    if not case.patched and case.chance(0.4):
        bias = case.whole(case.broadcastable((*torch.broadcast_shapes(*batches), m)), dtype)
    if case.spelling.endswith("index="):
        rows = case.spread(1, case.budget // max(m * k, 1))
        flat = case.index(math.prod(batches[0]), rows, exactly=True)
        index = case.place(partly_negative(flat, rows).view(batches[0]))
        batches[0] = (rows,)
    mat, vec = case.whole((*batches[0], m, k), dtype), case.whole((*batches[1], k), dtype)

    def reference(mat, vec, bias):
        if index is not None:
            mat = mat.index_select(0, index.flatten() % len(mat)).view(*index.shape, m, k)
        return product(mat, vec) if bias is None else product(mat, vec) + bias

    details = "" if index is None else f"index={index.dtype} {index.shape} {index.stride()}"
    check_sums(case, call, reference, [mat, vec, bias], details)


def scaled(fn):
    return lambda x, a, b, beta, alpha, **keywords: fn(x, a, b, beta=beta, alpha=alpha, **keywords)


def check_added(case, call, reference, shape, factors):
    dtype = case.sum_dtype()
    own = shape if case.in_place else case.broadcastable(shape)
    tensors = [case.whole(own, dtype, case.in_place), *(case.whole(s, dtype) for s in factors)]
    scales = [case.pick(1, 1, 0, 2, -1), case.pick(1, 1, 1, 0, 2, -1)]
    check_sums(case, call, reference, tensors + scales, "")


def addmv(case):
    _, m, k = draw_sizes(case, 0)
    spellings = {
        "ops": ops.addmv,
        "ops out=": ops.addmv,
        "ops addmv_": ops.addmv_,
        "wrapper": fastpw.addmv,
        "wrapper out=": fastpw.addmv,
        "patched addmv": torch.addmv,
        "patched out=": torch.addmv,
        "patched addmv_": torch.Tensor.addmv_,
    }
    fn = case.spell("addmv", spellings)
    if case.patched or not case.on_gpu:
        k = max(k, 1)  # with no columns, ATen does not broadcast `self`

    def reference(x, mat, vec, beta, alpha):
        return beta * x + alpha * product(mat, vec)

    check_added(case, scaled(fn), reference, (m,), [(m, k), (k,)])


def matrix_product(case):
    """With one short side."""
    batch, first, second = draw_sizes(case, 1)
    short = case.pick(1, 1, 1, 2, 3, 3, 4, 6, 8)
    m, k, n = case.pick((first, second, short), (short, second, first), (first, short, second))
    batch = tuple(max(size // short, min(size, 1)) for size in batch)
    spellings = {
        "ops matmul": ops.matmul,
        "patched matmul": torch.matmul,
        "patched bmm": torch.bmm,
        "patched bmm out=": torch.bmm,
        "patched mm": torch.mm,
        "patched mm out=": torch.mm,
        "patched mv": torch.mv,
        "patched mv out=": torch.mv,
        "patched baddbmm": torch.baddbmm,
        "patched baddbmm out=": torch.baddbmm,
        "patched baddbmm_": torch.Tensor.baddbmm_,
    }
    fn = case.spell("product", spellings)

    def reference(a, b):
        return product(a, b) if b.dim() == 1 else (a[..., None] * b[..., None, :, :]).sum(-2)

    def added(x, a, b, beta, alpha):
        return beta * x + alpha * reference(a, b)

    factors = [(*batch, m, k), (*batch, k, n)]
    if "baddbmm" in case.spelling:
        return check_added(case, scaled(fn), added, (*batch, m, n), factors)
    if "matmul" in case.spelling:
        factors = [(*case.broadcastable(batch), *shape[1:]) for shape in factors]
    elif fn is not torch.bmm:
        factors = [(m, k), (k, n)] if fn is torch.mm else [(first, second), (second,)]
    dtype = case.sum_dtype()
    check_sums(case, fn, reference, [case.whole(shape, dtype) for shape in factors], "")
