"""A PyG layer whose message passing is one `index_sum`, with no [edges, features] tensor."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

import fastpw


@dataclass(frozen=True)
class Graph:
    """Edges grouped once: by target for the forward pass, and by source for the backward pass."""

    sources: fastpw.IndexPlan
    targets: fastpw.IndexPlan
    weight: Tensor


def prepare(edge_index: Tensor, nodes: int) -> Graph:
    (sources, targets), weight = gcn_norm(edge_index, num_nodes=nodes)
    return Graph(
        fastpw.IndexPlan(sources, nodes), fastpw.IndexPlan(targets, nodes), weight[:, None]
    )


class FusedGCNConv(GCNConv):
    """`GCNConv` with the same parameters, on a prepared graph."""

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        summed = fastpw.index_sum(
            self.lin(x), 0, graph.targets, len(x), gather=graph.sources, weight=graph.weight
        )
        return summed if self.bias is None else summed + self.bias


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    nodes, edges = 2_000, 30_000
    x = torch.randn(nodes, 32, device=device)
    edge_index = torch.randint(nodes, (2, edges), device=device)

    stock, fused = GCNConv(32, 64).to(device), FusedGCNConv(32, 64).to(device)
    fused.load_state_dict(stock.state_dict())
    result, expected = fused(x, prepare(edge_index, nodes)), stock(x, edge_index)
    result.square().mean().backward()
    expected.square().mean().backward()

    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(fused.lin.weight.grad, stock.lin.weight.grad)
    print(f"{edges} edges on {device}: the output and the gradient match GCNConv")


if __name__ == "__main__":
    main()
