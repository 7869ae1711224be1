"""Operators that make tensors from attributes and sizes."""

from typing import Any

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import HALVES, Dim, is_float, maximum, normalize_axis, product
from nnhal_onnx.builder import Builder, require
from nnhal_onnx.registry import lowers
from nnhal_onnx.tensors import Foreign, dtype_of, type_name


@lowers("Constant")
def constant(
    b: Builder,
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Any:
    if (value_string, value_strings) != (None, None):
        raise UnsupportedError("tensors of type string are not supported")
    given = [tensor for tensor in (value, sparse_value) if tensor is not None]
    given += [b.constant(x, np.float32) for x in (value_float, value_floats) if x is not None]
    given += [b.constant(x, np.int64) for x in (value_int, value_ints) if x is not None]
    require(len(given) == 1, "it needs exactly one value")
    return given[0]


@lowers("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Value, *, value: Value | Foreign | None = None) -> Value:
    if isinstance(value, Foreign):
        raise UnsupportedError(f"tensors of type {type_name(value.code)} are not supported")
    filler = b.single(value or b.constant(0.0))
    result = b.broadcast(filler, shape=b.dims(shape, 0))
    b.fillers[result] = filler
    return result


@lowers("Shape")
def shape_of(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.shape_tensor(x.shape[start:end])


@lowers("Size")
def size_of(b: Builder, x: Value) -> Value:
    return b.scalar(product(x.shape), np.int64)


@lowers("Range")
def arange(b: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype = start.dtype
    wide = dtype_of(stash_type) if dtype in HALVES else dtype
    start, limit, delta = (b.to(b.single(x), wide) for x in (start, limit, delta))
    step = b.numbers(delta)
    require(step is None or bool(step != 0), "its step is 0")
    count: Dim
    if is_float(dtype):
        low, high, gap = (b.to(x, np.float64) for x in (start, limit, delta))
        count = b.size(b.maximum(b.ceil(b.div(b.sub(high, low), gap)), 0))
    elif step is not None and b.known(start) is not None and b.known(limit) is not None:
        count = maximum(-((b.size(start) - b.size(limit)) // int(step)), 0)
    else:
        low, high, gap = (b.to(x, np.int64) for x in (start, limit, delta))
        count = b.size(b.maximum(b.neg(b.floor_div(b.sub(low, high), gap)), 0))
    result, first = b.arange(count, wide), b.numbers(start)
    result = result if step is not None and step == 1 else b.mul(result, delta)
    return b.to(result if first is not None and first == 0 else b.add(result, start), dtype)


def diagonals(b: Builder, rows: Dim, columns: Dim) -> Value:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return b.sub(b.arange(columns), b.unsqueeze(b.arange(rows), 1))


@lowers("EyeLike")
def eye_like(b: Builder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require(x.rank == 2, "its input must be a matrix")
    return b.to(b.equal(diagonals(b, *x.shape), k), x.dtype if dtype is None else dtype_of(dtype))


@lowers("Trilu")
def triangle(b: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    offsets, edge = diagonals(b, *x.shape[-2:]), 0 if k is None else b.single(k)
    return b.select(b.less_equal(edge, offsets) if upper else b.less_equal(offsets, edge), x, 0)


@lowers("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, axis = b.size(depth), normalize_axis(axis, indices.rank + 1)
    indices = b.unsqueeze(b.to(indices, np.int64), axis)
    indices = b.select(b.less(indices, 0), b.add(indices, count), indices)
    hot = b.equal(indices, b.along(b.arange(count), axis, indices.rank))
    return b.select(hot, b.pick(values, 0, 1), b.pick(values, 0, 0))
