"""PyG's GCN on a graph with hubs, beside the same network written with `fastpw.index_sum`."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import GCN  # type: ignore[import-untyped]
from torch_geometric.nn.conv.gcn_conv import gcn_norm  # type: ignore[import-untyped]

import fastpw
from bench.case import Fn
from bench.inputs import Inputs, bf16, f32
from bench.ops.fused import EDGES, NODES
from bench.programs.step import Training

FEATURES, HIDDEN, LAYERS, CLASSES = 128, 256, 3, 40


def _on_index_sum(convs: nn.ModuleList, edges: Tensor, x: Tensor) -> Fn:
    """The graph is fixed, so its weights and plans are made once, outside of the step."""
    nodes = len(x)
    edges, weight = gcn_norm(edges, num_nodes=nodes, dtype=f32)
    weight = weight.to(x.dtype)[:, None]
    src, dst = (fastpw.IndexPlan(end, nodes) for end in edges)

    def forward(x: Tensor, edges: Tensor) -> Tensor:
        for depth, conv in enumerate(convs):
            x = conv.get_submodule("lin")(x.relu() if depth else x)
            x = fastpw.index_sum(x, 0, dst, nodes, gather=src, weight=weight)
            x = x + conv.get_parameter("bias")
        return x

    return forward


def gcn_index_sum(g: Inputs, dtype: torch.dtype = f32) -> Training:
    nodes, count = g.n(NODES), g.n(EDGES)
    to_hubs = count // 4
    targets = [g.index("random", count - to_hubs, nodes), g.index("zipf", to_hubs, nodes)]
    edges = torch.stack([g.index("random", count, nodes), torch.cat(targets)])
    x, labels = g.normal(dtype, nodes, FEATURES), g.index("random", nodes, CLASSES)
    network = GCN(FEATURES, HIDDEN, LAYERS, CLASSES).to(g.device, dtype)
    step = Training(network, [((x, edges), labels)], autocast=False, adam=False)
    step.rewritten = _on_index_sum(network.convs, edges, x)
    return step


def gcn_index_sum_bf16(g: Inputs) -> Training:
    return gcn_index_sum(g, bf16)
