"""Generated cases for each op, from one element to 1 GB of operands, in random layouts."""

import random
from collections.abc import Callable

import torch
from torch import Tensor

from bench.case import Args, Case
from bench.inputs import LABEL, Inputs, bf16, f16, f32, f64
from bench.ops import cross, index_add, matvec, pow, remainder

BYTES = [4 << shift for shift in range(0, 29, 4)]
DRAWS = 4  # for each op and size

Shape = tuple[int, ...]

# Each gives an empty view of `shape`, with the dtype and device of `x`.
_LAYOUTS: dict[str, Callable[[Tensor, Shape], Tensor]] = {
    "dense": lambda x, shape: x.new_empty(shape),
    "transposed": lambda x, shape: x.new_empty(*shape[:-2], shape[-1], shape[-2]).mT,
    "misaligned": lambda x, shape: x.new_empty(x.numel() + 1)[1:].view(shape),
    "padded": lambda x, shape: x.new_empty(*shape[:-1], shape[-1] + 1)[..., 1:],
    "stepped": lambda x, shape: x.new_empty(*shape, 2)[..., 0],
}


def _laid_out(x: Tensor, layout: str) -> Tensor:
    return _LAYOUTS[layout](x, x.shape).copy_(x)


def _layouts(rng: random.Random) -> list[str]:
    return rng.choices(["dense", "dense", *_LAYOUTS], k=2)


def _side(rng: random.Random, most: int) -> int:
    return int(max(most, 1) ** rng.random() + 0.5)


def _scaled(g: Inputs, size: int) -> int:
    return 1 if size == 1 else g.n(size)


def _pair(
    rng: random.Random, dtype: torch.dtype, rows: int, width: int, draw: Callable[..., Tensor]
) -> tuple[str, Callable[[Inputs], Args]]:
    """Two operands of an elementwise op. The second may be a single row."""
    first, second = _layouts(rng)
    others = rng.choice([rows, rows, 1])

    def build(g: Inputs) -> Args:
        a, b = (draw(g, dtype, _scaled(g, count), width) for count in (rows, others))
        return _laid_out(a, first), _laid_out(b, second)

    return f"{LABEL[dtype]} [{rows},{width}] {first}, [{others},{width}] {second}", build


def _pointwise(
    rng: random.Random, dtype: torch.dtype, elements: int
) -> tuple[str, Callable[[Inputs], Args]]:
    width = _side(rng, min(elements // 3, 8192))
    return _pair(rng, dtype, max(elements // (3 * width), 1), width, Inputs.positive)


def _pow(rng: random.Random, dtype: torch.dtype, elements: int) -> Case:
    name, build = _pointwise(rng, dtype, elements)
    if rng.random() < 0.5:
        return pow.tensors(name, build)
    return pow.scalar(name.partition(", ")[0], rng.choice([2, 3, 2.2]), lambda g: build(g)[:1])


def _remainder(rng: random.Random, dtype: torch.dtype, elements: int) -> Case:
    return remainder.tensors(*_pointwise(rng, dtype, elements))


def _cross(rng: random.Random, dtype: torch.dtype, elements: int) -> Case:
    return cross.cross(*_pair(rng, dtype, max(elements // 9, 1), 3, Inputs.normal))


def _index_add(rng: random.Random, dtype: torch.dtype, elements: int) -> Case:
    width = _side(rng, min(elements, 1024))
    entries = max(elements // (width + 8 // dtype.itemsize), 1)
    into = max(entries // _side(rng, 64), 1)
    first, second = _layouts(rng)
    is_sorted = rng.random() < 0.3

    def build(g: Inputs) -> Args:
        out, source = (g.normal(dtype, _scaled(g, count), width) for count in (into, entries))
        index = g.index("sorted" if is_sorted else "random", len(source), len(out))
        return _laid_out(out, first), index, _laid_out(source, second)

    name = f"{LABEL[dtype]} [{entries},{width}] {second} into {into} rows {first}"
    return index_add.in_place(name + ", sorted" * is_sorted, build)


def _matvec(rng: random.Random, dtype: torch.dtype, elements: int) -> Case:
    k = _side(rng, min(elements, 2048))
    m = _side(rng, min(elements // k, 2048))
    batch = max(elements // (m * k + m + k), 1)
    first, second = _layouts(rng)

    def batched(g: Inputs) -> Args:
        mat = g.normal(dtype, _scaled(g, batch), m, k)
        return _laid_out(mat, first), _laid_out(g.normal(dtype, len(mat), k), second)

    def single(g: Inputs) -> Args:
        mat = g.normal(dtype, _scaled(g, batch * m), k)
        return _laid_out(mat, first), _laid_out(g.normal(dtype, 1, k), second)[0]

    if rng.random() < 0.4:
        return matvec.mv(f"{LABEL[dtype]} [{batch * m},{k}] {first} @ [{k}] {second}", single)
    name = f"{LABEL[dtype]} [{batch},{m},{k}] {first} @ [{batch},{k}] {second}"
    return matvec.product(name, batched)


def _table(make: Callable[[random.Random, torch.dtype, int], Case]) -> list[Case]:
    rng = random.Random(0)
    cases = []
    for size in BYTES:
        for dtype in rng.choices([f32, f32, bf16, f16, f64], k=DRAWS):
            cases.append(make(rng, dtype, max(size // dtype.itemsize, 1)))
    return list({case.name: case for case in cases}.values())


TABLES = {
    "pow": _table(_pow),
    "remainder": _table(_remainder),
    "cross": _table(_cross),
    "index_add": _table(_index_add),
    "matvec": _table(_matvec),
}
