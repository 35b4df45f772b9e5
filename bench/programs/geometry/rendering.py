"""Gaussian splats and radiance fields."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from bench.case import Args
from bench.inputs import Inputs, f32
from bench.programs.geometry.tensors import dense, quaternion_to_matrix
from bench.programs.step import Function


def splat(g: Inputs) -> Function:
    """gsplat's PyTorch path: covariances, world to camera, EWA projection and conics."""
    count, focal = g.n(1_000_000), 1.2
    view, shift = quaternion_to_matrix(g.normal(f32, 1, 4)), g.tensor([[0.0, 0.0, 8.0]])
    blur, target = 0.3 * g.eye(2), g.normal(f32, 1, count, 5)

    def forward(means: Tensor, quaternions: Tensor, log_scales: Tensor) -> Args:
        half = quaternion_to_matrix(quaternions) * log_scales.exp()[:, None, :]
        covariance = torch.bmm(half, half.mT)
        centre = torch.einsum("cij,nj->cni", view, means) + shift[:, None]
        covariance = torch.einsum("cij,njk,clk->cnil", view, covariance, view)
        x, y, z = centre.unbind(-1)
        o = torch.zeros_like(z)
        jacobian = torch.stack(
            [focal / z, o, -focal * x / z**2, o, focal / z, -focal * y / z**2], -1
        ).view(1, count, 2, 3)
        flat = torch.einsum("...ij,...jk,...kl->...il", jacobian, covariance, jacobian.mT) + blur
        a, b, c = flat[..., 0, 0], flat[..., 0, 1], flat[..., 1, 1]
        det = (a * c - b * flat[..., 1, 0]).clamp(min=1e-10)
        conics = torch.stack([c / det, -b / det, a / det], -1)
        error = torch.cat([focal * centre[..., :2] / z[..., None], conics], -1) - target
        return (error.pow(2).mean(),)

    means, quaternions, log_scales = (g.normal(f32, count, width) for width in (3, 4, 3))
    return Function(forward, [means, quaternions, 0.3 * log_scales])


def nerf(g: Inputs) -> Function:
    """nerfstudio's hash grid, a small MLP and nerfacc's accumulation of packed samples."""
    rays, samples, levels, slots = g.n(4096), 64, 16, g.n(1 << 19)
    scales = (16 * (2048 / 16) ** (g.arange(levels) / (levels - 1))).floor()[:, None]
    primes, first_slot = g.tensor([1, 2654435761, 805459861]), g.arange(levels) * slots
    ray = g.arange(rays).repeat_interleave(samples)
    depth = (g.arange(samples).repeat(rays) + g.uniform(f32, 0, 1, rays * samples)) / samples
    origins, ends, target = (g.uniform(f32, 0, 1, rays, 3) for _ in range(3))

    def slot(corner: Tensor) -> Tensor:
        mixed = corner * primes
        return (mixed[..., 0] ^ mixed[..., 1] ^ mixed[..., 2]) % slots + first_slot

    def forward(table: Tensor, hidden: Tensor, head: Tensor) -> Args:
        scaled = (origins[ray] + (ends - origins)[ray] * depth[:, None])[:, None] * scales
        bounds = scaled.floor().int(), scaled.ceil().int()
        within = scaled - bounds[0]
        values = [
            table[slot(torch.cat([bounds[up][..., d : d + 1] for d, up in enumerate(picks)], -1))]
            for picks in itertools.product((0, 1), repeat=3)
        ]
        for d in (2, 1, 0):
            t = within[..., d : d + 1]
            values = [
                low * (1 - t) + high * t
                for low, high in zip(values[::2], values[1::2], strict=True)
            ]
        out = functional.linear(functional.linear(values[0].flatten(1), hidden).relu(), head)
        thickness = (out[:, 0].exp() / samples).view(rays, samples)
        weights = ((thickness - thickness.cumsum(1)).exp() * (1 - (-thickness).exp())).view(-1, 1)
        colour, opacity, distance = (
            g.zeros(rays, terms.shape[1]).index_add_(0, ray, terms)
            for terms in (weights * out[:, 1:].sigmoid(), weights, weights * depth[:, None])
        )
        return ((colour + 1 - opacity - target).pow(2).mean() + 0.01 * distance.mean(),)

    table = 0.1 * g.normal(f32, levels * slots, 2)
    return Function(forward, [table, dense(g, 64, 32), dense(g, 4, 64)])
