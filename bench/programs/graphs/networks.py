"""Layers and indices that several graph programs use."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import PNAConv  # type: ignore[import-untyped]
from torch_geometric.utils import degree  # type: ignore[import-untyped]

from bench.inputs import Inputs, f32

Conv = Callable[[int, int], nn.Module]  # takes the widths of its input and output


def skewed(g: Inputs, entries: int, rows: int, power: float = 2.6) -> Tensor:
    """An index with a heavy tail: of 170,000 rows, the largest hub takes 1% of the entries."""
    ranks = (g.uniform(f32, 0, 1, entries) ** power * rows).long().clamp_(max=rows - 1)
    return g.index("unique", rows, rows)[ranks]


def mlp(*widths: int, normed: bool = False) -> nn.Module:
    layers = [x for a, b in itertools.pairwise(widths) for x in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1], *([nn.LayerNorm(widths[-1])] if normed else []))


def with_heads(conv: Callable[..., nn.Module], **options: Any) -> Conv:
    return lambda inputs, outputs: conv(inputs, outputs // 8, heads=8, **options)


def pna_conv(targets: Tensor, nodes: int, **options: Any) -> Conv:
    return partial(
        PNAConv,
        aggregators=["mean", "min", "max", "std"],
        scalers=["identity", "amplification", "attenuation"],
        deg=degree(targets, nodes, torch.long).bincount().cpu(),
        **options,
    )


class NodeNet(nn.Module):
    """Convolution, batch norm and ReLU for each layer, then a linear head."""

    def __init__(
        self, conv: Conv, width: int = 256, layers: int = 3, inputs: int = 128, classes: int = 40
    ) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv(width if i else inputs, width) for i in range(layers))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(layers))
        self.head = nn.Linear(width, classes)

    def forward(self, x: Tensor, *graph: Tensor) -> Any:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, *graph)).relu()
        return self.head(x)
