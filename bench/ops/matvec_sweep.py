"""Generated matvec cases of about 100 MB each, to find the shapes and strides that are slow."""

import random
from collections.abc import Callable

import torch
from torch import Tensor

from bench.case import Args, Case
from bench.inputs import LABEL, Inputs, bf16, f16, f32, f64
from bench.ops.matvec import batched, product

BYTES = 100_000_000
SIDES = (1, 2, 3, 4, 5, 8, 12, 16, 23, 32, 47, 64)
RANDOM_CASES = 240

Draw = Callable[..., Tensor]  # shape -> tensor

# Ways to lay out [b, m, k], each with the storage that it spans for one element.
_MATRICES: dict[str, tuple[int, Callable[[Draw, int, int, int], Tensor]]] = {
    "dense": (1, lambda new, b, m, k: new(b, m, k)),
    "transposed": (1, lambda new, b, m, k: new(b, k, m).mT),
    "misaligned": (1, lambda new, b, m, k: new(b * m * k + 1)[1:].view(b, m, k)),
    "padded": (1, lambda new, b, m, k: new(b, m + 1, k + 1)[:, :m, :k]),
    "stepped": (2, lambda new, b, m, k: new(b, m, 2 * k)[:, :, ::2]),
    "batch-middle": (1, lambda new, b, m, k: new(m, b, k).transpose(0, 1)),
    "batch-last": (1, lambda new, b, m, k: new(m, k, b).permute(2, 0, 1)),
}
_VECTORS: dict[str, Callable[[Draw, int, int], Tensor]] = {
    "dense": lambda new, b, k: new(b, k),
    "padded": lambda new, b, k: new(b, k + 1)[:, 1:],
    "batch-last": lambda new, b, k: new(k, b).T,
    "shared": lambda new, b, k: new(1, k).expand(b, k),
}


def grid(dtype: torch.dtype) -> list[Case]:
    return [
        batched(dtype, BYTES // (dtype.itemsize * (m * k + m + k)), m, k)
        for m in SIDES
        for k in SIDES
    ]


def _random_case(rng: random.Random) -> Case:
    dtype = rng.choice([f32, f32, bf16, f16, f64])
    m, k = (round(2 ** rng.uniform(0, rng.choice([4, 8, 11]))) for _ in range(2))
    mat_layout = rng.choice(["dense", "transposed", *_MATRICES])
    vec_layout = rng.choice(["dense"] * 4 + list(_VECTORS))
    # Vectors for each matrix. Stock copies the matrix for each, so only small ones get many.
    sharers = rng.choice([1, 1, 1, 1, 4, 1000 if m * k <= 256 else 2])
    vec_size = k
    if vec_layout == "shared":
        sharers, vec_size = 1, 0
    spread, lay_out = _MATRICES[mat_layout]
    per_matrix = spread * m * k + sharers * (m + vec_size)
    batch = max(BYTES // (dtype.itemsize * per_matrix), 2)

    def build(g: Inputs) -> Args:
        def new(*shape: int) -> Tensor:
            return g.normal(dtype, *shape)

        b = g.n(batch)
        vec = _VECTORS[vec_layout](new, b * sharers, k)
        return lay_out(new, b, m, k).unsqueeze(1), vec.unflatten(0, (b, sharers))

    name = f"[{batch},1,{m},{k}] {mat_layout} @ [{batch},{sharers},{k}] {vec_layout}"
    return product(f"{LABEL[dtype]} {name}", build)


def random_cases() -> list[Case]:
    rng = random.Random(0)
    cases = (_random_case(rng) for _ in range(RANDOM_CASES))
    return list({case.name: case for case in cases}.values())
