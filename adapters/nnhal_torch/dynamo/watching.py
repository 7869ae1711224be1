"""Tells whether a weight still holds what it did, mostly without reading it.

A tensor's version counter misses writes through `.data` and NumPy. Copy-on-write marking does not:
PyTorch clears the mark whenever it hands out a pointer to write through. With no second owner left,
it copies nothing. A pointer from before the marking would go round it, so memory that anything else
still holds is left unmarked, and is read each time.
"""

import ctypes
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import torch
import xxhash

from nnhal_torch.internals import is_copy_on_write, is_sole_user, is_wrapper_subclass, lazy_clone
from nnhal_torch.subclasses import plain_parts

# One table for all graphs: whichever marks a storage again must not hide a write from the others.
_marked: WeakKeyDictionary[torch.UntypedStorage, tuple[Hashable, int]] = WeakKeyDictionary()


def content(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors that hold equal elements in equally filled memory."""
    if is_wrapper_subclass(tensor):
        return tuple(map(content, plain_parts(tensor)))
    storage = tensor.untyped_storage()
    layout = tensor.storage_offset(), tensor.stride(), tensor.shape
    known = _marked.get(storage)
    if known and known[0] == layout and is_copy_on_write(tensor):
        return known
    found = layout, _digest(tensor)
    # NumPy, a file or another process can change such memory behind PyTorch's back.
    private = storage.resizable() and not storage.is_shared()
    if private and storage.nbytes() and is_sole_user(tensor):
        _marked[storage] = found
        lazy_clone(tensor.detach())
    else:
        _marked.pop(storage, None)
    return found


def _digest(tensor: torch.Tensor) -> int:
    """Of the memory from the first element to the last: the storage may hold other weights too."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    count = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    memory = (ctypes.c_char * (count * tensor.element_size())).from_address(tensor.data_ptr())
    return xxhash.xxh3_128_intdigest(memory)
