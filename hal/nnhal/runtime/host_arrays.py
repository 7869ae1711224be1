"""The tensors of other libraries, as NumPy arrays."""

from typing import Any

import numpy as np

from nnhal.adapter.registry import adapter_of_tensor
from nnhal.errors import InvalidArgumentError
from nnhal.graph.types import Array


def _shared(tensor: Any) -> Array:
    if hasattr(tensor, "__dlpack__") and not isinstance(tensor, np.ndarray):
        try:
            return np.from_dlpack(tensor)
        except Exception:
            # Memory on another device, say, which its owner may be willing to copy.
            if not hasattr(tensor, "__array__"):
                raise
    return np.asarray(tensor)


def to_numpy(where: str, tensor: Any) -> Array:
    """It shares the memory where it can. `where` begins a message, and says what is expected."""
    adapter = adapter_of_tensor(type(tensor))
    try:
        array = adapter.to_numpy(tensor) if adapter else _shared(tensor)
    except Exception as error:
        raise InvalidArgumentError(f"{where}, but {error}") from error
    if array.dtype.kind == "O":
        raise InvalidArgumentError(f"{where}, got a {type(tensor).__name__}")
    return array
