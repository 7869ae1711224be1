"""Element types, and the content of stored tensors."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal.adapter import Array, DType, ExternalData, limits
from nnhal.files import snapshot

DTYPES: dict[int, DType] = {
    TensorProto.BOOL: np.dtype("bool"),
    TensorProto.INT8: np.dtype("int8"),
    TensorProto.INT16: np.dtype("int16"),
    TensorProto.INT32: np.dtype("int32"),
    TensorProto.INT64: np.dtype("int64"),
    TensorProto.UINT8: np.dtype("uint8"),
    TensorProto.UINT16: np.dtype("uint16"),
    TensorProto.UINT32: np.dtype("uint32"),
    TensorProto.UINT64: np.dtype("uint64"),
    TensorProto.FLOAT16: np.dtype("float16"),
    TensorProto.BFLOAT16: np.dtype("bfloat16"),
    TensorProto.FLOAT: np.dtype("float32"),
    TensorProto.DOUBLE: np.dtype("float64"),
}
# For each type of numbers that nnhal lacks, one that holds them all.
NARROW: dict[int, int] = {
    code: wide
    for name, code in TensorProto.DataType.items()
    for start, wide in {
        "INT": TensorProto.INT8,
        "UINT": TensorProto.UINT8,
        "FLOAT": TensorProto.FLOAT,
    }.items()
    if name.startswith(start) and code not in DTYPES
}
# A view keeps the whole of its file.
_LEAST_VIEWED_BYTES = 1 << 16
_NOT_REAL = (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128)


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnsupportedError(f"tensors of type {type_name(code)} are not supported")
    return DTYPES[code]


@dataclass(frozen=True)
class Foreign:
    """A tensor of a type that nnhal lacks, such as int4 or float8.

    It can be cast or dequantized, and nothing else. `content` is what a file stores, or what a
    node computes in a wider type.
    """

    code: int
    content: Array | Value | None


def copy_of(path: Path) -> memoryview:
    """The file's bytes. Those of a large one are mapped, and take memory only while in use."""
    with path.open("rb") as file:
        return snapshot(file)


class TensorReader:
    """Decodes the tensors of the model at `path`, which is None for a model in memory."""

    def __init__(self, path: Path | None) -> None:
        self._files = ExternalData(path)
        # By identity, with the message so that its identity lasts.
        self._contents: dict[int, tuple[onnx.TensorProto, memoryview]] = {}

    def attach(
        self, tensors: Iterable[onnx.TensorProto], contents: Iterable[memoryview | None]
    ) -> None:
        """Gives the tensors the `raw_data` that they were parsed without."""
        for tensor, content in zip(tensors, contents, strict=False):
            if content is not None:
                self._contents[id(tensor)] = tensor, content

    def read(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array | Foreign:
        sparse = isinstance(tensor, onnx.SparseTensorProto)
        values = tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor
        code = values.data_type
        if code in _NOT_REAL or (code and code not in TensorProto.DataType.values()):
            return Foreign(code, None)
        try:
            if any(size < 0 for size in tensor.dims):
                raise ValueError("it has a negative size")
            limits.RANK.check(len(tensor.dims), f"the tensor '{values.name}'")
            array = self._dense(values)
            if sparse:
                array = self._spread(array, tensor)
        except (ValueError, TypeError, IndexError, KeyError, OverflowError, MemoryError) as error:
            raise InvalidModelError(f"the tensor '{values.name}' is damaged: {error}") from None
        return array if code in DTYPES else Foreign(code, array)

    def _spread(self, values: Array, tensor: onnx.SparseTensorProto) -> Array:
        self._files.unpack(math.prod(tensor.dims), values.size)
        indices, dense = self._dense(tensor.indices), np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim > 1:
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), dense.shape))
        dense.put(indices, values)
        return dense

    def _dense(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = self._external(tensor)
        elif id(tensor) in self._contents:
            raw = self._contents[id(tensor)][1]
        else:
            return numpy_helper.to_array(tensor)
        if tensor.data_type in DTYPES:
            array = np.frombuffer(raw, DTYPES[tensor.data_type]).reshape(tuple(tensor.dims))
            return array if array.nbytes >= _LEAST_VIEWED_BYTES else array.copy()
        inline = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(raw))
        return numpy_helper.to_array(inline)

    def _external(self, tensor: onnx.TensorProto) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
        if not length and tensor.data_type in DTYPES:
            length = math.prod(tensor.dims) * DTYPES[tensor.data_type].itemsize
        known = length or 0 in tensor.dims
        return self._files.read(tensor.name, location, offset, length if known else None)
