"""Builds an ONNX graph, node by node."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from nnhal.driver import Array, DType, Lowerings, Node, Value, int32_refusal
from nnhal_onnxruntime.providers import CPU, provider

_OPSET, _IR_VERSION = 20, 9
# Larger constants reach the session by reference, which also avoids protobuf's limit of 2 GB.
_INLINE_BYTES = 1024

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
    """An operand is the name of an ONNX tensor, or a value of the graph being translated."""

    def __init__(self, provider_name: str) -> None:
        self.on_cpu = provider_name == CPU
        self._narrows = provider(provider_name).narrows
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: dict[Value, str] = {}
        self.weights: list[Weight] = []
        # Values that cannot hold -inf.
        self.floored: set[Value] = set()
        self._initializers: list[onnx.TensorProto] = []
        self._names: dict[Value, str] = {}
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
            if operand.data is None:
                self._names[operand] = self.inputs[operand] = self._fresh()
            else:
                self._names[operand] = self.constant(operand.data, operand.dtype, (operand.id,))
        return self._names[operand]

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
        return self.constant(values, np.int64)

    def several(self, count: int, op: str, *operands: Operand, **attributes: Any) -> list[str]:
        outputs = [self._fresh() for _ in range(count)]
        inputs = [self.name(operand) for operand in operands]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def __call__(self, op: str, *operands: Operand, **attributes: Any) -> str:
        return self.several(1, op, *operands, **attributes)[0]

    def cast(self, x: Operand, dtype: npt.DTypeLike) -> str:
        return self("Cast", x, to=element_type(dtype))

    def reshape(self, x: Operand, shape: Sequence[Any]) -> str:
        return self("Reshape", x, self.ints(shape))

    def transpose(self, x: Operand, perm: Sequence[int]) -> str:
        if list(perm) == sorted(perm):
            return self.name(x)
        if isinstance(x, Value) and x.data is not None:
            return self.constant(x.data.transpose(perm), x.dtype, (x.id, *perm))
        return self("Transpose", x, perm=perm)

    def model(self, outputs: dict[Value, str]) -> bytes:
        inputs, results = (
            [
                helper.make_tensor_value_info(name, element_type(v.dtype), v.type.static_shape)
                for v, name in side.items()
            ]
            for side in (self.inputs, outputs)
        )
        graph = helper.make_graph(self.nodes, "partition", inputs, results, self._initializers)
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())


def element_type(dtype: npt.DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
