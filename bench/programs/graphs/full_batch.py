"""Networks that see all of one graph, which is like ogbn-arxiv."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import EdgeIndex  # type: ignore[import-untyped]
from torch_geometric import nn as gnn
from torch_geometric.utils import to_torch_csr_tensor, to_undirected  # type: ignore[import-untyped]

from bench.inputs import Inputs, f32, i64
from bench.ops.fused import EDGES, NODES
from bench.programs.graphs.networks import Conv, NodeNet, mlp, pna_conv, skewed, with_heads
from bench.programs.step import Training

_cached_gcn = partial(gnn.GCNConv, cached=True)


class _Citations:
    """Symmetric and sorted by source, as ToUndirected leaves it. The top degree is about 11,000."""

    def __init__(self, g: Inputs) -> None:
        self.nodes, count = g.n(NODES), g.n(EDGES // 2)
        pairs = torch.stack([g.index("random", count, self.nodes), skewed(g, count, self.nodes)])
        self.edges: Tensor = to_undirected(pairs, num_nodes=self.nodes)
        self.x = g.normal(f32, self.nodes, 128)
        self.labels = g.index("random", self.nodes, 40)

    def classifier(
        self, conv: Conv, *graph: Tensor, autocast: bool = True, **sizes: int
    ) -> Training:
        """`graph` is what the layers get in place of the edges."""
        batch = (self.x, *(graph or [self.edges])), self.labels
        return Training(NodeNet(conv, **sizes).to(self.x.device), [batch], autocast=autocast)

    def csr_classifier(self, conv: Conv) -> Training:
        matrix = to_torch_csr_tensor(self.edges.flip(0), size=(self.nodes, self.nodes))
        return self.classifier(conv, matrix, autocast=False)  # stock's sparse backward needs that


def _cached_in_float32(step: Training) -> Training:
    """A layer keeps its edge weights in the dtype of its first call."""
    with torch.no_grad():
        step.network(*step.batches[0][0])
    return step


def gcn(g: Inputs) -> Training:
    return _Citations(g).classifier(gnn.GCNConv)


def gcn_cached(g: Inputs) -> Training:
    return _cached_in_float32(_Citations(g).classifier(_cached_gcn))


def gcn_csr(g: Inputs) -> Training:
    return _Citations(g).csr_classifier(_cached_gcn)


def sage(g: Inputs) -> Training:
    return _Citations(g).classifier(gnn.SAGEConv)


def sage_csr(g: Inputs) -> Training:
    return _Citations(g).csr_classifier(gnn.SAGEConv)


def sage_edge_index(g: Inputs) -> Training:
    graph = _Citations(g)
    edges = EdgeIndex(graph.edges, sparse_size=(graph.nodes, graph.nodes))
    return graph.classifier(gnn.SAGEConv, edges.sort_by("col")[0].fill_cache_())


def sage_max(g: Inputs) -> Training:
    return _Citations(g).classifier(partial(gnn.SAGEConv, aggr="max"))


def gin(g: Inputs) -> Training:
    return _Citations(g).classifier(lambda a, b: gnn.GINConv(mlp(a, b, b)))


def gat(g: Inputs) -> Training:
    return _Citations(g).classifier(with_heads(gnn.GATConv))


def gat_no_loops(g: Inputs) -> Training:
    return _Citations(g).classifier(with_heads(gnn.GATConv, add_self_loops=False))


def gatv2(g: Inputs) -> Training:
    return _Citations(g).classifier(with_heads(gnn.GATv2Conv, add_self_loops=False))


def transformer(g: Inputs) -> Training:
    return _Citations(g).classifier(with_heads(gnn.TransformerConv))


def pna(g: Inputs) -> Training:
    graph = _Citations(g)
    return graph.classifier(pna_conv(graph.edges[1], graph.nodes), width=128, layers=2)


def rgcn(g: Inputs) -> Training:
    graph, relations = _Citations(g), 16
    kinds = g.index("random", graph.edges.size(1), relations)
    conv = partial(gnn.RGCNConv, num_relations=relations)
    return graph.classifier(conv, graph.edges, kinds, width=128, layers=2)


class _LinkPredictor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = NodeNet(_cached_gcn, width=128, layers=2, classes=128)

    def forward(self, x: Tensor, edges: Tensor, pairs: Tensor) -> Any:
        z = self.encoder(x, edges)
        return (z[pairs[0]] * z[pairs[1]]).sum(-1)


def link_prediction(g: Inputs) -> Training:
    graph = _Citations(g)
    edges = graph.edges
    positive = edges[:, edges[0] < edges[1]]
    pairs = torch.cat([positive, g.integers(i64, 0, graph.nodes, *positive.shape)], 1)
    batch = (graph.x, edges, pairs), (g.arange(pairs.size(1)) < positive.size(1)).float()
    loss = functional.binary_cross_entropy_with_logits
    return _cached_in_float32(Training(_LinkPredictor().to(g.device), [batch], loss))
