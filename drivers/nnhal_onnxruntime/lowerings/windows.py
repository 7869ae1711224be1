"""Convolution, pooling and resizing, which ONNX defines with channels first."""

import math
from typing import Any

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import (
    Node,
    Value,
    averages_natively,
    counted_shares,
    repeat_factors,
    windows_meet_input,
)
from nnhal_onnxruntime.emitter import Emitter, Operand, lowers


def _first(emit: Emitter, x: Value) -> str:
    return emit.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1)))


def _last(emit: Emitter, x: Operand, node: Node) -> str:
    return emit.transpose(x, (0, *range(2, node.output.rank), 1))


def _pad(emit: Emitter, x: Operand, before: Any, after: Any, fill: str) -> str:
    return emit("Pad", x, emit.ints([0, 0, *before, 0, 0, *after]), fill)


@lowers(ops.Conv)
def conv(emit: Emitter, op: ops.Conv, node: Node) -> str:
    x, weights, *bias = node.inputs
    result = emit(
        "Conv",
        _first(emit, x),
        _first(emit, weights),
        *bias,
        group=op.groups,
        kernel_shape=weights.shape[1:-1],
        strides=op.strides,
        dilations=op.dilations,
        pads=op.before + op.after,
    )
    return _last(emit, result, node)


@lowers(ops.ConvTranspose)
def conv_transpose(emit: Emitter, op: ops.ConvTranspose, node: Node) -> str:
    x, weights, *bias = node.inputs
    outputs, *window, depth = weights.type.static_shape
    # ONNX wants `[C, O / groups, spatial...]`.
    grouped = emit.reshape(weights, (op.groups, outputs // op.groups, -1, depth))
    filters = emit.reshape(emit.transpose(grouped, (0, 3, 1, 2)), (x.shape[-1], -1, *window))
    pads = np.array(op.before + op.after)
    crops_only = (pads >= 0).all()
    result = emit(
        "ConvTranspose",
        _first(emit, x),
        filters,
        *(bias if crops_only else []),
        group=op.groups,
        kernel_shape=window,
        strides=op.strides,
        dilations=op.dilations,
        pads=(pads * crops_only).tolist(),
    )
    if crops_only:
        return _last(emit, result, node)
    zero = emit.constant(0, x.dtype)
    before, after = np.split(np.maximum(-pads, 0), 2)
    result = _pad(emit, result, before, after, zero)
    starts = np.maximum(pads[: len(window)], 0)
    bounds = starts, starts + node.output.type.static_shape[1:-1], range(2, x.rank)
    result = _last(emit, emit("Slice", result, *map(emit.ints, bounds)), node)
    return emit("Add", result, *bias) if bias else result


def _pool(emit: Emitter, op: ops.MaxPool | ops.AveragePool, x: Operand, **attributes: Any) -> str:
    # The integer kernel for averages does not know this attribute.
    dilations = op.dilations if max(op.dilations) > 1 else None
    geometry = {"kernel_shape": op.window, "strides": op.strides, "dilations": dilations}
    return emit(op.name, x, **geometry, **attributes)


@lowers(ops.MaxPool)
def max_pool(emit: Emitter, op: ops.MaxPool, node: Node) -> str:
    (x,) = node.inputs
    if x.dtype.kind != "f" and x.dtype.itemsize > 1:
        raise UnsupportedError(f"ONNX has no max-pooling of {x.dtype}")
    least = emit.constant(-math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, x.dtype)

    def pooled(image: str) -> str:
        if windows_meet_input(op):
            return _pool(emit, op, image, pads=op.before + op.after)
        return _pool(emit, op, _pad(emit, image, op.before, op.after, least))

    image = _first(emit, x)
    result = pooled(image)
    if x.dtype.kind == "f" and not (x in emit.floored and windows_meet_input(op)):
        # ONNX Runtime starts each maximum from the least finite number, which beats -inf.
        above = pooled(emit.cast(emit("Not", emit("Equal", image, least)), x.dtype))
        result = emit("Where", emit("Greater", above, emit.constant(0, x.dtype)), result, least)
    return _last(emit, result, node)


@lowers(ops.AveragePool)
def average_pool(emit: Emitter, op: ops.AveragePool, node: Node) -> str:
    (x,) = node.inputs
    pads, counted = op.before + op.after, op.counted_before + op.counted_after
    if averages_natively(op):
        include = int(any(counted))
        result = _pool(emit, op, _first(emit, x), pads=pads, count_include_pad=include)
        return _last(emit, result, node)
    padded = _pad(emit, _first(emit, x), op.before, op.after, emit.constant(0, x.dtype))
    shares = counted_shares(op, node)
    return _last(emit, emit("Div", _pool(emit, op, padded), emit.constant(shares, x.dtype)), node)


@lowers(ops.Resize)
def resize(emit: Emitter, op: ops.Resize, node: Node) -> Operand:
    (x,) = node.inputs
    if op.mode == "nearest":
        return _resize_nearest(emit, op, node)
    if op.mode != "linear" or op.steps or x.rank != 4 or x.dtype != np.float32:
        raise UnsupportedError(
            "only linear resizing of float32 images with no explicit steps is native"
        )
    sizes = emit.ints([x.shape[0], x.shape[-1], *op.shape])
    attributes = {"mode": "linear", "coordinate_transformation_mode": op.coordinates}
    return _last(emit, emit("Resize", _first(emit, x), "", "", sizes, **attributes), node)


def _resize_nearest(emit: Emitter, op: ops.Resize, node: Node) -> Operand:
    (x,) = node.inputs
    if x.dtype == np.float32 and (factors := repeat_factors(op, node)):
        scales = emit.constant([1, 1, *factors], np.float32)
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return _last(emit, emit("Resize", _first(emit, x), "", scales, **attributes), node)
    result: Operand = x
    for axis, indices in enumerate(
        op.nearest_sources(x.type.with_shape(x.shape[1:-1]).static_shape), start=1
    ):
        result = emit("Gather", result, emit.ints(indices), axis=axis)
    return result
