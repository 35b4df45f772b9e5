"""Small calls whose answers are known without asking PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, tensor

import fastpw


@dataclass(frozen=True)
class _Check:
    name: str
    compute: Callable[[], Tensor]
    answer: list[float]
    tolerance: float = 0.0
    gpu_only: bool = False


def _slope_of_cube() -> Tensor:
    x = tensor([2.0], requires_grad=True)
    return torch.autograd.grad(fastpw.pow(x, 3).sum(), x)[0]


def _sum_of_ones() -> Tensor:
    ones = torch.ones(5000, dtype=torch.bfloat16)
    return fastpw.index_add(ones.new_zeros(1), 0, torch.zeros(5000, dtype=torch.int64), ones)


def _reaches_a_kernel() -> Tensor:
    return tensor([bool(fastpw.explain(fastpw.pow, torch.ones(8), 2.2))])


_CHECKS = [
    _Check("pow", lambda: fastpw.pow(tensor([2.0, -3.0]), 5), [32, -243]),
    _Check("pow in int64", lambda: fastpw.pow(tensor([123456789]), 2), [15241578750190521]),
    _Check("the gradient of pow", _slope_of_cube, [12]),
    _Check("remainder", lambda: fastpw.remainder(tensor([2749682432.0, -1.0]), 36), [20, 35]),
    _Check("cross", lambda: fastpw.cross(tensor([1.0, 2, 3]), tensor([4.0, 5, 6])), [-3, 6, -3]),
    _Check(
        "index_add",
        lambda: fastpw.index_add(torch.ones(3), 0, tensor([2, 0, 2]), tensor([1.0, 2, 4])),
        [3, 1, 6],
    ),
    _Check(
        "matvec", lambda: fastpw.matvec(tensor([[1.0, 2], [3, 4]]).T, tensor([1.0, 10])), [31, 42]
    ),
    _Check(
        "addmv",
        lambda: fastpw.addmv(torch.ones(2), tensor([[1.0, 2], [3, 4]]), torch.ones(2), alpha=2),
        [7, 15],
    ),
    # Stock stalls at 256. The tolerance is that of the 32 roundings that a half sum may take.
    _Check("5,000 ones in bfloat16", _sum_of_ones, [5000], tolerance=32 * 16, gpu_only=True),
    _Check("fastpw's own kernels run", _reaches_a_kernel, [True], gpu_only=True),
]


def _problem(check: _Check) -> str | None:
    try:
        got = check.compute().tolist()
    except RuntimeError as error:
        return str(error)
    right = len(got) == len(check.answer) and all(
        abs(a - b) <= check.tolerance for a, b in zip(got, check.answer, strict=True)
    )
    return None if right else f"got {got}, expected {check.answer}"


def self_check(device: str) -> dict[str, str | None]:
    """For each check that applies to `device`, what went wrong, or None."""
    with torch.device(device):
        return {c.name: _problem(c) for c in _CHECKS if device == "cuda" or not c.gpu_only}
