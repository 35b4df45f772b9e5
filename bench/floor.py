"""The fewest bytes that a call must move. Divided by the copy rate, they are its floor."""

from collections.abc import Sequence

from torch import Tensor

SECTOR = 32  # DRAM is read in pieces of this many bytes, so a smaller gap saves nothing


def footprint(tensor: Tensor) -> int:
    """Bytes fetched to see every element of a view once."""
    if tensor.numel() == 0:
        return 0
    item = tensor.element_size()
    dims = zip(tensor.stride(), tensor.shape, strict=True)
    steps = sorted((stride * item, size) for stride, size in dims if stride > 0 and size > 1)
    span = item
    while steps and steps[0][0] < span + SECTOR:
        step, size = steps.pop(0)
        span += step * (size - 1)
    for _, size in steps:
        span *= size
    return span


def read_once_write_once(args: Sequence[Tensor], result: Tensor) -> int:
    return sum(footprint(arg) for arg in args) + result.nbytes


def named_rows(tensor: Tensor, dim: int, index: Tensor) -> int:
    """Bytes in the slices of `tensor` along `dim` that `index` names at least once."""
    return len(index.unique()) * (tensor.nbytes // tensor.shape[dim])
