"""Five pieces of real work, each written once and run on stock's ops or on fastpw's."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

import fastpw

Inputs = tuple[Tensor, ...]


@dataclass(frozen=True)
class Ops:
    pow: Callable[..., Tensor]
    remainder: Callable[..., Tensor]
    cross: Callable[..., Tensor]
    index_add_: Callable[..., Tensor]
    matvec: Callable[..., Tensor]


def _stock_matvec(mat: Tensor, vec: Tensor, *, bias: Tensor) -> Tensor:
    return (mat @ vec[..., None])[..., 0] + bias


STOCK = Ops(torch.pow, torch.remainder, torch.linalg.cross, Tensor.index_add_, _stock_matvec)
FASTPW = Ops(fastpw.pow, fastpw.remainder, fastpw.cross, fastpw.index_add_, fastpw.matvec)


@dataclass(frozen=True)
class Workload:
    name: str
    make_inputs: Callable[[float], Inputs]  # from a scale, on the default device
    run: Callable[..., Tensor]  # (ops, *inputs)


def _power_law_graph(scale: float) -> Inputs:
    nodes, edges = int(100_000 * scale), int(1_000_000 * scale)
    # A node's share of the incoming edges falls as 1 / rank.
    rank = (nodes ** torch.rand(edges)).long() - 1
    features = torch.rand(nodes, 128, dtype=torch.bfloat16)
    return features, torch.randint(nodes, (edges,)), torch.randperm(nodes)[rank]


def _pass_messages(ops: Ops, features: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
    messages = features.index_select(0, senders)
    return ops.index_add_(torch.zeros_like(features), 0, receivers, messages)


def _terrain(scale: float) -> Inputs:
    side = int(1024 * scale**0.5)
    x, y = torch.meshgrid(torch.linspace(0, 8, side), torch.linspace(0, 8, side), indexing="ij")
    vertices = torch.stack([x, y, x.sin() * y.cos()], dim=-1).flatten(0, 1)
    corner = torch.arange(side * side).view(side, side)[:-1, :-1].flatten()
    lower = torch.stack([corner, corner + side, corner + 1])
    upper = torch.stack([corner + 1, corner + side, corner + side + 1])
    return vertices, torch.cat([lower, upper], dim=1)


def _vertex_normals(ops: Ops, vertices: Tensor, faces: Tensor) -> Tensor:
    a, b, c = vertices[faces]
    face_normals = ops.cross(b - a, c - a)
    normals = torch.zeros_like(vertices)
    for corners in faces:
        ops.index_add_(normals, 0, corners, face_normals)
    return torch.nn.functional.normalize(normals, dim=-1)


def _point_clouds(scale: float) -> Inputs:
    # Reflections in two random planes make a rotation.
    planes = torch.nn.functional.normalize(torch.randn(2, 32, 1, 3, 1), dim=-2)
    first, second = torch.eye(3) - 2 * planes * planes.mT
    return first @ second, torch.randn(32, int(131_072 * scale), 3), torch.randn(32, 1, 3)


def _pose(ops: Ops, rotations: Tensor, points: Tensor, shifts: Tensor) -> Tensor:
    return ops.matvec(rotations, points, bias=shifts)


def _images(scale: float) -> Inputs:
    return (torch.rand(16, 3, int(1024 * scale), 1024, dtype=torch.float16),)


def _correct_gamma(ops: Ops, images: Tensor) -> Tensor:
    return ops.pow(images, 1 / 2.2)


def _particles(scale: float) -> Inputs:
    return 100 * torch.randn(int(16_000_000 * scale), 3), torch.tensor([31.4, 27.2, 45.0])


def _wrap(ops: Ops, positions: Tensor, box: Tensor) -> Tensor:
    return ops.remainder(positions, box)


WORKLOADS = [
    Workload("message passing, power law, bf16", _power_law_graph, _pass_messages),
    Workload("mesh normals, f32", _terrain, _vertex_normals),
    Workload("posing point clouds, f32", _point_clouds, _pose),
    Workload("gamma correction, f16", _images, _correct_gamma),
    Workload("periodic wrapping, f32", _particles, _wrap),
]
