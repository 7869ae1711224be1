"""Calls that `torch.export` would trace badly, and what is traced in their place."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn import functional

from nnhal import UnsupportedError
from nnhal_torch.lowerings import indexing, recurrent

_RECURRENT = {getattr(torch, kind): kind for kind in recurrent.KINDS}
# Export bounds the result by the size that the input has before it is broadcast.
_MASKED_SELECT = {torch.masked_select, torch.Tensor.masked_select}
# Tracing these asks about sizes and strides only to choose a kernel and a layout, or to check what
# nnhal checks on each call. The answers would become guards that refuse valid sizes.
_UNGUARDED = {
    *(getattr(torch, f"conv{kind}{n}d") for kind in ("", "_transpose") for n in (1, 2, 3)),
    *(getattr(functional, f"{kind}_norm") for kind in ("batch", "group", "layer", "instance")),
    functional.prelu,
}


class Substitutes(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        # The overload for packed sequences has the flag for biases one place later.
        if function in _RECURRENT and not kwargs and isinstance(args[3], bool):
            return recurrent.whole_sequence(_RECURRENT[function], *args)
        if function in _MASKED_SELECT and not kwargs:
            return indexing.masked_select(*args)
        # Export loses track of what passes through `.data`.
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        if function == torch.Tensor.data.__set__:
            raise UnsupportedError("forward assigns to a tensor's `.data`; use `copy_` instead")
        # PyTorch's own reads the length as a Python number.
        if function is functional.max_pool1d:
            return _max_pool1d(*args, **kwargs or {})
        if function in _UNGUARDED and args:
            with _without_guards(args[0]):
                return function(*args, **kwargs or {})
        return function(*args, **kwargs or {})


def _without_guards(x: Any) -> Any:
    sizes = (size for size in x.shape if isinstance(size, torch.SymInt))
    return next((size.node.shape_env.suppress_guards() for size in sizes), nullcontext())


def _max_pool1d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    def pair(first: int, given: Any) -> list[Any]:
        return [first, *given] if isinstance(given, list | tuple) else [first, given]

    window, strides = pair(1, kernel_size), pair(1, stride or kernel_size)
    rows = input.unsqueeze(-2)
    y = torch.max_pool2d(rows, window, strides, pair(0, padding), pair(1, dilation), ceil_mode)
    return y.squeeze(-2)
