"""From the JSON of `native/description.c` back to the records of a file."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from nnhal.plugin import decoded, viewed
from nnhal_tflite.file import schema
from nnhal_tflite.file.reader import named, option_fields
from nnhal_tflite.file.records import Operator, Options, Tensor
from nnhal_tflite.lowering.operation import LOWERINGS

Fields: TypeAlias = Mapping[str, Any]
_UNUSED = {"name": "", "type": -1, "is_variable": False, "is_plain": True}


def tensors_of(described: Fields) -> tuple[Tensor, ...]:
    return tuple(
        _tensor(index, described["tensors"].get(str(index), _UNUSED), present)
        for index, present in enumerate(described["present"])
    )


def _tensor(index: int, fields: Fields, present: Fields) -> Tensor:
    shape, signature = tuple(present["shape"]), tuple(present["signature"])
    free = (
        [size < 0 for size in signature] if len(signature) == len(shape) else [False] * len(shape)
    )
    return Tensor(
        index=index,
        name=decoded(fields["name"]),
        type=named(schema.TENSOR_TYPES, fields["type"], "number"),
        shape=shape,
        signature=tuple(-1 if is_free else size for size, is_free in zip(shape, free, strict=True)),
        buffer=present["address"],
        data=viewed(present["address"], present["size"]),
        is_variable=bool(fields["is_variable"]),
        scales=np.frombuffer(fields.get("scales", "").encode("latin-1"), np.float32),
        zero_points=np.array(fields.get("zero_points", ()), np.int64),
        quantized_dimension=fields.get("axis", 0),
        blocks=None,
        sparsity=None,
        obstacle=None if fields["is_plain"] else "it is sparse, or quantized in blocks",
    )


def operator_of(fields: Fields) -> Operator:
    """Its options have no table if the lowering needs one and the delegate cannot read it."""
    name = named(schema.OPERATORS, fields["code"], "builtin")
    is_custom = name == "CUSTOM"
    name = decoded(fields["custom_name"]) if is_custom else name
    lowering = LOWERINGS.get((name, is_custom))
    table = lowering.options if lowering and "options" in fields else None
    given = {key: _option(value) for key, value in fields["options"].items()} if table else {}
    return Operator(
        name=name,
        is_custom=is_custom,
        inputs=tuple(fields["inputs"]),
        outputs=tuple(fields["outputs"]),
        intermediates=tuple(fields["intermediates"]),
        options=Options(table, option_fields(table, None) | given if table else {}, 0),
        custom_options=fields["custom_options"].encode("latin-1"),
    )


def _option(value: Any) -> Any:
    if isinstance(value, dict):
        return np.int32(value["bits"]).view(np.float32).item()
    return tuple(value) if isinstance(value, list) else value
