"""Walks a file's subgraphs and hands each operator to its lowering."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from nnhal import Builder, InvalidModelError, Quantization, UnsupportedError, Value
from nnhal.adapter import NO_MAPPING, Complex, Refusals, limits, rounding_once
from nnhal_tflite.file import tensors
from nnhal_tflite.file.reader import option_fields
from nnhal_tflite.file.records import File, Operator, Subgraph, Tensor
from nnhal_tflite.lowering.complex_arithmetic import on_complex
from nnhal_tflite.lowering.custom import mapped_lowering
from nnhal_tflite.lowering.operation import LOWERINGS, Item, Lowering, Operation, require

_MISFITS = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)
_WAY_OUT = (
    "Convert the model again without them, or give nnhal the TensorFlow, Keras or PyTorch model "
    "that it came from."
)


class _AfterRefusal(Exception):
    """A tensor is missing because the operator that computes it was refused."""


def variable_name(subgraph: int, index: int) -> str:
    return f"tensor:{subgraph}:{index}"


class Translator:
    def __init__(self, file: File, b: Builder) -> None:
        self.file, self.b = file, b
        # The value of each variable tensor and resource variable at this point of the model.
        self.variables: dict[str, Value] = {}
        self._refusals = Refusals()
        self._constants: dict[object, Item] = {}
        self._callers: list[int] = []
        self._lowered = 0

    @contextmanager
    def refusing(self, *roots: int) -> Iterator[None]:
        """Ends the block with one error for all that these subgraphs need and nnhal lacks."""
        for index in self.file.reachable(*roots):
            subgraph = self.file.subgraphs[index]
            for position, operator in enumerate(subgraph.operators):
                try:
                    _options(operator, _lowering(operator))
                except UnsupportedError as error:
                    self._refusals.add(operator.name, _source(subgraph, position), str(error))
        try:
            yield
        except (_AfterRefusal, UnsupportedError):
            self._refusals.check(_WAY_OUT)
            raise
        self._refusals.check(_WAY_OUT)

    def call(self, index: int, operands: Sequence[Item]) -> list[Item]:
        """The outputs of a subgraph."""
        items = self.lower(index, operands)
        return [self.read(index, output, items) for output in self.file.subgraphs[index].outputs]

    def lower(self, index: int, operands: Sequence[Item]) -> dict[int, Item]:
        """The inputs of a subgraph and all that it computes, by tensor index."""
        subgraph = self.file.subgraphs[index]
        require(index not in self._callers, f"subgraph {index} calls itself")
        limits.NESTING.check(len(self._callers), "the model")
        # A loop's body is lowered again whenever its sizes change.
        self._lowered += len(subgraph.operators)
        limits.OPERATORS.check(self._lowered, "the model")
        require(
            len(operands) == len(subgraph.inputs),
            f"subgraph {index} takes {len(subgraph.inputs)} inputs, but gets {len(operands)}",
        )
        items = dict(zip(subgraph.inputs, operands, strict=True))
        self._callers.append(index)
        try:
            for position, operator in enumerate(subgraph.operators):
                results = self._attempt(index, position, items)
                items.update(zip(operator.outputs, results, strict=False))
        finally:
            self._callers.pop()
        return items

    def read(self, subgraph: int, index: int, items: dict[int, Item]) -> Item:
        if index in items:
            return items[index]
        if variable_name(subgraph, index) in self.variables:
            return self.variables[variable_name(subgraph, index)]
        neighbours = self.file.subgraphs[subgraph].tensors
        tensor = neighbours[index]
        if tensors.is_constant(tensor) or tensor.obstacle:
            return self._constant(tensor, neighbours)
        if self._refusals:
            raise _AfterRefusal
        raise InvalidModelError(f"the tensor '{tensor.name}' is used, but nothing computes it")

    def _constant(self, tensor: Tensor, neighbours: Sequence[Tensor]) -> Item:
        parameters = tensor.scales.tobytes(), tensor.zero_points.tobytes()
        tied = tensor.buffer, tensor.type, tensor.shape, tensor.quantized_dimension, parameters
        key = tensor if tensor.sparsity or tensor.blocks or tensor.obstacle else tied
        if key not in self._constants:
            b, data = self.b, tensors.content(tensor, neighbours)
            quantization = tensors.narrow_quantization(tensor, data.dtype)
            self._constants[key] = (
                Complex(b.constant(data.real), b.constant(data.imag))
                if data.dtype.kind == "c"
                else b.constant(data, quantization=quantization, copy=False)
            )
        return self._constants[key]

    def _attempt(self, index: int, position: int, items: dict[int, Item]) -> Sequence[Item]:
        subgraph = self.file.subgraphs[index]
        operator, source = subgraph.operators[position], _source(subgraph, position)
        try:
            with self.b.source(source):
                return self._apply(index, operator, items)
        except UnsupportedError as error:
            self._refusals.add(operator.name, source, str(error))
        except _AfterRefusal:
            pass
        # Python's own errors come from operands of a rank or a length that the operator forbids.
        except (InvalidModelError, *_MISFITS) as error:
            if not self._refusals:
                raise InvalidModelError(
                    f"{operator.name} ({source}) is invalid: {error}"
                ) from error
        return self._stand_ins([subgraph.tensors[output] for output in operator.outputs])

    def _stand_ins(self, outputs: Sequence[Tensor]) -> Sequence[Item]:
        """Values of the declared types, so that later operators can still be judged."""
        try:
            dtypes = [tensors.dtype_of(tensor) for tensor in outputs]
            return [
                self.b.input("", dtype, tensor.shape, tensors.narrow_quantization(tensor, dtype))
                for tensor, dtype in zip(outputs, dtypes, strict=True)
            ]
        except (InvalidModelError, UnsupportedError):
            return ()

    def _apply(self, index: int, operator: Operator, items: dict[int, Item]) -> Sequence[Item]:
        subgraph, lowering = self.file.subgraphs[index], _lowering(operator)
        options = _options(operator, lowering)
        inputs = [None if i == -1 else self.read(index, i, items) for i in operator.inputs]
        names = [variable_name(index, i) for i in operator.inputs]
        variables = [name if name in self.variables else None for name in names]
        op = Operation(self, subgraph, operator, options, inputs, variables, items)
        if lowering.copies and any(isinstance(item, Complex) for item in inputs):
            real, imaginary = (
                _invoke(op, lowering, [getattr(item, part, item) for item in inputs])
                for part in ("real", "imaginary")
            )
            results: list[Item] = [Complex(*pair) for pair in zip(real, imaginary, strict=True)]
        elif not operator.is_custom and (result := on_complex(op)):
            results = [result]
        elif operator.is_custom or operator.subgraphs or any(variables):
            results = _invoke(op, lowering, inputs)
        else:
            results = [*rounding_once(self.b, partial(_invoke_on, op, lowering), inputs)]
        require(
            len(results) == len(operator.outputs),
            f"it gives {len(results)} outputs, but the file lists {len(operator.outputs)}",
        )
        copied = _copied_quantization(inputs) if lowering.copies else None
        return [
            self._as_declared(result, tensor, copied) if isinstance(result, Value) else result
            for result, tensor in zip(results, op.outputs, strict=True)
        ]

    def _as_declared(self, x: Value, tensor: Tensor, copied: Quantization | None) -> Value:
        dtype = tensors.dtype_of(tensor)
        if x.dtype == np.float32 and dtype.kind in "iu":
            quantization = tensors.quantization_of(tensor)
            per_channel = quantization and quantization.axis is not None
            grid = quantization if per_channel else copied or quantization
            if grid is None:
                raise UnsupportedError(f"its output is {dtype}, but has no quantization parameters")
            x = self.b.quantize(x, dtype, grid)
        elif x.dtype != dtype:
            raise UnsupportedError(f"it computes {x.dtype}, but its output is {dtype}")
        else:
            quantization = tensors.narrow_quantization(tensor, dtype) or x.quantization
        return x if x.quantization == quantization else self.b.reinterpret(x, quantization)


def _source(subgraph: Subgraph, position: int) -> str:
    outputs = subgraph.operators[position].outputs
    return (subgraph.tensors[outputs[0]].name if outputs else "") or f"operator {position}"


def _lowering(operator: Operator) -> Lowering:
    found = LOWERINGS.get((operator.name, operator.is_custom))
    if found:
        return found
    if not operator.is_custom:
        raise UnsupportedError("operator not implemented")
    if found := mapped_lowering(operator.name):
        return found
    if operator.name.startswith("edgetpu"):
        raise UnsupportedError("compiled for the Edge TPU; use the file from before that step")
    if operator.name.startswith("Flex"):
        raise UnsupportedError("a TensorFlow operator, which LiteRT runs only with TensorFlow")
    raise UnsupportedError(f"unknown custom operator: {NO_MAPPING}")


def _options(operator: Operator, lowering: Lowering) -> SimpleNamespace:
    given = operator.options
    foreign = given.table != lowering.options and any(given.fields.values())
    if given.unknown or foreign:
        raise UnsupportedError("it has options that are not known, perhaps of a newer schema")
    if given.table == lowering.options or lowering.options is None:
        return SimpleNamespace(**given.fields)
    return SimpleNamespace(**option_fields(lowering.options, None))


@cache
def _required(function: Callable[..., Any]) -> int:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)


def _invoke(op: Operation, lowering: Lowering, inputs: Sequence[Item | None]) -> list[Any]:
    required = _required(lowering.function)
    require(
        len(inputs) >= required and None not in inputs[:required], f"it needs {required} inputs"
    )
    if not lowering.stored:
        if not all(isinstance(item, Value | None) for item in inputs):
            raise UnsupportedError(
                "it takes a complex tensor or a resource, which is not supported"
            )
        inputs = [op.real(item) if isinstance(item, Value) else None for item in inputs]
    results = lowering.function(op, *inputs)
    return list(results) if isinstance(results, Sequence) else [results]


def _invoke_on(op: Operation, lowering: Lowering, inputs: Sequence[Item | None]) -> list[Any]:
    return _invoke(replace(op, inputs=inputs), lowering, inputs)


def _copied_quantization(inputs: Sequence[Item | None]) -> Quantization | None:
    found = (item.quantization for item in inputs if isinstance(item, Value))
    first = next(filter(None, found), None)
    return first if first and first.axis is None else None
