"""Networks from PyG and e3nn, on batches of small molecules."""

from typing import Any

import torch
from torch import Tensor, nn

from bench.inputs import Inputs, f32, i64
from bench.programs.step import Training

ATOMS, BOX, CUTOFF = 21, 6.0, 5.0


def _batch(g: Inputs, molecules: int) -> tuple[Tensor, Tensor, Tensor]:
    """The atoms' positions, each atom's molecule, and the pairs within the cutoff."""
    places = g.uniform(f32, 0, BOX, g.n(molecules), ATOMS, 3)
    close = (places[:, :, None] - places[:, None]).norm(dim=-1) < CUTOFF
    close.diagonal(dim1=1, dim2=2).fill_(False)
    molecule, target, source = close.nonzero(as_tuple=True)
    positions = places.flatten(0, 1).clone().requires_grad_()
    owner = g.arange(len(positions)) // ATOMS
    return positions, owner, torch.stack([source, target]) + molecule * ATOMS


def _on_forces(network: nn.Module, positions: Tensor, *args: Any) -> Training:
    def loss(energy: Tensor, positions: Tensor) -> Tensor:
        (slope,) = torch.autograd.grad(energy.sum(), positions, create_graph=True)
        return (slope**2).mean()

    return Training(network, [(args, positions)], loss, autocast=False, adam=False)


def schnet(g: Inputs) -> Training:
    from torch_geometric.nn import SchNet  # type: ignore[import-untyped]

    positions, owner, pairs = _batch(g, 1024)
    elements = g.integers(i64, 1, 9, len(positions))

    def neighbours(at: Tensor, batch: Tensor) -> tuple[Tensor, Tensor]:
        source, target = pairs
        return pairs, (at[source] - at[target]).norm(dim=-1)

    network = SchNet(interaction_graph=neighbours).to(g.device)
    return _on_forces(network, positions, elements, positions, owner)


def e3nn_network(g: Inputs) -> Training:
    from e3nn.nn.models.v2106 import gate_points_networks  # type: ignore[import-not-found,import-untyped,unused-ignore]

    positions, owner, pairs = _batch(g, 128)
    irreps = ["4x0e", "1x0e", "1x0e", "1x0e"]  # node input, node and edge attributes, output
    network = gate_points_networks.NetworkForAGraphWithAttributes(
        *irreps, max_radius=CUTOFF, num_neighbors=14.0, num_nodes=ATOMS, mul=32, layers=2, lmax=2
    ).to(g.device)
    with torch.no_grad():
        # With e3nn's own initial weights, the energy does not depend on the positions.
        for weight in network.parameters():
            weight.add_(g.normal(f32, *weight.shape), alpha=0.1)
    graph = {
        "pos": positions,
        "batch": owner,
        "edge_index": pairs,
        "node_input": g.normal(f32, len(positions), 4),
        "node_attr": g.normal(f32, len(positions), 1),
        "edge_attr": g.normal(f32, pairs.shape[1], 1),
    }
    return _on_forces(network, positions, graph)
