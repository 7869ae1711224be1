"""Weights that wrap plain tensors, as those from torchao's `quantize_` do."""

from collections.abc import Callable

import torch

from nnhal_torch.internals import is_wrapper_subclass


def plain_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    if not is_wrapper_subclass(tensor):
        return [tensor]
    names, _ = tensor.__tensor_flatten__()
    return [part for name in names for part in plain_parts(getattr(tensor, name))]


def with_parts(
    tensor: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """`change(tensor)`, or for a wrapper one of its class around its changed parts."""
    if not is_wrapper_subclass(tensor):
        return change(tensor)
    names, context = tensor.__tensor_flatten__()
    parts = {name: with_parts(getattr(tensor, name), change) for name in names}
    return type(tensor).__tensor_unflatten__(parts, context, tensor.shape, tensor.stride())
