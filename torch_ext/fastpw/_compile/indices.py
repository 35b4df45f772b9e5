"""Recognises the ways in which ATen spells "these rows", and the gathers that use them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch.fx import Node

from fastpw._compile.builder import Builder
from fastpw._compile.nodes import (
    Size,
    all_same,
    arguments,
    aten,
    estimate,
    is_stored,
    operand,
    same,
    shape,
    unbroadcast,
    value,
    varying_dims,
    without,
)
from fastpw._library import ops

_RESHAPES = {
    aten.expand.default,
    aten.permute.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unsqueeze.default,
    aten.view.default,
}


@dataclass(frozen=True)
class RowIndex:
    values: Node
    dim: int
    wraps: bool  # Whether a negative index counts from the end. Otherwise it is an error.

    @property
    def is_flat(self) -> bool:
        return value(self.values).dim() == 1

    def for_strict_op(self, build: Builder, rows: Size) -> Node:
        """The same rows, for an op that does not wrap."""
        if not self.wraps:
            return self.values
        negative = build.call(aten.lt.Scalar, self.values, 0)
        from_end = build.call(aten.add.Tensor, self.values, rows)
        return build.call(aten.where.self, negative, from_end, self.values)


@dataclass(frozen=True)
class Gather:
    table: Node
    index: RowIndex


def from_subscript(tensor: Node, indices: Sequence[Node | None]) -> RowIndex | None:
    """The index of `tensor[:, index]`."""
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1:
        return None
    dim, index = given[0]
    return RowIndex(index, dim, wraps=True) if _points_into(index, tensor) else None


def from_elements(build: Builder, tensor: Node, dim: int, index: Node) -> RowIndex | None:
    """The index of a `gather` or `scatter_add` that names whole rows, element by element."""
    rank = value(tensor).dim()
    if rank == 0 or value(index).dim() != rank or not _points_into(index, tensor):
        return None
    dim %= rank
    entries = shape(index)[dim]
    if not all_same(without(shape(index), dim), without(shape(tensor), dim)):
        return None
    line = unbroadcast(index)
    along = dim - rank + value(line).dim()
    if varying_dims(line) != [along]:
        return None
    # Going back to the vector that the user had lets two uses of it be seen as one.
    while value(line).dim() > 1 and line.target in _RESHAPES:
        dims = varying_dims(operand(line))
        if len(dims) != 1 or not same(shape(operand(line))[dims[0]], entries):
            break
        line, along = operand(line), dims[0]
    for other in reversed(range(value(line).dim())):
        if other != along:
            line = build.call(aten.select.int, line, other, 0)
    return RowIndex(line, dim, wraps=False)


def as_gather(build: Builder, node: Node) -> Gather | None:
    """`node` as rows of a table, if the table costs no more to have in memory than they do."""
    index = None
    if node.target in (aten.index.Tensor, aten._unsafe_index.Tensor):
        index = from_subscript(operand(node), arguments(node)["indices"])
    elif node.target is aten.gather.default:
        index = from_elements(build, operand(node), arguments(node)["dim"], operand(node, 2))
        index = index and replace(index, wraps=True)  # It does in inductor, unlike in eager.
    elif node.target is aten.embedding.default:
        index = from_subscript(operand(node), [operand(node, 1)])
    elif node.target is ops._index_select.default and value(node).dim() > 0:
        given = arguments(node)
        index = RowIndex(given["index"], given["dim"] % value(node).dim(), given["wraps"])
    if index is None or value(index.values).dim() == 0:
        return None
    table = operand(node)
    affordable = is_stored(table) or estimate(*shape(table)) <= estimate(*shape(node))
    return Gather(table, index) if affordable else None


def _points_into(index: Node, tensor: Node) -> bool:
    is_integer = value(index).dtype in (torch.int32, torch.int64)
    return is_integer and value(index).device == value(tensor).device
