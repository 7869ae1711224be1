"""Soft non-maximum suppression, as a loop that picks one box in each round."""

import math

from nnhal.graph import dims
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Value
from nnhal.graph.types import FLOAT32, INT32
from nnhal.model.builder import Builder


def _overlaps(b: Builder, low: Value, high: Value, one: Value) -> Value:
    """The intersection over union of the box `one` with each, from their corners `[2, N]`."""

    def area(sides: Value) -> Value:
        return b.mul(b.pick(sides, 0, 0), b.pick(sides, 0, 1))

    own_low, own_high = (b.gather(corner, one, axis=1) for corner in (low, high))
    shared = area(b.clamp(b.sub(b.minimum(high, own_high), b.maximum(low, own_low)), low=0))
    union = b.sub(b.add(area(b.sub(high, low)), area(b.sub(own_high, own_low))), shared)
    return b.select(b.less(0, shared), b.div(shared, union), 0)


def soft_suppression(
    b: Builder, boxes: Value, scores: Value, limit: Dim, overlap: Value, least: Value, sigma: Value
) -> tuple[Value, Value]:
    """The indices of the boxes that are kept, and their scores at that moment.

    Keeping a box drops those whose IoU with it is above `overlap`, and multiplies the scores of the
    others by `exp(-IoU**2 / (2 * sigma))` if `sigma` is positive. The rest is as in
    `NonMaxSuppression`.
    """
    dtype, most = scores.dtype, dims.minimum(limit, scores.shape[0])
    boxes, scores, overlap, least, sigma = (
        b.to(x, FLOAT32) for x in (boxes, scores, overlap, least, sigma)
    )
    decay = b.select(b.less(0, sigma), b.div(-0.5, sigma), 0)
    # A spare box that is never kept gives the search for the best one a result.
    corners = b.split(b.move_axis(b.pad_axis(boxes, 0, 0, 1), 1, 0), 0, 2)
    low, high = b.minimum(*corners), b.maximum(*corners)
    scores = b.pad_axis(scores, 0, 0, 1, -math.inf)
    places = b.arange(scores.shape[0], INT32)

    def best(ranks: Value) -> Value:
        return b.to(b.arg_max(ranks, axis=0, keep_dims=True), INT32)

    def goes_on(count: Value, ranks: Value, *_: Value) -> Value:
        return b.bitwise_and(b.less(count, most), b.less(least, b.reduce_max(ranks, axes=[0])))

    def keep_one(
        count: Value, ranks: Value, decayed: Value, kept: Value, kept_scores: Value
    ) -> list[Value]:
        one, row = best(ranks), b.unsqueeze(count, 0, 1)
        kept = b.scatter_nd(kept, row, one)
        kept_scores = b.scatter_nd(kept_scores, row, b.gather(decayed, one, axis=0))
        ratios = _overlaps(b, low, high, one)
        decayed = b.mul(decayed, b.exp(b.mul(b.mul(decay, ratios), ratios)))
        gone = b.bitwise_or(b.equal(places, one), b.less(overlap, ratios))
        # Decay raises a negative score, but does not move its box up the queue.
        ranks = b.select(b.less(decayed, ranks), decayed, ranks)
        return [b.add(count, 1), b.select(gone, -math.inf, ranks), decayed, kept, kept_scores]

    ranks = b.select(b.less(least, scores), scores, -math.inf)
    start = [b.scalar(0, INT32), ranks, scores, *(b.full([most], 0, t) for t in (INT32, FLOAT32))]
    count, _, _, kept, kept_scores = b.while_loop(goes_on, keep_one, start)
    (found,) = b.dims(count, min=0)
    return b.narrow(kept, 0, 0, found), b.to(b.narrow(kept_scores, 0, 0, found), dtype)
