"""Periodic crystals, and the forces and stresses that an energy gives on them."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bench.case import Args
from bench.inputs import Inputs, f32
from bench.programs.geometry.tensors import cell_number, lattice
from bench.programs.step import Function

SPECIES = 8

# (weights, species, each pair's vector, its atom i, its atom j) -> each atom's energy
Energy = Callable[[Sequence[Tensor], Tensor, Tensor, Tensor, Tensor], Tensor]


class Crystal:
    """Cubic cells in lattice units. An atom has 56 neighbours, or 28 if each pair comes `once`."""

    def __init__(self, g: Inputs, side: int, cells: int = 1, *, once: bool = False) -> None:
        nearby = itertools.product(range(-2, 3), repeat=3)
        steps = [s for s in nearby if 0 < sum(c * c for c in s) <= 5]
        steps = [s for s in steps if not once or s > (0, 0, 0)]
        sites, count = lattice(g, side), side**3
        reached = (sites[:, None] + g.tensor(steps)).view(-1, 3)
        self.side, self.cells = side, cells
        self.i = g.arange(count * cells).repeat_interleave(len(steps))
        self.j = (cell_number(reached % side, side) + count * g.arange(cells)[:, None]).flatten()
        self.positions = sites.repeat(cells, 1) + 0.04 * g.normal(f32, count * cells, 3)
        self.shifts = (reached // side).float().repeat(cells, 1)  # to the image of atom j
        self.cell_of = g.arange(cells).repeat_interleave(count)


def training_batch(g: Inputs, cells: int) -> Crystal:
    """Cells of 64 atoms, or one smaller cell if `--scale` leaves too few."""
    atoms = g.n(64 * cells, least=8)
    side = 4 if atoms >= 64 else 2
    return Crystal(g, side, atoms // side**3)


def force_field(
    g: Inputs, energy_of: Energy, weights: list[Tensor], crystal: Crystal, *, trains: bool
) -> Function:
    """Energies, forces and stresses as NequIP and MACE get them."""
    i, j, cell_of, cells = crystal.i, crystal.j, crystal.cell_of, crystal.cells
    positions, boxes = 2.15 * crystal.positions, 2.15 * crystal.side * g.eye(3).repeat(cells, 1, 1)
    species, target = g.index("random", len(positions), SPECIES), g.normal(f32, len(positions), 3)

    def forward(start: Tensor, *weights: Tensor) -> Args:
        x, strain = (start + 0).requires_grad_(), g.zeros(cells, 3, 3).requires_grad_()
        symmetric = (strain + strain.mT) / 2
        moved = x + torch.einsum("na,nab->nb", x, symmetric[cell_of])
        images = torch.einsum("ea,eab->eb", crystal.shifts, (boxes + boxes @ symmetric)[cell_of[i]])
        per_atom = energy_of(weights, species, moved[j] - moved[i] + images, i, j)
        energy = g.zeros(cells).index_add(0, cell_of, per_atom)
        slope, virial = torch.autograd.grad(energy.sum(), [x, strain], create_graph=trains)
        if not trains:
            return energy.detach(), slope, virial
        atoms = crystal.side**3
        loss = (slope - target).pow(2).mean() + (energy / atoms).pow(2).mean()
        return loss + (virial / atoms).pow(2).mean(), slope

    if trains:
        return Function(lambda *weights: forward(positions, *weights), weights, calls_autograd=True)
    return Function(forward, [positions, *weights], trains=False, calls_autograd=True)


def lennard_jones(g: Inputs, side: int = 64) -> Function:
    """torchmd and torch-sim: minimum image, forces by autograd, the virial and a wrapped update."""
    crystal = Crystal(g, g.side(side, 3, least=5), once=True)
    i, j, box = crystal.i, crystal.j, g.tensor([crystal.side * 1.1] * 3)

    def forward(x: Tensor) -> Args:
        x = x.detach().requires_grad_()
        d = (x[j] - x[i] + box / 2) % box - box / 2
        r = torch.linalg.norm(d, dim=1)
        pair = torch.where(r < 2.5, 4 * ((1 / r) ** 12 - (1 / r) ** 6), 0)
        per_atom = g.zeros(len(x)).index_add(0, i, pair / 2).index_add(0, j, pair / 2)
        slope, pair_slope = torch.autograd.grad(per_atom.sum(), [x, d])
        virial = torch.einsum("ea,eb->ab", d.detach(), pair_slope)
        return slope, virial, (x.detach() - 1e-4 * slope) % box

    return Function(forward, [crystal.positions * 1.1], trains=False, calls_autograd=True)


def lennard_jones_small(g: Inputs) -> Function:
    return lennard_jones(g, side=10)
