"""Convolution, and the window geometry that pooling shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, Shape, differ, maximum, same_padding
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.registry import lowers

_AUTO_PADS = dict.fromkeys(["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"])


@dataclass(frozen=True)
class Geometry:
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Shape
    after: Shape


def geometry(
    x: Value,
    window: Sequence[Dim],
    auto_pad: str,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> Geometry:
    """How a window moves over `x[N, C, spatial...]`."""
    rank = x.rank - 2
    require(rank >= 1 and len(window) == rank, f"{list(window)} is no window for rank {x.rank}")
    if rank > 3:
        raise UnsupportedError(f"it has {rank} spatial axes, and at most 3 are supported")
    choose("auto_pad", auto_pad, _AUTO_PADS)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    require(min(*strides, *dilations) > 0, "a stride or a dilation is not positive")
    if auto_pad.startswith("SAME"):
        less, more = same_padding(x.shape[2:], window, strides, dilations)
        return Geometry(
            strides, dilations, *((less, more) if "UPPER" in auto_pad else (more, less))
        )
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    require(len(pads) == 2 * rank, f"pads={pads} does not fit {rank} spatial axes")
    return Geometry(strides, dilations, tuple(pads[:rank]), tuple(pads[rank:]))


def kernel_of(weights: Value, declared: Sequence[int] | None) -> Shape:
    window = weights.shape[2:]
    fits = not declared or (len(declared) == len(window) and not any(map(differ, declared, window)))
    require(fits, f"kernel_shape={declared} does not fit the weights {list(weights.shape)}")
    return window


@lowers("Conv")
def conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    moves = geometry(x, kernel_of(weights, kernel_shape), auto_pad, pads, strides, dilations)
    x, weights = b.move_axis(x, 1, -1), b.move_axis(weights, 1, -1)
    return b.move_axis(b.conv(x, weights, bias, groups=group, **vars(moves)), -1, 1)


@lowers("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    window = kernel_of(weights, kernel_shape)
    moves = geometry(x, window, auto_pad, pads, strides, dilations)
    before, after = list(moves.before), list(moves.after)
    for i, extra in enumerate(output_padding or [0] * len(window)):
        stride, size = moves.strides[i], x.shape[2 + i]
        full = (size - 1) * stride + (window[i] - 1) * moves.dilations[i] + 1 + extra
        if output_shape or auto_pad.startswith("SAME"):
            # A result that is wanted larger than it comes out grows at its end.
            total = (
                full - output_shape[i - len(window)]
                if output_shape
                else maximum(full - size * stride, 0)
            )
            cropped = maximum(total, 0)
            before[i] = cropped // 2 if auto_pad == "SAME_UPPER" else cropped - cropped // 2
            after[i] = total - before[i]
        after[i] -= extra
    inputs, outputs = weights.shape[:2]
    if group == 1:
        weights = b.move_axis(weights, 0, -1)
    else:
        grouped = b.shaped(weights, group, inputs // group, outputs, *window)
        weights = b.shaped(b.move_axis(grouped, 1, -1), group * outputs, *window, inputs // group)
    attributes: dict[str, Any] = vars(moves) | {"before": before, "after": after}
    result = b.conv_transpose(b.move_axis(x, 1, -1), weights, bias, groups=group, **attributes)
    return b.move_axis(result, -1, 1)
