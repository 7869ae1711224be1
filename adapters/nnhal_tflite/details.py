"""A tensor's description, in the form that LiteRT's Python interpreter gives."""

from typing import Any

import numpy as np

from nnhal_tflite.file.records import Sparsity, Tensor
from nnhal_tflite.file.tensors import DTYPES

_OTHER_TYPES = {
    "STRING": np.bytes_,
    "COMPLEX64": np.complex64,
    "COMPLEX128": np.complex128,
    "INT2": np.int8,
    "INT4": np.int8,
    "UINT4": np.uint8,
}


def details(tensor: Tensor, shape: tuple[int, ...]) -> dict[str, Any]:
    scales, zero_points = tensor.scales.astype(np.float32), tensor.zero_points.astype(np.int32)
    single = scales.size == 1 and zero_points.size == 1
    dtype = DTYPES[tensor.type].type if tensor.type in DTYPES else _OTHER_TYPES.get(tensor.type)
    return {
        "name": tensor.name,
        "index": tensor.index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(
            tensor.signature if -1 in tensor.signature else shape, np.int32
        ),
        "dtype": dtype or np.object_,
        "quantization": (float(scales[0]), int(zero_points[0])) if single else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points if scales.size else zero_points[:0],
            "quantized_dimension": tensor.quantized_dimension if scales.size else 0,
            "block_size": tensor.blocks.size if tensor.blocks else 0,
        },
        "sparsity_parameters": _sparsity(tensor.sparsity) if tensor.sparsity else {},
    }


def _sparsity(sparsity: Sparsity) -> dict[str, Any]:
    return {
        "traversal_order": np.array(sparsity.traversal_order, np.int32),
        "block_map": np.array(sparsity.block_map, np.int32),
        "dim_metadata": [
            {"format": 0, "dense_size": level.size}
            if level.size is not None
            else {
                "format": 1,
                "array_segments": level.segments.astype(np.int32),
                "array_indices": level.indices.astype(np.int32),
            }
            for level in sparsity.levels
        ],
    }
