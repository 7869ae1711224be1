"""Convolution, pooling and resizing, which OpenVINO defines with channels first."""

import math
from typing import Any

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import (
    Node,
    Value,
    averages_natively,
    counted_shares,
    formula,
    repeat_factors,
    windows_meet_input,
)
from nnhal_openvino.emitter import ChannelsFirst, Emitter, Tensor, lowers
from nnhal_openvino.lowerings.movement import Layout, between_zeros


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


def has_blind_windows(op: ops.Conv, weights: Value) -> bool:
    """Whether some lie wholly in the padding."""
    reach = (np.array(weights.shape[1:-1]) - 1) * op.dilations
    return bool((np.array([op.before, op.after]) > reach).any())


@lowers(ops.Conv)
def conv(emit: Emitter, op: ops.Conv, node: Node) -> Tensor:
    x, weights, *_ = node.inputs
    image, pads = emit.first(x), np.array([op.before, op.after])
    if has_blind_windows(op, weights):
        # The CPU's kernels would overrun their buffers, and strides move across the padding.
        image, pads = between_zeros(emit, image, [0, 0, *op.before], [0, 0, *op.after]), 0 * pads
    geometry = list(op.strides), *pads.tolist(), list(op.dilations)
    if x.rank == 5 and max(op.dilations) > 1 and weights.shape[0] == weights.shape[-1] == 1:
        # The CPU's kernel for volumes of one channel gets dilation wrong, unlike the others.
        twice = emit.op.concat([emit.first(weights)] * 2, 0)
        both = emit.op.convolution(image, twice, *geometry)
        result = emit.op.slice(both, *map(emit.ints, ([0], [1], [1], [1])))
    elif op.groups == 1:
        result = emit.op.convolution(image, emit.first(weights), *geometry)
    else:
        filters = _grouped(emit, weights, op.groups)
        result = emit.op.group_convolution(image, filters, *geometry)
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
    image, strides, dilations = emit.first(x), list(op.strides), list(op.dilations)
    if x.rank > 3:
        result = function(image, filters, strides, None, before, after, dilations)
    else:
        # The CPU's kernel for one axis also reads the channels that fill up a block of its layout.
        # The operator before it may have left infinities there.
        planes = (emit.op.unsqueeze(tensor, emit.ints(-2)) for tensor in (image, filters))
        result = function(*planes, [1, *strides], None, [0, *before], [0, *after], [1, *dilations])
        result = emit.op.squeeze(result, emit.ints(2))
    if not crops_only:
        result = _pad(emit, result, np.maximum(-pads[0], 0), np.maximum(-pads[1], 0), 0)
        starts = np.maximum(pads[0], 0)
        ends = starts + node.output.type.static_shape[1:-1]
        bounds = starts, ends, [1] * len(starts), range(2, x.rank)
        result = emit.op.slice(result, *map(emit.ints, bounds))
    return _with_bias(emit, result, node)


@lowers(ops.MaxPool)
def max_pool(emit: Emitter, op: ops.MaxPool, node: Node) -> Tensor:
    (x,) = node.inputs
    if x.dtype.kind != "f":
        raise UnsupportedError("OpenVINO pools integers in floating point")

    def pooled(image: Tensor) -> Tensor:
        pads = [list(op.before), list(op.after)]
        if not windows_meet_input(op):
            image = _pad(emit, image, op.before, op.after, -math.inf)
            pads = [[0] * len(op.window)] * 2
        geometry = list(op.strides), list(op.dilations), *pads, list(op.window)
        return emit.op.max_pool(image, *geometry).output(0)

    result, least = pooled(emit.first(x)), emit.real(-math.inf)
    if not (x in emit.floored and windows_meet_input(op)):
        # OpenVINO starts each maximum from the least finite number, which beats -inf.
        above = pooled(emit.cast(emit.op.not_equal(emit.first(x), least), np.float32))
        result = emit.op.select(emit.op.greater(above, emit.real(0)), result, least)
    return ChannelsFirst(result)


@lowers(ops.AveragePool)
def average_pool(emit: Emitter, op: ops.AveragePool, node: Node) -> Tensor:
    if max(op.dilations) > 1:
        return formula(node)
    image, strides, window = emit.first(node.inputs[0]), list(op.strides), list(op.window)
    counted = op.counted_before + op.counted_after
    if averages_natively(op):
        pads = list(op.before), list(op.after)
        return ChannelsFirst(emit.op.avg_pool(image, strides, *pads, window, not any(counted)))
    padded, none = _pad(emit, image, op.before, op.after, 0), [0] * len(window)
    pooled = emit.op.avg_pool(padded, strides, none, none, window, False)
    return ChannelsFirst(emit.op.divide(pooled, emit.real(counted_shares(op, node))))


@lowers(ops.Resize)
def resize(emit: Emitter, op: ops.Resize, node: Node) -> Tensor:
    (x,) = node.inputs
    if op.mode == "nearest":
        return _resize_nearest(emit, op, node)
    if op.mode != "linear" or op.steps or x.rank != 4:
        raise UnsupportedError("only linear resizing of images with no explicit steps is native")
    return _interpolate(emit, node, "linear_onnx", coordinate_transformation_mode=op.coordinates)


def _interpolate(emit: Emitter, node: Node, mode: str, **attributes: str) -> ChannelsFirst:
    (x,), sizes = node.inputs, emit.ints(node.output.shape[1:-1])
    axes = emit.ints(range(2, x.rank))
    result = emit.op.interpolate(emit.first(x), sizes, mode, "sizes", axes=axes, **attributes)
    return ChannelsFirst(result)


def _resize_nearest(emit: Emitter, op: ops.Resize, node: Node) -> Tensor:
    (x,) = node.inputs
    if x.rank == 4 and repeat_factors(op, node):
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return _interpolate(emit, node, "nearest", **attributes)
    layout = Layout(emit, [x])
    result = layout.of(x)
    for axis, indices in enumerate(
        op.nearest_sources(x.type.with_shape(x.shape[1:-1]).static_shape), start=1
    ):
        result = emit.gather(result, indices, layout.axis(axis))
    return layout.result(result)
