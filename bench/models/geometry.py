"""Two geometry pipelines, whose time goes to tiny batched products."""

import torch
from torch import Tensor, nn

from bench.inputs import Inputs, f32, i64
from bench.models.step import Step

VERTICES, FACES, JOINTS = 6890, 13776, 24
NEARBY = 100  # the corners of a face are this close in the vertex order


class _SkinnedNormals(nn.Module):
    def __init__(self, g: Inputs) -> None:
        super().__init__()
        bodies = g.n(256)
        self.joints = nn.Parameter(g.normal(f32, bodies, JOINTS, 16))
        self.rest = nn.Parameter(g.normal(f32, bodies, VERTICES, 4))
        self.blend = g.normal(f32, VERTICES, JOINTS).softmax(dim=1)
        first = g.integers(i64, 0, VERTICES - NEARBY, FACES, 1)
        self.corners = (first + g.integers(i64, 0, NEARBY, FACES, 3)).unbind(1)

    def forward(self) -> Tensor:
        transforms = torch.matmul(self.blend, self.joints).unflatten(-1, (4, 4))
        posed = torch.matmul(transforms, self.rest[..., None])[..., :3, 0]
        a, b, c = (posed.index_select(1, corner) for corner in self.corners)
        of_faces = torch.linalg.cross(b - a, c - a)
        of_vertices = torch.zeros_like(posed)
        for corner in self.corners:
            of_vertices = of_vertices.index_add(1, corner, of_faces)
        return of_vertices


class _CameraToWorld(nn.Module):
    def __init__(self, g: Inputs, *cameras: int) -> None:
        super().__init__()
        self.rotation = g.normal(f32, *cameras, 1, 1, 1, 3, 3)
        self.origin = g.normal(f32, *cameras, 1, 1, 1, 3)

    def forward(self, frustum: Tensor) -> Tensor:
        return (self.rotation @ frustum).squeeze(-1) + self.origin


def skinning(g: Inputs) -> Step:
    return Step(_SkinnedNormals(g), lambda net: (net() ** 2).mean())


def camera_lift(g: Inputs) -> Step:
    cameras = 8, 6  # scenes, and views of each
    frustum = g.normal(f32, *cameras, g.n(59), 32, 88, 3, 1)
    return Step(_CameraToWorld(g, *cameras), lambda net: net(frustum).abs().mean(), trains=False)
