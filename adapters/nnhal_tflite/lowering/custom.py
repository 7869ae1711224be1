"""Custom codes that an operator package maps to its own operators."""

import struct
from collections.abc import Sequence
from typing import Any

from nnhal import InvalidModelError, Value
from nnhal.adapter import custom_lowering
from nnhal_tflite.lowering.operation import Lowering, Operation

# What TensorFlow's converter leaves among the options, for its own use.
_IMPLIED = ("T", "tfl_fusable_op")


def mapped_lowering(code: str) -> Lowering | None:
    found = custom_lowering("tflite", code)
    return Lowering(_lower, None, copies=False, stored=False) if found else None


def _lower(op: Operation, *inputs: Value | None) -> Sequence[Value]:
    lowering = custom_lowering("tflite", op.name)
    assert lowering is not None
    data = op.operator.custom_options
    options = _flexbuffer(data) if data else {}
    if options is None and lowering.lower is None:
        raise InvalidModelError("its options are not a FlexBuffer map of numbers and strings")
    return lowering(
        op.b, inputs, {"custom_options": data} if options is None else options, _IMPLIED
    )


def _flexbuffer(data: bytes) -> dict[str, Any] | None:
    """None for options in a format of the operator's own."""
    from flatbuffers import flexbuffers

    # Parts of a FlexBuffer may be shared, so a small one could describe very much.
    budget = 16 * len(data)

    def plain(item: Any, nested: bool = False) -> Any:
        nonlocal budget
        if item.IsString:
            size = len(text := item.AsString)
        elif item.IsNumeric or item.IsBool:
            size, text = 1, item.Value
        elif nested or item.IsMap:
            raise ValueError("nested")
        else:
            vector = (
                item.AsVector
                if item.IsVector
                else item.AsTypedVector
                if item.IsTypedVector
                else item.AsFixedTypedVector
            )
            size, text = 1, [plain(vector[i], True) for i in range(len(vector))]
        if (budget := budget - 1 - size) < 0:
            raise ValueError("too large")
        return text

    try:
        stored = flexbuffers.GetRoot(data).AsMap
        keys, values, options = stored.Keys, stored.Values, {}
        for i in range(len(keys)):
            name = keys[i].AsKey
            if (budget := budget - 1 - len(name)) < 0:
                return None
            if not name.startswith("_"):
                options[name] = plain(values[i])
    except (ArithmeticError, LookupError, TypeError, ValueError, struct.error):
        return None
    return options
