"""PyTorch's own samples and error inputs give the same outcome with and without the patch."""

from collections import defaultdict

import pytest
import torch
from bad_inputs import error_of
from checks import assert_same_layout, assert_steps, steps_from_stock
from spellings import assert_as_stock, patched, taken
from support import GPU, bf16, each, f32, f64, i64
from torch.testing import assert_close

from bench.ops import reduce, short
from fastpw._tuning import tuned

pytestmark = pytest.mark.gpu

ANY_SIZE = reduce.ANY_SIZE | short.ANY_SIZE
REDUCTIONS = ["index_reduce", "scatter_reduce", "_segment_reduce"]
EMBEDDING, LINEAR = "nn.functional.embedding", "nn.functional.linear"

# Few groups, since each may be the first in its process to import the samples, which is slow.
GROUPS = {
    "pointwise": {
        "pow": ["pow", "__rpow__"],
        "remainder": ["remainder", "__rmod__"],
        "cross": ["cross", "linalg.cross"],
    },
    "indexing": {
        "index_add": ["index_add", "scatter_add", "index_put", "put"],
        "index_select": ["index_select", "gather", "take_along_dim", "__getitem__", EMBEDDING],
    },
    "reductions": {"index_add": REDUCTIONS},
    "products": {
        "matvec": [
            "mv",
            "addmv",
            "mm",
            "addmm",
            "bmm",
            "baddbmm",
            "matmul",
            "__rmatmul__",
            LINEAR,
            "einsum",
        ]
    },
    "everyday": {
        "arithmetic": ["mul", "add", "sub", "rsub"],
        "sum": ["sum"],
        "cat": ["cat", "stack"],
        "copy": ["contiguous"],
    },
}


@pytest.fixture(scope="module")
def op_db():
    pytest.importorskip("expecttest")
    # The import forbids setting torch.backends flags, which other tests do. This undoes that.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    variants = defaultdict(list)
    for op in op_db:
        variants[op.name].append(op)
    # Importing PyG replaces this function with one that refuses scalars.
    variants["index_select"][0].op = torch._C._VariableFunctions.index_select
    return dict(variants)


def exact(value):
    """Whole numbers and scales in quarters, so that a sum does not depend on its order."""
    if isinstance(value, list):
        return list(map(exact, value))
    if torch.is_tensor(value) and value.is_floating_point():
        return value.detach().round_()
    return round(value * 4) / 4 if isinstance(value, float) else value


def for_a_reduction(sample):
    """Small factors make a product exact in any order."""
    for value in (sample.input, *sample.args):
        if torch.is_tensor(value) and value.is_floating_point():
            value.clamp_(-2, 2)
    # In stock, an excluded base that ties with a maximum takes a share of its gradient.
    if sample.input.is_floating_point() and not sample.kwargs.get("include_self", True):
        sample.input += 0.5


def outcomes(op, sample, dtype):
    """The results of each variant of the op, and in float32 the gradients."""
    first, args, kwargs = sample.input, sample.args, sample.kwargs
    result = op(first, *args, **kwargs)
    found = {"function": result}
    if op.inplace_variant and not sample.broadcasts_input:
        found["in place"] = op.inplace_variant(first.clone(), *args, **kwargs)
    if op.supports_out:
        found["out"] = op(first, *args, **kwargs, out=torch.full_like(result, 99))
        found["resized out"] = op(first, *args, **kwargs, out=result.new_empty(0))
    if dtype == f32 and torch.is_tensor(first):
        inputs = [
            x.detach().requires_grad_() if torch.is_tensor(x) and x.is_floating_point() else x
            for x in (first, *args)
        ]
        leaves = [x for x in inputs if torch.is_tensor(x) and x.requires_grad]
        gradients = torch.autograd.grad(op(*inputs, **kwargs).sum(), leaves)
        found |= {f"gradient {i}": gradient for i, gradient in enumerate(gradients)}
    return found


