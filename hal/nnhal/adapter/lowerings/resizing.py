"""TensorFlow's two plain ways to resize `[N, H, W, C]` images."""

from typing import Literal, TypeAlias

from nnhal.graph.nodes import Value
from nnhal.graph.types import INT64, is_float
from nnhal.model.builder import Builder

Coordinates: TypeAlias = Literal["half_pixel", "align_corners", "asymmetric"]


def resize_coordinates(align_corners: bool, half_pixel_centers: bool) -> Coordinates:
    return (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )


def resize_nearest(
    b: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    def resize(image: Value) -> Value:
        return b.resize(
            image,
            shape=b.dims(size, min=1),
            mode="nearest",
            coordinates=resize_coordinates(align_corners, half_pixel_centers),
            rounding="half_up" if align_corners or half_pixel_centers else "floor",
        )

    if is_float(x.dtype):
        return resize(x)
    # Integers may not fit a float, so their places are resized in their stead.
    n, h, w, c = x.shape
    places = resize(b.reshape(b.arange(h * w, "float64"), shape=[1, h, w, 1]))
    return b.gather(b.reshape(x, shape=[n, h * w, c]), b.to(b.squeeze(places, 0, 3), INT64), axis=1)
