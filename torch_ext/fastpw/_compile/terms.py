"""Splits what a scatter adds into the parts that `_index_sum` computes on the fly."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import torch
from torch.fx import Node

from fastpw._compile import costs
from fastpw._compile.builder import Builder
from fastpw._compile.indices import RowIndex, as_gather
from fastpw._compile.nodes import (
    CONVERT,
    all_same,
    aten,
    is_stored,
    operand,
    shape,
    tensor_operands,
    unwidened,
    value,
)


@dataclass(frozen=True)
class Terms:
    """`source[gather] * weight`."""

    source: Node
    gather: RowIndex | None = None
    weight: Node | None = None

    @property
    def is_plain(self) -> bool:
        return self.gather is None and self.weight is None


def split_terms(build: Builder, terms: Node, dim: int) -> Terms | None:
    """None if a temporary about as large as `terms` would be needed all the same."""
    if costs.is_at_hand(terms, terms):
        return Terms(terms)
    # Under autocast, a float32 product is rounded on its way to a half scatter.
    product = terms
    if terms.target is CONVERT and value(operand(terms)).itemsize > value(terms).itemsize:
        product = operand(terms)
    dtype = value(product).dtype
    if not (dtype.is_floating_point and value(terms).is_floating_point()):
        return None

    factors = _factors(product)
    for position, factor in enumerate(factors):
        rows = _as_rows(build, factor, terms, dim, dtype)
        if rows is None:
            continue
        others = [build.convert(f, dtype) for f in factors[:position] + factors[position + 1 :]]
        if not others:
            return rows
        weight = reduce(partial(build.call, aten.mul.Tensor), others)
        if costs.is_at_hand(weight, terms):
            return replace(rows, weight=build.with_rank(weight, value(terms).dim()))
    return None


def _factors(node: Node) -> list[Node]:
    """Opens products for as long as they are as large as `node`."""
    if node.target is not aten.mul.Tensor or is_stored(node):
        return [node]
    pair = tensor_operands(node)
    if pair is None:
        return [node]
    factors = []
    for factor in pair:
        opens = all_same(shape(factor), shape(node)) and value(factor).dtype == value(node).dtype
        opens = opens and len(factor.users) == 1
        factors += _factors(factor) if opens else [factor]
    return factors


def _as_rows(
    build: Builder, factor: Node, terms: Node, dim: int, dtype: torch.dtype
) -> Terms | None:
    """`factor` as the source of `terms`: stored rows, or rows gathered from a table."""
    if not all_same(shape(factor), shape(terms)):
        return None
    if is_stored(factor) and value(factor).dtype == dtype:
        return Terms(factor)
    gather = as_gather(build, unwidened(factor))
    if gather is None or gather.index.dim != dim or not gather.index.is_flat:
        return None
    table = build.convert(gather.table, dtype)
    if table is not gather.table and not costs.is_at_hand(table, terms):
        return None
    return Terms(table, gather.index)
