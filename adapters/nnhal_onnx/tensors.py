"""Element types, and the content of stored tensors."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from nnhal import InvalidModelError, UnsupportedError
from nnhal.adapter import Array, DType, limits
from nnhal.files import track_input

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
    """A stored tensor of a type that nnhal lacks, such as int4 or float8.

    It can be cast or dequantized, and nothing else.
    """

    code: int
    content: Array | None

    def widened(self) -> Array:
        """The same numbers as int8, uint8 or float32."""
        name = type_name(self.code)
        if self.content is None:
            raise UnsupportedError(f"tensors of type {name} are not supported")
        return self.content.astype({"int": "int8", "uin": "uint8"}.get(name[:3], "float32"))


class TensorReader:
    """Decodes the tensors of the model at `path`, which is None for a model in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._files: set[Path] = set()
        self._unpacked = self._spare = 0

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

    def _unpack(self, elements: int, stored: int) -> None:
        """Counts what takes more memory than it takes in the files."""
        self._unpacked += elements
        self._spare += stored * limits.FOLDING_PER_STORED
        limits.FOLDING.check(self._unpacked, "the model", self._spare)

    def _spread(self, values: Array, tensor: onnx.SparseTensorProto) -> Array:
        self._unpack(math.prod(tensor.dims), values.size)
        indices, dense = self._dense(tensor.indices), np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim > 1:
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), dense.shape))
        dense.put(indices, values)
        return dense

    def _dense(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        raw = self._external(tensor)
        if tensor.data_type in DTYPES:
            return np.frombuffer(raw, DTYPES[tensor.data_type]).reshape(tuple(tensor.dims))
        inline = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
        return numpy_helper.to_array(inline)

    def _external(self, tensor: onnx.TensorProto) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        what = f"the external data '{location}' of the tensor '{tensor.name}'"
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
        if not length and tensor.data_type in DTYPES:
            length = math.prod(tensor.dims) * DTYPES[tensor.data_type].itemsize
        path = self._locate(location, what)
        track_input(path)
        try:
            size = path.stat().st_size
            with path.open("rb") as file:
                if file.read(23) == b"version https://git-lfs":
                    raise InvalidModelError(
                        f"{what} is a Git LFS pointer. Fetch it with `git lfs pull`."
                    )
                if min(offset, length) < 0 or offset + length > size:
                    raise InvalidModelError(
                        f"{what} is truncated: it has {size} bytes, and needs {offset + length}"
                    )
                length = length if length or 0 in tensor.dims else size - offset
                # Any number of tensors may name the same bytes.
                self._unpack(length, 0 if path in self._files else size)
                self._files.add(path)
                file.seek(offset)
                return file.read(length)
        except OSError as error:
            raise InvalidModelError(f"cannot read {what}: {error.strerror}") from None

    def _locate(self, location: str, what: str) -> Path:
        if self._path is None:
            raise InvalidModelError(
                f"{what} is missing, since the model came without a folder. Pass the file's path."
            )
        folder = Path(os.path.realpath(self._path.parent))
        path = Path(os.path.realpath(folder / location))
        # In a Hugging Face cache the model and its data are both links into one other folder.
        homes = (folder, Path(os.path.realpath(self._path)).parent)
        named_inside = Path(os.path.normpath(folder / location)).is_relative_to(folder)
        if not (named_inside and any(map(path.is_relative_to, homes))):
            raise InvalidModelError(f"{what} lies outside the model's folder, {folder}")
        if not os.path.isfile(path):
            raise InvalidModelError(f"{what} is missing from the model's folder, {folder}")
        return path
