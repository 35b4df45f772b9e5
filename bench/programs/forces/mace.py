"""MACE at the medium size (128x0e+128x1o, l up to 3, correlation 3), on e3nn without TorchScript.

The coupling tensors have MACE's shapes and random entries, so the model is not equivariant.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import e3nn  # type: ignore[import-not-found,import-untyped,unused-ignore]
import torch
from e3nn import o3
from torch import Tensor
from torch.nn.functional import linear, silu

from bench.inputs import Inputs, f32
from bench.programs.forces.crystals import SPECIES, force_field, training_batch
from bench.programs.geometry.tensors import dense
from bench.programs.step import Function

WIDTH, BASIS, RADIAL = 128, 8, 64
HARMONICS = o3.Irreps.spherical_harmonics(3)
POOLED = o3.Irreps([(WIDTH, ir) for _, ir in HARMONICS])
PATHS = [(23, 4, 1), (51, 6, 1)]  # by the output's l: how many couple 3, 2 and 1 features


class _Layer:
    """An interaction and a symmetric contraction. Its weights are passed in, in their order."""

    def __init__(self, g: Inputs, incoming: Any, outgoing: Any) -> None:
        paths = sorted(
            (ir, a, b)
            for a, (_, x) in enumerate(incoming)
            for b, (_, y) in enumerate(HARMONICS)
            for ir in x * y
            if ir in POOLED
        )
        middle = o3.Irreps([(WIDTH, ir) for ir, _, _ in paths])
        instructions = [(a, b, k, "uvu", True) for k, (_, a, b) in enumerate(paths)]
        self.product = o3.TensorProduct(
            incoming, HARMONICS, middle, instructions, internal_weights=False, shared_weights=False
        ).to(g.device)
        self.down, self.out = (
            o3.Linear(a, b, internal_weights=False, shared_weights=True).to(g.device)
            for a, b in ((middle.simplify(), POOLED), (outgoing, outgoing))
        )
        self.couplings = [
            [
                0.02 * g.normal(f32, *[3] * ir.l, *[HARMONICS.dim] * order, count)
                for order, count in zip((3, 2, 1), PATHS[ir.l], strict=True)
            ]
            for _, ir in outgoing
        ]

    def new_weights(self, g: Inputs) -> list[Tensor]:
        return [
            dense(g, RADIAL, BASIS),
            dense(g, RADIAL, RADIAL),
            dense(g, self.product.weight_numel, RADIAL),
            g.normal(f32, self.down.weight_numel),
            *(g.normal(f32, SPECIES, u.shape[-1], WIDTH) for each in self.couplings for u in each),
            g.normal(f32, self.out.weight_numel),
            dense(g, 1, WIDTH),  # the readout
        ]

    def contracted(self, summed: Tensor, one_hot: Tensor, weights: Iterator[Tensor]) -> Any:
        atoms = len(summed)
        x = torch.cat([summed[:, part].view(atoms, WIDTH, -1) for part in POOLED.slices()], -1)
        parts = []
        for highest, *lower in self.couplings:
            y = torch.einsum("...ik,ekc,bci,be->bc...", highest, next(weights), x, one_hot)
            for coupling in lower:
                y = y + torch.einsum("...k,ekc,be->bc...", coupling, next(weights), one_hot)
                y = torch.einsum("bc...i,bci->bc...", y, x)
            parts.append(y.reshape(atoms, -1))
        return self.out(torch.cat(parts, -1), next(weights))


def mace_train(g: Inputs) -> Function:
    e3nn.set_optimization_defaults(jit_script_fx=False)
    spherical = o3.SphericalHarmonics(HARMONICS, True, "component")
    frequencies = (g.arange(BASIS) + 1) * math.pi / 5
    layers = [_Layer(g, POOLED[:1], POOLED[:2]), _Layer(g, POOLED[:2], POOLED[:1])]

    def energy_of(
        weights: Sequence[Tensor], species: Tensor, d: Tensor, i: Tensor, j: Tensor
    ) -> Any:
        rest = iter(weights)
        one_hot = (species[:, None] == g.arange(SPECIES)).float()
        r = torch.linalg.norm(d, dim=-1, keepdim=True)
        envelope = (
            1 - 21 * torch.pow(r / 5, 5) + 35 * torch.pow(r / 5, 6) - 15 * torch.pow(r / 5, 7)
        ) * (r < 5)
        basis, angular = torch.sin(frequencies * r) / r * envelope, spherical(d)
        features = one_hot @ next(rest)
        energy: Tensor | int = 0
        for layer in layers:
            radial = linear(silu(linear(silu(linear(basis, next(rest))), next(rest))), next(rest))
            terms = layer.product(features[j], angular, radial)
            summed = g.zeros(len(species), terms.shape[1])
            summed.scatter_add_(0, i[:, None].expand_as(terms), terms)
            summed = layer.down(summed, next(rest))
            features = layer.contracted(summed, one_hot, rest)
            energy = energy + linear(features[:, :WIDTH], next(rest))[:, 0]
        return energy

    weights = [g.normal(f32, SPECIES, WIDTH), *(w for x in layers for w in x.new_weights(g))]
    return force_field(g, energy_of, weights, training_batch(g, 16), trains=True)
