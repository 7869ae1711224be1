"""torchvision's `batched_nms`, whose Python code asks how many boxes there are."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def traceable_detection() -> Iterator[None]:
    """The function's code is replaced, since modules import it under names of their own."""
    function = getattr(sys.modules.get("torchvision.ops.boxes"), "batched_nms", None)
    if function is None:
        yield
        return
    original, function.__code__ = function.__code__, _batched_nms.__code__
    try:
        yield
    finally:
        function.__code__ = original


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """Each class is moved clear of the others, as torchvision does whenever it is traced.

    It runs with the globals of torchvision's module.
    """
    farthest = torch.cat([boxes.reshape(-1), boxes.new_full((1,), -torch.inf)]).max()
    apart = boxes + (idxs.to(boxes) * (farthest + 1))[:, None]
    return torch.ops.torchvision.nms(apart, scores, iou_threshold)
