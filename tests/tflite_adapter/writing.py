"""Writes small `.tflite` files with LiteRT's own schema classes."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_random = np.random.default_rng(0)


def reseed():
    """Called before each test and each table of cases, so that none depends on another."""
    _random.bit_generator.state = np.random.default_rng(0).bit_generator.state


def floats(*shape, low=-2.0, high=2.0):
    return _random.uniform(low, high, shape).astype(np.float32)


def integers(*shape, low=-9, high=10, dtype=np.int32):
    return _random.integers(low, high, shape).astype(dtype)


def i32(values):
    return np.array(values, np.int32)


@dataclass
class Tensor:
    """A constant, unless `role` says otherwise. `fields` override those of the stored table."""

    data: np.ndarray
    scale: object = None
    zero_point: int = 0
    axis: int = 0
    role: str = "constant"
    fields: dict = field(default_factory=dict)


def given(data, scale=None, zero_point=0, **fields):
    """An input of the model, with the value to run it on."""
    return Tensor(np.asarray(data), scale, zero_point, role="input", fields=fields)


def variable(shape, dtype=np.float32, scale=None, zero_point=0):
    return Tensor(np.zeros(shape, dtype), scale, zero_point, role="variable")


def result(dtype=np.float32, scale=None, zero_point=0, shape=(), **fields):
    return Tensor(np.zeros(shape, dtype), scale, zero_point, role="result", fields=fields)


def quantized(*shape, scale, zero_point=0, dtype=np.int8, axis=0, role="constant"):
    """Random integers over the type's whole range, or up to 127 either way for weights."""
    limits = np.iinfo(dtype)
    low = limits.min + (role == "constant" and dtype != np.uint8)
    data = integers(*shape, low=low, high=limits.max + 1, dtype=dtype)
    return Tensor(data, scale, zero_point, axis, role)


RESOURCE = result(type=schema.TensorType.RESOURCE)


class Writer:
    def __init__(self):
        self.model = schema.ModelT()
        self.model.version = 3
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.model.subgraphs, self.model.signatureDefs = [], []

    def subgraph(self):
        return Subgraph(self.model)

    def sign(self, key, subgraph, inputs, outputs):
        def entries(names):
            return [schema.TensorMapT(name=name, tensorIndex=i) for name, i in names.items()]

        self.model.signatureDefs.append(
            schema.SignatureDefT(entries(inputs), entries(outputs), key, subgraph.index)
        )

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


class Subgraph:
    """Tensors are known by their indices, which are Python ints."""

    def __init__(self, model):
        self.model, self.index, self.feeds = model, len(model.subgraphs), []
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs.append(self.table)

    def add(self, tensor):
        if tensor is None or type(tensor) is int:
            return -1 if tensor is None else tensor
        if not isinstance(tensor, Tensor):
            tensor = Tensor(np.asarray(tensor))
        index, data = len(self.table.tensors), tensor.data
        stored = schema.TensorT(shape=list(data.shape), name=f"t{index}")
        stored.type = getattr(schema.TensorType, data.dtype.name.upper())
        stored.isVariable = tensor.role == "variable"
        if tensor.scale is not None:
            scales = np.ravel(tensor.scale).tolist()
            stored.quantization = schema.QuantizationParametersT(
                scale=scales,
                zeroPoint=[tensor.zero_point] * len(scales),
                quantizedDimension=tensor.axis,
            )
        if tensor.role == "constant":
            stored.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        elif tensor.role == "input":
            self.table.inputs.append(index)
            self.feeds.append(data)
        vars(stored).update(tensor.fields)
        self.table.tensors.append(stored)
        return index

    def op(self, name, *inputs, out=None, options=None, custom=None, between=(), **fields):
        """`options` names the table that takes `fields`. Gives the output, or a list for a list."""
        number = getattr(schema.BuiltinOperator, "CUSTOM" if custom is not None else name)
        code = schema.OperatorCodeT(
            min(number, 127), name if custom is not None else None, 1, number
        )
        code.version = 2 if name == "BROADCAST_TO" else 1
        outputs = out if isinstance(out, list) else [out or result()]
        operator = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes),
            inputs=[self.add(tensor) for tensor in inputs],
            outputs=[self.add(tensor) for tensor in outputs],
            intermediates=[self.add(tensor) for tensor in between],
            customOptions=list(custom) if custom else None,
        )
        if options:
            table = f"{options}Options"
            union = "" if hasattr(schema.BuiltinOptions, table) else "2"
            kind = getattr(getattr(schema, f"BuiltinOptions{union}"), table)
            setattr(operator, f"builtinOptions{union}Type", kind)
            setattr(operator, f"builtinOptions{union}", getattr(schema, f"{table}T")(**fields))
        self.model.operatorCodes.append(code)
        self.table.operators.append(operator)
        return operator.outputs if isinstance(out, list) else operator.outputs[0]

    def gives(self, *outputs):
        self.table.outputs = list(outputs)
        return self


@dataclass
class Single:
    """A model of one operator."""

    name: str
    inputs: tuple
    keywords: dict

    def build(self):
        """The file, and the inputs to run it on."""
        writer = Writer()
        graph = writer.subgraph()
        outputs = graph.op(self.name, *self.inputs, **self.keywords)
        graph.gives(*np.ravel(outputs).tolist())
        return writer.content(), graph.feeds

    def __str__(self):
        return self.name


def single(name, *inputs, **keywords):
    return Single(name, inputs, keywords)
