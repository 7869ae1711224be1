"""PyTorch's tensors and element types as NumPy's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from nnhal import InvalidArgumentError, UnsupportedError
from nnhal.adapter import BFLOAT16, Array, Dim, DType

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMPY_DTYPES: dict[torch.dtype, DType] = {
    getattr(torch, name): np.dtype(name)
    for name in ("bool", *_INTEGERS, "bfloat16", "float16", "float32", "float64")
}
TORCH_DTYPES = {dtype: original for original, dtype in NUMPY_DTYPES.items()}


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in NUMPY_DTYPES:
        way_out = "; call .float() on the module and its inputs" * dtype.is_floating_point
        raise UnsupportedError(f"tensors of type {dtype} are not supported{way_out}")
    return NUMPY_DTYPES[dtype]


def is_complex(item: object) -> bool:
    """Of a tensor, an element type or a number."""
    dtype = item.dtype if isinstance(item, torch.Tensor) else item
    return bool(dtype.is_complex) if isinstance(dtype, torch.dtype) else isinstance(item, complex)


def part_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype.to_real() if dtype.is_complex else dtype


def port_type(dtype: torch.dtype, shape: Sequence[Dim]) -> tuple[DType, Sequence[Dim]]:
    """How a tensor enters or leaves a model: a complex one has its parts along one more axis."""
    return numpy_dtype(part_dtype(dtype)), (*shape, *[2] * dtype.is_complex)


def from_pairs(pairs: Any) -> Any:
    """A complex tensor or array, from one that has left a model."""
    if isinstance(pairs, np.ndarray):
        return pairs.view(np.result_type(pairs, np.complex64))[..., 0]
    return torch.view_as_complex(pairs) if isinstance(pairs, torch.Tensor) else pairs


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the tensor's elements lie in memory, at regular strides."""
    return bool(tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta))


def to_numpy(tensor: torch.Tensor) -> Array:
    if tensor.is_complex():
        return to_numpy(torch.view_as_real(tensor.detach().resolve_conj()))
    if tensor.dtype == torch.bfloat16:
        return to_numpy(_bits(tensor.detach().resolve_neg())).view(BFLOAT16)
    try:
        array: Array = tensor.numpy(force=True)
    except (TypeError, RuntimeError, NotImplementedError) as error:
        raise InvalidArgumentError(f"cannot read a {tensor.dtype} tensor: {error}") from None
    return array


def share(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16 and not tensor.requires_grad:
        return np.from_dlpack(_bits(tensor)).view(BFLOAT16)
    return np.from_dlpack(tensor)


def from_numpy(array: Array) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch and NumPy have no bfloat16 in common."""
    try:
        return tensor.view(torch.int16)
    except (RuntimeError, NotImplementedError) as error:
        raise InvalidArgumentError(f"cannot read a {tensor.dtype} tensor: {error}") from None


def snapshot(tensor: torch.Tensor) -> Array:
    """A row-major copy. The original stays resizable, which `Tensor.numpy` would end."""
    numpy_dtype(part_dtype(tensor.dtype))
    if not is_dense(tensor):
        raise UnsupportedError("a weight is sparse, nested or on the meta device; make it dense")
    return to_numpy(tensor.detach().clone(memory_format=torch.contiguous_format))
