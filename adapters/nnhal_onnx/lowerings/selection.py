"""Operators whose data decides how much they give."""

import math

import numpy as np

from nnhal import Value
from nnhal.adapter import product
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.registry import lowers


@lowers("NonZero")
def non_zero(b: Builder, x: Value) -> Value:
    return b.move_axis(b.non_zero(x if x.rank else b.shaped(x, 1), count=b.new_symbol()), 1, 0)


@lowers("Compress")
def compress(b: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x = b.shaped(x, product(x.shape)) if axis is None else x
    places = b.squeeze(b.non_zero(condition, count=b.new_symbol()), 1)
    return b.gather(x, places, axis=axis or 0)


@lowers("Unique")
def unique(b: Builder, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    rows = b.shaped(x, product(x.shape)) if axis is None else b.move_axis(x, axis, 0)
    values, *about = b.unique(rows, count=b.new_symbol(), sorted=bool(sorted))
    return [b.move_axis(values, 0, axis or 0), *about]


@lowers("NonMaxSuppression")
def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    require(boxes.rank == scores.rank == 3, "boxes and scores must have rank 3")
    settings = [
        b.constant(default) if given is None else b.single(given)
        for given, default in ((limit, 0), (iou_threshold, 0.0), (score_threshold, -math.inf))
    ]
    if choose("center_point_box", center_point_box, {0: False, 1: True}):
        centres, halves = b.narrow(boxes, 2, 0, 2), b.mul(b.narrow(boxes, 2, 2, 2), 0.5)
        boxes = b.concat(b.sub(centres, halves), b.add(centres, halves), axis=2)
    images, classes, _ = scores.shape

    def select(task: Value) -> Value:
        pair = b.stack([b.div(task, classes), b.rem(task, classes)], 0)
        candidates = b.gather(boxes, b.pick(pair, 0, 0), axis=0), b.gather_nd(scores, pair)
        kept = b.non_max_suppression(*candidates, *settings, count=b.new_symbol())
        return b.concat(b.broadcast(pair, shape=(*kept.shape, 2)), b.unsqueeze(kept, 1), axis=1)

    first = b.constant(0, np.int64)
    if images == classes == 1:
        return select(first)
    _, rows = b.while_loop(
        lambda task, _: b.less(task, images * classes),
        lambda task, rows: [b.add(task, 1), b.concat(rows, select(task), axis=0)],
        [first, b.constant(np.zeros((0, 3), np.int64))],
    )
    return rows
