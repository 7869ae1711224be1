"""The options of custom operators, and those that an operator package maps to its own."""

import struct
from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any, TypeVar

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal.adapter import custom_lowering
from nnhal_tflite.lowering.operation import Lowering, Operation, require

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_Settings = TypeVar("_Settings", bound="DataclassInstance")

# What TensorFlow's converter leaves among the options, for its own use.
_IMPLIED = ("T", "tfl_fusable_op")


def settings_of(op: Operation, kind: type[_Settings]) -> _Settings:
    """The options of one of LiteRT's own custom operators, as a dataclass with a field for each."""
    from flatbuffers import flexbuffers

    types = {field.name: field.type for field in fields(kind)}
    readers: dict[object, str] = {int: "AsInt", float: "AsFloat", bool: "AsBool"}
    try:
        stored = flexbuffers.GetRoot(op.operator.custom_options).AsMap
        # Names that start with an underscore are notes for TensorFlow's own tools.
        names = [name for key in stored.Keys if not (name := key.AsKey).startswith("_")]
        found = {n: getattr(stored[n], readers[types[n]]) for n in names if n in types}
    except (ArithmeticError, LookupError, TypeError, ValueError, struct.error):
        raise InvalidModelError("its options are damaged") from None
    if unknown := [name for name in names if name not in types and name != "T"]:
        raise UnsupportedError(f"the options {', '.join(unknown)} are not known")
    missing = [f.name for f in fields(kind) if f.default is MISSING and f.name not in found]
    require(not missing, f"it lacks the options {', '.join(missing)}")
    return kind(**found)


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
