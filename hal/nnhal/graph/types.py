"""Element types, quantization and tensor types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.graph import dims, limits
from nnhal.graph.cached import cached_property
from nnhal.graph.dims import Dim, Expr, Shape, Sizes, Symbol

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]


class ElementType(NamedTuple):
    """`c_name` is the constant for `number` in the C header, and `c_type` what stores one in C."""

    number: int
    bits: int
    dtype: DType
    safetensors: str
    c_name: str
    c_type: str


ELEMENT_TYPES = {
    row.dtype: row
    for row in (
        ElementType(1, 8, np.dtype("bool"), "BOOL", "NNHAL_BOOL", "uint8_t"),
        ElementType(2, 8, np.dtype("int8"), "I8", "NNHAL_INT8", "int8_t"),
        ElementType(3, 16, np.dtype("int16"), "I16", "NNHAL_INT16", "int16_t"),
        ElementType(4, 32, np.dtype("int32"), "I32", "NNHAL_INT32", "int32_t"),
        ElementType(5, 64, np.dtype("int64"), "I64", "NNHAL_INT64", "int64_t"),
        ElementType(6, 8, np.dtype("uint8"), "U8", "NNHAL_UINT8", "uint8_t"),
        ElementType(7, 16, np.dtype("uint16"), "U16", "NNHAL_UINT16", "uint16_t"),
        ElementType(8, 32, np.dtype("uint32"), "U32", "NNHAL_UINT32", "uint32_t"),
        ElementType(9, 64, np.dtype("uint64"), "U64", "NNHAL_UINT64", "uint64_t"),
        ElementType(10, 16, np.dtype("float16"), "F16", "NNHAL_FLOAT16", "uint16_t"),
        ElementType(11, 32, np.dtype("float32"), "F32", "NNHAL_FLOAT32", "float"),
        ElementType(12, 64, np.dtype("float64"), "F64", "NNHAL_FLOAT64", "double"),
        ElementType(13, 16, np.dtype(ml_dtypes.bfloat16), "BF16", "NNHAL_BFLOAT16", "uint16_t"),
    )
}
_BY_NUMBER = {row.number: dtype for dtype, row in ELEMENT_TYPES.items()}
# NumPy works out a type's name anew each time, in Python.
_NAMES = {dtype: dtype.name for dtype in ELEMENT_TYPES}
_BY_NAME_OR_TYPE = {key: dtype for dtype, name in _NAMES.items() for key in (dtype, name)}


def is_float(dtype: DType) -> bool:
    """NumPy does not count bfloat16 among its floats."""
    return dtype.kind == "f" or dtype.type is ml_dtypes.bfloat16


def kind_of(dtype: DType) -> str:
    """`dtype.kind`, but "f" for every float."""
    return "f" if is_float(dtype) else dtype.kind


def float_info(dtype: DType) -> Any:
    """`np.finfo`, which in older releases does not know bfloat16."""
    finfo: Any = ml_dtypes.finfo
    return finfo(dtype)


def _of_kinds(kinds: str) -> tuple[DType, ...]:
    return tuple(dtype for dtype in ELEMENT_TYPES if kind_of(dtype) in kinds)


DTYPES = tuple(ELEMENT_TYPES)
INTEGERS, FLOATS, NUMBERS = map(_of_kinds, ("iu", "f", "iuf"))
BOOL, INT32, INT64 = map(np.dtype, ("bool", "int32", "int64"))
FLOAT16, FLOAT32, FLOAT64, BFLOAT16 = FLOATS
HALVES = (FLOAT16, BFLOAT16)
INDICES = (INT32, INT64)
QUANTIZED = tuple(map(np.dtype, ("int8", "uint8", "int16", "uint16", "int32")))


def dtype_number(dtype: DType) -> int:
    """The type's `nnhal_dtype` in the C ABI."""
    return ELEMENT_TYPES[dtype].number


def dtype_of_number(number: int) -> DType:
    if number not in _BY_NUMBER:
        raise InvalidModelError(f"there is no element type with the number {number}")
    return _BY_NUMBER[number]


