"""What a lowering is given, and the table of all lowerings."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from nnhal import Builder, InvalidModelError, Quantization, UnsupportedError, Value
from nnhal.adapter import Complex, DType, is_float
from nnhal.adapter import lowerings as shared
from nnhal_tflite.file import schema, tensors
from nnhal_tflite.file.records import File, Operator, Subgraph, Tensor


@dataclass(frozen=True)
class Resource:
    """The handle of a resource variable. It exists only while the model is converted."""

    name: str


Item: TypeAlias = Value | Resource | Complex
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Scope(Protocol):
    """What a lowering may use of the translator."""

    file: File
    b: Builder
    variables: dict[str, Value]

    def call(self, index: int, operands: Sequence[Item]) -> list[Item]: ...


class Lowering(NamedTuple):
    function: Callable[..., Item | Sequence[Item]]
    options: str | None
    copies: bool
    stored: bool


# By the operator's name, and whether it is custom.
LOWERINGS: dict[tuple[str, bool], Lowering] = {}

_RANGES = {"RELU": (0, math.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}


def lowers(
    *names: str,
    options: str | None = None,
    copies: bool = False,
    stored: bool = False,
    custom: bool = False,
) -> Callable[[_Function], _Function]:
    """Registers `function(operation, *inputs)`, whose operators have the table `options`.

    The function gets and gives real values: its inputs are dequantized, unless it asks for them as
    `stored`, and its results are quantized as the file says. With `copies`, the operator does not
    rescale what it moves, and applies to both parts of a complex tensor.
    """

    def register(function: _Function) -> _Function:
        for name in names:
            LOWERINGS[name, custom] = Lowering(function, options, copies, stored)
        return function

    return register


def lowers_by(function: Callable[..., Any], *names: str, **table: Any) -> None:
    """As `lowers`, for one of the shared lowerings, whose attributes have the options' names."""
    parameters = inspect.signature(function).parameters.values()
    attributes = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]

    @lowers(*names, **table)
    @wraps(function)
    def lower(op: Operation, *inputs: Value | None) -> Any:
        return function(op.b, *inputs, **{name: getattr(op.options, name) for name in attributes})


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidModelError(problem)


def choice(names: Sequence[str], number: int, option: str) -> str:
    if not 0 <= number < len(names):
        raise UnsupportedError(f"{option}={number} is not known")
    return names[number]


