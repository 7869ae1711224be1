"""Tensors that stay on a device between calls."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import numpy as np
import numpy.typing as npt

import _nnhal
from nnhal.driver.access import OpenDevice
from nnhal.driver.contract import Handle, HandleKind
from nnhal.errors import Error, InvalidArgumentError, from_status
from nnhal.graph.types import DTYPES, Array, DType
from nnhal.program.tables import code
from nnhal.runtime.driver_tables import table_for
from nnhal.runtime.host_arrays import to_numpy

_DLPACK_HOST = (1, 0)


class DeviceArray:
    """A dense tensor in a device's memory, or in the host's if the device has none of its own.

    `nnhal.to_device` makes one. It serves as an input, and as a buffer in `outputs=`. It may have
    any number of readers or one writer, and whatever would break that is refused.
    """

    def __init__(
        self, memory: _nnhal.Array, device: str, shape: tuple[int, ...], dtype: DType
    ) -> None:
        if not isinstance(memory, _nnhal.Array):
            raise InvalidArgumentError("make a DeviceArray with nnhal.to_device(array, device)")
        self._memory: _nnhal.Array | None = memory
        self._device, self._shape, self._dtype = device, shape, dtype

    @staticmethod
    def from_handle(
        handle: Handle, device: str, shape: Sequence[int], dtype: npt.DTypeLike
    ) -> DeviceArray:
        """The bytes of a `nnhal.driver.Handle`, such as those of a dma-buf, with no copy."""
        try:
            sizes, element = tuple(map(operator.index, shape)), _known(np.dtype(dtype))
            fields = [operator.index(x) for x in (handle.value, handle.offset, handle.size)]
        except (TypeError, AttributeError) as error:
            raise InvalidArgumentError(f"expected a Handle, a shape and a type: {error}") from None
        if not all(0 <= x < 2**63 for x in (*sizes, *fields)):
            raise InvalidArgumentError(f"a number is out of range in {handle} or {list(sizes)}")
        if max(math.prod(sizes) * element.itemsize, 1) > handle.size:
            raise InvalidArgumentError(f"{handle} is too small for {element}{list(sizes)}")
        kind = _kind_number(handle.kind)
        with _opened(device) as opened:
            return DeviceArray(
                _nnhal.import_array(opened, kind, *fields), opened[2], sizes, element
            )

    @property
    def device(self) -> str:
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * self._dtype.itemsize

    def numpy(self) -> Array:
        """A copy on the host."""
        array = np.empty(self._shape, self._dtype)
        with _blaming(self._device):
            memory_of(self).exchange(array, False)
        return array

    def item(self) -> Any:
        return self.numpy().item()

    def write(self, array: Any) -> None:
        """Replaces its elements with those of a tensor of the same shape and type."""
        data = _dense(array)
        if (data.shape, data.dtype) != (self._shape, self._dtype):
            raise InvalidArgumentError(
                f"expected {self._dtype}{list(self._shape)}, got {data.dtype}{list(data.shape)}"
            )
        with _blaming(self._device):
            memory_of(self).exchange(data, True)

    def handle(self, kind: HandleKind = "native") -> Handle:
        """Its memory as other libraries know it. That lasts as long as this array."""
        number = _kind_number(kind)
        with _blaming(self._device):
            return Handle(kind, *memory_of(self).export(number))

    def close(self) -> None:
        """Frees its memory, once the calls that use it have ended."""
        self._memory = None

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray reaches the host only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, copy: bool | None = None, **request: Any) -> Any:
        if copy is False:
            raise BufferError("a DeviceArray reaches the host only as a copy")
        return self.numpy().__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST

    def __reduce__(self) -> tuple[object, ...]:
        return to_device, (self.numpy(), self._device)

    def __repr__(self) -> str:
        return f"<nnhal.DeviceArray {self._dtype}{list(self._shape)} on {self._device}>"


def to_device(array: Any, device: str) -> DeviceArray:
    """Copies a tensor of NumPy, of a framework or of DLPack to a device, given by its name."""
    data = _dense(array)
    with _opened(device) as opened:
        return DeviceArray(_nnhal.allocate_array(opened, data), opened[2], data.shape, data.dtype)


def memory_of(array: DeviceArray, where: str = "") -> _nnhal.Array:
    memory = array._memory
    if memory is None:
        raise InvalidArgumentError(f"{where}the device array has been closed")
    return memory


def _known(dtype: DType) -> DType:
    if dtype not in DTYPES:
        raise InvalidArgumentError(
            f"nnhal has no element type {dtype}; it has {', '.join(map(str, DTYPES))}"
        )
    return dtype


def _dense(tensor: Any) -> Array:
    array = to_numpy("expected a tensor", tensor)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.require(array, _known(dtype), ("C", "E"))


def _kind_number(kind: str) -> int:
    if kind not in get_args(HandleKind):
        raise InvalidArgumentError(f"a handle is {' or '.join(get_args(HandleKind))}, not {kind!r}")
    return int(code(f"NNHAL_HANDLE_{kind.upper()}"))


@contextmanager
def _opened(name: str) -> Iterator[tuple[int, int, str]]:
    if not isinstance(name, str):
        raise InvalidArgumentError(f"expected the name of a device, got {name!r:.80}")
    device = OpenDevice(name)
    table = table_for(device)
    with _blaming(device.info.name):
        yield table.address, table.device, device.info.name


@contextmanager
def _blaming(device: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise from_status(error._status, "", f"device '{device}'", True, error) from error.__cause__
