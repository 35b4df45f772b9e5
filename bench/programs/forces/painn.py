"""SchNetPack's PaiNN."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear, silu

from bench.case import Args
from bench.inputs import Inputs, f32
from bench.programs.forces.crystals import SPECIES, Crystal, force_field, training_batch
from bench.programs.geometry.tensors import dense
from bench.programs.step import Function

WIDTH, LAYERS, BASIS = 128, 3, 20
SHAPES = [(1, 1), (3, 1), (2, 1), (1, 2), (3, 1)]  # of a layer's weights, in widths


def _painn(g: Inputs, crystal: Crystal, *, trains: bool) -> Function:
    centres = torch.linspace(0, 5, BASIS, device=g.device)

    def messages(
        x: Tensor, vectors: Tensor, filters: Tensor, unit: Tensor, i: Tensor, j: Tensor
    ) -> Args:
        scalar, along, carried = (filters * x[j]).split(WIDTH, -1)
        vector = along * unit[..., None] + carried * vectors[j]
        return (
            g.zeros(len(x), 1, WIDTH).index_add(0, i, scalar),
            torch.zeros_like(vectors).index_add(0, i, vector),
        )

    def energy_of(
        weights: Sequence[Tensor], species: Tensor, d: Tensor, i: Tensor, j: Tensor
    ) -> Tensor:
        table, radial, readout, *rest = weights
        r = torch.norm(d, dim=1, keepdim=True)
        cutoff = 0.5 * (torch.cos(r * math.pi / 5) + 1) * (r < 5)
        basis = torch.exp(-7 * torch.pow(r[..., None] - centres, 2))
        filters = (linear(basis, radial) * cutoff[..., None]).split(3 * WIDTH, -1)
        unit, scalars = d / r, embedding(species, table)[:, None]
        vectors = g.zeros(len(species), 3, WIDTH)
        for layer in range(LAYERS):
            inner, outer, mix, gate_inner, gate_outer = rest[5 * layer : 5 * layer + 5]
            x = linear(silu(linear(scalars, inner)), outer)
            ds, dv = messages(x, vectors, filters[layer], unit, i, j)
            scalars, vectors = scalars + ds, vectors + dv
            u, w = linear(vectors, mix).split(WIDTH, -1)
            length = torch.sqrt((u**2).sum(1, keepdim=True) + 1e-4)
            gate = silu(linear(torch.cat([scalars, length], -1), gate_inner))
            a, b, c = linear(gate, gate_outer).split(WIDTH, -1)
            scalars, vectors = scalars + a + c * (u * w).sum(1, keepdim=True), vectors + b * w
        return linear(silu(scalars[:, 0]), readout)[:, 0]

    weights = [
        g.normal(f32, SPECIES, WIDTH),
        0.1 * dense(g, 3 * WIDTH * LAYERS, BASIS),
        dense(g, 1, WIDTH),
        *(dense(g, a * WIDTH, b * WIDTH) for a, b in SHAPES * LAYERS),
    ]
    return force_field(g, energy_of, weights, crystal, trains=trains)


def painn_train(g: Inputs) -> Function:
    return _painn(g, training_batch(g, 64), trains=True)


def painn_md(g: Inputs) -> Function:
    return _painn(g, Crystal(g, g.side(6, 3)), trains=False)
