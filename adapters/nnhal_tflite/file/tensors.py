"""A stored tensor's element type, quantization and content, in nnhal's terms."""

import math
from collections.abc import Sequence

import numpy as np

from nnhal import InvalidModelError, Quantization, UnsupportedError
from nnhal.adapter import Array, DType
from nnhal_tflite.file.records import Blocks, Sparsity, Tensor

_PLAIN = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BFLOAT16 FLOAT16 FLOAT32 FLOAT64"
DTYPES: dict[str, DType] = {name: np.dtype(name.lower()) for name in _PLAIN.split()}
# Types that only constants can have, which are widened: the wider type, and the stored bits.
_NARROW = {
    "INT2": (np.int8, 2),
    "INT4": (np.int8, 4),
    "UINT4": (np.uint8, 4),
    "COMPLEX64": (np.complex64, 64),
}
# Converters give a channel of zeros a scale of 0, which nnhal's types do not allow.
LEAST_SCALE = float(np.finfo(np.float32).tiny)


def dtype_of(tensor: Tensor) -> DType:
    if tensor.obstacle:
        raise UnsupportedError(f"the tensor '{tensor.name}': {tensor.obstacle}")
    if tensor.type not in DTYPES:
        raise UnsupportedError(f"the tensor '{tensor.name}' has the unsupported type {tensor.type}")
    return DTYPES[tensor.type]


def quantization_of(tensor: Tensor) -> Quantization | None:
    """The stored parameters, whatever the tensor's type."""
    scales, zero_points = tensor.scales, tensor.zero_points
    if not scales.any():
        return None
    if zero_points.size <= 1:
        zero_points = np.full(scales.shape, zero_points[0] if zero_points.size else 0)
    # Old converters give a bias the axis of its weights.
    axis = 0 if len(tensor.shape) == 1 else tensor.quantized_dimension
    return Quantization(
        tuple(np.where(scales == 0, LEAST_SCALE, scales).tolist()),
        tuple(zero_points.tolist()),
        axis if scales.size > 1 else None,
    )


def narrow_quantization(tensor: Tensor, dtype: DType) -> Quantization | None:
    """Wider integers are indices or biases, whose stored scale LiteRT does not read."""
    return quantization_of(tensor) if dtype.kind in "iu" and dtype.itemsize <= 2 else None


def is_constant(tensor: Tensor) -> bool:
    return bool(tensor.data.size or tensor.sparsity or 0 in tensor.shape)


def content(tensor: Tensor, neighbours: Sequence[Tensor] = ()) -> Array:
    """A constant's dense elements. Those quantized in blocks need their subgraph's tensors."""
    if tensor.sparsity:
        places = _sparse_places(tensor, tensor.sparsity)
        array = _filled(tensor, _elements(tensor, 0).dtype, 0)
        array.reshape(-1)[places] = _elements(tensor, len(places))
    else:
        array = _elements(tensor, math.prod(tensor.shape)).reshape(tensor.shape)
    return _from_blocks(array, tensor.blocks, neighbours) if tensor.blocks and neighbours else array


def initial_content(variable: Tensor) -> Array:
    """What LiteRT resets a variable tensor to."""
    centred = variable.type == "INT8" and variable.zero_points.size
    return _filled(variable, dtype_of(variable), variable.zero_points[0] if centred else 0)


def _filled(tensor: Tensor, dtype: DType, value: int) -> Array:
    return np.full(tensor.shape, value, dtype) if value else np.zeros(tensor.shape, dtype)


def _elements(tensor: Tensor, count: int) -> Array:
    if tensor.type in _NARROW and not tensor.obstacle:
        wider, bits = _NARROW[tensor.type]
        dtype: DType = np.dtype(wider)
    else:
        dtype = dtype_of(tensor)
        bits = 8 * dtype.itemsize
    size = -(-count * bits // 8)
    if tensor.data.size < size:
        raise InvalidModelError(
            f"the tensor '{tensor.name}' needs {size} bytes, but the file has {tensor.data.size}"
        )
    stored = tensor.data[:size]
    if bits < 8:
        # The lowest bits come first. Moving each to the top and back extends its sign.
        shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return np.asarray((stored[:, None] << shifts).view(dtype) >> (8 - bits)).ravel()[:count]
    if dtype.kind == "b":
        return np.asarray(stored != 0)
    return np.require(stored.view(dtype.newbyteorder("<")), dtype, "A")


def _sparse_places(tensor: Tensor, sparsity: Sparsity) -> Array:
    """The flat index of each stored element. Levels past the rank run inside a block."""
    rank, order = len(tensor.shape), sparsity.traversal_order
    fits = len(sparsity.levels) == len(order) == rank + len(sparsity.block_map)
    if not fits or sorted(order) != list(range(len(order))):
        raise InvalidModelError(f"the sparse tensor '{tensor.name}' has inconsistent levels")
    columns: list[Array] = []
    count = 1
    # A place leads to a stored element, of two bits at the least, or to a stored segment.
    most = 4 * tensor.data.size + sum(len(level.segments) for level in sparsity.levels)
    for level in sparsity.levels:
        if level.size is None:
            lengths = np.diff(level.segments)
            sound = len(lengths) == count and lengths.sum() == len(level.indices)
        else:
            lengths = np.full(count, level.size)
            sound = max(count, 1) * level.size <= most
        if not sound or (lengths < 0).any():
            raise InvalidModelError(f"the sparse tensor '{tensor.name}' has inconsistent segments")
        last = level.indices if level.size is None else np.tile(np.arange(level.size), count)
        columns = [*(np.repeat(column, lengths) for column in columns), last]
        count = len(last)
    coordinates = [columns[order.index(axis)] for axis in range(rank)]
    for block, axis in enumerate(sparsity.block_map):
        position = order.index(rank + block)
        size = sparsity.levels[position].size or 0
        coordinates[axis] = coordinates[axis] * size + columns[position]
    return np.asarray(np.ravel_multi_index(coordinates, tensor.shape))


def _from_blocks(stored: Array, blocks: Blocks, neighbours: Sequence[Tensor]) -> Array:
    runs = stored.reshape(-1, blocks.size).astype(np.float32)
    if blocks.zero_points >= 0:
        runs -= content(neighbours[blocks.zero_points]).reshape(-1, 1)
    runs *= content(neighbours[blocks.scales]).reshape(-1, 1)
    return runs.reshape(stored.shape)
