"""Host operators that keep as many rows as the data decides."""

from __future__ import annotations

import math

import numpy as np

from nnhal.graph.operator import operator
from nnhal.graph.types import FLOATS, INDICES, INT64, Array, TensorType
from nnhal.ops.checks import require, require_dtype, require_rank, require_shape
from nnhal.ops.dynamic import Selection


@operator(number=205, since=1)
class NonMaxSuppression(Selection):
    """The int64 indices `[count]` of at most `limit` of `boxes[N, 4]`, by falling `scores[N]`.

    A box is two opposite corners, `(y, x, y, x)`. It is kept if its score is above
    `score_threshold` and its intersection over union with no box kept earlier is above
    `iou_threshold`. That ratio is computed in float32, and is 0 for boxes that share no area. Among
    equal scores the lower index comes first. The last three inputs are 0-d.
    """

    dtypes = FLOATS

    def infer(
        self,
        boxes: TensorType,
        scores: TensorType,
        limit: TensorType,
        iou_threshold: TensorType,
        score_threshold: TensorType,
    ) -> TensorType:
        require_rank(scores, 1, "scores")
        require_shape(boxes, (scores.shape[0], 4), "boxes")
        require_dtype(limit, INDICES, "limit")
        for tensor in (scores, iou_threshold, score_threshold):
            require_dtype(tensor, FLOATS, "scores and thresholds")
        for tensor in (limit, iou_threshold, score_threshold):
            require_rank(tensor, 0, "the limit and each threshold")
        return TensorType(INT64, (self.count,))

    def reference(
        self,
        boxes: Array,
        scores: Array,
        limit: Array,
        iou_threshold: Array,
        score_threshold: Array,
    ) -> Array:
        order = np.flatnonzero(scores > score_threshold)
        order = order[np.argsort(-scores[order], kind="stable")]
        corners = boxes[order].astype(np.float32).T
        edges = np.concatenate(
            [np.minimum(corners[:2], corners[2:]), np.maximum(corners[:2], corners[2:])]
        )
        kept: list[int] = []
        while order.size and len(kept) < int(limit):
            kept.append(order[0])
            dropped = _overlaps(edges[:, :1], edges[:, 1:]) > np.float32(iou_threshold)
            order, edges = order[1:][~dropped], edges[:, 1:][:, ~dropped]
        return np.array(kept, np.int64)


def _overlaps(a: Array, b: Array) -> Array:
    """Intersection over union, from columns of `(top, left, bottom, right)`."""
    height, width = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = height * width
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0))


@operator(number=206, since=1)
class Unique(Selection):
    """The distinct slices of `x[N, ...]` along its first axis, and three int64 vectors about them.

    Those are: where each first occurs `[count]`, which of them each slice of `x` is `[N]`, and how
    often each occurs `[count]`. They are in lexicographic order with `sorted`, else in the order of
    their first occurrence. NaN equals nothing, and sorts last.
    """

    moves_data = True

    sorted: bool = True

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType, TensorType, TensorType]:
        require(x.rank >= 1, "the input must have rank 1 or more")
        each = TensorType(INT64, (self.count,))
        return x.with_shape((self.count, *x.shape[1:])), each, TensorType(INT64, x.shape[:1]), each

    def reference(self, x: Array) -> tuple[Array, Array, Array, Array]:
        rows = x.reshape(len(x), math.prod(x.shape[1:]))
        order = np.lexsort(rows.T[::-1]) if rows.size else np.arange(len(x))
        fresh = np.ones(len(x), bool)
        fresh[1:] = (rows[order[1:]] != rows[order[:-1]]).any(1)
        first, inverse = order[fresh], np.empty(len(x), np.int64)
        inverse[order] = np.cumsum(fresh) - 1
        if not self.sorted:
            by_occurrence = np.argsort(first)
            first, inverse = first[by_occurrence], np.argsort(by_occurrence)[inverse]
        return x[first], first, inverse, np.bincount(inverse, minlength=len(first))
