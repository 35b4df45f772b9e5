"""A random call: a line of Python and its operands, which together are also its name."""

from dataclasses import dataclass, replace

import torch

from bench.case import Args, Case, Expected, Fn
from bench.check import out_of_place, roughly
from bench.inputs import Inputs
from bench.random_calls.operands import Operand
from bench.variants import spelled

_NAMES = {"torch": torch, "F": torch.nn.functional, "aten": torch.ops.aten}


@dataclass(frozen=True)
class Call:
    code: str  # an in-place spelling writes to the first operand
    operands: dict[str, Operand]  # by their names in `code`
    exact: bool = False  # whether the result has stock's bits, as integers always do
    gradient: Operand | None = None  # of the result, to differentiate in the first operand
    deterministic: bool = False

    def case(self, seed: int) -> Case:
        operands = self.operands | ({"gradient": self.gradient} if self.gradient else {})
        notes = [f"{name} {operand.text}" for name, operand in operands.items()]
        notes += ["deterministic"] * self.deterministic
        fn: Fn = eval(f"lambda {', '.join(self.operands)}: {self.code}", dict(_NAMES))

        def build(g: Inputs) -> Args:
            return tuple(operand.draw(g) for operand in operands.values())

        expect = out_of_place(self._like_stock) if "_(" in self.code else self._like_stock
        case = spelled("; ".join([self.code, *notes, f"seed {seed}"]), build, fn, expect)
        return replace(case, wrt=(0,) if self.gradient else (), deterministic=self.deterministic)

    def _like_stock(self, case: Case, args: Args) -> list[Expected]:
        with case.mode():
            result, *gradients = case.run(case.stock, args)
        first = Expected(result, result.dtype) if self.exact else roughly(result, result.dtype)
        return [first, *(roughly(x, x.dtype) for x in gradients)]
