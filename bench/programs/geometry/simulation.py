"""Elastic solids, as particles and as finite elements."""

import itertools

import torch
from torch import Tensor

from bench.case import Args
from bench.inputs import Inputs, f32, f64
from bench.programs.geometry.tensors import cell_number, lattice
from bench.programs.step import Function


def mpm(g: Inputs) -> Function:
    """One MLS-MPM step of a neo-Hookean block, with the grid indexed as `grid[i, j, k]`."""
    count, side, dt = g.n(500_000), g.side(128, 3, least=12), 1e-4
    stencil, identity, gravity = lattice(g, 3), g.eye(3), g.tensor([0, -9.8, 0])

    def forward(x: Tensor, v: Tensor, affine: Tensor, strain: Tensor) -> Args:
        base = (x * side - 0.5).long()
        f = x * side - base
        w = torch.stack([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2], -1)
        weight = torch.einsum("pi,pj,pk->pijk", w[:, 0], w[:, 1], w[:, 2]).reshape(count, 27)
        strain = (identity + dt * affine) @ strain
        inverse = torch.linalg.inv(strain).mT
        piola = (
            400 * (strain - inverse) + 300 * torch.linalg.det(strain).log()[:, None, None] * inverse
        )
        total = affine - 4 * dt * side**2 * piola @ strain.mT
        reach = (stencil - f[:, None]) / side
        nodes = (base[:, None] + stencil).unbind(-1)
        momentum = weight[..., None] * (v[:, None] + torch.einsum("pij,pnj->pni", total, reach))
        grid = g.zeros(side, side, side, 3).index_put_(nodes, momentum, accumulate=True)
        mass = g.zeros(side, side, side).index_put_(nodes, weight, accumulate=True)
        grid = grid / mass.clamp(min=1e-10)[..., None] + dt * gravity
        weighted = weight[..., None] * grid[nodes]
        v = weighted.sum(1)
        return x + dt * v, v, 4 * side**2 * torch.einsum("pni,pnj->pij", weighted, reach), strain

    state = [
        g.uniform(f32, 0.3, 0.7, count, 3),
        g.normal(f32, count, 3),
        g.normal(f32, count, 3, 3),
        identity + 0.02 * g.normal(f32, count, 3, 3),
    ]
    return Function(forward, state, trains=False)


def fem(g: Inputs) -> Function:
    """float64 tetrahedra: neo-Hookean forces, element stiffnesses and a matrix-free product."""
    side = g.side(48, 3, least=3)
    # Each order of the axes is a path across a cube, and so one of its six tetrahedra.
    paths = [
        [[int(d in order[:k]) for d in range(3)] for k in range(4)]
        for order in itertools.permutations(range(3))
    ]
    tets = cell_number(lattice(g, side - 1)[:, None, None] + g.tensor(paths), side).view(-1, 4)
    rest = lattice(g, side).double()
    rest_inverse = torch.linalg.inv((rest[tets[:, 1:]] - rest[tets[:, :1]]).mT)
    dofs = (3 * tets[..., None] + g.arange(3)).view(-1, 12)
    shape, material = g.normal(f64, len(tets), 6, 12), (g.eye(6) + 0.3).double()

    def forward(x: Tensor, direction: Tensor) -> Args:
        x = x.detach().requires_grad_()
        corners = x[tets]
        strain = (corners[:, 1:] - corners[:, :1]).mT @ rest_inverse
        log_volume = torch.linalg.det(strain).log()
        energy = (0.5 * ((strain**2).sum((1, 2)) - 3) - log_volume + 2 * log_volume**2).sum()
        stiffness = shape.mT @ material @ shape
        local = torch.bmm(stiffness, direction[dofs][..., None])
        product = torch.zeros_like(direction).index_add_(0, dofs.flatten(), local.flatten())
        return -torch.autograd.grad(energy, x)[0], product

    inputs = [rest + 0.05 * g.normal(f64, *rest.shape), g.normal(f64, rest.numel())]
    return Function(forward, inputs, trains=False, calls_autograd=True)
