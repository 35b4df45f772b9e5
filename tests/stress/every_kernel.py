"""A short list of calls that reaches every kernel, for a sanitizer to watch.

Inputs are made on the host, which keeps ATen's kernels out of the way, and each one ends its
allocation.
"""

import itertools
import math
import sys
from collections import Counter

import torch
from checks import describe, traced
from support import GPU, bf16, deterministic, f16, f32, f64, i8, i32, i64, multiprocessors, whole

import fastpw

from .coverage import report_kernels


def at_the_end(values, offset=0):
    flat = torch.cat([values.new_zeros(offset), values.flatten()])
    return flat.to(GPU)[offset:].view(values.shape)


def data(dtype, *shape, offset=0):
    return at_the_end(whole(shape, dtype, 1, 3, "cpu"), offset)


def index_of(entries, rows, kind, dtype=i64):
    index = torch.randint(rows, (entries,), dtype=dtype)
    if kind == "hot":
        index[::2] = rows - 1
    return at_the_end(index.sort().values if kind == "sorted" else index, offset=1)


def backward(fn):
    def gradients(*inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        result = fn(*leaves)
        return torch.autograd.grad(result, leaves, data(result.dtype, *result.shape))

    return gradients


def pointwise_calls():
    for dtype, rows, columns in [(bf16, 3, 40), (f16, 187, 264), (f32, 221, 223), (i8, 304, 160)]:
        x, odd = data(dtype, rows, columns), data(dtype, rows, columns, offset=1)
        for op in (fastpw.pow, fastpw.remainder):
            yield op, data(dtype, rows * columns + 1), 3
            yield op, x, data(dtype, columns)
            yield op, odd, x
            yield op, x, data(dtype, columns, rows, offset=1).T
            yield op, data(dtype, rows, 3 * columns)[:, 2::3], odd
            yield op, odd, data(f64, rows, 1)
            yield op, x, data(f32, rows, columns)
            if dtype.is_floating_point:
                yield backward(op), x, odd
        yield torch.ops.fastpw.pow_, odd, 2
    for dtype, count in [(f64, 5), (bf16, 5001), (f32, 8192)]:
        packed, odd = data(dtype, count, 3), data(dtype, count, 3, offset=1)
        for op in (fastpw.cross, fastpw.unit_cross):
            yield op, packed, data(dtype, count, 3)
            yield op, data(dtype, 3, count).T, odd
            yield op, data(dtype, 3, count), data(dtype, 3, count), 0
            yield backward(op), packed, odd


def in_order(*args):
    with deterministic():
        return fastpw.index_add_(*args)


def planned_sum(source, index, rows):
    return fastpw.index_sum(source, 0, fastpw.IndexPlan(index, rows), rows, mean=True)


def select(*args):
    with fastpw.patch():
        return torch.index_select(*args)


def scatter_calls():
    for dtype, entries, rows, width, offset, kind in [
        (f32, 7, 5, 3, 1, "random"),
        (f16, 33, 9, 7, 1, "hot"),
        (i8, 500, 11, 3, 1, "hot"),
        (f64, 3000, 40, 5, 0, "sorted"),
        (bf16, 5000, 300, 64, 0, "hot"),  # several ranges of the merging kernel
        (f16, 1100, 9000, 3, 0, "hot"),  # whose atomics are on single halves
        (bf16, 17_000, 300, 16, 0, "hot"),  # and of the local one
        (f16, 5000, 70_000, 2, 0, "random"),  # mostly empty rows, and a sort of several passes
        (f16, 5000, 301, 33, 0, "hot"),  # half atomics would reach past the end
        (f32, 1500, 100, 260, 0, "hot"),  # several slabs
        (bf16, 600, 50, 131, 1, "random"),
        (f16, 70_000, 1000, 3, 1, "hot"),  # half atomics into float32 scratch
        (f32, 140_000, 50, 1, 0, "random"),  # a table in shared memory that holds every row
        (f32, 270_000, 100_000, 4, 0, "hot"),  # and one that does not
    ]:
        index = index_of(entries, rows, kind, i32 if offset else i64)
        source = data(dtype, entries, width, offset=offset)
        target = data(dtype, rows, width, offset=offset)
        yield fastpw.index_add_, target, 0, index, source
        yield select, target, 0, index
        if entries > 100_000:
            continue
        yield in_order, target, 0, index, source
        if entries > 10_000 or not dtype.is_floating_point:
            continue
        yield planned_sum, source, index, rows
        columns = data(dtype, width, rows, offset=offset)
        yield fastpw.index_add_, columns, 1, index, data(dtype, width, entries, offset=offset)
        yield select, columns, 1, index

        def messages(x, weight, index=index, rows=rows):
            gather = index_of(len(index), rows, "random")
            return fastpw.index_sum(x, 0, index, rows, gather=gather, weight=weight)

        yield backward(messages), target, data(dtype, entries, 1, offset=offset)
    for dtype, batch, width in [(f16, 301, 1), (f32, 200, 3)]:  # blocks that own their columns
        target, source = data(dtype, batch, 45, width), data(dtype, batch, 700, width)
        yield fastpw.index_add_, target, 1, index_of(700, 45, "hot"), source
    yield select, data(f32, 100, 1401, 3, offset=1), 1, index_of(1501, 1401, "random")
    # A gather in sorted order.
    yield select, data(f32, 4000, 4096), 0, index_of(12_000, 4000, "random")
    # More entries than the sort's blocks hold at once.
    yield (lambda index: fastpw.IndexPlan(index, 200)._entries), index_of(2_500_000, 200, "random")


def matvec_calls():
    for dtype, batch, m, k, offset in [
        (f32, (), 3, 5, 1),
        (f32, (3001,), 3, 3, 1),
        (bf16, (2000,), 4, 4, 0),
        (f16, (300,), 9, 31, 1),
        (f64, (50,), 16, 16, 0),
        (bf16, (), 264, 512, 0),
        (f32, (3,), 67, 301, 1),
        (f16, (), 70, 301, 1),
        (f32, (), 900, 7, 0),
        (f32, (), 4, 50_000, 0),  # several blocks share a sum
        (f16, (), 8, 30_001, 1),
        (bf16, (100,), 64, 1, 0),
        (f32, (700,), 1, 64, 0),
    ]:
        mat, vec = data(dtype, *batch, m, k, offset=offset), data(dtype, *batch, k, offset=offset)
        yield fastpw.matvec, mat, vec
        yield fastpw.matvec, data(dtype, *batch, k, m, offset=offset).mT, vec
        yield backward(fastpw.matvec), mat, data(dtype, k, offset=offset)
        if not batch:
            yield torch.ops.fastpw.addmv_, data(dtype, m, offset=offset), mat, vec
            continue
        index = index_of(math.prod(batch), batch[0], "hot")
        yield backward(lambda a, v, index=index: fastpw.matvec(a, v, index=index)), mat, vec
    yield fastpw.matvec, data(f32, 256, 128), data(f32, 256, 128)


def main():
    torch.manual_seed(0)
    launches, calls = Counter(), 0
    groups = [(scatter_calls, None), *itertools.product([pointwise_calls, matvec_calls], [None, 1])]
    for group, gpu_size in groups:
        for fn, *args in group():
            print(f"call {getattr(fn, '__name__', fn)}{describe(args)}")
            with multiprocessors(gpu_size):
                result, kernels = traced(fn, *args)
            launches.update(kernels)
            calls += 1
            # The copy shows initcheck any element that was never written.
            for each in result if isinstance(result, tuple) else [result]:
                assert not each.cpu().isnan().any(), "NaN, so a stray read or a missing write"
    if missing := report_kernels(launches):
        sys.exit(f"not reached: {', '.join(missing)}")
    print(f"{calls} calls reached every kernel.")


if __name__ == "__main__":
    main()
