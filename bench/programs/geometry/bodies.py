"""Fitting of skinned bodies, meshes and protein frames."""

import math
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from bench.case import Args
from bench.inputs import Inputs, f32, i64
from bench.programs.geometry.tensors import quaternion_to_matrix
from bench.programs.step import Function

VERTICES, FACES, JOINTS = 6890, 13776, 24
PARENTS = [0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]


def _smpl(g: Inputs, batch: int, count: int) -> Function:
    """smplx: blend shapes, Rodrigues, the kinematic chain and linear blend skinning."""
    parent_index, identity = g.tensor(PARENTS[1:]), g.eye(3)
    template, target = g.normal(f32, count, 3), g.normal(f32, batch, count, 3)
    shape_basis = 0.01 * g.normal(f32, count, 3, 10)
    pose_basis = 0.01 * g.normal(f32, 9 * (JOINTS - 1), count * 3)
    regressor = (8 * g.normal(f32, JOINTS, count)).softmax(1)
    skin = (4 * g.normal(f32, count, JOINTS)).softmax(1)
    pad = functional.pad

    def rodrigues(pose: Tensor) -> Tensor:
        angle: Tensor = (pose + 1e-8).norm(dim=1, keepdim=True)
        x, y, z = (pose / angle).split(1, dim=1)
        o = torch.zeros_like(x)
        skew = torch.cat([o, -z, y, z, o, -x, -y, x, o], 1).view(-1, 3, 3)
        linear = identity + angle.sin()[:, None] * skew
        return linear + (1 - angle.cos())[:, None] * torch.bmm(skew, skew)

    def forward(betas: Tensor, pose: Tensor) -> Args:
        shaped = template + torch.einsum("bs,vds->bvd", betas, shape_basis)
        joints = torch.einsum("bvd,jv->bjd", shaped, regressor)[..., None]
        turns = rodrigues(pose).view(batch, JOINTS, 3, 3)
        posed = shaped + ((turns[:, 1:] - identity).view(batch, -1) @ pose_basis).view(batch, -1, 3)
        bones = joints.clone()
        bones[:, 1:] -= joints[:, parent_index]
        local = torch.cat([pad(turns, (0, 0, 0, 1)), pad(bones, (0, 0, 0, 1), value=1)], -1)
        chain = [local[:, 0]]
        for joint in range(1, JOINTS):
            chain.append(chain[PARENTS[joint]] @ local[:, joint])
        world = torch.stack(chain, 1)
        world = world - pad(world @ pad(joints, (0, 0, 0, 1)), (3, 0))
        blended = (skin.expand(batch, -1, -1) @ world.view(batch, JOINTS, 16)).view(batch, -1, 4, 4)
        vertices = (blended @ pad(posed, (0, 1), value=1)[..., None])[:, :, :3, 0]
        return ((vertices - target).pow(2).sum(-1).mean(),)

    return Function(forward, [g.normal(f32, batch, 10), 0.3 * g.normal(f32, batch * JOINTS, 3)])


def smpl(g: Inputs) -> Function:
    return _smpl(g, g.n(256), VERTICES)


def smpl_single(g: Inputs) -> Function:
    return _smpl(g, 1, g.n(VERTICES))


def skinning(g: Inputs) -> Function:
    """Linear blend skinning, and the vertex normals of each body."""
    bodies, nearby = g.n(256), 100  # the corners of a face are this close in the vertex order
    blend = g.normal(f32, VERTICES, JOINTS).softmax(dim=1)
    first = g.integers(i64, 0, VERTICES - nearby, FACES, 1)
    corners = (first + g.integers(i64, 0, nearby, FACES, 3)).unbind(1)

    def forward(joints: Tensor, rest: Tensor) -> Args:
        transforms = torch.matmul(blend, joints).unflatten(-1, (4, 4))
        posed = torch.matmul(transforms, rest[..., None])[..., :3, 0]
        a, b, c = (posed.index_select(1, corner) for corner in corners)
        of_faces = torch.linalg.cross(b - a, c - a)
        of_vertices = torch.zeros_like(posed)
        for corner in corners:
            of_vertices = of_vertices.index_add(1, corner, of_faces)
        return ((of_vertices**2).mean(),)

    return Function(
        forward, [g.normal(f32, bodies, JOINTS, 16), g.normal(f32, bodies, VERTICES, 4)]
    )


