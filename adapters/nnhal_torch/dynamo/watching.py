"""Tells whether a weight still holds what it did, mostly without reading it.

A tensor's version counter misses writes through `.data` and NumPy. Copy-on-write marking does not:
PyTorch clears the mark whenever it hands out a pointer to write through. With no second owner left,
it copies nothing.
"""

import ctypes
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import torch
import xxhash

from nnhal_torch.internals import is_copy_on_write, lazy_clone

# One table for all graphs: whichever marks a storage again must not hide a write from the others.
_digests: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()


def content(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors that hold equal elements in equally filled memory."""
    storage = tensor.untyped_storage()
    digest = _digests.get(storage) if is_copy_on_write(tensor) else None
    if digest is None:
        memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
        digest = _digests[storage] = xxhash.xxh3_128_intdigest(memory)
        # Memory that NumPy, a file or another process shares can change behind PyTorch's back.
        if storage.resizable() and storage.nbytes() and not storage.is_shared():
            lazy_clone(tensor.detach())
    return digest, tensor.storage_offset(), tensor.stride()
