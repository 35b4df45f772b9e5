"""PyG's networks on a graph with hubs."""

import torch
from torch import Tensor, nn

import fastpw
from bench.case import Fn
from bench.inputs import Inputs, f32
from bench.models.step import Step
from bench.ops.fused import EDGES, NODES

FEATURES, HIDDEN, LAYERS, CLASSES = 128, 256, 3, 40


def _gcn_on_index_sum(convs: nn.ModuleList, edges: Tensor, x: Tensor) -> Fn:
    """The graph is fixed, so its weights and plans are made once, outside of the step."""
    from torch_geometric.nn.conv.gcn_conv import gcn_norm  # type: ignore[import-untyped]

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


def node_classifier(kind: str, dtype: torch.dtype, g: Inputs) -> Step:
    from torch_geometric.nn import models  # type: ignore[import-untyped]

    nodes, count = g.n(NODES), g.n(EDGES)
    to_hubs = count // 4
    targets = [g.index("random", count - to_hubs, nodes), g.index("zipf", to_hubs, nodes)]
    edges = torch.stack([g.index("random", count, nodes), torch.cat(targets)])
    x, labels = g.normal(dtype, nodes, FEATURES), g.index("random", nodes, CLASSES)
    options = {"heads": 8} if kind == "GAT" else {}
    network = getattr(models, kind)(FEATURES, HIDDEN, LAYERS, CLASSES, **options)
    network.to(g.device, dtype)
    return Step(
        network,
        lambda net: nn.functional.cross_entropy(net(x, edges).float(), labels),
        rewritten=_gcn_on_index_sum(network.convs, edges, x) if kind == "GCN" else None,
    )
