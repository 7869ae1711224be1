"""From a file's bytes to its records. Nothing in the file is trusted."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from nnhal import InvalidModelError, UnsupportedError
from nnhal.adapter import Array, DType, ExternalData, limits
from nnhal_mindspore.file.records import MONAD, Declared, Graph, Node, Opaque, Primitive, Program
from nnhal_mindspore.file.schema import DTYPES, OTHER_DTYPES, Kind, ModelProto


def read(source: Path | bytes) -> Program:
    label = str(source) if isinstance(source, Path) else "the given data"
    try:
        model = ModelProto.FromString(source if isinstance(source, bytes) else source.read_bytes())
    except DecodeError:
        model = None
    # Protobuf reads a file that was cut between two fields without complaint.
    if model is None or not model.graph.output:
        raise InvalidModelError(
            f"{label} is not a valid MindIR file: it is truncated, damaged, encrypted or in "
            "another format"
        )
    if model.HasField("little_endian") and not model.little_endian:
        raise UnsupportedError(f"{label} was exported on a big-endian machine")
    return _Reader(model, source if isinstance(source, Path) else None).program()


def _dtype(tensor: Any) -> DType | Opaque:
    code = tensor.data_type
    if code in DTYPES:
        return DTYPES[code]
    return Opaque(f"a tensor of type {OTHER_DTYPES.get(code, f'number {code}')}")


def _tensor_type(tensor: Any, number: bool = False) -> Declared | Opaque:
    dtype = _dtype(tensor)
    limits.RANK.check(len(tensor.dims), "a tensor")
    shape = None if number else tuple(tensor.dims)
    return dtype if isinstance(dtype, Opaque) else Declared(dtype, shape)


def _declared(attribute: Any) -> Any:
    if attribute.type in (Kind.TUPLE, Kind.LIST):
        return tuple(map(_declared, attribute.values))
    if attribute.type in (Kind.TENSORS, Kind.SCALAR) and attribute.tensors:
        return _tensor_type(attribute.tensors[0], attribute.type == Kind.SCALAR)
    return None


def _input_type(info: Any) -> Any:
    return _tensor_type(info.tensor[0]) if info.tensor else _declared(info.attr_info)


class _Reader:
    def __init__(self, model: Any, path: Path | None) -> None:
        self._model, self._external = model, ExternalData(path)
        self._constants: dict[str, Any] = {}
        self._primitives = {
            each.name: Primitive(each.op_type, {a.name: self._value(a) for a in each.attribute})
            for each in model.primitives
        }

    def program(self) -> Program:
        main = self._model.graph
        messages = [*self._model.functions, main]
        limits.OPERATORS.check(sum(len(graph.node) + 1 for graph in messages), "the model")
        graphs = {graph.name: self._graph(graph) for graph in messages}
        weights = {tensor.name: self._array(tensor) for tensor in main.parameter}
        return Program(graphs[main.name], graphs, self._constants, weights)

    def _graph(self, graph: Any) -> Graph:
        nodes = []
        for node in graph.node:
            if any(attribute.ref_attr_name for attribute in node.attribute):
                raise UnsupportedError(
                    "this file has the MindIR of MindSpore 1. Export it with a later release."
                )
            if len(node.output) != 1 or (node.op_type == "Constant" and not node.attribute):
                raise InvalidModelError(f"a node of the graph '{graph.name}' is damaged")
            if node.op_type == "Constant":
                self._constants[node.output[0]] = self._value(node.attribute[0])
            else:
                nodes.append(self._node(node))
        inputs = {info.name: _input_type(info) for info in graph.input}
        if len(graph.output) != 1 or len(inputs) != len(graph.input):
            raise InvalidModelError(f"the graph '{graph.name}' has damaged inputs or outputs")
        return Graph(inputs, nodes, graph.output[0].name)

    def _node(self, node: Any) -> Node:
        callee = node.op_type.removeprefix("REF::")
        declared = next((_declared(a) for a in node.attribute if a.name == "shape"), None)
        source = node.domain.removeprefix("Default/") or node.output[0]
        primitive = self._primitives.get(callee)
        return Node(node.output[0], primitive or callee, list(node.input), declared, source)

    def _value(self, attribute: Any) -> Any:
        """A number in a sequence is in the repeated field of its type."""
        match attribute.type:
            case Kind.TUPLE | Kind.LIST:
                limits.ENTRIES.check(len(attribute.values), "a constant sequence")
                items = list(map(self._value, attribute.values))
                return tuple(items) if attribute.type == Kind.TUPLE else items
            case Kind.DICT:
                return {x.name: self._value(x.values[0]) for x in attribute.values if x.values}
            case Kind.TENSORS if attribute.tensors:
                tensor = attribute.tensors[0]
                return self._array(tensor) if tensor.HasField("raw_data") else _dtype(tensor)
            case Kind.STRING:
                return next(iter(attribute.strings), attribute.s).decode(errors="replace")
            case Kind.FLOAT:
                return next(iter(attribute.floats), attribute.f)
            case Kind.DOUBLE:
                return next(iter(attribute.doubles), attribute.d)
            case Kind.UNDEFINED:
                return Opaque("a parameter that does not belong to the cell")
            case Kind.NONE:
                return None
            case Kind.MEMORY_MONAD | Kind.IO_MONAD:
                return MONAD
            case code if code in DTYPES and DTYPES[code].kind in "biu":
                number = next(iter(attribute.ints), attribute.i)
                return bool(number) if code == Kind.BOOL else number
        return Opaque(f"a constant of MindIR's kind {attribute.type}")

    def _array(self, tensor: Any) -> Array | Opaque:
        declared = _tensor_type(tensor)
        if isinstance(declared, Opaque):
            return declared
        if tensor.compression_type or tensor.quant_params:
            return Opaque("a tensor that MindSpore Lite has compressed or quantized")
        size = math.prod(tensor.dims) * declared.dtype.itemsize
        if tensor.HasField("external_data"):
            place = tensor.external_data
            data = self._external.read(tensor.name, place.location, place.offset, place.length)
        else:
            data = tensor.raw_data
        if len(data) != size or min(tensor.dims, default=0) < 0:
            raise InvalidModelError(
                f"the tensor '{tensor.name}' is damaged: it is {declared.dtype}{tensor.dims}, "
                f"and has {len(data)} bytes"
            )
        truths = declared.dtype.kind == "b"
        flat = np.frombuffer(data, np.uint8) != 0 if truths else np.frombuffer(data, declared.dtype)
        return flat.reshape(tuple(tensor.dims))
