"""Vertex normals of a mesh: `unit_cross` for each face, then `index_sum` onto its corners."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

import fastpw


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """`vertices` is [vertices, 3], and `faces` is [faces, 3] with its corners anticlockwise."""
    a, b, c = vertices[faces].unbind(1)
    face_normals = fastpw.unit_cross(b - a, c - a)
    face_of_corner = torch.arange(len(faces), device=faces.device).repeat_interleave(3)
    sums = fastpw.index_sum(face_normals, 0, faces.flatten(), len(vertices), gather=face_of_corner)
    return normalize(sums, dim=-1)


def torus(steps: int, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """The vertices and faces of a torus, and the normals of its smooth surface."""
    angles = torch.arange(steps, device=device) * (2 * math.pi / steps)
    u, v = torch.cartesian_prod(angles, angles).unbind(1)
    ring = torch.stack([u.cos(), u.sin(), torch.zeros_like(u)], 1)
    normals = torch.stack([u.cos() * v.cos(), u.sin() * v.cos(), v.sin()], 1)
    here = torch.arange(steps * steps, device=device).view(steps, steps)
    right, up, across = here.roll(-1, 0), here.roll(-1, 1), here.roll((-1, -1), (0, 1))
    faces = torch.stack([here, right, across, here, across, up], -1).view(-1, 3)
    return 3 * ring + normals, faces, normals


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    vertices, faces, smooth = torus(200, device)
    normals = vertex_normals(vertices, faces)
    # The faces only approximate the surface.
    torch.testing.assert_close(normals, smooth, rtol=0, atol=1e-3)
    print(f"{len(faces)} faces on {device}: the normals match those of the smooth torus")


if __name__ == "__main__":
    main()
