"""Calls that `torch.export` would trace badly, and what is traced in their place."""

from collections.abc import Mapping
from typing import Any

import torch

from nnhal import UnsupportedError
from nnhal_torch.lowerings import indexing, recurrent

_RECURRENT = {getattr(torch, kind): kind for kind in recurrent.KINDS}
# Export bounds the result by the size that the input has before it is broadcast.
_MASKED_SELECT = {torch.masked_select, torch.Tensor.masked_select}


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
        return function(*args, **kwargs or {})