def check_sample(op, family, sample, dtype):
    stock = outcomes(op, sample, dtype)
    with patched(), tuned(**ANY_SIZE):
        ours = outcomes(op, sample, dtype)
    for variant, expected in stock.items():
        note = f"{variant} of {op.name} in {dtype} on {sample.summary()}"
        gradient = variant.startswith("gradient")
        if family in ("pow", "remainder") and not gradient:
            assert_steps(ours[variant], expected, steps_from_stock(family, dtype), note)
            assert ours[variant].is_contiguous() == expected.is_contiguous(), note
        elif op.name in REDUCTIONS and (gradient or "mean" in sample.args[-1:]):
            # Quotients, whose last bit is free.
            assert_close(ours[variant], expected, msg=lambda text, note=note: f"{note}\n{text}")
        else:
            assert_as_stock(ours[variant], expected, family, note, strides=not gradient)
    return family in taken()


def check_op(op, family):
    """Returns how many samples we took."""
    count = 0
    # The samples of __rmod__ hold divisors of 0, whose integer result is unspecified.
    floats_only = family == "matvec" or op.name in ("__rmod__", "_segment_reduce", EMBEDDING)
    for dtype in [f32, bf16] if floats_only else [f32, bf16, i64]:
        for sample in op.sample_inputs(GPU, dtype):
            # One rewrites the table on every call, and the other's gradient is not dense.
            if sample.kwargs.keys() & {"max_norm", "sparse"}:
                continue
            if family not in ("pow", "remainder"):
                sample.input, sample.args = exact(sample.input), tuple(map(exact, sample.args))
                sample.kwargs = {name: exact(value) for name, value in sample.kwargs.items()}
            if op.name in REDUCTIONS:
                for_a_reduction(sample)
            count += check_sample(op, family, sample, dtype)
            if dtype == f32:
                count += check_sample(op, family, sample.noncontiguous(), dtype)
    for bad in op.error_inputs(GPU) if op.error_inputs_func else []:
        sample = bad.sample_input
        stock = error_of(op, sample.input, *sample.args, **sample.kwargs)
        with patched():
            ours = error_of(op, sample.input, *sample.args, **sample.kwargs)
        assert ours == stock, f"{op.name} on {sample.summary()}"
    return count


@pytest.mark.filterwarnings("ignore:Using torch.cross without", "ignore:index_reduce")
@each("group", GROUPS)
def test_samples_and_error_inputs(group, op_db):
    for family, names in group.items():
        counts = {name: sum(check_op(op, family) for op in op_db[name]) for name in names}
        assert counts[names[0]] or family == "copy", f"no sample was taken: {counts}"


# Their results are rounded, and some have several.
ROUNDED = {
    "solve": [
        f"linalg.{name}"
        for name in "det slogdet inv inv_ex solve solve_ex lu_factor lu_factor_ex lu_solve".split()  # noqa: SIM905
    ],
    "sum": ["mean", "linalg.vector_norm"],
    "arithmetic": ["div"],
}


@each("family", list(ROUNDED))
def test_samples_with_rounded_results(family, op_db):
    def outcome(op, sample):
        result = op(sample.input, *sample.args, **sample.kwargs)
        results = list(result) if isinstance(result, tuple) else [result]
        total = sum(x.sum() for x in results if x.requires_grad)
        if not torch.is_tensor(total):
            return results, ()
        leaves = [x for x in (sample.input, *sample.args) if torch.is_tensor(x) and x.requires_grad]
        return results, torch.autograd.grad(total, leaves, allow_unused=True)

    for op in (op for name in ROUNDED[family] for op in op_db[name]):
        count = 0
        for sample in op.sample_inputs(GPU, f64 if family == "solve" else f32, requires_grad=True):
            with patched(), tuned(**ANY_SIZE):
                ours = outcome(op, sample)
            count += family in taken()
            stock, note = outcome(op, sample), f"{op.name} on {sample.summary()}"
            assert_close(ours, stock, equal_nan=True, msg=lambda text, n=note: f"{n}\n{text}")
            for pair in zip(ours[0], stock[0], strict=True):
                assert_same_layout(*pair, note)
        assert count or op.variant_test_name.endswith(("trunc_rounding", "floor_rounding")), op.name
