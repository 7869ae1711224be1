"""Takes the weights out of a serialized model before protobuf parses it and copies them."""

from collections.abc import Callable, Iterator

import onnx
from google.protobuf.message import DecodeError

# Protobuf's wire types: a varint, one that is followed by so many bytes, and those of fixed sizes.
_VARINT, _DELIMITED, _FIXED = 0, 2, {1: 8, 5: 4}
_LONGEST_VARINT = 10


def parse(data: memoryview) -> tuple[onnx.ModelProto, list[memoryview | None]]:
    """The model without the `raw_data` of its graph's initializers, and for each a view of that."""
    contents: list[memoryview | None] = []

    def raw_data(content: memoryview) -> bytes:
        contents[-1] = content
        return b""

    def initializer(tensor: memoryview) -> bytes:
        contents.append(None)
        return _rewritten(tensor, onnx.TensorProto.RAW_DATA_FIELD_NUMBER, raw_data)

    def graph(message: memoryview) -> bytes:
        return _rewritten(message, onnx.GraphProto.INITIALIZER_FIELD_NUMBER, initializer)

    rest = _rewritten(data, onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)
    return onnx.ModelProto.FromString(rest), contents


def _rewritten(message: memoryview, number: int, change: Callable[[memoryview], bytes]) -> bytes:
    """With other contents in the delimited fields of this number."""
    parts: list[bytes | memoryview] = []
    kept = 0
    for tag, length, start, end in _delimited_fields(message):
        if tag >> 3 == number:
            content = change(message[start:end])
            parts += message[kept:length], _encoded(len(content)), content
            kept = end
    return b"".join([*parts, message[kept:]])


def _delimited_fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """For each, its tag, where its length is, and where its content starts and ends."""
    end = 0
    while end < len(message):
        tag, place = _varint(message, end)
        if tag & 7 in _FIXED:
            end = place + _FIXED[tag & 7]
        elif tag & 7 == _VARINT:
            end = _varint(message, place)[1]
        else:
            length, start = _varint(message, place)
            if tag & 7 != _DELIMITED or (end := start + length) > len(message):
                raise DecodeError("a field is cut short, or of a type that ONNX does not use")
            yield tag, place, start, end


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for index, byte in enumerate(message[start : start + _LONGEST_VARINT]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise DecodeError("a number is cut short, or too long")


def _encoded(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
    )
