"""Encoders of point clouds and of camera rigs."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from bench.case import Args
from bench.inputs import Inputs, f32
from bench.programs.geometry.tensors import dense, quaternion_to_matrix
from bench.programs.step import Function


def _pooled(values: Tensor, pillar: Tensor, count: int, how: str) -> Tensor:
    index = pillar[:, None].expand_as(values)
    out = values.new_zeros(count, values.shape[1])
    return out.scatter_reduce(0, index, values, how, include_self=False)


def pillars(g: Inputs) -> Function:
    """OpenPCDet's dynamic pillar encoder: unique, scatter mean, two scatter maxima, a canvas."""
    batch, count, side = 4, g.n(1_000_000), g.side(468, 2)
    distance, turn, height, intensity = g.uniform(f32, 0, 1, 4, count)
    radius, bearing = distance**2 * 0.49, turn * math.tau
    ground = [0.5 + radius * bearing.cos(), 0.5 + radius * bearing.sin()]
    cloud = torch.stack([*ground, height, intensity], 1)
    sample = g.arange(count) * batch // count

    def forward(first: Tensor, second: Tensor) -> Args:
        cell = (cloud[:, :2] * side).long()
        keys, pillar = torch.unique(
            (sample * side + cell[:, 0]) * side + cell[:, 1], return_inverse=True
        )
        mean = _pooled(cloud[:, :3], pillar, len(keys), "mean")
        x = torch.cat([cloud, cloud[:, :3] - mean[pillar], cloud[:, :2] - (cell + 0.5) / side], 1)
        x = functional.linear(x, first).relu()
        x = torch.cat([x, _pooled(x, pillar, len(keys), "amax")[pillar]], 1)
        x = functional.linear(x, second).relu()
        canvas = g.zeros(batch, 64, side, side)
        canvas[keys // side**2, :, keys // side % side, keys % side] = _pooled(
            x, pillar, len(keys), "amax"
        )
        return (canvas.pow(2).mean(),)

    return Function(forward, [dense(g, 32, 9), dense(g, 64, 64)])


def bev_pool(g: Inputs) -> Function:
    """Lift-Splat-Shoot at BEVDet's size. The splat is an accumulating index_put_, not a cumsum."""
    batch, cameras, depths, height, width, channels, side = 4, 6, g.n(59), 16, 44, 64, 128
    axes = [(1, 60, depths), (-0.2, 0.2, height), (-0.6, 0.6, width)]
    d, v, u = torch.meshgrid([torch.linspace(*a, device=g.device) for a in axes], indexing="ij")
    frustum = torch.stack([d, u * d, v * d], -1)[..., None]
    yaw = (g.arange(cameras) + g.uniform(f32, 0, 0.1, batch, cameras)) * math.pi / cameras
    turns = quaternion_to_matrix(torch.stack([yaw.cos(), 0 * yaw, 0 * yaw, yaw.sin()], -1))
    intrinsics = g.eye(3) + 0.01 * g.normal(f32, batch, cameras, 3, 3)
    shifts = g.normal(f32, batch, cameras, 1, 1, 1, 3)
    sample = g.arange(batch).repeat_interleave(cameras * depths * height * width)

    def forward(logits: Tensor, features: Tensor) -> Args:
        lift = (turns @ torch.inverse(intrinsics)).view(batch, cameras, 1, 1, 1, 3, 3)
        points = (lift.matmul(frustum).squeeze(-1) + shifts).view(-1, 3)
        cell = ((points[:, :2] / 102.4 + 0.5) * side).floor().long()
        kept = ((cell >= 0) & (cell < side)).all(1) & (points[:, 2].abs() < 10)
        x = logits.softmax(2).unsqueeze(2) * features.unsqueeze(3)
        x, cell = x.permute(0, 1, 3, 4, 5, 2).reshape(-1, channels)[kept], cell[kept]
        grid = g.zeros(batch, side, side, channels)
        grid.index_put_((sample[kept], cell[:, 0], cell[:, 1]), x, accumulate=True)
        return (grid.pow(2).mean(),)

    inputs = [g.normal(f32, batch, cameras, n, height, width) for n in (depths, channels)]
    return Function(forward, inputs)


def camera_lift(g: Inputs) -> Function:
    """The frustums of 8 scenes with 6 views each, taken to world coordinates."""
    rotation, origin = g.normal(f32, 8, 6, 1, 1, 1, 3, 3), g.normal(f32, 8, 6, 1, 1, 1, 3)

    def forward(frustum: Tensor) -> Args:
        return (((rotation @ frustum).squeeze(-1) + origin).abs().mean(),)

    return Function(forward, [g.normal(f32, 8, 6, g.n(59), 32, 88, 3, 1)], trains=False)


def point_groups(g: Inputs) -> Function:
    """Point Transformer's vector attention, with PointNet++'s `points[batch, index]` grouping."""
    batch, near, width = 16, 16, 64
    count = g.n(4096, least=near)
    xyz, features = g.uniform(f32, 0, 1, batch, count, 3), g.normal(f32, batch, count, width)
    index = torch.stack([torch.cdist(p, p).topk(near, largest=False).indices for p in xyz])
    sample = g.arange(batch).view(-1, 1, 1).repeat(1, count, near)
    linear = functional.linear

    def forward(projection: Tensor, position: Tensor, score: Tensor) -> Args:
        q, k, v = linear(features, projection).chunk(3, -1)
        encoding = linear(xyz[:, :, None] - xyz[sample, index], position).relu()
        attention = linear(q[:, :, None] - k[sample, index] + encoding, score).softmax(-2)
        mixed = torch.einsum("bnkf,bnkf->bnf", attention, v[sample, index] + encoding)
        return (mixed.pow(2).mean(),)

    return Function(
        forward, [dense(g, 3 * width, width), dense(g, width, 3), dense(g, width, width)]
    )
