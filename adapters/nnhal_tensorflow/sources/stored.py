"""What SavedModels and frozen graphs share: a message from a file, fed at named tensors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from nnhal import InvalidArgumentError, InvalidModelError, UnsupportedError
from nnhal.adapter import Array, Request, by_name, trees
from nnhal_tensorflow.formats import label
from nnhal_tensorflow.graph.operands import Refusal, Refused
from nnhal_tensorflow.graph.protos import Port, numpy_dtype
from nnhal_tensorflow.sources.sizes import Clues, shapes_of
from nnhal_tensorflow.translation.assembly import Input


def parse(source: Path | bytes, message: Any, kind: str) -> Any:
    try:
        data = source.read_bytes() if isinstance(source, Path) else source
        if isinstance(source, Path) and source.suffix == ".pbtxt":
            return text_format.Parse(data, message)
        message.ParseFromString(data)
    except OSError as error:
        raise InvalidModelError(f"cannot read {label(source)}: {error.strerror}") from None
    except (DecodeError, text_format.ParseError, UnicodeError):
        require_fetched(data, source)
        raise InvalidModelError(f"{label(source)} is truncated, damaged, or not {kind}") from None
    return message


def require_fetched(head: bytes, source: Path | bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise InvalidModelError(
            f"{label(source)} is a Git LFS pointer, not the model. Fetch it with `git lfs pull`."
        )


def feed(
    declared: Mapping[str, tuple[Port, Any]], request: Request
) -> tuple[dict[Port, Input | Refused], dict[Port, Array]]:
    """The model's inputs, and constants for those whose examples are Python values.

    `declared` gives each name's port and `tf.TensorSpec`.
    """
    examples = dict.fromkeys(declared)
    if request.args:
        given = by_name([*declared], request.args, request.kwargs)
        examples.update(zip(declared, given, strict=True))
    elif unknown := request.kwargs.keys() - declared.keys():
        raise InvalidArgumentError(f"unknown input {[*unknown]}: the model takes {[*declared]}")
    else:
        examples.update(request.kwargs)

    refused: dict[Port, Input | Refused] = {}
    constants: dict[Port, Array] = {}
    clues = []
    for name, (port, spec) in declared.items():
        try:
            dtype = numpy_dtype(spec.dtype)
            if examples[name] is None or trees.is_tensor(examples[name]):
                clues.append(Clues(name, spec, examples[name]))
            else:
                constants[port] = np.asarray(examples[name], dtype)
        except UnsupportedError as error:
            refused[port] = Refused((Refusal("input", name, str(error)),))
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"input '{name}': {error}") from None
    inputs = {
        declared[each.name][0]: Input(each.name, numpy_dtype(each.declared.dtype), shape)
        for each, shape in zip(clues, shapes_of(clues, request.dynamic_shapes), strict=True)
    }
    return {**inputs, **refused}, constants


def spec_of(shape: Any, dtype: int, name: str) -> Any:
    try:
        return tf.TensorSpec(shape, tf.as_dtype(dtype).base_dtype)
    except (TypeError, ValueError, KeyError):
        raise InvalidModelError(f"the input '{name}' has no valid type") from None
