"""The forms that operators had before opset 7, where they differ from the later ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from nnhal import UnsupportedError, Value
from nnhal.adapter import differ, normalize_axis, product
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.lowerings import elementwise, matrices, normalization, resizing, shapes, slicing
from nnhal_onnx.registry import function_of, lowers

_BINARY = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")


def _from_axis(b: Builder, y: Value, axis: int, rank: int) -> Value:
    """`y`, shaped to meet the axes from `axis` on of a tensor of `rank`."""
    if product(y.shape) == 1:
        return b.single(y)
    behind = rank - normalize_axis(axis, rank) - y.rank
    require(behind >= 0, f"its second input has too many axes to begin at axis {axis}")
    return b.shaped(y, *y.shape, *[1] * behind)


def _binary(
    function: Callable[..., Value],
    b: Builder,
    x: Value,
    y: Value,
    *,
    axis: int | None = None,
    broadcast: int = 0,
) -> Value:
    return function(b, x, _from_axis(b, y, axis, x.rank) if broadcast and axis is not None else y)


for _name in _BINARY:
    lowers(_name, until=7)(partial(_binary, function_of(_name)))


@lowers("PRelu", until=7)
def prelu(b: Builder, x: Value, slope: Value) -> Any:
    """A vector has a slope for each channel."""
    by_channel = slope.rank == 1 < x.rank and not differ(slope.shape[0], x.shape[1])
    return function_of("PRelu")(b, x, _from_axis(b, slope, 1, x.rank) if by_channel else slope)


# Without `broadcast`, the bias has the shape to which it would be broadcast.
@lowers("Gemm", until=7, forwards=matrices.gemm)
def gemm(
    b: Builder, x: Value, y: Value, bias: Value, *, broadcast: int = 0, **attributes: Any
) -> Value:
    return matrices.gemm(b, x, y, bias, **attributes)


# Like ONNX's version converter, these two take a node without `is_test` to be for inference.
@lowers("BatchNormalization", until=7, forwards=normalization.batch_norm)
def batch_norm(b: Builder, *inputs: Value, is_test: int = 1, **attributes: Any) -> list[Value]:
    if not is_test:
        raise UnsupportedError("it is in training mode; export the model in evaluation mode")
    return normalization.batch_norm(b, *inputs, **attributes)


@lowers("Dropout", until=7)
def dropout(b: Builder, x: Value, *, is_test: int = 1, ratio: float = 0.5) -> Any:
    return function_of("Dropout")(b, x, b.constant(ratio), b.constant(not is_test))


@lowers("Selu", until=6)
def selu(b: Builder, x: Value, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Value:
    return elementwise.selu(b, x, alpha=alpha, gamma=gamma)


@lowers("Cast", until=6)
def cast(b: Builder, x: Value, *, to: str) -> Any:
    code = choose("to", to.upper(), dict(TensorProto.DataType.items()))
    return function_of("Cast")(b, x, to=code)


@lowers("Concat", until=4)
def concat(b: Builder, *parts: Value, axis: int = 1) -> Value:
    return shapes.concat(b, *parts, axis=axis)


@lowers("Split", until=2)
def split_tensor(b: Builder, x: Value, split: Value | None = None, *, axis: int = 0) -> list[Value]:
    return slicing.split_tensor(b, x, split and b.to(split, np.int64), axis=axis)


@lowers("Pad", until=2)
def pad(
    b: Builder, x: Value, *, paddings: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Value:
    return slicing.pad(b, x, b.constant(paddings, np.int64), b.constant(value), mode=mode)


@lowers("Tile", until=6)
def tile(b: Builder, x: Value, tiles: Value, axis: Value) -> Value:
    if (known := b.integers(axis)) is None:
        raise UnsupportedError("its axis must be a constant")
    along = normalize_axis(known[0], x.rank)
    repeats = [b.size(tiles) if i == along else 1 for i in range(x.rank)]
    return shapes.tile(b, x, b.shape_tensor(repeats))


@lowers("Upsample", until=7)
def upsample(
    b: Builder, x: Value, *, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Value:
    return resizing.upsample(b, x, b.constant([1.0, 1.0, height_scale, width_scale]), mode=mode)
