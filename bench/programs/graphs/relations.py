"""Graphs with several kinds of nodes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import nn as gnn  # type: ignore[import-untyped]

from bench.inputs import Inputs, f32
from bench.programs.graphs.networks import skewed
from bench.programs.step import Training

Relation = tuple[str, str, str]  # the source's kind, a name, and the target's kind

_RELATIONS = [("paper", "cites", "paper"), ("author", "wrote", "paper"), ("paper", "on", "field")]


class _PaperClassifier(nn.Module):
    def __init__(self, kinds: list[str], relations: list[Relation]) -> None:
        super().__init__()
        metadata = kinds, relations
        self.convs = nn.ModuleList(gnn.HGTConv(128, 128, metadata, heads=4) for _ in range(2))
        self.head = nn.Linear(128, 40)

    def forward(self, x: dict[str, Tensor], edges: dict[Relation, Tensor]) -> Any:
        for conv in self.convs:
            x = conv(x, edges)
        return self.head(x["paper"])


def hgt(g: Inputs) -> Training:
    """A tenth of ogbn-mag: 3 node types, 6 edge types and 2.4M edges."""
    sizes = {"paper": g.n(74_000), "author": g.n(110_000), "field": g.n(6_000)}
    edges, count = {}, g.n(400_000)
    for a, name, b in _RELATIONS:
        ends = [g.index("random", count, sizes[a]), skewed(g, count, sizes[b], 2)]
        edges[a, name, b] = torch.stack(ends)
        edges[b, f"rev_{name}", a] = edges[a, name, b].flip(0)
    x = {kind: g.normal(f32, size, 128) for kind, size in sizes.items()}
    network = _PaperClassifier(list(sizes), list(edges)).to(g.device)
    return Training(network, [((x, edges), g.index("random", sizes["paper"], 40))])


def lightgcn(g: Inputs) -> Training:
    """Like Gowalla: 71,000 users and items, 2M edges, 8,192 positive and negative pairs a step."""
    users, items, count, pairs = g.n(30_000), g.n(41_000), g.n(1_000_000), g.n(8192)
    likes = torch.stack([g.index("random", count, users), users + skewed(g, count, items, 2)])
    wrong = torch.stack([likes[0, :pairs], users + g.index("random", pairs, items)])
    args = torch.cat([likes, likes.flip(0)], 1), torch.cat([likes[:, :pairs], wrong], 1)

    def ranking(scores: Tensor, target: None) -> Tensor:
        return functional.softplus(scores[pairs:] - scores[:pairs]).mean()

    return Training(gnn.LightGCN(users + items, 64, 3).to(g.device), [(args, None)], ranking)
