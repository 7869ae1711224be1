"""Which tensors share memory."""

from collections.abc import Hashable

import torch

from nnhal_torch.internals import is_wrapper_subclass, storage_address
from nnhal_torch.tensors import is_dense


def storage_of(tensor: torch.Tensor) -> int:
    """A number that the tensors which share memory have in common."""
    if tensor.layout != torch.strided:
        return id(tensor)
    return int(storage_address(tensor.untyped_storage()))


def identity(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors that are the same elements of the same memory, as tied weights are."""
    if not is_dense(tensor) or is_wrapper_subclass(tensor):
        return id(tensor)
    place = storage_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride()
    return *place, tensor.dtype, tensor.is_conj(), tensor.is_neg()
