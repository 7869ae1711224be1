"""Calls that `torch.export` would trace badly, and what is traced in their place."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from nnhal import UnsupportedError
from nnhal_torch.capture import packed_weights
from nnhal_torch.internals import aten, pack_padded_sequence, pad_packed_sequence
from nnhal_torch.lowerings import indexing, recurrent, sequences

# TorchScript calls ATen's operators, where Python calls the functions of the same names.
_SPACES = (torch, aten)
_BY_POSITION: dict[Any, Callable[..., Any]] = {
    **{
        getattr(x, kind): partial(recurrent.layers, kind)
        for x in _SPACES
        for kind in recurrent.KINDS
    },
    **dict.fromkeys([pack_padded_sequence, aten._pack_padded_sequence], sequences.pack),
    **dict.fromkeys([pad_packed_sequence, aten._pad_packed_sequence], sequences.pad),
    # Export bounds the result by the size that the input has before it is broadcast.
    **{x.masked_select: indexing.masked_select for x in (*_SPACES, torch.Tensor)},
}
# Tracing these asks about sizes and strides only to choose a kernel and a layout, or to check what
# nnhal checks on each call. The answers would become guards that refuse valid sizes.
_UNGUARDED = {
    *(getattr(x, f"conv{k}{n}d") for x in _SPACES for k in ("", "_transpose") for n in (1, 2, 3)),
    *(
        getattr(x, name)
        for x in (functional, aten)
        for name in ("batch_norm", "group_norm", "layer_norm", "instance_norm", "prelu")
    ),
    aten.convolution,
}


class Substitutes(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        # Dynamo reads the functions of `cond` and its kin. The graph that it makes comes by again.
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs or {})
        family = getattr(function, "overloadpacket", function)
        if family in _BY_POSITION and not kwargs:
            return _BY_POSITION[family](*args)
        if family in packed_weights.OPERATORS:
            return packed_weights.OPERATORS[family](*args, **kwargs or {})
        # Export loses track of what passes through `.data`.
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        if function == torch.Tensor.data.__set__:
            raise UnsupportedError("forward assigns to a tensor's `.data`; use `copy_` instead")
        # PyTorch's own reads the length as a Python number.
        if family in (functional.max_pool1d, aten.max_pool1d):
            return _max_pool1d(*args, **kwargs or {})
        if family in _UNGUARDED and args:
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
