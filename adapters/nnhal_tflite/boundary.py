"""A subgraph's inputs and outputs as those of a model."""

import re
from collections.abc import Sequence

from nnhal import Builder, Symbol, UnsupportedError, Value
from nnhal.adapter import Dim, Shape
from nnhal_tflite.file import tensors
from nnhal_tflite.file.records import Tensor
from nnhal_tflite.lowering.operation import Item


def symbolic_shape(name: str, tensor: Tensor) -> Shape:
    """The file does not say which free sizes are equal, so each is a symbol of its own."""
    stem = name if name.isidentifier() else re.sub(r"\W", "_", f"{name}_{tensor.index}")
    return tuple(
        size if size >= 0 else Symbol(f"{stem}_dim{axis}")
        for axis, size in enumerate(tensor.signature)
    )


def add_input(b: Builder, name: str, tensor: Tensor, shape: Sequence[Dim]) -> Value:
    dtype = tensors.dtype_of(tensor)
    return b.input(name, dtype, shape, tensors.narrow_quantization(tensor, dtype))


def as_output(name: str, item: Item) -> Value:
    if not isinstance(item, Value):
        raise UnsupportedError(
            f"the output '{name}' is complex or a resource: neither is supported"
        )
    return item
