"""The PyTorch adapter. Importing this package does not import PyTorch."""

from collections.abc import Callable
from typing import Any

from nnhal import ops
from nnhal_torch.adapter import TorchAdapter

__all__ = ["TorchAdapter", "custom_op"]


def custom_op(definition: type[ops.Operator], outputs: int | None = None) -> Callable[..., Any]:
    """Registers a custom operator with `torch.library`, and gives the function that calls it.

    It takes the inputs, then the attributes. The number of `outputs` is by default that of one of
    the definition's `cases`.
    """
    from nnhal_torch.registration import register

    return register(definition, outputs)
