"""Builds an OpenVINO graph, and keeps track of which tensors exist with channels first.

OpenVINO defines windowed operators with channels first and does not move transposes out of the way.
So a value has up to two forms here, and one is made from the other only when something needs it.
"""

from collections.abc import Hashable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import numpy.typing as npt

from nnhal import ops
from nnhal.driver import Array, Lowerings, Node, Value, int32_refusal
from nnhal_openvino.library import runtime

# An OpenVINO node or one of its outputs.
Tensor = Any
# A lowering gives a tensor, a `ChannelsFirst`, or a list with one for each output.
lowers = Lowerings()

_COMPUTED = frozenset(map(np.dtype, ("bool", "int32", "int64", "float16", "float32")))
# OpenVINO widens these, or saturates where they should wrap around.
_STORED = frozenset(map(np.dtype, ("int8", "uint8", "int16", "uint16")))
_CONVERSIONS = (ops.Cast, ops.Quantize, ops.Dequantize)


class ChannelsFirst:
    """A lowering's result, with its last axis moved to the second place."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


def to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def to_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


class Emitter:
    """`op` is OpenVINO's operator set. `weights` holds the arrays that constants refer to.

    Without `weights`, large constants become parameters, which is enough to try a lowering.
    """

    def __init__(self, weights: dict[Hashable, Array] | None, on_cpu: bool) -> None:
        self.op, self.on_cpu = runtime().opset14, on_cpu
        self.inputs: dict[Value, Tensor] = {}
        # Values that cannot hold -inf.
        self.floored: set[Value] = set()
        self._weights = weights
        self._plain: dict[Value, Tensor] = {}
        self._first: dict[Value, Tensor] = {}

    def refusal(self, node: Node) -> str | None:
        op = node.op
        for value in node.inputs + node.outputs:
            if value.dtype not in _COMPUTED | _STORED:
                return f"OpenVINO would narrow {value.dtype}"
            if value.dtype in _STORED and not (op.moves_data or isinstance(op, _CONVERSIONS)):
                return f"{value.dtype} is only moved and cast, not computed with"
        if (
            isinstance(op, ops.Cast)
            and op.dtype == np.float16
            and node.inputs[0].dtype.itemsize > 1
        ):
            return "OpenVINO drops the rounding to float16"
        return int32_refusal(node)

    def bind(self, value: Value, result: Tensor | ChannelsFirst) -> None:
        if isinstance(result, ChannelsFirst):
            self._first[value] = result.tensor
        else:
            self._plain[value] = result

    def plain(self, value: Value) -> Tensor:
        """A value that is neither bound nor constant becomes an input."""
        if value not in self._plain:
            if value.data is not None:
                tensor = self.shared(value, value.data, "plain")
            elif value in self._first:
                tensor = self.transpose(self._first[value], to_last(value.rank))
            else:
                tensor = self.inputs[value] = self.op.parameter(list(value.shape), value.dtype)
            self._plain[value] = tensor
        return self._plain[value]

    def first(self, value: Value, rank: int | None = None) -> Tensor:
        """The value with channels first, as it would broadcast to `rank` axes."""
        rank = rank or value.rank
        shape = (1,) * (rank - value.rank) + value.type.static_shape
        if value.data is not None:
            moved = value.data.reshape(shape).transpose(to_first(rank))
            return self.shared(value, moved, rank)
        if rank > value.rank:
            return self.transpose(self.reshape(self.plain(value), shape), to_first(rank))
        if value not in self._first:
            self._first[value] = self.transpose(self.plain(value), to_first(rank))
        return self._first[value]

    def prefers_first(self, values: Sequence[Value], rank: int) -> bool:
        return any(x.rank == rank and x in self._first and x not in self._plain for x in values)

    def shared(self, value: Value, data: Array, layout: Hashable) -> Tensor:
        """A constant that refers to `data`, a view of the value's, or to one dense copy of it."""
        if data.size < 256:
            return self.constant(data, value.dtype)
        if self._weights is None:
            return self.op.parameter(list(data.shape), value.dtype)
        if (key := (value.id, value.dtype, layout)) not in self._weights:
            self._weights[key] = np.require(data, value.dtype, ["C", "A"])
        return runtime().op.Constant(borrow(self._weights[key]), shared_memory=True)

    def constant(self, data: Any, dtype: npt.DTypeLike | None = None) -> Tensor:
        with np.errstate(over="ignore"):
            return runtime().op.Constant(np.array(data, dtype, order="C"), shared_memory=False)

    def real(self, data: Any) -> Tensor:
        return self.constant(data, np.float32)

    def ints(self, values: Any) -> Tensor:
        return self.constant(values, np.int64)

    def cast(self, x: Tensor, dtype: npt.DTypeLike) -> Tensor:
        return self.op.convert(x, runtime().Type(np.dtype(dtype)))

    def reshape(self, x: Tensor, shape: Sequence[Any]) -> Tensor:
        return self.op.reshape(x, self.ints(shape), special_zero=False)

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        return x if list(perm) == sorted(perm) else self.op.transpose(x, self.ints(perm))

    def gather(self, x: Tensor, indices: Any, axis: int) -> Tensor:
        return self.take(x, self.constant(indices, np.int32), axis)

    def take(self, x: Tensor, positions: Tensor, axis: int) -> Tensor:
        """The CPU's gather reads four bytes of each element, even past the end of its input."""
        element = x.get_element_type()
        if element.size >= 4:
            return self.op.gather(x, positions, self.ints(axis))
        return self.op.convert(self.take(self.cast(x, np.float32), positions, axis), element)


def borrow(array: Array) -> Any:
    """An OpenVINO tensor over the memory of a dense array, which the caller keeps alive."""
    if not array.flags.writeable:
        # The bindings insist on writable memory, even for what OpenVINO only reads.
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface))
    return runtime().Tensor(array, shared_memory=True)
