"""Colours along the last axis, as red, green and blue or as hue, saturation and value."""

import numpy as np

from nnhal import Value
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


def _parts(b: GraphBuilder, rgb: Value) -> tuple[Value, Value, Value]:
    """The hue from 0 to 1, the highest channel, and how far the lowest is below that."""
    red, green, blue = b.split(rgb, -1, 3)
    high = b.reduce_max(rgb, axes=[-1], keep_dims=True)
    span = b.sub(high, b.reduce_min(rgb, axes=[-1], keep_dims=True))

    def near(sixths: int, rising: Value, falling: Value) -> Value:
        return b.div(b.add(b.div(b.sub(rising, falling), span), sixths), 6)

    hue = b.select(b.equal(green, high), near(2, blue, red), near(4, red, green))
    hue = b.select(b.less(0, span), b.select(b.equal(red, high), near(0, green, blue), hue), 0)
    return b.select(b.less(hue, 0), b.add(hue, 1), hue), high, span


def _mixed(b: GraphBuilder, hue: Value, high: Value, span: Value) -> Value:
    """The inverse of `_parts`."""
    centres, signs, offsets = np.array([[3, 2, 4], [-1, 1, 1], [2, -1, -1]], hue.dtype)
    lacking = b.add(b.mul(b.abs(b.sub(b.mul(hue, 6), centres)), signs), offsets)
    return b.sub(high, b.mul(span, b.clamp(lacking, low=0, high=1)))


def _saturation(b: GraphBuilder, high: Value, span: Value) -> Value:
    return b.select(b.less(0, high), b.div(span, high), 0)


@lowers("RGBToHSV")
def to_hsv(b: GraphBuilder, rgb: Value) -> Value:
    hue, high, span = _parts(b, rgb)
    return b.concat(hue, _saturation(b, high, span), high, axis=-1)


@lowers("HSVToRGB")
def to_rgb(b: GraphBuilder, hsv: Value) -> Value:
    hue, saturation, high = b.split(hsv, -1, 3)
    return _mixed(b, hue, high, b.mul(saturation, high))


@lowers("AdjustHue")
def adjust_hue(b: GraphBuilder, rgb: Value, turn: Value) -> Value:
    hue, high, span = _parts(b, b.to(rgb, turn.dtype))
    return _mixed(b, b.mod(b.add(hue, turn), 1), high, span)


@lowers("AdjustSaturation")
def adjust_saturation(b: GraphBuilder, rgb: Value, factor: Value) -> Value:
    hue, high, span = _parts(b, b.to(rgb, factor.dtype))
    saturation = b.clamp(b.mul(_saturation(b, high, span), factor), low=0, high=1)
    return _mixed(b, hue, high, b.mul(saturation, high))
