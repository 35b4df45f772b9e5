"""Every overload, beside its stock equivalent and small inputs for it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from support import TRANSPOSED, f64, i64, stock_matvec, uniform, whole

import fastpw  # noqa: F401  (registers the operators)

ops = torch.ops.fastpw


@dataclass(frozen=True)
class Floats:
    """Stands for a tensor argument. A size of None is the one that varies."""

    shape: tuple
    low: float = 0.5
    high: float = 2.0


@dataclass(frozen=True)
class Index:
    """Stands for an index into 4 rows."""


@dataclass(frozen=True)
class Form:
    op: Callable
    stock: Callable
    arguments: tuple
    keywords: dict = field(default_factory=dict)
    in_place: Callable | None = None
    out: Callable | None = None

    def inputs(self, device, dtype=f64, n=5, requires_grad=False, transposed=False):
        """The tensor arguments, in order."""

        def make(spec):
            if isinstance(spec, Index):
                return whole((n,), i64, 0, 3, device)
            shape = [n if size is None else size for size in spec.shape]
            values = uniform(shape, f64, spec.low, spec.high, device).to(dtype)
            return (TRANSPOSED(values) if transposed else values).requires_grad_(requires_grad)

        specs = [*self.arguments, *self.keywords.values()]
        return [make(spec) for spec in specs if isinstance(spec, Floats | Index)]

    def bind(self, tensors):
        """The arguments and keywords of a call on these tensors."""
        tensors = list(tensors)

        def fill(spec):
            return tensors.pop(0) if isinstance(spec, Floats | Index) else spec

        args = tuple(map(fill, self.arguments))
        return args, {name: fill(spec) for name, spec in self.keywords.items()}

    def call(self, fn, tensors, **extra):
        args, kwargs = self.bind(tensors)
        return fn(*args, **kwargs, **extra)

    def ours(self, *tensors):
        return self.call(self.op, tensors)

    def theirs(self, *tensors):
        return self.call(self.stock, tensors)


def scalar_remainder(scalar, divisor):
    """Stock has no derivative for a scalar dividend."""
    return torch.remainder(torch.full_like(divisor, scalar), divisor)


MATRIX, ROW = Floats((None, 3)), Floats((3,))
# Quotients between 2 and 3, away from the jumps that finite differences would trip over.
DIVIDEND, DIVISOR = Floats((None, 3), 4.7, 5.5), Floats((None, 3), 1.9, 2.2)

FORMS = {
    "pow.Tensor_Tensor": Form(
        ops.pow.Tensor_Tensor,
        torch.pow,
        (MATRIX, ROW),
        in_place=ops.pow_.Tensor,
        out=ops.pow.Tensor_Tensor_out,
    ),
    "pow.Tensor_Scalar": Form(
        ops.pow.Tensor_Scalar,
        torch.pow,
        (MATRIX, 2.5),
        in_place=ops.pow_.Scalar,
        out=ops.pow.Tensor_Scalar_out,
    ),
    "pow.Scalar": Form(ops.pow.Scalar, torch.pow, (2.5, MATRIX), out=ops.pow.Scalar_out),
    "remainder.Tensor": Form(
        ops.remainder.Tensor,
        torch.remainder,
        (DIVIDEND, Floats((3,), 1.9, 2.2)),
        in_place=ops.remainder_.Tensor,
        out=ops.remainder.Tensor_out,
    ),
    "remainder.Scalar": Form(
        ops.remainder.Scalar,
        torch.remainder,
        (DIVIDEND, 2.0),
        in_place=ops.remainder_.Scalar,
        out=ops.remainder.Scalar_out,
    ),
    "remainder.Scalar_Tensor": Form(ops.remainder.Scalar_Tensor, scalar_remainder, (5.0, DIVISOR)),
    "cross": Form(
        ops.cross.default, torch.linalg.cross, (MATRIX, Floats((1, 3))), out=ops.cross.out
    ),
    "cross.dim": Form(
        ops.cross.default,
        torch.linalg.cross,
        (Floats((3, None)), Floats((3, None))),
        {"dim": 0},
        out=ops.cross.out,
    ),
    "index_add": Form(
        ops.index_add.default,
        torch.index_add,
        (Floats((2, 4)), 1, Index(), Floats((2, None))),
        {"alpha": 0.5},
        in_place=ops.index_add_.default,
        out=ops.index_add.out,
    ),
    "matvec": Form(ops.matvec.default, stock_matvec, (Floats((None, 2, 3)), ROW)),
    "matvec.bias": Form(
        ops.matvec.default,
        stock_matvec,
        (Floats((2, 1, 4, 3)), MATRIX),
        {"bias": Floats((4,))},
    ),
    "matmul": Form(ops.matmul.default, torch.matmul, (Floats((None, 2, 3)), Floats((3, 4)))),
    "matmul.bias": Form(
        ops.matmul.default,
        lambda a, b, bias: a @ b + bias,
        (Floats((2, 1, 4, 3)), Floats((None, 3, 2))),
        {"bias": Floats((2,))},
    ),
    "addmv": Form(
        ops.addmv.default,
        torch.addmv,
        (Floats((None,)), MATRIX, ROW),
        {"beta": 0.5, "alpha": -2},
        in_place=ops.addmv_.default,
        out=ops.addmv.out,
    ),
}
IN_PLACE_FORMS = {name: form for name, form in FORMS.items() if form.in_place}
OUT_FORMS = {name: form for name, form in FORMS.items() if form.out}
