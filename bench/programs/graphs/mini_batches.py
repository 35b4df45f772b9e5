"""Training on batches that each have another size. Sampling and copies are not timed."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import nn as gnn  # type: ignore[import-untyped]
from torch_geometric.utils import to_undirected  # type: ignore[import-untyped]

from bench.inputs import Inputs, f32, i64
from bench.programs.graphs.networks import Conv, NodeNet, mlp, pna_conv, with_heads
from bench.programs.step import Batch, Training

_HOPS = [(15, 0.9), (10, 0.8), (5, 0.55)]  # the fan-out, and the share of new nodes among it


def _neighbourhood(g: Inputs, seeds: int, fullness: float) -> Batch:
    """What NeighborLoader gives."""
    start, end, hops = 0, seeds, []
    for fan_out, new in _HOPS:
        count = int((end - start) * fan_out * fullness)
        total = end + int(count * new)
        ends = [g.index("random", count, total), start + g.index("sorted", count, end - start)]
        hops.append(torch.stack(ends))
        start, end = end, total
    return (g.normal(f32, end, 100), torch.cat(hops, 1)), g.index("random", seeds, 47)


def _sampled(g: Inputs, conv: Conv) -> Training:
    seeds = g.n(1024, least=1)
    return Training(
        NodeNet(conv, inputs=100, classes=47).to(g.device),
        [_neighbourhood(g, seeds, 0.88 + 0.02 * i) for i in range(6)],
        lambda out, labels: functional.cross_entropy(out[:seeds], labels),
    )


def sampled_sage(g: Inputs) -> Training:
    return _sampled(g, gnn.SAGEConv)


def sampled_gat(g: Inputs) -> Training:
    return _sampled(g, with_heads(gnn.GATConv))


def _molecules(g: Inputs) -> Batch:
    """Chains with some rings, of 10 to 37 atoms, like ZINC and ogbg-molhiv."""
    count = g.n(128)
    owner = g.arange(count).repeat_interleave(g.integers(i64, 10, 38, count))
    chain = (owner[1:] == owner[:-1]).nonzero()[:, 0]
    rings = (owner[5:] == owner[:-5]).nonzero()[::7, 0]
    ends = [torch.cat([chain, rings]), torch.cat([chain + 1, rings + 5])]
    edges = to_undirected(torch.stack(ends))
    atoms, bonds = g.index("random", len(owner), 28), g.index("random", edges.size(1), 4)
    return (atoms, edges, bonds, owner, count), g.normal(f32, count, 1)


class _MoleculeNet(nn.Module):
    def __init__(self, conv: Conv, pool: nn.Module, width: int, layers: int) -> None:
        super().__init__()
        self.atoms, self.bonds = nn.Embedding(28, width), nn.Embedding(4, width)
        self.convs = nn.ModuleList(conv(width, width) for _ in range(layers))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(layers))
        self.pool, self.head = pool, mlp(width, width, 1)

    def forward(
        self, atoms: Tensor, edges: Tensor, bonds: Tensor, owner: Tensor, count: int
    ) -> Any:
        x, e = self.atoms(atoms), self.bonds(bonds)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + norm(conv(x, edges, e)).relu()
        return self.head(self.pool(x, owner, dim_size=count))


def molecule_gine(g: Inputs) -> Training:
    network = _MoleculeNet(
        lambda a, b: gnn.GINEConv(mlp(a, 2 * b, b)), gnn.MeanAggregation(), 256, 5
    )
    return Training(network.to(g.device), [_molecules(g) for _ in range(8)], functional.l1_loss)


def molecule_pna(g: Inputs) -> Training:
    batches = [_molecules(g) for _ in range(8)]
    atoms, edges = batches[0][0][:2]
    conv = pna_conv(edges[1], len(atoms), edge_dim=75, towers=5)
    network = _MoleculeNet(conv, gnn.SumAggregation(), 75, 4)
    return Training(network.to(g.device), batches, functional.l1_loss)
