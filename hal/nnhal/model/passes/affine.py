"""Folds scales, shifts, batch norms and zero padding into the layer beside them."""

import numpy as np

from nnhal import ops
from nnhal.graph import pages
from nnhal.graph.nodes import Node, Value
from nnhal.graph.types import HALVES, Array, is_float
from nnhal.model.passes.folding import MOST_NEW_ELEMENTS
from nnhal.model.passes.rewriter import Rewriter, rule

_WEIGHTED = (ops.Conv, ops.ConvTranspose, ops.Linear)
_LAYERS = (*_WEIGHTED, ops.LayerNorm, ops.GroupNorm, ops.RmsNorm)


def _per_channel(b: Rewriter, value: Value, x: Value) -> Array | None:
    """The constant `value` as a vector, if it varies only along the last axis of `x`."""
    data, channels = b.data(value), x.shape[-1] if x.rank else None
    if data is None or data.ndim > x.rank or not isinstance(channels, int):
        return None
    if set(data.shape[:-1]) - {1} or data.size not in (1, channels) or channels > MOST_NEW_ELEMENTS:
        return None
    return np.broadcast_to(data.reshape(-1), channels).astype(np.float64)


def _absorb(b: Rewriter, x: Value, scale: Array | None, shift: Array | None) -> Value | None:
    """`x * scale + shift` as the layer that computes `x`, with other constants."""
    layer = b.sole_producer(x, *_LAYERS)
    if not layer or (shift is not None and isinstance(layer.op, ops.RmsNorm)):
        return None
    source, weights, *biases = layer.inputs
    bias = b.data(biases[0]) if biases else np.zeros(1)
    # 16 bits have too little range and precision to take the products.
    if bias is None or (x.dtype in HALVES and (scale is not None or biases)):
        return None
    changed = []
    with np.errstate(all="ignore"):
        if scale is not None:
            if (data := b.data(weights)) is None:
                return None
            factors = scale.astype(x.dtype).reshape(-1, *[1] * (data.ndim - 1))
            changed.append(np.multiply(data, factors, order="C"))
            pages.release(data)
            weights, bias = b.constant(changed[0], copy=False), bias * scale
        if biases or shift is not None:
            changed.append((bias + (0 if shift is None else shift)).astype(x.dtype))
            biases = [b.constant(changed[-1], copy=False)]
    if not all(np.isfinite(array).all() for array in changed):
        return None
    with b.with_origins_of(layer):
        return b.apply(layer.op, source, weights, *biases)[0]


@rule(ops.Add, ops.Sub, ops.Mul, ops.Div)
def scale_or_shift(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    x, y = node.inputs
    if x.data is not None and isinstance(op, ops.Add | ops.Mul):
        x, y = y, x
    vector = _per_channel(b, y, x) if b.sole_producer(x, *_LAYERS) else None
    if vector is None:
        return None
    if isinstance(op, ops.Add | ops.Sub):
        return _absorb(b, x, None, vector if isinstance(op, ops.Add) else -vector)
    with np.errstate(all="ignore"):
        return _absorb(b, x, vector if isinstance(op, ops.Mul) else 1 / vector, None)


@rule(ops.Add)
def shift_past_reshape(b: Rewriter, node: Node, op: ops.Add) -> Value | None:
    """For a bias that comes after the layer's result has had its rows or its channels regrouped."""
    x, bias = node.inputs
    reshape, data = b.sole_producer(x, ops.Reshape), b.data(bias)
    if not reshape or data is None or not data.ndim or x.shape[-data.ndim :] != data.shape:
        return None
    (flat,) = reshape.inputs
    fits = flat.shape[-1:] == (data.size,)
    shifted = _absorb(b, flat, None, data.reshape(-1).astype(np.float64)) if fits else None
    with b.with_origins_of(reshape):
        return shifted and b.apply(reshape.op, shifted)[0]


@rule(ops.Add)
def dynamic_bias(b: Rewriter, node: Node, op: ops.Add) -> Value | None:
    for x, bias in (node.inputs, node.inputs[::-1]):
        layer = b.sole_producer(x, ops.DynamicConv, ops.DynamicLinear, quantized=True)
        vector = _per_channel(b, bias, x) if layer and len(layer.inputs) == 2 else None
        if vector is not None and not x.quantization:
            with b.with_origins_of(layer):
                return b.apply(layer.op, *layer.inputs, vector.astype(x.dtype))[0]
    return None


@rule(ops.BatchNorm)
def batch_norm(b: Rewriter, node: Node, op: ops.BatchNorm) -> Value | None:
    x, *parameters = node.inputs
    vectors = [v for parameter in parameters if (v := _per_channel(b, parameter, x)) is not None]
    if len(vectors) < len(parameters):
        return None
    scale, bias, mean, variance = vectors
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + op.epsilon)
        return _absorb(b, x, factor, bias - mean * factor)


@rule(ops.MatMul)
def as_linear(b: Rewriter, node: Node, op: ops.MatMul) -> Value | None:
    x, weights = node.inputs
    quantized = b.producer(weights, ops.Dequantize, quantized=True)
    constant = (quantized.inputs[0] if quantized else weights).data is not None
    if (
        not constant
        or not is_float(x.dtype)
        or weights.rank > x.rank
        or set(weights.shape[:-2]) - {1}
    ):
        return None
    return b.linear(x, b.transpose(b.reshape(weights, shape=weights.shape[-2:]), perm=(1, 0)))


@rule(ops.Conv, quantized=True)
def zero_padding(b: Rewriter, node: Node, op: ops.Conv) -> Value | None:
    """For padding that adds only zeros along spatial axes, and does not requantize."""
    padding = b.producer(node.inputs[0], ops.Pad, quantized=True)
    if not padding or not padding.inputs[0].type.is_like(padding.output.type):
        return None
    pad = padding.op
    others = {pad.before[0], pad.before[-1], pad.after[0], pad.after[-1]}
    if others != {0} or pad != pad.replace(mode="constant", value=0.0):
        return None
    wider = op.replace(
        before=[own + more for own, more in zip(op.before, pad.before[1:-1], strict=True)],
        after=[own + more for own, more in zip(op.after, pad.after[1:-1], strict=True)],
    )
    target = node.output.type if node.output.quantization else None
    return b.apply(wider, padding.inputs[0], *node.inputs[1:], quantized=target)[0]


RULES = (as_linear, scale_or_shift, shift_past_reshape, dynamic_bias, batch_norm, zero_padding)
