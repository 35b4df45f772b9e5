"""The work of a program: a function and its gradients, or the training of a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.check import is_half

Forward = Callable[..., Any]
Batch = tuple[tuple[Any, ...], Any]  # the network's arguments, and the loss's target


class Step(ABC):
    """Changes no weight, so each run gives the same answers."""

    forward: Forward  # the methods take this, or something that stands in for it
    rewritten: Forward | None = None  # a stand-in on fastpw's own ops
    batch_count = 1
    tolerance = 2e-3  # of the answers, beyond stock's own noise

    @abstractmethod
    def run(self, forward: Forward, batch: int = 0) -> object:
        """The timed work. It does not wait for the GPU."""

    @abstractmethod
    def answers(self, forward: Forward, *, as_timed: bool = False) -> list[Tensor]:
        """What to compare. Autocast would hide errors, so it is off unless `as_timed`."""

    @abstractmethod
    def compiled(self, backend: Any) -> Forward: ...

    def run_batches(self, forward: Forward) -> None:
        for batch in range(self.batch_count):
            self.run(forward, batch)


class Function(Step):
    """`forward(*inputs)` gives a tuple. If it `trains`, the first is a loss to differentiate."""

    def __init__(
        self,
        forward: Callable[..., tuple[Tensor, ...]],
        inputs: Sequence[Tensor],
        *,
        trains: bool = True,
        calls_autograd: bool = False,
    ) -> None:
        self.forward = forward
        self.inputs = [x.detach().requires_grad_(trains) for x in inputs]
        self.trains = trains
        self.calls_autograd = calls_autograd

    def run(self, forward: Forward, batch: int = 0) -> list[Tensor]:
        outputs = forward(*self.inputs)
        grads = torch.autograd.grad(outputs[0], self.inputs) if self.trains else ()
        return [x.detach() for x in (*outputs, *grads)]

    def answers(self, forward: Forward, *, as_timed: bool = False) -> list[Tensor]:
        return self.run(forward)

    def compiled(self, backend: Any) -> Forward:
        forward = self._traced() if self.calls_autograd else self.forward
        return torch.compile(forward, dynamic=False, backend=backend)

    def _traced(self) -> Forward:
        """torch.compile has no double backward, so the first one goes into the graph."""
        from torch.fx.experimental.proxy_tensor import make_fx

        trace = make_fx(self.forward, tracing_mode="fake", _allow_non_fake_inputs=True)
        module: torch.fx.GraphModule = trace(*self.inputs)
        graph = module.graph
        # Saved tensors are detached, which would cut the second order.
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        module.recompile()
        return module


class Training(Step):
    """Forward, backward and Adam at a rate of 0, on batches that are already on the device."""

    def __init__(
        self,
        network: nn.Module,
        batches: Sequence[Batch],
        loss: Callable[[Tensor, Any], Tensor] = functional.cross_entropy,
        *,
        autocast: bool = True,
        adam: bool = True,
    ) -> None:
        self.forward = self.network = network
        self.batches, self.batch_count = batches, len(batches)
        self.loss, self.autocast = loss, autocast
        self.weights = list(network.parameters())
        self.optimizer = torch.optim.Adam(self.weights, lr=0.0, fused=True) if adam else None
        if is_half(self.weights[0].dtype):
            self.tolerance = 5e-2  # stock's half sums stall on hubs, and ours do not

    def _train(self, forward: Forward, batch: int, autocast: bool) -> Tensor:
        (self.optimizer or self.network).zero_grad()
        args, target = self.batches[batch]
        with torch.autocast(self.weights[0].device.type, torch.bfloat16, enabled=autocast):
            loss = self.loss(forward(*args).float(), target)
        loss.backward()
        if self.optimizer:
            self.optimizer.step()
        return loss.detach()

    def run(self, forward: Forward, batch: int = 0) -> Tensor:
        return self._train(forward, batch, self.autocast)

    def answers(self, forward: Forward, *, as_timed: bool = False) -> list[Tensor]:
        loss = self._train(forward, 0, self.autocast and as_timed)
        if is_half(self.weights[0].dtype):
            return [loss]  # the gradients are mostly rounding
        return [loss, torch.cat([x.grad.flatten() for x in self.weights if x.grad is not None])]

    def compiled(self, backend: Any) -> Forward:
        return torch.compile(self.forward, backend=backend)
