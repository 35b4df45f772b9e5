"""Small models that between them call every patched op.

`families` names the patches that must take a call of the forward pass. `inputs` makes tensors whose
first dimension grows with the batch, on the default device and in the default dtype.
"""

import torch
from torch import nn


def weights(*shape):
    return nn.Parameter(torch.randn(shape) / shape[-1] ** 0.5)


class Projections(nn.Module):
    """Attention without biases, so that every product goes through matmul."""

    families = frozenset({"pow", "matvec"})

    def __init__(self):
        super().__init__()
        self.query = nn.Linear(8, 8, bias=False)
        self.value = weights(8, 6)
        self.gate = nn.Linear(6, 1, bias=False)

    def forward(self, x):
        x = x * (x.pow(2).mean(-1, keepdim=True) + 1) ** -0.5
        mixed = (self.query(x) @ x.mT / 8).softmax(-1) @ (x @ self.value)
        return mixed * self.gate(mixed).sigmoid()

    @staticmethod
    def inputs(batch):
        return (torch.randn(batch, 5, 8),)


class RigidBodies(nn.Module):
    """Torques on bodies of four points in a periodic box: thin and broadcast products."""

    families = frozenset({"pow", "remainder", "cross", "matvec"})

    def __init__(self):
        super().__init__()
        self.inertia = weights(4, 3, 3)
        self.axis = weights(3)

    def forward(self, points, frames):
        wrapped = (points + 0.5) % 1 - 0.5
        turned = frames[:, None] @ wrapped[..., None]
        momenta = (self.inertia @ turned)[..., 0]
        torques = torch.linalg.cross(turned[..., 0], momenta).mean(1)[..., None]
        spins = torch.baddbmm(torques, frames, frames @ torques, alpha=0.5)[..., 0]
        axis = self.axis.to(spins.dtype)
        heights = torch.addmv(torch.mv(spins, axis), torques[..., 0], axis)
        return 2 ** heights.tanh() + (momenta @ self.axis).mean(1)

    @staticmethod
    def inputs(batch):
        return torch.randn(batch, 4, 3), torch.randn(batch, 3, 3)


class MessagePassing(nn.Module):
    """A graph layer that sums and averages its messages."""

    families = frozenset({"index_select", "index_add"})

    def __init__(self):
        super().__init__()
        self.message = nn.Linear(8, 8)
        self.update = nn.Linear(24, 4)

    def forward(self, x, senders, receivers):
        messages = self.message(x.index_select(0, senders) - x[receivers]).tanh()
        zeros = messages.new_zeros(x.shape)
        rows = receivers[:, None].expand_as(messages)
        incoming = zeros.scatter_add(0, rows, messages)
        outgoing = zeros.index_add(0, senders, messages * incoming.gather(0, rows))
        means = zeros.scatter_reduce(0, rows, messages, "mean", include_self=False)
        return self.update(torch.cat([incoming, outgoing, means], -1))

    @staticmethod
    def inputs(batch):
        return torch.randn(3 * batch, 8), *(torch.randint(3 * batch, (7 * batch,)) for _ in "sr")


class Histogram(nn.Module):
    """Hashes tokens into buckets, with in-place ops throughout."""

    families = frozenset({"pow", "remainder", "index_select", "index_add"})

    def __init__(self):
        super().__init__()
        self.table = weights(13, 4)

    def forward(self, x, tokens):
        buckets = (tokens * 5).remainder_(13)
        votes = (x * self.table[buckets]).pow_(2)
        counts = votes.new_ones(13, 4).index_add_(0, buckets, votes, alpha=0.5)
        counts.index_put_((tokens % 7,), votes, accumulate=True)
        counts.scatter_add_(0, (tokens % 11)[:, None].expand_as(votes), votes)
        return counts ** self.table.sigmoid()

    @staticmethod
    def inputs(batch):
        return torch.randn(3 * batch, 4), torch.randint(1000, (3 * batch,))


class Particles(nn.Module):
    """Stresses from small matrices, spread over a grid by several indices."""

    families = frozenset(
        {"matvec", "solve", "sum", "cat", "arithmetic", "copy", "index_select", "index_add"}
    )

    def __init__(self):
        super().__init__()
        self.material = weights(3, 3)

    def forward(self, noise, i, j):
        strain = torch.eye(3, device=noise.device) + 0.1 * (noise @ self.material).tanh().to(noise)
        inverse = torch.linalg.inv_ex(strain).inverse
        volumes = torch.linalg.det(strain) + torch.linalg.slogdet(strain).logabsdet
        pulls = (
            torch.linalg.solve_ex(strain, noise).result.sum(-1) * volumes[:, None]
            + j.float()[:, None]
        )
        pushes = torch.stack([pulls.norm(dim=-1), (strain @ inverse.mT).sum((1, 2)).to(pulls)], -1)
        grid = pushes.new_zeros(4, 5, 2).index_put((i, j), pushes, accumulate=True)
        return grid[j % 4, i].T.contiguous()

    @staticmethod
    def inputs(batch):
        return torch.randn(3 * batch, 3, 3), *(torch.randint(n, (3 * batch,)) for n in (4, 5))


MODELS = [Projections, RigidBodies, MessagePassing, Histogram, Particles]
