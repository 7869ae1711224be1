"""Mutators for frameworks' files. Most mutations keep the encoding sound, to reach lowerings."""

from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any

import numpy as np

from fuzz import trees

# libFuzzer's own mutation of bytes.
Scramble = Callable[[bytes], bytes]
Mutator = Callable[[bytes, Random, Scramble], bytes]

SCRAMBLED = 0.2
_LISTED = range(4, 65, 4)


def onnx(data: bytes, dice: Random, scramble: Scramble) -> bytes:
    from onnx import ModelProto

    return _protobuf(ModelProto, data, dice, scramble)


def mindir(data: bytes, dice: Random, scramble: Scramble) -> bytes:
    from nnhal_mindspore.file.schema import ModelProto

    return _protobuf(ModelProto, data, dice, scramble)


def _protobuf(message: Any, data: bytes, dice: Random, scramble: Scramble) -> bytes:
    from google.protobuf import json_format

    if dice.random() > SCRAMBLED:
        # What cannot be parsed or written back is left to `scramble`.
        with suppress(Exception):
            model = message.FromString(data)
            tree = json_format.MessageToDict(model, use_integers_for_enums=True)
            trees.mutate(tree, dice)
            return bytes(json_format.ParseDict(tree, message()).SerializeToString())
    return scramble(data)


def tflite(data: bytes, dice: Random, scramble: Scramble) -> bytes:
    import flatbuffers
    from ai_edge_litert.schema_py_generated import ModelT

    from nnhal_tflite.file import reader

    if dice.random() > SCRAMBLED:
        with suppress(Exception):
            # The generated code would follow a damaged file's lengths without end.
            reader.read(data)
            model = ModelT.InitFromPackedBuf(data)
            _list_arrays(model)
            # Small constants are mostly shapes, axes and indices.
            small = [b for b in model.buffers if b.data is not None and len(b.data) in _LISTED]
            for buffer in small:
                buffer.data = buffer.data.view("<i4").tolist()
            trees.mutate(model, dice)
            for buffer in small:
                buffer.data = np.array(buffer.data).astype("<i4").view(np.uint8)
            builder = flatbuffers.Builder()
            builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
            return bytes(builder.Output())
    return scramble(data)


def _list_arrays(tree: Any) -> None:
    """Turns arrays into lists, whose items can be mutated, but for those of bytes."""
    fields = vars(tree) if hasattr(tree, "__dict__") else {}
    for name, item in fields.items():
        if isinstance(item, np.ndarray) and item.dtype != np.uint8:
            fields[name] = item.tolist()
    for item in tree if isinstance(tree, list) else fields.values():
        _list_arrays(item)
