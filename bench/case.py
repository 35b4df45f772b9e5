"""A test and a row of the benchmark: its inputs, two spellings, right answer and floor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor

import fastpw
from bench.floor import read_once_write_once
from bench.inputs import Inputs
from fastpw._tuning import tuned

OPS = torch.ops.fastpw

Args = tuple[Tensor, ...]
Build = Callable[[Inputs], Args]
Fn = Callable[..., Tensor]


@dataclass(frozen=True)
class Expected:
    """What one result has to be."""

    value: Tensor
    dtype: torch.dtype
    bound: Tensor | None = None  # on each element's error; None asks for the same bits
    norm_bound: float | None = None  # on the norm of the error, relative to that of `value`


@dataclass(frozen=True)
class Patched:
    """Our side of a case whose kernel only the patch reaches."""

    stock: Fn

    def __call__(self, *args: Tensor) -> Tensor:
        with fastpw.patch():
            return self.stock(*args)


Expect = Callable[["Case", Args], list[Expected]]  # must leave the arguments as they are


@dataclass(frozen=True)
class Case:
    name: str
    build: Build
    stock: Fn
    ours: Fn
    expect: Expect
    moved: Callable[[Args, Tensor], int] = read_once_write_once  # (arguments, result) -> bytes
    deterministic: bool = False
    queued: bool = False  # timed without a CUDA graph, which some side cannot be captured in
    wrt: tuple[int, ...] = ()  # arguments to differentiate in; the last one is then the gradient
    # More columns: spellings that first make something of the arguments, which is not timed.
    prepared: dict[str, Callable[[Args], Fn]] = field(default_factory=dict)
    launch: str = ""  # a line that `fastpw.explain` has to give, or only its "op:"
    settings: dict[str, float] = field(default_factory=dict)  # thresholds and limits to overrule

    @property
    def kernel(self) -> str:
        """The kernel that the case forces, if any."""
        return self.launch.partition(": ")[2]

    def ran(self, launches: list[str]) -> bool:
        return any(self.launch in (line, line.partition(" ")[0]) for line in launches)

    def run(self, fn: Fn, args: Args) -> Args:
        """The timed work: the result of `fn`, followed by its gradients if the case has any."""
        if isinstance(fn, Patched):
            with fastpw.patch():  # for the backward pass too
                return self.run(fn.stock, args)
        if not self.wrt:
            return (fn(*args),)
        # A leaf belongs to the stream it is first used on, so a graph capture needs new ones.
        inputs = [x.detach().requires_grad_(i in self.wrt) for i, x in enumerate(args[:-1])]
        result = fn(*inputs)
        return (result.detach(), *gradients(result, [inputs[i] for i in self.wrt], args[-1]))

    @contextmanager
    def mode(self) -> Iterator[None]:
        """The global settings that the case runs under."""
        with (
            tuned(self.kernel, **self.settings),
            _deterministic() if self.deterministic else nullcontext(),
        ):
            yield


@contextmanager
def _deterministic() -> Iterator[None]:
    was_on = torch.are_deterministic_algorithms_enabled()
    was_filling = torch._C._get_deterministic_fill_uninitialized_memory()
    torch.use_deterministic_algorithms(True)
    # Filling every new tensor with NaN is a debugging aid, and no part of any op's cost.
    torch._C._set_deterministic_fill_uninitialized_memory(False)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on)
        torch._C._set_deterministic_fill_uninitialized_memory(was_filling)


def gradients(result: Tensor, leaves: list[Tensor], grad: Tensor, *, keep: bool = False) -> Args:
    # On the calling thread, so that a graph capture and its errors stay on one thread.
    with torch.autograd.set_multithreading_enabled(False):
        return torch.autograd.grad(result, leaves, grad, retain_graph=keep)
