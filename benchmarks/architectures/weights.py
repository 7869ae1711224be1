"""Random weights with which every layer matters, and the output follows the input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


@torch.no_grad()  # type: ignore[untyped-decorator]
def randomize(model: Any) -> None:
    """Libraries start branches at or near zero, which would hide any mistake in them."""
    for layer in model.modules():
        for name, weights in layer.named_parameters(recurse=False):
            if not weights.is_floating_point() or not weights.numel():
                continue
            if name == "weight" and isinstance(layer, (nn.Linear, *_CONVOLUTIONS)):
                gain = 1 if isinstance(layer, nn.Linear) else 2
                weights.normal_(std=(gain / weights[0].numel()) ** 0.5)
            elif weights.min() != weights.max():
                continue
            elif "bias" in name or weights.squeeze().ndim > 1:
                weights.add_(torch.randn_like(weights), alpha=0.05)
            else:
                start = float(weights.max())
                weights.uniform_(0.75, 1.25).mul_(start if abs(start) > 0.5 else 0.5)


@torch.no_grad()  # type: ignore[untyped-decorator]
def calibrate(model: Any, inputs: Sequence[Any]) -> None:
    """Gives each batch norm the statistics that it sees on `inputs`."""

    def measure(layer: Any, arguments: Sequence[Any]) -> None:
        variance, mean = torch.var_mean(arguments[0].transpose(0, 1).flatten(1), 1, correction=0)
        layer.running_mean.copy_(mean)
        # A channel that hardly varies here would amplify rounding errors without bound.
        layer.running_var.copy_(variance + 0.1 * variance.mean() + 0.01 * mean.square().mean())

    norms = [layer for layer in model.modules() if getattr(layer, "running_var", None) is not None]
    hooks = [layer.register_forward_pre_hook(measure) for layer in norms]
    if hooks:
        model(*inputs)
    for hook in hooks:
        hook.remove()
