"""Operators on complex tensors, which are pairs of real ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import Complex, complex_numbers
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers

# Each does to both parts what it does to a real tensor.
_LINEAR = """
    Reshape ExpandDims Squeeze Transpose BroadcastTo EnsureShape Tile Roll ReverseV2 Fill ZerosLike
    Slice StridedSlice Concat ConcatV2 Pack Unpack Split SplitV Pad PadV2 MirrorPad
    Gather GatherV2 GatherNd ScatterNd TensorScatterUpdate Select SelectV2
    Add AddV2 AddN Sub Neg Sum Mean Cumsum
"""
_PRODUCTS = {"Mul", "MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"}
_OF_SHAPE = {"Shape", "ShapeN", "Size", "Rank"}
_FUNCTIONS: dict[str, Callable[..., Value | Complex]] = {
    "Div": complex_numbers.divide,
    "RealDiv": complex_numbers.divide,
    "Inv": complex_numbers.reciprocal,
    "Reciprocal": complex_numbers.reciprocal,
    "Square": lambda b, z: complex_numbers.multiply(b, z, z),
    "Sign": complex_numbers.sign,
    "Exp": complex_numbers.exp,
    "Log": complex_numbers.log,
    "Sqrt": complex_numbers.sqrt,
    "Pow": complex_numbers.power,
    "Sin": complex_numbers.sin,
    "Cos": complex_numbers.cos,
    "Equal": complex_numbers.equal,
    "NotEqual": complex_numbers.not_equal,
    "OnesLike": lambda b, z: b.full(z.real.shape, 1, z.real.dtype),
    "Cast": lambda b, x: x,
}

lowers("Complex", takes=(Complex,))(complex_numbers.join)
lowers("Real", takes=(Complex,))(lambda b, z: z.real)
lowers("Imag", takes=(Complex,))(lambda b, z: z.imaginary)
lowers("ComplexAbs", takes=(Complex,))(complex_numbers.magnitude)
lowers("Angle", takes=(Complex,))(complex_numbers.angle)
lowers("Conj", takes=(Complex,))(complex_numbers.conjugate)


@lowers("ConjugateTranspose", takes=(Complex,))
def conjugate_transpose(b: GraphBuilder, z: Value | Complex, perm: Value) -> Value | Complex:
    transpose = partial(b.transpose, perm=shared.numbers(b, perm, "permutation"))
    return transpose(z) if isinstance(z, Value) else complex_numbers.conjugate(b, z).map(transpose)


def _parts(name: str, inputs: Sequence[Any]) -> list[Any]:
    return [_parts(name, x) if isinstance(x, list) else getattr(x, name, x) for x in inputs]


def _product(b: GraphBuilder, lower: Callable[..., Any], inputs: Sequence[Any], **how: Any) -> Any:
    listed = isinstance(inputs[0], list)
    factors = inputs[0] if listed else inputs
    if len(factors) != 2:
        return Complex(*(lower(b, *_parts(name, inputs), **how) for name in ("real", "imaginary")))
    x, y = (
        complex_numbers.conjugate(b, z) if how.get(adjoint) else z
        for z, adjoint in zip(factors, ("adj_x", "adj_y"), strict=True)
    )
    how.pop("Tout", None)
    return complex_numbers.multiply(
        b, x, y, lambda *pair: lower(b, *([[*pair]] if listed else pair), **how)
    )


def on_complex(operator: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """The lowering for complex tensors, given the one for real ones."""

    def lower(b: GraphBuilder, *inputs: Any, **attributes: Any) -> Any:
        results = function(b, *inputs, **attributes)
        return results[0] if not isinstance(results, Value) and len(results) == 1 else results

    def by_parts(b: GraphBuilder, *inputs: Any, **attributes: Any) -> Any:
        real = lower(b, *_parts("real", inputs), **attributes)
        if operator in _OF_SHAPE:
            return real
        other = lower(b, *_parts("imaginary", inputs), **attributes)
        return Complex(real, other) if isinstance(real, Value) else [*map(Complex, real, other)]

    if operator in _FUNCTIONS:
        return _FUNCTIONS[operator]
    if operator in _PRODUCTS:
        return lambda b, *inputs, **attributes: _product(b, lower, inputs, **attributes)
    if operator in _OF_SHAPE or operator in _LINEAR.split():
        return by_parts
    raise UnsupportedError("it does not support complex tensors")
