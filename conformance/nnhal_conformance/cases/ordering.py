"""Ordered or clustered data along a long axis, under large values of each integer attribute.

Random data spreads its best elements evenly, so a kernel that keeps too little of each block, or
relies on an order, gets it right. All nodes of a case read the same tensors.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Array, Node
from nnhal.ops import Draw, Sample
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.net import Net
from nnhal_conformance.verification.bounds import assess, is_exact

ORDERS = ("peak", "plateaus", "rising", "falling", "valley", "sawtooth")
# Just past what a warp, a field of 6 to 9 bits or a block holds.
_LARGE = (33, 70, 130, 260, 520)
# These name axes, or are tied to the shapes of operands.
_STRUCTURAL = ("axis", "axes", "perm", "groups", "bits", "block_size")


def magnitudes(definition: type[ops.Operator]) -> list[str]:
    """The attributes that count elements."""
    schema = definition.schema()
    return [a.name for a in schema if a.kind in ("int", "dim") and a.name not in _STRUCTURAL]


def works_along_an_axis(definition: type[ops.Operator]) -> bool:
    return any(attribute.name in ("axis", "axes") for attribute in definition.schema())


def ordered(definition: type[ops.Operator], draw: Draw) -> Case:
    net, sample = Net(draw), definition.cases(draw)
    x = max(sample.operands, key=lambda operand: max(operand.shape, default=0))
    if max(x.shape, default=0) < _LARGE[0]:
        raise nnhal.InvalidModelError("no axis is long")
    axis = x.shape.index(max(x.shape))
    op = sample.op.canonical(*(operand.type for operand in sample.operands))
    along = op.attributes.get("axes", (op.attributes.get("axis"),))
    others = list(_enlarged(op, axis, x.rank))
    if not (axis in along if works_along_an_axis(definition) else others):
        raise nnhal.InvalidModelError("the operator does not work along the long axis")
    # Indices must stay distinct, and what a cache holds beyond its length must stay there.
    if x is sample.operands[0] and np.isfinite(x.data).all():
        order = ORDERS[draw.turn % len(ORDERS)]
        if order == "plateaus" and not _exact(net, net.node(sample)):
            # Equal terms all round the same way, which the bounds on sums do not allow for.
            order = "peak"
        x.data = np.array(_arranged(x.data, axis, order, draw.rng), order="C")
    net.add(net.node(sample))
    # No other attribute is to bring into view what is not for reading.
    hidden = any(np.isnan(operand.data).any() for operand in sample.operands)
    for other in others:
        with suppress(nnhal.InvalidModelError):
            node = net.node(Sample(other, *sample.operands, result=sample.result))
            if not (hidden and np.isnan(net.results(node)[0]).any()):
                net.add(node)
    return net.case()


def _exact(net: Net, node: Node) -> bool:
    return is_exact(assess(node, net.arrays(node))[1])


def _arranged(data: Array, axis: int, order: str, rng: np.random.Generator) -> Array:
    length = data.shape[axis]
    places = np.arange(length)
    distance = np.abs(places - rng.integers(length))
    keys = {"falling": -places, "peak": -distance, "valley": distance, "sawtooth": places % 300}
    ranks = keys.get(order, places).argsort(kind="stable").argsort()
    if order == "plateaus":
        width = int(rng.integers(70, 200))
        ranks = rng.integers(length, size=length // width + 1)[places // width]
    return np.asarray(np.sort(data, axis).take(ranks, axis))


def _enlarged(op: ops.Operator, axis: int, rank: int) -> Iterator[ops.Operator]:
    """The operator with one attribute large. Of a list, that is the entry for `axis`."""
    for name in magnitudes(type(op)):
        value = op.attributes[name]
        for size in _LARGE:
            new: Any = size
            if isinstance(value, tuple):
                # A list has an entry for each axis, or for each spatial one.
                place = axis - (len(value) < rank)
                if not 0 <= place < len(value):
                    break
                new = (*value[:place], size, *value[place + 1 :])
            with suppress(nnhal.InvalidModelError):
                yield op.replace(**{name: new})
