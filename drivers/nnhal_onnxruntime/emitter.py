"""Builds an ONNX graph, node by node."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from nnhal.driver import Array, Value

_OPSET, _IR_VERSION = 20, 9
# Larger constants reach the session by reference, which also avoids protobuf's limit of 2 GB.
_INLINE_BYTES = 1024


class Refusal(Exception):
    """Why a node cannot be translated."""


@dataclass(frozen=True)
class Weight:
    """A large constant. Equal keys mean equal contents, and None says nothing."""

    name: str
    data: Array
    key: Hashable | None


Operand = str | Value


class Emitter:
    """An operand is the name of an ONNX tensor, or a value of the graph being translated."""

    def __init__(self, on_cpu: bool) -> None:
        self.on_cpu = on_cpu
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
                self._names[operand] = self.constant(operand.data, key=operand.id)
        return self._names[operand]

    def constant(self, data: Any, dtype: npt.DTypeLike | None = None, key: Hashable = None) -> str:
        with np.errstate(over="ignore"):
            array, name = np.asarray(data, dtype), self._fresh()
        if array.nbytes <= _INLINE_BYTES:
            self._initializers.append(numpy_helper.from_array(array, name))
            return name
        tensor = onnx.TensorProto(name=name, data_type=element_type(array.dtype), dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="memory")
        self._initializers.append(tensor)
        self.weights.append(Weight(name, array, key))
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
            return self.constant(x.data.transpose(perm), key=(x.id, *perm))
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
