"""Sizes past 2^31 for the fused ops, the row gather and the patch. test_large.py has the rest."""

import torch
from checks import assert_equal, assert_within, run, sum_bound
from support import bf16, i8, i32, make_index, whole
from torch.nn.functional import normalize

import fastpw

WIDTH = 128
ROWS = 2**24 + 2**16  # times WIDTH, a little over 2^31


def slices(length):
    step = length // 32 + 1
    return [slice(start, start + step) for start in range(0, length, step)]


def index_sum_from_a_large_source():
    source, rows = whole((ROWS, WIDTH), bf16), ROWS // 16
    order = make_index("unique", rows, rows)
    result, note = run("index_sum", fastpw.index_sum, source, 0, order.int().repeat(16), rows)
    assert_equal(result[order], sum(source.view(16, rows, WIDTH)), note)

    # Few entries, gathered from the far end by an int32 index.
    gather, weight = ROWS - 1 - make_index("random", rows, 2**17, i32), whole((rows, 1), bf16)
    terms = {"gather": gather, "weight": weight}
    result, note = run("index_sum", fastpw.index_sum, source, 0, order, rows, **terms)
    assert_equal(result[order], source[gather] * weight, note)


def index_sum_into_a_large_output():
    index = ROWS - 1 - make_index("unique", 100_000, 2**17, i32)
    source = whole((len(index), WIDTH), bf16, 1, 4)
    for mean in (False, True):
        # Memory that is fresh from the driver holds zeros already.
        source.new_full((ROWS, WIDTH), torch.nan)
        result, note = run("index_sum", fastpw.index_sum, source, 0, index, ROWS, mean=mean)
        assert_equal(result[index], source, note)
        result[index] = 0
        assert not result.any(), note
        del result


def unit_cross():
    count = ROWS * WIDTH // 3
    a, b = whole((count, 3), bf16), whole((1, 3), bf16, 1, 4)
    for vectors in (a, a.view(3, count).T):
        result, note = run("unit_cross", fastpw.unit_cross, vectors, b)
        for part in slices(count):
            exact = normalize(torch.linalg.cross(vectors[part].double(), b.double()), dim=-1)
            assert_within(result[part], exact, sum_bound(exact, exact.abs(), 4, bf16), note)


def check_patched(op, fn, sliced, *rest):
    """`fn` maps each row of `sliced` to a row of its result."""
    with fastpw.patch():
        result, note = run(op, fn, sliced, *rest)
    for part in slices(len(sliced)):
        assert_equal(result[part], fn(sliced[part], *rest), note)


def row_gather():
    table, index = whole((ROWS, WIDTH), i8, -100, 100), make_index("random", ROWS, ROWS, i32)
    check_patched("index_select", lambda i: table.index_select(0, i), index)
    check_patched("index_select", lambda i: table[i], index[:100_000].long() - ROWS)
    # Only the output is large.
    few = table[:1000]
    check_patched(
        "index_select", lambda i: few.gather(0, i[:, None].expand(-1, WIDTH)), index.long() % 1000
    )


def patched_spellings():
    x = whole((ROWS, WIDTH), bf16)
    check_patched("pow", lambda x: x**2, x)
    check_patched("remainder", lambda x: x % 3, x)
    vectors = x.view(-1)[: x.numel() // 3 * 3].view(-1, 3)
    check_patched("cross", torch.linalg.cross, vectors, whole((1, 3), bf16, 1, 4))
    check_patched("matvec", torch.mv, x, whole((WIDTH,), bf16, -1, 1))
    check_patched("matvec", torch.matmul, x.view(-1, 16, 8), whole((8, 1), bf16))

    rows = ROWS // 16
    order = make_index("unique", rows, rows)
    index, expected = order.repeat(16), sum(x.view(16, rows, WIDTH))
    for add in (
        lambda out: out.scatter_add_(0, index[:, None].expand_as(x), x),
        lambda out: out.index_put_((index - rows,), x, accumulate=True),
    ):
        with fastpw.patch():
            result, note = run("index_add", add, torch.zeros_like(expected))
        assert_equal(result[order], expected, note)


def main(options):
    assert options.device == "cuda", "needs a GPU"
    for check in (
        index_sum_from_a_large_source,
        index_sum_into_a_large_output,
        unit_cross,
        row_gather,
        patched_spellings,
    ):
        check()
        torch.cuda.empty_cache()
        print(f"{check.__name__}: right")
