"""torchvision's own operators. An operator package that maps one of them comes first."""

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, lowerings
from nnhal_torch.lowerings.registry import Site, fixed, lowers


@lowers("torchvision.nms")
def nms(b: Site, boxes: Value, scores: Value, iou_threshold: float) -> Value:
    count = scores.shape[0]
    # Ranks stand for the scores, so that -inf and NaN stay. A box that is inside out has no area.
    _, order = b.top_k(scores, axis=0, k=count)
    ranks, boxes = b.neg(b.arange(count, np.float32)), b.gather(boxes, order, axis=0)
    low, high = b.narrow(boxes, 1, 0, 2), b.narrow(boxes, 1, 2, 2)
    kept = b.non_max_suppression(
        b.concat(low, b.maximum(low, high), axis=1),
        ranks,
        b.typed(count, np.int64),
        b.typed(iou_threshold, np.float32),
        b.typed(-np.inf, np.float32),
        count=b.new_symbol(),
    )
    return b.gather(order, kept, axis=0)


@lowers("torchvision.roi_align")
def roi_align(
    b: Site,
    x: Value,
    regions: Value,
    scale: float,
    height: Dim,
    width: Dim,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    images, corners = b.typed(b.pick(regions, 1, 0), np.int64), b.narrow(regions, 1, 1, 4)
    samples = fixed(sampling_ratio, "sampling_ratio")
    return lowerings.roi_align(b, x, corners, images, (height, width), scale, samples, aligned)


@lowers("torchvision.deform_conv2d")
def deform_conv(
    b: Site, x: Value, weights: Value, offsets: Value, mask: Value, bias: Value, *numbers: int
) -> Value:
    *geometry, groups, offset_groups, masked = (fixed(n, "the geometry") for n in numbers)
    return lowerings.deform_conv(
        b,
        x,
        weights,
        offsets,
        bias,
        mask if masked else None,
        strides=geometry[0:2],
        before=geometry[2:4],
        dilations=geometry[4:6],
        groups=groups,
        offset_groups=offset_groups,
    )
