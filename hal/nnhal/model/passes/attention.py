"""Recognises attention, and simplifies its mask."""

import numpy as np

from nnhal import ops
from nnhal.graph import dims
from nnhal.graph.nodes import Node, Value
from nnhal.model.passes.algebra import scaled
from nnhal.model.passes.rewriter import Rewriter, rule


def _scores(b: Rewriter, value: Value) -> tuple[float, Value, Value] | None:
    """`(scale, query, keys)` if `value` is `scale * query @ keys`."""
    outer, value = scaled(b, value)
    product = b.sole_producer(value, ops.MatMul)
    if not product:
        return None
    (first, query), (second, keys) = (scaled(b, operand) for operand in product.inputs)
    return outer * first * second, query, keys


def _unguarded(b: Rewriter, value: Value) -> Value | None:
    """The weights, if `value` is those with 0 for NaN, as PyTorch's ONNX exporter has it."""
    choice = b.sole_producer(value, ops.Select)
    if not choice:
        return None
    condition, zero, weights = choice.inputs
    test = b.sole_producer(condition, ops.NotEqual)
    if not test or test.inputs != (weights, weights) or b.number(zero) != 0:
        return None
    return weights if b.uses(weights) == 3 and weights.shape == value.shape else None


@rule(ops.MatMul)
def attention(b: Rewriter, node: Node, op: ops.MatMul) -> Value | None:
    weights, value = node.inputs
    guarded = _unguarded(b, weights)
    normalized = (
        b.producer(guarded, ops.Softmax) if guarded else b.sole_producer(weights, ops.Softmax)
    )
    if not normalized or normalized.op.axis != weights.rank - 1 or weights.rank not in (3, 4):
        return None
    masking = b.sole_producer(normalized.inputs[0], ops.Add)
    for scores, *mask in (masking.inputs, masking.inputs[::-1]) if masking else [normalized.inputs]:
        found = _scores(b, scores)
        if not found or not all(map(_no_wider, weights.shape, scores.shape)):
            continue
        scale, query, keys = found
        if scores.rank == weights.rank and query.shape[:-2] == keys.shape[:-2] == value.shape[:-2]:
            b.fuse()
            operands = (query, b.move_axis(keys, -1, -2), value, *mask)
            inputs = [b.reshape(x, shape=(1,) * (4 - x.rank) + x.shape) for x in operands]
            y = b.attention(*inputs, scale=scale, zero_masked_rows=False)
            if guarded:
                # What a row of zero weights makes of the values, which need not be finite.
                nothing = b.reduce_sum(b.mul(inputs[2], 0), axes=[2], keep_dims=True)
                y = b.select(b.not_equal(y, y), nothing, y)
            return b.reshape(y, shape=y.shape[4 - weights.rank :])
    return None


def _no_wider(masked: dims.Dim, plain: dims.Dim) -> bool:
    """Whether adding the mask left a size of the scores alone.

    Exporters often give a mask symbols of its own. If one then turns out to widen a size of 1, the
    call is refused, because Attention checks that its mask fits.
    """
    return masked == plain or not (isinstance(masked, int) or isinstance(plain, int))


@rule(ops.Attention)
def plain_mask(b: Rewriter, node: Node, op: ops.Attention) -> Value | None:
    """Drops a constant mask that allows everything, or just what `causal` does."""
    query, key, value, *masks = node.inputs
    mask = b.data(masks[0]) if masks else None
    if mask is None:
        return None
    allowed, barred = (mask, ~mask) if mask.dtype == bool else (mask == 0, mask == -np.inf)
    if allowed.all():
        return b.apply(op, query, key, value)[0]
    whole = mask.shape[2:] == (query.shape[2], key.shape[2])
    if whole and np.where(np.tri(*mask.shape[2:], dtype=np.bool_), allowed, barred).all():
        return b.apply(op.replace(causal=True), query, key, value)[0]
    return None


RULES = (attention, plain_mask)
