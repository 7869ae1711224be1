"""Inputs for a model when no real ones are at hand."""

import numpy as np

from nnhal.graph.types import Array, TensorType, is_float


def draw(tensor: TensorType, generator: "np.random.Generator") -> Array:
    shape, dtype = tensor.static_shape, tensor.dtype
    if is_float(dtype):
        return np.asarray(generator.standard_normal(shape), dtype)
    if dtype.kind != "b" and (tensor.quantization or dtype.itemsize == 1):
        limits = np.iinfo(dtype)
        return np.asarray(generator.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    # Wider integers are indices or masks, and nearly all of those may be 0 or 1.
    return np.asarray(generator.random(shape) < 0.75, dtype)