def mesh(g: Inputs) -> Function:
    """pytorch3d: vertex normals, a cotangent Laplacian, edge lengths and a rigid transform."""
    side = g.side(1000, 2, least=8)
    ids = g.arange(side * side).view(side, side)
    right, up, across = ids.roll(-1, 0), ids.roll(-1, 1), ids.roll((-1, -1), (0, 1))
    faces = torch.stack([ids, right, across, ids, across, up], -1).view(-1, 3)
    edges = torch.stack([ids, right, ids, up, ids, across], -1).view(-1, 2)
    u, v = (torch.cartesian_prod(g.arange(side), g.arange(side)) * (math.tau / side)).unbind(1)
    rest = torch.stack([(3 + v.cos()) * u.cos(), (3 + v.cos()) * u.sin(), v.sin()], 1) * (side / 6)
    target = g.normal(f32, side * side, 3)
    following, previous = g.tensor([1, 2, 0]), g.tensor([2, 0, 1])

    def forward(offsets: Tensor, transform: Tensor) -> Args:
        points = functional.pad(rest + offsets, (0, 1), value=1)[None].bmm(transform)[0]
        points = points[:, :3] / points[:, 3:]
        p0, p1, p2 = points[faces].unbind(1)
        area_normals = torch.cross(p1 - p0, p2 - p0, dim=1)
        normals = torch.zeros_like(points)
        for corner in range(3):
            normals = normals.index_add(0, faces[:, corner], area_normals)
        normals = functional.normalize(normals, eps=1e-6, dim=1)
        with torch.no_grad():
            a, b, c = ((p - q).norm(dim=1) ** 2 for p, q in ((p1, p2), (p0, p2), (p0, p1)))
            cot = torch.stack([b + c - a, a + c - b, a + b - c], 1)
            cot = cot / (2 * area_normals.norm(dim=1, keepdim=True))
            i, j = faces[:, following].flatten(), faces[:, previous].flatten()
        flow = cot.view(-1, 1) * (points[j] - points[i])
        laplacian = torch.zeros_like(points).index_add(0, i, flow).index_add(0, j, -flow)
        start, end = points[edges].unbind(1)
        stretch = ((start - end).norm(dim=1) - 1) ** 2
        return ((normals * target).sum(1).mean() + laplacian.norm(dim=1).mean() + stretch.mean(),)

    return Function(forward, [0.05 * g.normal(f32, side * side, 3), g.eye(4)[None]])


def _rotated(matrix: Tensor, vector: Tensor) -> Tensor:
    """Unrolled, as OpenFold has it."""
    parts = vector.unbind(-1)
    rows = [[matrix[..., r, c] * parts[c] for c in range(3)] for r in range(3)]
    return torch.stack([a + b + c for a, b, c in rows], -1)


def _seen_from(turns: Tensor, origins: Tensor, atoms: Tensor) -> Tensor:
    return _rotated(turns.mT[:, :, None], atoms[:, None] - origins[:, :, None])


def _squared_distances(q: Tensor, k: Tensor) -> Tensor:
    return cast(Tensor, sum(((q[:, :, None] - k[:, None]) ** 2).unbind(-1)))


def frames(g: Inputs) -> Function:
    """OpenFold: the point term of invariant point attention, and all-atom FAPE."""
    batch, residues, heads, points = 2, g.side(384, 2), 12, 4

    def structure() -> Args:
        """Quaternions and origins of 8 frames a residue, and its 14 atoms."""
        return tuple(g.normal(f32, batch, residues * n, k) for n, k in [(8, 4), (8, 3), (14, 3)])

    true_quaternions, true_origins, true_atoms = structure()
    true_turns = quaternion_to_matrix(true_quaternions)

    def forward(
        quaternions: Tensor, origins: Tensor, atoms: Tensor, queries: Tensor, keys: Tensor
    ) -> Args:
        turns = quaternion_to_matrix(quaternions)
        turn, origin = turns[:, ::8, None, None], origins[:, ::8, None, None]
        q, k = _rotated(turn, queries) + origin, _rotated(turn, keys) + origin
        attention = (-0.5 * _squared_distances(q, k).sum(-1)).softmax(2)
        mixed = (attention[..., None, None] * k[:, None]).sum(2)
        error = _seen_from(turns, origins, atoms) - _seen_from(true_turns, true_origins, true_atoms)
        return (((error**2).sum(-1) + 1e-8).sqrt().clamp(max=10).mean() + mixed.pow(2).mean(),)

    probes = [g.normal(f32, batch, residues, heads, points, 3) for _ in range(2)]
    return Function(forward, [*structure(), *probes])
