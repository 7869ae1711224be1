"""The layout and geometry that convolution, pooling and resizing share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nnhal import Value
from nnhal.adapter import Dim, same_padding
from nnhal_mindspore.lowerings.site import Site, named, require

_T = TypeVar("_T")
_FORMATS = {0: "nchw", 1: "nhwc", 14: "ncdhw", 17: "ndhwc"}


def is_last(format: Any) -> bool:
    """Whether channels come last."""
    return named(_FORMATS.get(format, format), *_FORMATS.values()).endswith("c")


def channels_last(b: Site, x: Value, count: int, function: Callable[[Value], Value]) -> Value:
    """`function` of `x`, which has channels before `count` spatial axes, and maybe no batch."""
    batched = x.rank != count + 1
    y = b.move_axis(function(b.move_axis(x if batched else b.unsqueeze(x, 0), 1, -1)), -1, 1)
    return y if batched else b.squeeze(y, 0)


def per_axis(values: Sequence[_T], count: int) -> list[_T]:
    """From one for all axes, one for each, or those and two more for the batch and channels."""
    require(len(values) in (1, count, count + 2), f"{values} does not fit {count} spatial axes")
    return [*values] * count if len(values) == 1 else [*values[-count:]]


def padding_of(
    x: Value,
    mode: Any,
    pairs: Sequence[Dim],
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> dict[str, Any]:
    """For `x` with channels last. `pairs` has what is before and after each axis."""
    mode = named("pad" if mode == "CALCULATED" else mode, "pad", "same", "valid")
    if mode == "same":
        before, after = same_padding(x.shape[1:-1], window, strides, dilations)
        return {"before": before, "after": after}
    pairs = pairs if mode == "pad" else [0, 0] * len(window)
    return {"before": pairs[::2], "after": pairs[1::2]}
