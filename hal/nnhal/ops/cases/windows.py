"""Draws the windows of convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnhal.ops.cases.draw import Draw, Operand
from nnhal.ops.cases.values import Values

# Side, channels, outputs, window, stride and groups in ResNet, MobileNet, ConvNeXt and ViT.
CONVOLUTIONS = (
    (28, 128, 128, 3, 1, 1),
    (112, 32, 32, 3, 1, 32),
    (14, 256, 1024, 1, 1, 1),
    (224, 3, 32, 3, 2, 1),
    (56, 64, 64, 3, 1, 1),
    (28, 240, 240, 5, 2, 240),
    (7, 512, 512, 3, 1, 1),
    (56, 256, 64, 1, 1, 1),
    (128, 3, 64, 7, 2, 1),
    (28, 128, 128, 3, 2, 1),
    (14, 384, 384, 7, 1, 384),
    (224, 3, 192, 16, 16, 1),
    (28, 128, 128, 3, 1, 32),
    (7, 2048, 512, 1, 1, 1),
    (56, 144, 144, 3, 2, 144),
    (28, 256, 512, 1, 2, 1),
    (14, 256, 256, 3, 1, 1),
    (112, 16, 96, 1, 1, 1),
)
# Side, channels, window and stride.
_POOLS = (112, 32, 3, 2), (7, 2048, 7, 1), (56, 64, 2, 2), (32, 96, 32, 1), (20, 256, 5, 1)
# Window, stride and dilation of patches, atrous layers, large kernels and audio: values that do not
# fit a register's field of 2 to 6 bits.
_FAR_WINDOWS = (
    *((size, size, 1) for size in (2, 3, 4, 8, 16)),
    *((3, 1, gap) for gap in (4, 6, 8, 12, 16, 18, 36, 70)),
    *((size, 1, 1) for size in (6, 8, 9, 15, 16, 17, 33, 65)),
    *((4, 2, 1), (8, 4, 1), (16, 8, 1), (10, 5, 1), (1, 8, 1), (3, 9, 1), (2, 17, 1), (5, 2, 4)),
)
_Geometry = tuple[list[int], dict[str, Any]]


def draw_geometry(draw: Draw, spatial: Sequence[int], overhang: bool, widest: int = 7) -> _Geometry:
    """A window that fits `spatial`, and its attributes. With `overhang` it may be all padding."""
    if draw.patterned and len(spatial) < 3 and draw.chance(0.5):
        return _far_geometry(draw, spatial, overhang)
    regular = not draw.chance(0.4)
    widest = min(widest, 3) if len(spatial) == 3 else widest
    size, stride = min(draw.pick(1, 3, 3, 3, 1, 2, 5, 7), widest), draw.pick(1, 1, 1, 2, 2)
    if widest == 7 and draw.theme == "small" and draw.chance(0.25):
        size, stride = draw.pick(9, 11, 13 + 18 * (len(spatial) == 1)), draw.pick(1, 4, 5)
    padding = draw.pick("none", "even", "even", "same")
    # A kernel for a common window must not be chosen for one that differs in a single respect.
    twist = draw.pick("", "", "", "dilation", "dilation", "stride", "padding")
    twisted = draw.pick(range(len(spatial)), [draw.integer(0, len(spatial) - 1)])
    common, rows = stride, []
    for axis, extent in enumerate(spatial):
        if regular:
            here = twist if axis in twisted else ""
            stride = common + (here == "stride")
            total = {
                "none": 0,
                "even": size // 2 * 2,
                "same": max(size - 1 - (extent - 1) % stride, 0),
            }[padding]
            gap = draw.pick(2, 2, 3) if here == "dilation" else 1
            total *= gap if overhang else 1
            before, after = total // 2 + (here == "padding"), total - total // 2
        else:
            size, stride = min(draw.pick(1, 2, 3, 4, 5, 1, 3, 7), widest), draw.pick(1, 1, 2, 3, 4)
            gap = draw.pick(1, 1, 1, 2, 3)
            before, after = (draw.integer(0, size - 1 + 2 * overhang) for _ in range(2))
        rows.append(_fitted(extent, size, stride, gap, before, after))
    return _by_attribute(rows)


def _far_geometry(draw: Draw, spatial: Sequence[int], overhang: bool) -> _Geometry:
    """One of `_FAR_WINDOWS` along the longest axis, or along all."""
    far, everywhere, padded = draw.pick(*_FAR_WINDOWS), draw.chance(0.4), draw.chance(0.6)
    rows = []
    for extent in spatial:
        here = extent == max(spatial) or (everywhere and far[0] < 18)
        size, stride, gap = far if here else (draw.pick(1, 1, 3), 1, 1)
        pad = size // 2 * (gap if overhang else 1) * (padded and stride < size)
        rows.append(_fitted(extent, size, stride, gap, pad, pad))
    return _by_attribute(rows)


def _fitted(extent: int, size: int, stride: int, gap: int, before: int, after: int) -> list[int]:
    missing = max((size - 1) * gap + 1 - extent - before - after, 0)
    return [size, stride, gap, before + missing // 2, after + missing - missing // 2]


def _by_attribute(rows: Sequence[Sequence[int]]) -> _Geometry:
    window, *columns = map(list, zip(*rows, strict=True))
    return window, dict(zip(("strides", "dilations", "before", "after"), columns, strict=True))


def draw_pooling(draw: Draw, values: Values) -> tuple[Operand, dict[str, Any]]:
    """A pool's input and attributes."""
    if draw.large:
        side, channels, size, stride = draw.layer(*_POOLS)
        pads = [size // 2 * (size % 2) * (size < side)] * 2
        attributes = {"window": [size] * 2, "strides": [stride] * 2, "before": pads, "after": pads}
        return draw.first((1, side, side, channels), values), attributes
    x = draw.image(values)
    spatial = x.shape[1:-1]
    if draw.chance(0.25 if draw.steering else 0.1):
        return x, {"window": spatial, "before": [0] * len(spatial), "after": [0] * len(spatial)}
    window, attributes = draw_geometry(draw, spatial, overhang=False)
    sides = zip(window * 2, attributes["before"] + attributes["after"], strict=True)
    draw.usual &= max(attributes["dilations"]) == 1 and all(pad < width for width, pad in sides)
    return x, attributes | {"window": window}
