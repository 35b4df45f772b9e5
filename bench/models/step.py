"""What a model of the benchmark is: a network, and the loss that one step computes with it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bench.case import Fn
from bench.inputs import Inputs, f32


@dataclass(frozen=True)
class Step:
    network: nn.Module
    loss: Callable[[Fn], Tensor]  # takes the network, or something that stands in for it
    trains: bool = True
    rewritten: Fn | None = None  # the network on fastpw's own ops, with the same parameters

    def run(self, network: Fn | None = None) -> float:
        """One step, without an update, so that each gives the same loss. Waits for the GPU."""
        self.network.zero_grad()
        with torch.set_grad_enabled(self.trains):
            loss = self.loss(self.network if network is None else network)
        if self.trains:
            loss.backward()
        return loss.item()


@dataclass(frozen=True)
class Model:
    name: str
    define: Callable[[Inputs], Step]
    dtype: torch.dtype = f32
    compiles: bool = False  # whether it is timed under torch.compile too

    def build(self, device: str, scale: float) -> Step:
        torch.manual_seed(0)  # for the weights, which other processes must draw alike
        return self.define(Inputs(device, scale))