def value_range(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of `dtype`."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)


def from_npy(array: Array) -> Array:
    """An array that `np.load` gave. NumPy saves bfloat16 as two bytes of no type."""
    return array.view(BFLOAT16) if array.dtype == "V2" else array


def as_dtype(dtype: npt.DTypeLike) -> DType:
    if isinstance(dtype, str | np.dtype) and dtype in _BY_NAME_OR_TYPE:
        return _BY_NAME_OR_TYPE[dtype]
    try:
        found = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found not in DTYPES:
        known = ", ".join(map(str, DTYPES))
        raise UnsupportedError(f"tensors of type {dtype} are not supported; use one of {known}")
    return DTYPES[DTYPES.index(found)]


@dataclass(frozen=True)
class Quantization:
    """`real = scale * (stored - zero_point)`: one pair, or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    def __post_init__(self) -> None:
        with np.errstate(over="ignore"):
            scales = np.asarray(self.scales, np.float32).ravel()
        zero_points = np.asarray(self.zero_points, np.int64).ravel()
        if scales.size != zero_points.size or (self.axis is None and scales.size != 1):
            raise InvalidModelError(
                f"quantization has {scales.size} scales, {zero_points.size} zero points "
                f"and axis={self.axis}"
            )
        if not (np.isfinite(scales) & (scales > 0)).all():
            raise InvalidModelError(f"quantization scales must be finite and positive: {scales}")
        object.__setattr__(self, "scales", tuple(scales.tolist()))
        object.__setattr__(self, "zero_points", tuple(zero_points.tolist()))

    def dequantize(self, stored: Array) -> Array:
        """The real values, in float64."""
        scales, zero_points = self.aligned(stored.ndim)
        return np.asarray((stored - zero_points) * scales)

    def quantize(self, real: Array, dtype: DType) -> Array:
        """Rounds half to even and saturates. NaN becomes the zero point."""
        scales, zero_points = self.aligned(real.ndim)
        stored = np.rint(np.nan_to_num(real / scales)) + zero_points
        return np.asarray(np.clip(stored, np.iinfo(dtype).min, np.iinfo(dtype).max)).astype(dtype)

    def aligned(self, rank: int) -> tuple[Array, Array]:
        """The scales and the zero points, shaped to broadcast against a tensor of `rank`."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return (
            np.array(self.scales, np.float64).reshape(shape),
            np.array(self.zero_points, np.float64).reshape(shape),
        )


@dataclass(frozen=True)
class TensorType:
    """A dense, row-major tensor's element type, shape and quantization."""

    dtype: DType
    shape: Shape
    quantization: Quantization | None = None

    def __post_init__(self) -> None:
        limits.RANK.check(len(self.shape), "a tensor")
        least_bytes = np.dtype(self.dtype).itemsize
        for dim in self.shape:
            low, high = dim.bounds if isinstance(dim, Expr) else (dim, dim)
            if high < 0:
                raise InvalidModelError(f"the shape {list(self.shape)} has a negative size")
            if low > 1:
                least_bytes *= int(low)
        limits.TENSOR_BYTES.check(least_bytes, self)
        if self.quantization:
            self._check(self.quantization)

    def _check(self, quantization: Quantization) -> None:
        if self.dtype not in QUANTIZED:
            raise InvalidModelError(f"{self.dtype} cannot be quantized")
        low, high = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        if not all(low <= point <= high for point in quantization.zero_points):
            raise InvalidModelError(f"a zero point is outside the range of {self.dtype}")
        axis, count = quantization.axis, len(quantization.scales)
        if axis is not None and not (0 <= axis < self.rank and self.shape[axis] == count):
            raise InvalidModelError(f"{count} scales do not fit axis {axis} of {list(self.shape)}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return dims.symbols_of(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape of a type that has no symbols."""
        return dims.static(self.shape)

    @property
    def real(self) -> TensorType:
        """The type that an operator computes in: float32 for a quantized tensor."""
        return TensorType(FLOAT32, self.shape) if self.quantization else self

    def is_like(self, other: TensorType) -> bool:
        """Whether the types differ in nothing but sizes."""
        same_elements = (self.dtype, self.quantization) == (other.dtype, other.quantization)
        return same_elements and self.rank == other.rank

    def admits(self, shape: Shape) -> bool:
        """Whether `shape` has this rank, and the sizes that are not symbolic."""
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == self.rank and all(a == b for a, b in pairs if isinstance(a, int))

    def with_shape(self, shape: Shape | list[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape), self.quantization)

    def sized(self, sizes: Sizes) -> TensorType:
        if not self.symbols:
            return self
        return TensorType(self.dtype, dims.static(self.shape, sizes), self.quantization)

    def __str__(self) -> str:
        prefix = "quantized " if self.quantization else ""
        return f"{prefix}{_NAMES.get(self.dtype) or self.dtype}[{', '.join(map(str, self.shape))}]"


def compatible(first: Sequence[TensorType], second: Sequence[TensorType]) -> bool:
    """Whether two lists of types may be equal, for some sizes."""
    return len(first) == len(second) and all(
        a.is_like(b) and not any(map(dims.differ, a.shape, b.shape))
        for a, b in zip(first, second, strict=True)
    )
