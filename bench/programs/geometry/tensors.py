"""Weights, lattices and rotations that several programs use."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from bench.inputs import Inputs, f32


def dense(g: Inputs, outputs: int, inputs: int) -> Tensor:
    """The weight of a linear layer."""
    return g.normal(f32, outputs, inputs) / math.sqrt(inputs)


def lattice(g: Inputs, side: int) -> Tensor:
    cells: Tensor = torch.cartesian_prod(*[g.arange(side)] * 3)
    return cells


def cell_number(cell: Tensor, side: int) -> Tensor:
    return (cell[..., 0] * side + cell[..., 1]) * side + cell[..., 2]


def quaternion_to_matrix(q: Tensor) -> Tensor:
    w, x, y, z = functional.normalize(q, dim=-1).unbind(-1)
    rows = [
        (1 - 2 * (y**2 + z**2), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        (2 * (x * y + z * w), 1 - 2 * (x**2 + z**2), 2 * (y * z - x * w)),
        (2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x**2 + y**2)),
    ]
    return torch.unflatten(torch.stack([entry for row in rows for entry in row], -1), -1, (3, 3))
