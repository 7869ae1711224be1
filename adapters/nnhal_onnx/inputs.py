"""A graph's inputs and their symbolic sizes."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx

from nnhal import InvalidArgumentError, InvalidModelError, UnsupportedError, Value
from nnhal_onnx.builder import Builder
from nnhal_onnx.tensors import DTYPES, type_name

# Exporters write these for "any size", with no claim that two such sizes are equal.
_PLACEHOLDERS = {"", "?", "*", "-1", "none", "null", "unk", "unknown", "dynamic", "any"}


def free_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller gives. Older files list their weights as inputs too."""
    stored = {tensor.name for tensor in graph.initializer}
    stored.update(tensor.values.name for tensor in graph.sparse_initializer)
    return [info for info in graph.input if info.name not in stored]


def declare_inputs(
    b: Builder, graph: onnx.GraphProto, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Value]:
    """Examples give the ranks that the file leaves out, and tell apart sizes that share a name."""
    infos = free_inputs(graph)
    names = [info.name for info in infos]
    if len(args) > len(names) or not set(kwargs) <= set(names):
        raise InvalidArgumentError(f"the example inputs do not fit the model's inputs, {names}")
    examples = {**dict(zip(names, args, strict=False)), **kwargs}
    declared = {dim.dim_param for info in infos for dim in info.type.tensor_type.shape.dim}
    taken, seen = set(declared), dict[str, int]()

    def fresh(stem: str) -> str:
        numbered = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in numbered if name not in taken)
        taken.add(name)
        return name

    inputs = {}
    for info in infos:
        example = np.shape(examples[info.name]) if info.name in examples else None
        shape: list[int | str] = []
        for axis, dim in enumerate(_dims(info, example)):
            size = example[axis] if example and axis < len(example) else None
            if isinstance(dim, int):
                shape.append(dim)
            # The builder's own symbols begin with an underscore.
            elif dim.strip().lower() in _PLACEHOLDERS or dim.startswith("_"):
                shape.append(fresh(f"{info.name.lstrip('_')}_{axis}"))
            # One name for a picture's height and width seldom means that it must be square.
            elif dim in shape or (size is not None and seen.setdefault(dim, size) != size):
                shape.append(fresh(dim))
            else:
                shape.append(dim)
        inputs[info.name] = b.input(info.name, DTYPES[info.type.tensor_type.elem_type], shape)
    return inputs


def _dims(info: onnx.ValueInfoProto, example: tuple[int, ...] | None) -> list[int | str]:
    kind, tensor = info.type.WhichOneof("value"), info.type.tensor_type
    if kind is None or not isinstance(info.name, str):
        raise InvalidModelError(f"the input {info.name!r} has no type, or a damaged name")
    if kind != "tensor_type" or tensor.elem_type not in DTYPES:
        found = type_name(tensor.elem_type) if kind == "tensor_type" else kind.removesuffix("_type")
        raise UnsupportedError(
            f"the input '{info.name}' is of type {found}. Inputs must be tensors of booleans, "
            "integers of 8 bits or more, bfloat16, float16, float32 or float64."
        )
    if tensor.HasField("shape"):
        return [
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else str(dim.dim_param)
            for dim in tensor.shape.dim
        ]
    if example is None:
        raise UnsupportedError(
            f"the file gives no rank for the input '{info.name}'. Pass an example of it."
        )
    return [""] * len(example)
