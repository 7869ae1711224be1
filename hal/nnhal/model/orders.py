"""Chooses the order in which memory, or a file, holds the axes of each constant.

Frameworks lay weights out in their own ways, which the passes then transpose. In the order in which
a driver will want them, they reach it with no copy between.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from nnhal import ops
from nnhal.graph import pages
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import Array, is_float

Order = tuple[int, ...]
_WORTHWHILE_BYTES = 1 << 16


def preferred_orders(graph: Graph) -> dict[Value, Order]:
    """The large constants whose readers all want the same other order."""
    wishes: defaultdict[Value, set[Order]] = defaultdict(set)

    def order_of(value: Value) -> Order:
        wished = wishes[value]
        return next(iter(wished)) if len(wished) == 1 else tuple(range(value.rank))

    def wish(node: Node, position: int, value: Value) -> Order:
        if isinstance(node.op, ops.Transpose):
            return tuple(node.op.perm[axis] for axis in order_of(node.output))
        # Such a product becomes a Linear.
        is_weights = isinstance(node.op, ops.MatMul) and position == 1 and value.rank == 2
        return (1, 0) if is_weights and is_float(value.dtype) else tuple(range(value.rank))

    for node in reversed(list(graph.walk())):
        for position, value in enumerate(node.inputs):
            wishes[value].add(wish(node, position, value))
    return {
        value: order_of(value)
        for value in wishes
        if value.data is not None
        and value.data.nbytes >= _WORTHWHILE_BYTES
        and _moves_elements(order_of(value), value.data.shape)
    }


def restored(stored: Array, order: Order) -> Array:
    """A view with the constant's own axes, of its data in `order`."""
    return stored.transpose([order.index(axis) for axis in range(len(order))])


def lay_out(graph: Graph) -> None:
    """Moves the constants' data into their preferred orders, and lets go of the old copies."""
    orders = preferred_orders(graph)
    with suppress(OSError):
        _lay_out_mapped(graph, orders)
    for value, order in orders.items():
        assert value.data is not None
        stored = np.ascontiguousarray(value.data.transpose(order))
        stored.flags.writeable = False
        value.data = restored(stored, order)


def _lay_out_mapped(graph: Graph, orders: Mapping[Value, Order]) -> None:
    """What lies in a mapped file moves to another, so that it need not stay in memory."""
    # Constants that view the same bytes in the same way go on sharing them.
    groups: defaultdict[object, list[tuple[Value, Order, Array]]] = defaultdict(list)
    for value in dict.fromkeys(value for node in graph.walk() for value in node.inputs):
        if value.data is not None and value.data.size and pages.is_mapped(value.data):
            order = orders.get(value, tuple(range(value.rank)))
            view = value.data.transpose(order)
            groups[view.ctypes.data, view.shape, view.strides, view.dtype].append(
                (value, order, view)
            )
    views = [group[0][2] for group in groups.values()]
    if not all(view.flags.c_contiguous and view.flags.aligned for view in views):
        for group, stored in zip(groups.values(), pages.remapped(views), strict=True):
            for value, order, _ in group:
                value.data = restored(stored, order)


def _moves_elements(order: Order, shape: tuple[int, ...]) -> bool:
    long = [axis for axis in order if shape[axis] > 1]
    return long != sorted(long)
