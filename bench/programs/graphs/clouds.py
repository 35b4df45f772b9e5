"""Networks on meshes and point clouds."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import nn as gnn  # type: ignore[import-untyped]
from torch_geometric.utils import scatter  # type: ignore[import-untyped]

from bench.inputs import Inputs, f32
from bench.programs.graphs.networks import mlp
from bench.programs.step import Training

POINTS = 1024  # in each cloud


class _MeshGraphNet(nn.Module):
    def __init__(self, width: int = 128, layers: int = 8) -> None:
        super().__init__()

        def block(inputs: int) -> nn.Module:
            return mlp(inputs, width, width, width, normed=True)

        self.node_in, self.edge_in, self.out = block(12), block(4), mlp(width, width, 3)
        self.edge_nets = nn.ModuleList(block(3 * width) for _ in range(layers))
        self.node_nets = nn.ModuleList(block(2 * width) for _ in range(layers))

    def forward(self, x: Tensor, e: Tensor, edges: Tensor) -> Any:
        x, e, (src, dst) = self.node_in(x), self.edge_in(e), edges
        for edge_net, node_net in zip(self.edge_nets, self.node_nets, strict=True):
            e = e + edge_net(torch.cat([x[src], x[dst], e], -1))
            x = x + node_net(torch.cat([x, scatter(e, dst, 0, x.size(0))], -1))
        return self.out(x)


def meshgraphnet(g: Inputs) -> Training:
    """A triangulated torus of 100,000 nodes and 600,000 edges."""
    nodes = g.n(100_000)
    src = g.arange(nodes).repeat_interleave(6)
    dst = (src + g.tensor([-317, -316, -1, 1, 316, 317]).repeat(nodes)) % nodes
    args = g.normal(f32, nodes, 12), g.normal(f32, 6 * nodes, 4), torch.stack([src, dst])
    batch = args, g.normal(f32, nodes, 3)
    return Training(_MeshGraphNet().to(g.device), [batch], functional.mse_loss)


@torch.no_grad()
def _nearest(x: Tensor, count: int) -> Tensor:
    """Edges by a dense search, because PyG's own needs pyg-lib."""
    clouds = x.float().view(-1, POINTS, x.size(-1))
    near = torch.cdist(clouds, clouds).topk(count, largest=False).indices
    ids = torch.arange(x.size(0), device=x.device)
    sources = (near + ids[::POINTS].view(-1, 1, 1)).flatten()
    return torch.stack([sources, ids.repeat_interleave(count)])


class _DGCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = gnn.EdgeConv(gnn.MLP([6, 64, 64, 64]), "max")
        self.second = gnn.EdgeConv(gnn.MLP([128, 128]), "max")
        self.mix, self.head = nn.Linear(192, 1024), mlp(1024, 256, 40)

    def forward(self, pos: Tensor, batch: Tensor, clouds: int) -> Any:
        a = self.first(pos, _nearest(pos, 20))
        b = self.second(a, _nearest(a, 20))
        return self.head(gnn.global_max_pool(self.mix(torch.cat([a, b], 1)), batch, clouds))


class _PointNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = gnn.PointNetConv(mlp(6, 64, 128), add_self_loops=False)
        self.second = gnn.PointNetConv(mlp(131, 128, 256), add_self_loops=False)
        self.head = mlp(256, 256, 40)

    def forward(self, pos: Tensor, batch: Tensor, clouds: int, edges: Tensor) -> Any:
        x = self.second(self.first(pos, pos, edges).relu(), pos, edges).relu()
        return self.head(gnn.global_max_pool(x, batch, clouds))


def _classifier(g: Inputs, network: nn.Module, neighbours: int | None = None) -> Training:
    clouds = g.n(32, least=1)
    pos, batch = g.normal(f32, clouds * POINTS, 3), g.arange(clouds).repeat_interleave(POINTS)
    args = pos, batch, clouds, *([_nearest(pos, neighbours)] if neighbours else [])
    return Training(network.to(g.device), [(args, g.index("random", clouds, 40))])


def dgcnn(g: Inputs) -> Training:
    return _classifier(g, _DGCNN())


def pointnet(g: Inputs) -> Training:
    return _classifier(g, _PointNet(), neighbours=32)
