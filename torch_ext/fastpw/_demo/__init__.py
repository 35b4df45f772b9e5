"""What `python -m fastpw` shows: the environment, a self-check, and real work beside stock."""

import itertools
import platform
import statistics
from collections.abc import Callable

import torch
from torch import Tensor

import fastpw
from fastpw._demo.self_check import self_check
from fastpw._demo.workloads import FASTPW, STOCK, WORKLOADS, Workload

_CPU_SCALE = 1 / 256  # the CPU route is only checked, so it gets small inputs


def _print_environment(on_gpu: bool) -> None:
    print(
        f"fastpw {fastpw.__version__}, torch {torch.__version__}, "
        f"CUDA {torch.version.cuda or 'none'}, Python {platform.python_version()}"
    )
    if on_gpu:
        major, minor = torch.cuda.get_device_capability()
        print(f"GPU: {torch.cuda.get_device_name()} (sm_{major}{minor})")
    else:
        print("No GPU found. fastpw hands CPU tensors to PyTorch's own kernels, so this run checks")
        print("that route on small inputs and times nothing.")


def _milliseconds(call: Callable[[], Tensor]) -> float:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(8)]
    for mark in marks:
        call()  # the first one is a warm-up, as no mark comes before it
        mark.record()
    torch.cuda.synchronize()
    return float(statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(marks)))


def _relative_error(result: Tensor, exact: Tensor) -> float:
    return float(torch.dist(result.double(), exact) / torch.linalg.vector_norm(exact))


def _compare(workload: Workload, device: str) -> tuple[str, bool]:
    """The figures of one line of the table, and whether fastpw's result is right."""
    on_gpu = device == "cuda"
    torch.manual_seed(0)
    with torch.device(device):
        inputs = workload.make_inputs(1 if on_gpu else _CPU_SCALE)
    exact = workload.run(STOCK, *(x.double() if x.is_floating_point() else x for x in inputs))
    stock_error = _relative_error(workload.run(STOCK, *inputs), exact)
    result = workload.run(FASTPW, *inputs)
    error = _relative_error(result, exact)
    figures = f"{stock_error:13.1e}{error:14.1e}"
    if on_gpu:
        stock_ms = _milliseconds(lambda: workload.run(STOCK, *inputs))
        our_ms = _milliseconds(lambda: workload.run(FASTPW, *inputs))
        figures += f"{stock_ms:10.3f}{our_ms:11.3f}{stock_ms / our_ms:9.1f}x"
    # The margin is for sums taken in another order.
    return figures, error <= 1.25 * stock_error + torch.finfo(result.dtype).eps


def _compare_all(device: str) -> bool:
    width = max(len(workload.name) for workload in WORKLOADS)
    header = f"{'':{width}}{'stock error':>13}{'fastpw error':>14}"
    if device == "cuda":
        header += f"{'stock ms':>10}{'fastpw ms':>11}{'speed-up':>10}"
    print(header)
    all_right = True
    for workload in WORKLOADS:
        try:
            figures, right = _compare(workload, device)
        except RuntimeError as error:
            figures, right = f"  {error}", False
        print(f"{workload.name:{width}}{figures}{'' if right else '  FAILED'}", flush=True)
        all_right &= right
    print("Errors are relative to the same work in float64.")
    return all_right


def run() -> bool:
    """Prints the demo, and returns whether every check passed."""
    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    _print_environment(on_gpu)
    outcomes = self_check(device)
    failures = {name: problem for name, problem in outcomes.items() if problem}
    print(f"\nSelf-check: {len(outcomes) - len(failures)} of {len(outcomes)} passed")
    for name, problem in failures.items():
        print(f"  FAILED {name}: {problem}")
    print()
    return _compare_all(device) and not failures
