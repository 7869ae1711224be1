"""Non-maximum suppression, and the post-processing that SSD detectors end in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnhal import Builder, Value
from nnhal.adapter import Dim, limits, minimum
from nnhal.adapter import lowerings as shared
from nnhal_tflite.lowering.custom import settings_of
from nnhal_tflite.lowering.operation import Operation, lowers, require


@dataclass(frozen=True)
class _Settings:
    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool = False


def _padded(b: Builder, x: Value, rows: Dim) -> Value:
    return b.reshape(b.pad_axis(x, 0, 0, rows - x.shape[0]), shape=[rows, *x.shape[1:]])


def _decoded(b: Builder, offsets: Value, anchors: Value, settings: _Settings) -> Value:
    """Corners `[N, 4]`, from offsets to the anchors' centres and sizes. Keypoints are skipped."""
    scales = [settings.y_scale, settings.x_scale, settings.h_scale, settings.w_scale]
    offsets = b.div(b.narrow(offsets, 1, 0, 4), np.array(scales, np.float32))
    sizes = b.narrow(anchors, 1, 2, 2)
    centres = b.add(b.mul(b.narrow(offsets, 1, 0, 2), sizes), b.narrow(anchors, 1, 0, 2))
    halves = b.mul(b.exp(b.narrow(offsets, 1, 2, 2)), b.mul(sizes, 0.5))
    return b.concat(b.sub(centres, halves), b.add(centres, halves), axis=1)


def _survivors(b: Builder, boxes: Value, scores: Value, limit: int, settings: _Settings) -> Value:
    # A score that equals the threshold passes.
    below = np.nextafter(np.float32(settings.nms_score_threshold), -np.inf, dtype=np.float32)
    overlap = np.float32(settings.nms_iou_threshold)
    count = b.new_symbol(0, limit)
    return b.non_max_suppression(boxes, scores, np.int64(limit), overlap, below, count=count)


def _fast(b: Builder, boxes: Value, scores: Value, settings: _Settings) -> Sequence[Value]:
    """One suppression by each box's best score. A survivor gets a row for each of its classes."""
    kept = _survivors(b, boxes, b.reduce_max(scores, axes=[1]), settings.max_detections, settings)
    rows, ranked = settings.max_classes_per_detection, settings.num_classes
    best, classes = b.top_k(b.gather(scores, kept, axis=0), axis=1, k=min(rows, ranked))
    corners = b.broadcast(b.unsqueeze(b.gather(boxes, kept, axis=0), 1), shape=[*best.shape, 4])
    flat = [
        b.reshape(b.pad_axis(x, 1, 0, rows - x.shape[1]), shape=[x.shape[0] * rows, *x.shape[2:]])
        for x in (corners, b.to(classes, np.float32), best)
    ]
    return *flat, b.shape_tensor(kept.shape)


def _regular(b: Builder, boxes: Value, scores: Value, settings: _Settings) -> Sequence[Value]:
    """One suppression for each class, and then the best of all."""
    limit, count = min(settings.detections_per_class, settings.max_detections), scores.shape[0]
    limits.ENTRIES.check(settings.num_classes, "its list of classes")
    by_class = b.reshape(b.transpose(scores, perm=[1, 0]), shape=[-1])
    columns = [b.narrow(by_class, 0, label * count, count) for label in range(settings.num_classes)]
    survivors = [_survivors(b, boxes, column, limit, settings) for column in columns]
    places = b.concat(*(b.add(kept, i * count) for i, kept in enumerate(survivors)), axis=0)
    total = minimum(places.shape[0], settings.max_detections)
    best, order = b.top_k(b.gather(by_class, places, axis=0), axis=0, k=total)
    places = b.gather(places, order, axis=0)
    corners = b.gather(boxes, b.rem(places, count), axis=0)
    return corners, b.to(b.div(places, count), np.float32), best, b.shape_tensor([total])


@lowers("TFLite_Detection_PostProcess", custom=True)
def detection_post_process(
    op: Operation, offsets: Value, scores: Value, anchors: Value
) -> Sequence[Value]:
    b, settings = op.b, settings_of(op, _Settings)
    require(offsets.rank == scores.rank == 3 and anchors.rank == 2, "its inputs have wrong ranks")
    background = scores.shape[2] - settings.num_classes
    require(background in (0, 1), f"it has {settings.num_classes} classes, but gets {scores.type}")
    require(
        min(settings.max_detections, settings.max_classes_per_detection, settings.num_classes) > 0,
        "its counts must be positive",
    )
    boxes = _decoded(b, b.squeeze(offsets, 0), anchors, settings)
    scores = b.narrow(b.squeeze(scores, 0), 1, background, settings.num_classes)
    *found, count = (_regular if settings.use_regular_nms else _fast)(b, boxes, scores, settings)
    rows = settings.max_detections * settings.max_classes_per_detection
    return *(b.unsqueeze(_padded(b, x, rows), 0) for x in found), b.to(count, np.float32)


@lowers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    op: Operation,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    threshold: Value,
    softness: Value | None = None,
) -> Sequence[Value]:
    b = op.b
    limit, overlap, threshold = (b.reshape(x, shape=()) for x in (limit, overlap, threshold))
    # An overlap that equals the threshold suppresses, so pass the float32 just below it.
    overlap = b.sub(b.mul(overlap, 1 - 2.0**-24), float(np.finfo(np.float32).tiny))
    (rows,) = b.dims(limit, min=0)
    if softness and ((sigma := b.known(softness)) is None or sigma.any()):
        softness = b.as_shape(softness, ())
        b.check(b.less_equal(0, softness), message="soft_nms_sigma is negative")
        kept, best = shared.soft_suppression(b, boxes, scores, rows, overlap, threshold, softness)
    else:
        kept = b.non_max_suppression(boxes, scores, limit, overlap, threshold, count=b.new_symbol())
        best = b.gather(scores, kept, axis=0)
    found = [b.to(kept, np.int32), *([best] if softness else [])]
    return *(_padded(b, x, rows) for x in found), b.scalar(kept.shape[0], np.int32)