@dataclass(frozen=True)
class Operation:
    """One operator of the file, with its inputs as the file types them."""

    translator: Scope
    subgraph: Subgraph
    operator: Operator
    options: SimpleNamespace
    inputs: Sequence[Item | None]
    # The name of each input that is a variable tensor.
    variables: Sequence[str | None]
    # The subgraph's inputs and the results of its earlier operators, by tensor index.
    computed: Mapping[int, Item]

    @property
    def b(self) -> Builder:
        return self.translator.b

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def outputs(self) -> list[Tensor]:
        return [self.subgraph.tensors[index] for index in self.operator.outputs]

    def output_dtype(self, position: int = 0) -> DType:
        return tensors.dtype_of(self.outputs[position])

    def tensor(self, position: int) -> Tensor:
        return self.subgraph.tensors[self.operator.inputs[position]]

    def stored(self, position: int) -> Value:
        item = self.inputs[position]
        if not isinstance(item, Value):
            raise InvalidModelError(f"its input {position} is missing, or is not a real tensor")
        return item

    def real(self, x: Value) -> Value:
        return self.b.dequantize(x) if x.quantization else x

    def raw(self, position: int) -> Value:
        """An input's stored integers, without their quantization."""
        x = self.stored(position)
        return self.b.reinterpret(x, None) if x.quantization else x

    def typed_like(self, x: Value, moved: Value) -> Value:
        """Elements of `x`, passed through its type so that integer kernels can take them."""
        if x.quantization is None or x.quantization.axis is not None:
            return moved
        return self.real(self.b.quantize(moved, x.dtype, x.quantization))

    def permuted(self, x: Value, perm: Sequence[int]) -> Value:
        """The real values of `x`, transposed."""
        return self.real(self.permuted_stored(x, perm))

    def permuted_stored(self, x: Value, perm: Sequence[int]) -> Value:
        """As `permuted`, but a quantized constant stays one, for the kernels."""
        require(x.rank == len(perm), f"{x.type} must have rank {len(perm)}")
        quantization = x.quantization
        if x.data is None or quantization is None:
            return self.typed_like(x, self.b.transpose(self.real(x), perm=perm))
        if quantization.axis is not None:
            quantization = replace(quantization, axis=perm.index(quantization.axis))
        data = np.ascontiguousarray(x.data.transpose(perm))
        return self.b.constant(data, quantization=quantization, copy=False)

    def weights(self, position: int, x: Value) -> Value:
        """The stored weights that multiply `x`, with the scales that LiteRT in effect uses.

        With 16-bit activations it keeps only 15 bits of the factor from sums to outputs, which
        moves large outputs by a step in every layer.
        """
        weights, result = self.stored(position), tensors.quantization_of(self.outputs[0])
        grid = weights.quantization
        narrow_bias = any(isinstance(i, Value) and i.dtype == np.int32 for i in self.inputs[2:])
        if x.dtype != np.int16 or narrow_bias or weights.data is None:
            return weights
        if not (grid and x.quantization and result):
            return weights
        ratio = x.quantization.scales[0] / result.scales[0]
        fractions, exponents = np.frexp(np.multiply(grid.scales, ratio))
        kept = np.ldexp(np.minimum(np.floor(fractions * 2**15 + 0.5), 2**15 - 1), exponents - 15)
        grid = replace(grid, scales=tuple(np.maximum(kept / ratio, tensors.LEAST_SCALE).tolist()))
        return self.b.constant(weights.data, quantization=grid, copy=False)

    def bias(self, position: int, x: Value, weights: Value) -> Value | None:
        """The real bias. An integer one is in steps of the product of the scales of the others."""
        if position >= len(self.inputs) or self.inputs[position] is None:
            return None
        b, bias = self.b, self.stored(position)
        if is_float(bias.dtype) or not (x.quantization and weights.quantization):
            return self.real(bias if bias.rank == 1 else b.reshape(bias, shape=[-1]))
        products = np.multiply(x.quantization.scales, weights.quantization.scales)
        scales = np.maximum(products, tensors.LEAST_SCALE).astype(np.float32)
        if bias.data is None or (bias.data != bias.data.astype(np.int32)).any():
            return b.mul(
                b.cast(b.reshape(self.raw(position), shape=[-1]), dtype=scales.dtype), scales
            )
        quantization = Quantization(
            tuple(scales.tolist()), (0,) * scales.size, 0 if scales.size > 1 else None
        )
        return self.real(b.constant(bias.data.ravel(), np.int32, quantization))

    @property
    def activation(self) -> str:
        number = self.options.fused_activation_function
        return choice(schema.ACTIVATIONS, number, "fused_activation_function")

    def activated(self, x: Value, *, tanh: bool = False) -> Value:
        """`x` after the fused activation. Only recurrent operators have a fused `tanh`."""
        if self.activation in _RANGES:
            return shared.limited(self.b, x, *_RANGES[self.activation])
        if self.activation == "TANH" and tanh:
            return self.b.tanh(x)
        if self.activation != "NONE":
            raise UnsupportedError(f"the fused activation {self.activation} is not supported")
        return x

    def assign(self, position: int, value: Value) -> Value:
        """Stores real values or bare integers in a variable tensor. Gives its new real values."""
        name = self.variables[position]
        if name is None:
            raise InvalidModelError(f"its input {position} must be a variable tensor")
        old = self.stored(position)
        value = self.b.reshape(value, shape=old.shape)
        if old.quantization and value.dtype == old.dtype:
            value = self.b.reinterpret(value, old.quantization)
        elif old.quantization:
            value = self.b.quantize(value, old.dtype, old.quantization)
        self.translator.variables[name] = value
        return self.real(value)
