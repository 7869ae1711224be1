"""Rounds the weights of a product to 8 bits, and corrects its bias for what that changes."""

from dataclasses import dataclass

import numpy as np

from nnhal import ops
from nnhal.compiler.workload import node_operations
from nnhal.graph.nodes import Node, Value, constant
from nnhal.graph.types import FLOAT32, Array, DType, Quantization
from nnhal.quantization.products import bias_of, data_of, grouped, response
from nnhal.quantization.schemes import Scheme
from nnhal.quantization.statistics import Statistics

# 255 times this fits int16.
_BOUND = 128
_LEAST_BOUNDED_WORK = 4e6
_MOST_FEEDBACK = 0.8
_MOST_BIAS = 2.0**30
_LEAST_SCALE = 1e-15
# What is converted at a time stays in the processor's cache.
_PIECE = 1 << 16


@dataclass(frozen=True)
class Parameters:
    weights: Value
    bias: Value


def gains_from_bounds(node: Node) -> bool:
    """Whether it is much work, in whole groups of 8 inputs, that Winograd's method cannot take."""
    op, weights = node.op, data_of(node.inputs[1])
    winograd = isinstance(op, ops.Conv) and weights.shape[1:-1] == (3, 3) and op.strides == (1, 1)
    fits = weights.shape[-1] % 8 == 0 and not (winograd or isinstance(op, ops.ConvTranspose))
    return fits and node_operations(node) >= _LEAST_BOUNDED_WORK


def rounded(
    node: Node, scheme: Scheme, input_scale: float, statistics: Statistics, bounded: bool
) -> Parameters:
    """`statistics` are those of the input. For `bounded`, see `_greatest_sums`."""
    weights, bias = grouped(node), bias_of(node)
    rows = weights.reshape(len(bias), -1)
    low, high = np.minimum(rows.min(1), 0), np.maximum(rows.max(1), 0)
    least = np.maximum(np.abs(bias) / input_scale / _MOST_BIAS, _LEAST_SCALE)
    if bounded and scheme.signed_weights:
        # Rounding moves each of four weights by up to half a step, and with feedback by one.
        room = _BOUND - (4 if weights.shape[2] > 1 else 2)
        least = np.maximum(least, _greatest_sums(rows) / room)
    if not scheme.per_channel:
        low, high, least = low.min(keepdims=True), high.max(keepdims=True), least.max(keepdims=True)
    spans = np.maximum(-low, high) / 127 if scheme.signed_weights else (high - low) / 255
    scales = _shortened(np.maximum(spans, least))
    zeros = np.zeros_like(scales) if scheme.signed_weights else np.rint(-low / scales)

    def by_output(vector: Array) -> Array:
        return np.broadcast_to(vector, len(bias)).reshape(*weights.shape[:2], 1, 1)

    known = statistics.channels == node.inputs[0].shape[-1] and node.op.name != "ConvTranspose"
    steps, offsets = weights / by_output(scales), by_output(zeros)
    ends = (-127, 127) if scheme.signed_weights else (-offsets, 255 - offsets)
    codes = _diffused(node, steps, statistics) if known and steps.shape[2] > 1 else np.rint(steps)
    np.clip(codes, *ends, out=codes)
    if known:
        bias += response(np.subtract(steps, codes, out=steps), statistics.mean) * scales
    axis = 0 if scheme.per_channel else None
    if not scheme.signed_weights:
        codes += offsets
    stored = codes.astype(np.int8 if scheme.signed_weights else np.uint8)
    units = Quantization((*scales * np.float32(input_scale),), (0,) * len(scales), axis)
    return Parameters(
        constant(
            stored.reshape(data_of(node.inputs[1]).shape), Quantization((*scales,), (*zeros,), axis)
        ),
        constant(units.quantize(bias, np.dtype(np.int32)), units),
    )


def rounded_constant(data: Array, dtype: DType, symmetric: bool) -> Value:
    """An operand of any other operator, with one scale."""
    info, finite = np.iinfo(dtype), data[np.isfinite(data)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    span = max(-low, high) / info.max if symmetric else (high - low) / (info.max - info.min)
    scale = span if span > _LEAST_SCALE else 1
    quantization = Quantization((scale,), (0 if symmetric else info.min + round(-low / scale),))
    return constant(quantization.quantize(data, dtype), quantization)


def _shortened(scales: Array) -> Array:
    """Rounded up to 8 significant bits. Many are then the same, and a file's text compresses."""
    bits = scales.astype(FLOAT32).view(np.uint32)
    return np.asarray((bits + 0xFFFF) & 0xFFFF0000).view(FLOAT32)


def _greatest_sums(rows: Array) -> Array:
    """By row, the greatest sum of weights of one sign among `i`, `i + 1`, `i + 4` and `i + 5`.

    `i` is 0 or 2 in each group of 8. AVX2 adds the products of these four in 16 bits.
    """
    height, sums = max(1, _PIECE // rows.shape[1]), np.empty(len(rows))
    for start in range(0, len(rows), height):
        part = rows[start : start + height]
        eights = np.moveaxis(part.reshape(len(part), -1, 2, 2, 2), (2, 4, 3), (0, 1, 3))
        fours = np.ascontiguousarray(eights).reshape(4, len(part), -1)
        sums[start : start + height] = (np.abs(fours).sum(0) + np.abs(fours.sum(0))).max(1) / 2
    return sums


def _diffused(node: Node, steps: Array, statistics: Statistics) -> Array:
    """Each tap makes up for the error of the one beside it, as far as their pixels are alike."""
    assert isinstance(node.op, ops.Conv)
    order = np.arange(steps.shape[2]).reshape(-1, data_of(node.inputs[1]).shape[-2])
    order[1::2] = order[1::2, ::-1]
    feedback = np.minimum(statistics.correlation, _MOST_FEEDBACK) ** max(node.op.dilations)
    feedback = feedback.astype(FLOAT32).reshape(len(steps), 1, -1)
    codes, error = np.empty_like(steps), np.zeros_like(steps[:, :, 0])
    for tap in order.ravel():
        wanted = steps[:, :, tap] + feedback * error
        codes[:, :, tap] = np.rint(wanted)
        error = wanted - codes[:, :, tap]
    return codes
