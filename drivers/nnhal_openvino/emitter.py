"""Builds an OpenVINO graph, and keeps track of which tensors exist with channels first.

OpenVINO defines windowed operators with channels first and does not move transposes out of the way.
So a value has up to two forms here, and one is made from the other only when something needs it.

A value in 8 bits with one scale is held as its real numbers, behind a FakeQuantize. That is the
form which OpenVINO turns into integer kernels.
"""

import mmap
from collections.abc import Hashable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import numpy.typing as npt

from nnhal import ops
from nnhal.driver import (
    Array,
    Dim,
    DType,
    Lowerings,
    Node,
    SizeInputs,
    Value,
    int32_refusal,
    is_8_bit,
    reshape_pattern,
)
from nnhal_openvino.library import runtime

# An OpenVINO node or one of its outputs.
Tensor = Any
# A lowering gives a tensor, a `ChannelsFirst`, or a list with one for each output.
lowers = Lowerings()

_COMPUTED = frozenset(map(np.dtype, ("bool", "int32", "int64", "float16", "float32")))
# OpenVINO widens these, or saturates where they should wrap around.
_STORED = frozenset(map(np.dtype, ("int8", "uint8", "int16", "uint16")))
# Those for which FakeQuantize has a kernel.
_QUANTIZED_RANKS = range(2, 6)
# The passes for integers take an end of a range for 0 if it is within 1e-6 of that.
_LEAST_SCALE = 2e-6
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
    `saturates` says that the device's products of uint8 and int8 do.
    """

    def __init__(
        self, weights: dict[Hashable, Array] | None, on_cpu: bool, saturates: bool = False
    ) -> None:
        self.op, self.on_cpu, self.saturates = runtime().opset15, on_cpu, saturates
        self.inputs: dict[Value, Tensor] = {}
        self.sizes = SizeInputs()
        # Without it, values in 8 bits are rounded by arithmetic, and all runs in float32.
        self.integers = True
        # For int8 weights, the scale of each output channel.
        self.scales: dict[Value, Array] = {}
        # The quantized layers so far, but for their biases.
        self.layers: set[Hashable] = set()
        # Values that cannot hold -inf.
        self.floored: set[Value] = set()
        self._weights = weights
        self._plain: dict[Value, Tensor] = {}
        self._first: dict[Value, Tensor] = {}

    def refusal(self, node: Node) -> str | None:
        op = node.op
        computes_quantized = node.quantized and not isinstance(op, _CONVERSIONS)
        for value in node.inputs + node.outputs:
            if value.quantization and computes_quantized:
                continue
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
        return int32_refusal(node, may_overflow=True)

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
                shape = [size if isinstance(size, int) else -1 for size in value.shape]
                tensor = self.inputs[value] = self.op.parameter(shape, value.dtype)
                if is_8_bit(value):
                    tensor = self.rounded(self._dequantized(tensor, value), value)
            self._plain[value] = tensor
        return self._plain[value]

    def _dequantized(self, stored: Tensor, value: Value) -> Tensor:
        scale, zero_point = _parameters(value)
        steps = self.op.subtract(self.cast(stored, np.float32), self.real(zero_point))
        return self.op.multiply(steps, self.real(scale))

    def rounded(self, x: Tensor, value: Value, stored: bool = False) -> Tensor:
        """The real numbers of an 8-bit value that are nearest to `x`, or their `stored` ones."""
        (scale, zero_point), limits = _parameters(value), np.iinfo(value.dtype)
        ends = np.array([limits.min, limits.max])
        reals = (ends - zero_point) * scale
        if not (self.integers and value.rank in _QUANTIZED_RANKS and scale >= _LEAST_SCALE):
            steps = self.op.round(self.op.divide(x, self.real(scale)))
            steps = self.op.clamp(steps, *(ends - zero_point).tolist())
            if stored:
                return self.op.add(steps, self.real(zero_point))
            return self.op.multiply(steps, self.real(scale))
        return self.op.fake_quantize(
            x, *map(self.real, (*reals, *(ends if stored else reals))), 256
        )

    def real_view(self, value: Value) -> Value:
        """A float32 value with the tensors of an 8-bit one."""
        real = Value(value.type.real)
        self.floored.add(real)
        if value not in self._first:
            self.plain(value)
        for form in (self._plain, self._first):
            if value in form:
                form[real] = form[value]
        return real

    def stored(self, value: Value) -> Tensor:
        """The value's elements as they are in memory."""
        if not is_8_bit(value):
            return self.plain(value)
        if value.data is not None:
            return self.constant(value.data)
        if value in self.inputs:
            return self.inputs[value]
        return self.cast(self.rounded(self.plain(value), value, stored=True), value.dtype)

    def first(self, value: Value, rank: int | None = None) -> Tensor:
        """The value with channels first, as it would broadcast to `rank` axes."""
        rank = rank or value.rank
        added = tuple(range(rank - value.rank))
        if value.data is not None:
            moved = np.expand_dims(value.data, added).transpose(to_first(rank))
            return self.shared(value, moved, rank)
        if added:
            longer = self.op.unsqueeze(self.plain(value), self.ints(added))
            return self.transpose(longer, to_first(rank))
        if value not in self._first:
            self._first[value] = self.transpose(self.plain(value), to_first(rank))
        return self._first[value]

    def prefers_first(self, values: Sequence[Value], rank: int) -> bool:
        return any(x.rank == rank and x in self._first and x not in self._plain for x in values)

    def shared(self, value: Value, data: Array, layout: Hashable) -> Tensor:
        """A constant that refers to `data`, a view of the value's, or to one dense copy of it."""
        if value.quantization and is_8_bit(value):
            data = value.quantization.dequantize(data)
            return self._constant_of(value.id, data, np.dtype(np.float32), layout)
        tensor = self._constant_of(value.id, data, value.dtype, layout)
        if value not in self.scales:
            return tensor
        # Every layout of weights has the outputs first.
        scales = self.scales[value].reshape(-1, *[1] * (data.ndim - 1))
        return self.op.multiply(self.cast(tensor, np.float32), self.real(scales))

    def _constant_of(self, number: int, data: Array, dtype: DType, layout: Hashable) -> Tensor:
        if data.size < 256:
            return self.constant(data, dtype)
        if self._weights is None:
            return self.op.parameter(list(data.shape), dtype)
        if (key := (number, dtype, layout)) not in self._weights:
            self._weights[key] = _with_slack(np.require(data, dtype, ["C", "A"]))
        return runtime().op.Constant(borrow(self._weights[key]), shared_memory=True)

    def constant(self, data: Any, dtype: npt.DTypeLike | None = None) -> Tensor:
        with np.errstate(over="ignore"):
            return runtime().op.Constant(np.array(data, dtype, order="C"), shared_memory=False)

    def real(self, data: Any) -> Tensor:
        return self.constant(data, np.float32)

    def ints(self, values: Any) -> Tensor:
        """A sequence may hold symbolic sizes."""
        if np.asarray(values).dtype != object:
            return self.constant(values, np.int64)
        parts = [
            self.ints([n]) if isinstance(n, int) else self.plain(self.sizes[n]) for n in values
        ]
        return self.op.concat(parts, 0)

    def number(self, size: Dim, dtype: npt.DTypeLike = np.int32) -> Tensor:
        if isinstance(size, int):
            return self.constant(size, dtype)
        return self.cast(self.op.squeeze(self.plain(self.sizes[size]), self.ints(0)), dtype)

    def shape_of(self, x: Tensor) -> Tensor:
        known = (x.output(0) if hasattr(x, "output") else x).get_partial_shape()
        return self.ints(list(known.to_shape())) if known.is_static else self.op.shape_of(x)

    def cast(self, x: Tensor, dtype: npt.DTypeLike) -> Tensor:
        return self.op.convert(x, runtime().Type(np.dtype(dtype)))

    def reshape(self, x: Tensor, shape: Sequence[Dim], before: Sequence[Dim] = ()) -> Tensor:
        return self.op.reshape(x, self.ints(reshape_pattern(shape, before)), special_zero=True)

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


def _parameters(value: Value) -> tuple[float, int]:
    assert value.quantization is not None
    return value.quantization.scales[0], value.quantization.zero_points[0]


def _with_slack(array: Array) -> Array:
    """OpenVINO undoes the cast in `take` for a constant, so 3 bytes must follow a narrow one."""
    if array.itemsize >= 4 or -(array.ctypes.data + array.nbytes) % mmap.PAGESIZE >= 3:
        return array
    return np.pad(array.reshape(-1), (0, 3))[:-3].reshape(array.shape)


def borrow(array: Array) -> Any:
    """An OpenVINO tensor over the memory of a dense array, which the caller keeps alive."""
    if not array.flags.writeable:
        # The bindings insist on writable memory, even for what OpenVINO only reads.
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface))
    return runtime().Tensor(array, shared_memory=True)
