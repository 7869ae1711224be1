"""Operators whose results have as many rows as the data decides."""

import math

from nnhal import Value
from nnhal.adapter import lowerings as shared
from nnhal.adapter import minimum
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers

lowers("Where")(shared.where)


@lowers("Unique", "UniqueWithCounts")
def unique(b: GraphBuilder, x: Value) -> list[Value]:
    values, _, inverse, counts = b.unique(x, count=b.new_symbol(), sorted=False)
    return [values, inverse, counts]


@lowers("UniqueV2", "UniqueWithCountsV2")
def unique_slices(b: GraphBuilder, x: Value, axis: Value) -> list[Value]:
    (along,) = shared.numbers(b, axis, "axis") or [0]
    values, *rest = unique(b, b.move_axis(x, along, 0))
    return [b.move_axis(values, 0, along), *rest]


@lowers("DynamicPartition")
def partition(b: GraphBuilder, x: Value, parts: Value, *, num_partitions: int) -> list[Value]:
    valid = b.bitwise_and(b.less_equal(0, parts), b.less(parts, num_partitions))
    b.check(valid, message=f"a partition's number is not between 0 and {num_partitions - 1}")
    x, parts = b.unsqueeze(x, 0), b.unsqueeze(parts, 0)
    return [b.gather_nd(x, shared.where(b, b.equal(parts, part))) for part in range(num_partitions)]


@lowers("DynamicStitch", "ParallelDynamicStitch")
def stitch(b: GraphBuilder, indices: list[Value], parts: list[Value]) -> Value:
    item = parts[0].shape[indices[0].rank :]
    places = [b.reshape(part, shape=[-1, 1]) for part in indices]
    rows = [b.reshape(x, shape=[at.shape[0], *item]) for x, at in zip(parts, places, strict=True)]
    joined = b.concat(*places, axis=0)
    zeros = b.full([shared.count_for(b, joined), *item], 0, parts[0].dtype)
    return b.scatter_nd(zeros, joined, b.concat(*rows, axis=0), wrap_negative=False)


@lowers("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(
    b: GraphBuilder,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    least: Value | None = None,
) -> Value:
    least = b.constant(-math.inf) if least is None else least
    return b.non_max_suppression(boxes, scores, limit, overlap, least, count=b.new_symbol())


@lowers("NonMaxSuppression")
def suppress_by_attribute(
    b: GraphBuilder, boxes: Value, scores: Value, limit: Value, *, iou_threshold: float
) -> Value:
    return suppress(b, boxes, scores, limit, b.constant(iou_threshold))


@lowers("NonMaxSuppressionV4", "NonMaxSuppressionV5")
def suppress_and_count(
    b: GraphBuilder,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    least: Value,
    sigma: Value | None = None,
    *,
    pad_to_max_output_size: bool,
) -> list[Value]:
    if sigma is None or b.number(sigma) == 0:
        kept = suppress(b, boxes, scores, limit, overlap, least)
        results = [kept] if sigma is None else [kept, b.gather(scores, kept, axis=0)]
    else:
        b.check(b.less_equal(0, sigma), message="soft_nms_sigma is negative")
        # Soft suppression disregards the limit on overlaps.
        overlap = b.select(b.less(0, sigma), math.inf, overlap)
        (most,) = b.dims(limit, min=0)
        results = [*shared.soft_suppression(b, boxes, scores, most, overlap, least, sigma)]
        kept = results[0]
    if pad_to_max_output_size:
        (size,) = b.dims(limit, min=0)
        results = [b.pad(x, before=[0], after=[size - kept.shape[0]]) for x in results]
    return [*results, b.scalar(kept.shape[0], "int32")]


@lowers("CombinedNonMaxSuppression")
def suppress_by_class(
    b: GraphBuilder,
    boxes: Value,
    scores: Value,
    class_limit: Value,
    total_limit: Value,
    overlap: Value,
    least: Value,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Value]:
    """The best boxes, their scores, their classes and their count, for each image."""
    images, count, classes = scores.shape
    (per_class,), (total,) = b.dims(class_limit, min=1), b.dims(total_limit, min=1)
    total = minimum(total, per_class * classes) if pad_per_class else total
    by_class = b.reshape(b.move_axis(scores, 2, 1), shape=[images * classes, count])
    own_boxes = b.move_axis(boxes, 2, 1)

    def one_class(row: Value, kept: Value) -> list[Value]:
        place = [b.floor_div(row, classes), b.mod(b.mod(row, classes), boxes.shape[2])]
        candidates = b.gather_nd(own_boxes, b.concat(*(b.unsqueeze(i, 0) for i in place), axis=0))
        chosen = suppress(
            b, candidates, b.gather(by_class, row, axis=0), class_limit, overlap, least
        )
        chosen = b.pad(chosen, before=[0], after=[per_class - chosen.shape[0]], value=-1)
        return [b.add(row, 1), b.scatter_nd(kept, b.unsqueeze(row, 0), chosen)]

    start = [b.constant(0, "int64"), b.full([images * classes, per_class], -1, "int64")]
    _, kept = b.while_loop(lambda row, _: b.less(row, images * classes), one_class, start)
    ranked = b.select(b.less(kept, 0), -math.inf, b.gather_elements(by_class, kept, axis=1))
    width = classes * per_class
    ranked, kept = (b.reshape(x, shape=[images, width]) for x in (ranked, kept))
    best, order = b.top_k(b.pad_axis(ranked, 1, 0, total, -math.inf), axis=1, k=total)
    valid = b.less(-math.inf, best)
    order = b.select(valid, order, 0)
    labels = b.floor_div(order, per_class)
    rows = b.mul(b.maximum(b.gather_elements(kept, order, axis=1), 0), boxes.shape[2])
    rows = b.unsqueeze(b.add(rows, b.mod(labels, boxes.shape[2])), 2)
    flat = b.reshape(boxes, shape=[images, count * boxes.shape[2], 4])
    found = b.gather_elements(flat, b.broadcast(rows, shape=[images, total, 4]), axis=1)
    found = b.clamp(found, low=0, high=1) if clip_boxes else found
    return [
        b.select(b.unsqueeze(valid, 2), found, 0),
        b.select(valid, best, 0),
        labels,
        b.reduce_sum(b.cast(valid, dtype="int32"), axes=[1]),
    ]
