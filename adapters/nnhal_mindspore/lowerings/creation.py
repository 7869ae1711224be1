"""Tensors made from sizes and numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, Operand, lowerings, product
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site, named


@lowers("FillV2 FillScalar FillTensor")
def fill(b: Site, shape: Sequence[Dim], value: Operand, dtype: Any = None) -> Value:
    return b.expanded(b.as_shape(b.typed(value), ()), shape)


@lowers("Fill")
def fill_typed(b: Site, dtype: Any, shape: Sequence[Dim], value: Operand) -> Value:
    return fill(b, shape, value)


@lowers("FullLike")
def fill_like(b: Site, x: Value, value: Operand, dtype: Any = None) -> Value:
    return fill(b, x.shape, value)


@lowers("NewFull")
def fill_new(b: Site, x: Value, shape: Sequence[Dim], value: Operand, dtype: Any = None) -> Value:
    return fill(b, shape, value)


def _constant(number: int, b: Site, shape: Sequence[Dim], dtype: Any = None) -> Value:
    return fill(b, shape, number)


def _constant_like(number: int, b: Site, x: Value, dtype: Any = None) -> Value:
    return fill(b, x.shape, number)


def _constant_new(number: int, b: Site, x: Value, shape: Sequence[Dim], dtype: Any = None) -> Value:
    return fill(b, shape, number)


for _number, _name in enumerate(["Zeros", "Ones"]):
    lowers(_name)(partial(_constant, _number))
    lowers(f"{_name}Like {_name}LikeExt")(partial(_constant_like, _number))
    lowers(f"New{_name}")(partial(_constant_new, _number))
lowers("", in_place="InplaceZero")(partial(_constant_like, 0))


@lowers("Range Arange")
def arange(b: Site, start: Value, end: Value, step: Value, maxlen: Any = None) -> Value:
    """The last input of `Arange` is its type."""
    whole = all(x.dtype.kind in "iu" for x in (start, end, step))
    dtype = np.int64 if whole else np.float64
    return lowerings.range_(b, *(b.to(x, dtype) for x in (start, end, step)))


@lowers("LinSpace LinSpaceExt")
def linspace(b: Site, start: Operand, end: Operand, count: Dim, dtype: Any = None) -> Value:
    first, last, steps = (b.typed(x, np.float64) for x in (start, end, count - 1))
    step = b.div(b.sub(last, first), b.maximum(steps, 1))
    return b.add(first, b.mul(b.arange(count, np.float64), step))


@lowers("Eye")
def eye(b: Site, rows: Dim, columns: Dim, dtype: Any = None) -> Value:
    return b.equal(lowerings.diagonal_offsets(b, rows, columns), 0)


@lowers("Meshgrid")
def meshgrid(b: Site, lines: Sequence[Value], indexing: Any = "xy") -> list[Value]:
    axes = list(range(len(lines)))
    if named(indexing, "ij", "xy") == "xy":
        axes[:2] = axes[1::-1]
    shape = [product(lines[axis].shape) for axis in axes]
    pairs = zip(lines, axes, strict=True)
    return [b.expanded(b.along(line, axis, len(axes)), shape) for line, axis in pairs]


def _triangle(lower: bool, b: Site, x: Value, diagonal: Dim = 0) -> Value:
    gap = lowerings.diagonal_offsets(b, *x.shape[-2:])
    kept = b.less_equal(gap, diagonal) if lower else b.less_equal(diagonal, gap)
    return b.select(kept, x, b.typed(0))


lowers("Tril TrilExt")(partial(_triangle, True))
lowers("Triu")(partial(_triangle, False))


@lowers("OneHot OneHotExt")
def one_hot(b: Site, x: Value, depth: Dim, on: Value, off: Value, axis: int = -1) -> Value:
    if depth == -1:
        depth = lowerings.count_for(b, x)
    return lowerings.one_hot(b, x, b.shape_tensor([depth]), on, off, axis=axis)
