"""FlopCounterMode counts our products as it counts stock's."""

import os
import subprocess
import sys

import torch
from support import each, f32, uniform
from torch.utils.flop_counter import FlopCounterMode

import fastpw


def flops(fn):
    with FlopCounterMode(display=False) as counter:
        fn()
    return counter.get_total_flops()


# The sizes of mat, vec and index, and the number of products.
CASES = {
    "plain": ((5, 7), (7,), None, 5 * 7),
    "broadcast": ((4, 1, 5, 7), (6, 7), None, 4 * 6 * 5 * 7),
    "indexed": ((9, 5, 7), (3, 7), (2, 3), 2 * 3 * 5 * 7),
    "empty": ((5, 0), (0,), None, 0),
}


@each("case", CASES)
def test_matvec(case, device):
    mat, vec = (uniform(size, f32, device=device) for size in case[:2])
    index = case[2] and torch.zeros(case[2], dtype=torch.long, device=device)
    assert flops(lambda: fastpw.matvec(mat, vec, index=index)) == 2 * case[3]


def test_the_backward_counts_as_stocks_does(device):
    mat, vec = (uniform(s, f32, device=device).requires_grad_() for s in [(4, 5, 7), (4, 7)])
    ours = flops(lambda: fastpw.matvec(mat, vec).sum().backward())
    assert ours == flops(lambda: torch.bmm(mat, vec[..., None]).sum().backward()) > 0


def test_matmul_counts_as_stocks_does(device):
    a, b = (uniform(s, f32, device=device).requires_grad_() for s in [(4, 5, 7), (4, 7, 3)])
    ours = flops(lambda: fastpw.matmul(a, b).sum().backward())
    assert ours == flops(lambda: (a @ b).sum().backward()) > 0


def test_addmv():
    with torch._subclasses.FakeTensorMode():  # on the CPU, addmv is ATen's
        bias, mat, vec = (torch.empty(size, device="cuda") for size in [(5,), (5, 7), (7,)])
        assert flops(lambda: fastpw.addmv(bias, mat, vec)) == 2 * 5 * 7


IMPORTS = """
import sys, torch
{first}
before = "torch.utils.flop_counter" in sys.modules
import fastpw
assert before == ("torch.utils.flop_counter" in sys.modules)
from torch.utils.flop_counter import FlopCounterMode
with FlopCounterMode(display=False) as counter:
    fastpw.matvec(torch.ones(5, 7), torch.ones(7))
print(counter.get_total_flops())
"""


@each("first", {"fastpw": "", "counter": "import torch.utils.flop_counter"})
def test_either_order_of_imports(first):
    command = [sys.executable, "-c", IMPORTS.format(first=first)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output(command, env=environment, text=True, timeout=120) == "70\n"
