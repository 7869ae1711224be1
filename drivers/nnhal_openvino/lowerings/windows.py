"""Convolution, pooling and resizing, which OpenVINO defines with channels first."""

import math
from functools import reduce
from typing import Any

import numpy as np

from nnhal import ops
from nnhal.driver import Array, Node, Value
from nnhal_openvino.emitter import ChannelsFirst, Emitter, Refusal, Tensor
from nnhal_openvino.lowerings.movement import Layout
from nnhal_openvino.lowerings.registry import lowers


def _pad(emit: Emitter, x: Tensor, before: Any, after: Any, fill: float) -> Tensor:
    widths = (emit.ints([0, 0, *side]) for side in (before, after))
    return emit.op.pad(x, *widths, "constant", emit.real(fill))


def _with_bias(emit: Emitter, result: Tensor, node: Node) -> ChannelsFirst:
    for bias in node.inputs[2:]:
        result = emit.op.add(result, emit.first(bias, node.output.rank))
    return ChannelsFirst(result)


def _grouped(emit: Emitter, weights: Value, groups: int) -> Tensor:
    """The weights as `[groups, O / groups, C / groups, spatial...]`."""
    outputs, *window, depth = weights.type.static_shape
    return emit.reshape(emit.first(weights), (groups, outputs // groups, depth, *window))


@lowers(ops.Conv)
def conv(emit: Emitter, op: ops.Conv, node: Node) -> Tensor:
    x, weights, *_ = node.inputs
    geometry = map(list, (op.strides, op.before, op.after, op.dilations))
    if op.groups == 1:
        result = emit.op.convolution(emit.first(x), emit.first(weights), *geometry)
    else:
        filters = _grouped(emit, weights, op.groups)
        result = emit.op.group_convolution(emit.first(x), filters, *geometry)
    return _with_bias(emit, result, node)


@lowers(ops.ConvTranspose)
def conv_transpose(emit: Emitter, op: ops.ConvTranspose, node: Node) -> Tensor:
    x, weights, *_ = node.inputs
    filters = emit.transpose(_grouped(emit, weights, op.groups), (0, 2, 1, *range(3, x.rank + 1)))
    pads = np.array([op.before, op.after])
    crops_only = (pads >= 0).all()
    before, after = (pads * crops_only).tolist()
    function = emit.op.group_convolution_backprop_data
    if op.groups == 1:
        function, filters = (
            emit.op.convolution_backprop_data,
            emit.op.squeeze(filters, emit.ints(0)),
        )
    result = function(
        emit.first(x), filters, list(op.strides), None, before, after, list(op.dilations)
    )
    if not crops_only:
        result = _pad(emit, result, np.maximum(-pads[0], 0), np.maximum(-pads[1], 0), 0)
        starts = np.maximum(pads[0], 0)
        ends = starts + node.output.type.static_shape[1:-1]
        bounds = starts, ends, [1] * len(starts), range(2, x.rank)
        result = emit.op.slice(result, *map(emit.ints, bounds))
    return _with_bias(emit, result, node)


def _pads_natively(op: ops.MaxPool | ops.AveragePool) -> bool:
    """Whether every window meets the input, without which OpenVINO gives no usable result."""
    pads = np.array([op.before, op.after])
    return not pads.any() or (max(op.dilations) == 1 and bool((pads < np.array(op.window)).all()))


@lowers(ops.MaxPool)
def max_pool(emit: Emitter, op: ops.MaxPool, node: Node) -> Tensor:
    (x,) = node.inputs
    if x.dtype.kind != "f":
        raise Refusal("OpenVINO pools integers in floating point")

    def pooled(image: Tensor) -> Tensor:
        pads = [list(op.before), list(op.after)]
        if not _pads_natively(op):
            image = _pad(emit, image, op.before, op.after, -math.inf)
            pads = [[0] * len(op.window)] * 2
        geometry = list(op.strides), list(op.dilations), *pads, list(op.window)
        return emit.op.max_pool(image, *geometry).output(0)

    result, least = pooled(emit.first(x)), emit.real(-math.inf)
    if not (x in emit.floored and _pads_natively(op)):
        # OpenVINO starts each maximum from the least finite number, which beats -inf.
        above = pooled(emit.cast(emit.op.not_equal(emit.first(x), least), np.float32))
        result = emit.op.select(emit.op.greater(above, emit.real(0)), result, least)
    return ChannelsFirst(result)


def _shares(op: ops.AveragePool, node: Node) -> Array:
    """For each output position, the share of the window's taps that are counted."""
    sizes, places = (x.type.static_shape[1:-1] for x in (node.inputs[0], node.output))
    axes = np.array([sizes, places, op.window, op.strides, op.before]).T
    counted = np.array([op.counted_before, op.counted_after]).T
    shares = []
    for (size, count, window, stride, pad), (before, after) in zip(axes, counted, strict=True):
        met = np.arange(count)[:, None] * stride + np.arange(window) - pad
        shares.append(((met >= -before) & (met < size + after)).mean(1))
    return np.asarray(reduce(np.multiply.outer, shares))


@lowers(ops.AveragePool)
def average_pool(emit: Emitter, op: ops.AveragePool, node: Node) -> Tensor:
    if max(op.dilations) > 1:
        raise Refusal(f"dilations={op.dilations}, but only dense windows are averaged")
    image, strides, window = emit.first(node.inputs[0]), list(op.strides), list(op.window)
    counted = op.counted_before + op.counted_after
    if _pads_natively(op) and (counted == op.before + op.after or not any(counted)):
        pads = list(op.before), list(op.after)
        return ChannelsFirst(emit.op.avg_pool(image, strides, *pads, window, not any(counted)))
    padded, none = _pad(emit, image, op.before, op.after, 0), [0] * len(window)
    pooled = emit.op.avg_pool(padded, strides, none, none, window, False)
    return ChannelsFirst(emit.op.divide(pooled, emit.real(_shares(op, node))))


@lowers(ops.Resize)
def resize(emit: Emitter, op: ops.Resize, node: Node) -> Tensor:
    (x,) = node.inputs
    if op.mode == "nearest":
        return _resize_nearest(emit, op, node)
    if op.mode != "linear" or op.steps or x.rank != 4:
        raise Refusal("only linear resizing of images with no explicit steps is native")
    return _interpolate(emit, node, "linear_onnx", coordinate_transformation_mode=op.coordinates)


def _interpolate(emit: Emitter, node: Node, mode: str, **attributes: str) -> ChannelsFirst:
    (x,), sizes = node.inputs, emit.ints(node.output.shape[1:-1])
    axes = emit.ints(range(2, x.rank))
    result = emit.op.interpolate(emit.first(x), sizes, mode, "sizes", axes=axes, **attributes)
    return ChannelsFirst(result)


def _resize_nearest(emit: Emitter, op: ops.Resize, node: Node) -> Tensor:
    """OpenVINO divides by a scale where we multiply by a step, which rounds ties otherwise."""
    (x,) = node.inputs
    sizes, counts = x.type.static_shape[1:-1], node.output.type.static_shape[1:-1]
    sources = op.nearest_sources(sizes)
    factors = [count // size for size, count in zip(sizes, counts, strict=True)]
    repeats = (np.arange(size).repeat(n) for size, n in zip(sizes, factors, strict=True))
    doubling = all(n.bit_count() == 1 for n in factors)
    if x.rank == 4 and doubling and all(map(np.array_equal, sources, repeats)):
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return _interpolate(emit, node, "nearest", **attributes)
    layout = Layout(emit, [x])
    result = layout.of(x)
    for axis, indices in enumerate(sources, start=1):
        result = emit.gather(result, indices, layout.axis(axis))
    return layout.result(result)
