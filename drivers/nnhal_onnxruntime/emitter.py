"""Builds an ONNX graph, node by node."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from nnhal.driver import (
    Array,
    Dim,
    DType,
    Lowerings,
    Node,
    SizeInputs,
    TensorType,
    Value,
    int32_refusal,
    reshape_pattern,
)
from nnhal_onnxruntime.providers import CPU, provider

_OPSET, _IR_VERSION = 20, 9
# Larger constants reach the session by reference, which also avoids protobuf's limit of 2 GB.
_INLINE_BYTES = 1024
_SIGN_BIT = 128

lowers = Lowerings()


@dataclass(frozen=True)
class Weight:
    """A large constant, as `dtype`. Equal keys other than None mean equal contents."""

    name: str
    data: Array
    dtype: DType
    key: Hashable | None


Operand = str | Value


class Emitter:
    """An operand is the name of an ONNX tensor, or a value of the graph being translated.

    `saturates` says that the provider's products of uint8 and int8 do.
    """

    def __init__(self, provider_name: str, saturates: bool) -> None:
        self.on_cpu, self.saturates = provider_name == CPU, saturates
        self._narrows = provider(provider_name).narrows
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: dict[Value, str] = {}
        self.sizes = SizeInputs()
        self.weights: list[Weight] = []
        # Values that cannot hold -inf.
        self.floored: set[Value] = set()
        self._initializers: list[onnx.TensorProto] = []
        self._names: dict[Value, str] = {}
        # What each result of `dequantize` was made of, and each of `reshape` and `transpose`.
        self._dequantized: dict[str, tuple[Operand, TensorType]] = {}
        self._moved: dict[str, tuple[Operand, Callable[[Operand], str]]] = {}
        self._count = 0

    def _fresh(self) -> str:
        self._count += 1
        return f"t{self._count}"

    def refusal(self, node: Node) -> str | None:
        if not self._narrows:
            return None
        dtypes = [value.dtype for value in node.inputs + node.outputs]
        # Quantized int32 is converted in float64.
        if np.float64 in dtypes or (node.quantized and np.int32 in dtypes):
            return "the provider computes float64 in fewer bits"
        return int32_refusal(node)

    def bind(self, value: Value, operand: Operand) -> None:
        self._names[value] = self.name(operand)

    def name(self, operand: Operand) -> str:
        """A value that is neither bound nor constant becomes an input."""
        if isinstance(operand, str):
            return operand
        if operand not in self._names:
            if operand.data is not None:
                held = self.held_constant(operand)
                self._names[operand] = self.constant(held.data, held.dtype, (operand.id,))
            else:
                self.inputs[operand] = name = self._fresh()
                flips = self.held(operand).dtype != operand.dtype
                self._names[operand] = self._flip(self.cast(name, np.uint8)) if flips else name
        return self._names[operand]

    def output(self, value: Value) -> str:
        if self.held(value).dtype == value.dtype:
            return self("Identity", value)
        return self.cast(self._flip(value), value.dtype)

    def held(self, value: Value) -> TensorType:
        """The type of the value's tensor. The CPU's quantized kernels are for uint8."""
        if not (self.on_cpu and value.quantization and value.dtype == np.int8):
            return value.type
        points = tuple(point + _SIGN_BIT for point in value.quantization.zero_points)
        shifted = replace(value.quantization, zero_points=points)
        return TensorType(np.dtype(np.uint8), value.shape, shifted)

    def held_constant(self, value: Value) -> Value:
        if value.data is None or (held := self.held(value)) is value.type:
            return value
        return replace(value, type=held, data=value.data.view(np.uint8) ^ np.uint8(_SIGN_BIT))

    def _flip(self, x: Operand) -> str:
        return self("BitwiseXor", x, self.constant(_SIGN_BIT, np.uint8))

    def constant(self, data: Any, dtype: npt.DTypeLike | None = None, key: Hashable = None) -> str:
        array, name = np.asarray(data), self._fresh()
        dtype = array.dtype if dtype is None else np.dtype(dtype)
        if array.size * dtype.itemsize <= _INLINE_BYTES:
            with np.errstate(over="ignore"):
                self._initializers.append(numpy_helper.from_array(array.astype(dtype), name))
            return name
        tensor = onnx.TensorProto(name=name, data_type=element_type(dtype), dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="memory")
        self._initializers.append(tensor)
        self.weights.append(Weight(name, array, dtype, key and (key, dtype)))
        return name

    def ints(self, values: Any) -> str:
        """A sequence may hold symbolic sizes."""
        if np.asarray(values).dtype != object:
            return self.constant(values, np.int64)
        parts = (self.ints([n]) if isinstance(n, int) else self.sizes[n] for n in values)
        return self("Concat", *parts, axis=0)

    def number(self, size: Dim) -> str:
        return self.ints(size) if isinstance(size, int) else self.reshape(self.sizes[size], ())

    def several(self, count: int, op: str, *operands: Operand, **attributes: Any) -> list[str]:
        outputs = [self._fresh() for _ in range(count)]
        inputs = [self.name(operand) for operand in operands]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def __call__(self, op: str, *operands: Operand, **attributes: Any) -> str:
        return self.several(1, op, *operands, **attributes)[0]

    def cast(self, x: Operand, dtype: npt.DTypeLike) -> str:
        return self("Cast", x, to=element_type(dtype))

    def reshape(self, x: Operand, shape: Sequence[Dim]) -> str:
        pattern = self.ints(reshape_pattern(shape, x.shape if isinstance(x, Value) else ()))
        return self._move(x, lambda y: self("Reshape", y, pattern))

    def transpose(self, x: Operand, perm: Sequence[int]) -> str:
        def move(y: Operand) -> str:
            if isinstance(y, Value) and y.data is not None and not y.quantization:
                return self.constant(y.data.transpose(perm), y.dtype, (y.id, *perm))
            return self("Transpose", y, perm=perm)

        return self.name(x) if list(perm) == sorted(perm) else self._move(x, move)

    def _move(self, x: Operand, move: Callable[[Operand], str]) -> str:
        """Moves integers, so that only the operator itself lies between the two conversions.

        It is never given one that moves the axis of the scales.
        """
        known = self._names.get(x, "") if isinstance(x, Value) else x
        if known in self._dequantized:
            stored, tensor = self._dequantized[known]
            return self.dequantize(move(stored), tensor)
        self._moved[result := move(x)] = x, move
        return result

    def _conversion(self, op: str, x: Operand, tensor: TensorType) -> str:
        assert tensor.quantization is not None
        given = tensor.quantization
        axis, scales, points = given.axis, given.scales, given.zero_points
        scale, point = (scales[0], points[0]) if axis is None else (scales, points)
        parameters = self.constant(scale, np.float32), self.constant(point, tensor.dtype)
        return self(op, x, *parameters, axis=axis)

    def dequantize(self, x: Operand, tensor: TensorType) -> str:
        self._dequantized[result := self._conversion("DequantizeLinear", x, tensor)] = x, tensor
        return result

    def quantize(self, x: Operand, tensor: TensorType) -> Operand:
        name = self.name(x)
        if name in self._moved:
            source, move = self._moved[name]
            return move(self.quantize(source, tensor))
        stored, given = self._dequantized.get(name, (name, tensor.real))
        if (given.dtype, given.quantization) == (tensor.dtype, tensor.quantization):
            return stored
        return self._conversion("QuantizeLinear", name, tensor)

    def prune(self, outputs: Iterable[str]) -> None:
        """ONNX Runtime would run the nodes that no output needs."""
        needed, kept = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                kept.append(node)
        self.nodes = kept[::-1]
        self._initializers = [tensor for tensor in self._initializers if tensor.name in needed]
        self.weights = [weight for weight in self.weights if weight.name in needed]

    def model(self, outputs: dict[Value, str]) -> bytes:
        def described(value: Value, name: str) -> onnx.ValueInfoProto:
            shape = [size if isinstance(size, int) else repr(size) for size in value.shape]
            return helper.make_tensor_value_info(name, element_type(value.dtype), shape)

        inputs, results = ([*starmap(described, side.items())] for side in (self.inputs, outputs))
        graph = helper.make_graph(self.nodes, "partition", inputs, results, self._initializers)
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())


def element_type(dtype: npt.DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
