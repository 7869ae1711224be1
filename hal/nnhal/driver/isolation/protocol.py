"""What the host and a worker say to each other.

A request is pickled, since a worker trusts its host. A reply is JSON that the host validates, with
raw bytes beside it.
"""

import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, JsonValue, TypeAdapter
from pydantic_core import to_json

from nnhal import errors
from nnhal.driver.isolation import memory
from nnhal.driver.isolation.channel import Parts
from nnhal.driver.registry import Device
from nnhal.graph.types import Array, TensorType

_ERRORS = {kind.__name__: kind for kind in errors.KINDS}


class RemoteCall(NamedTuple):
    """A method of `Server` with its arguments. Where there are `parts`, they are the last one."""

    method: str
    arguments: tuple[Any, ...] = ()
    parts: Parts = ()

    def encode(self, released: list[int]) -> Parts:
        return [pickle.dumps((released, self.method, self.arguments)), *self.parts]


@dataclass(frozen=True)
class Opened:
    """`offers` has the optional functions that the device's driver has."""

    info: Device
    offers: list[str]


@dataclass(frozen=True)
class Checked:
    """A driver's options as JSON, for keys and certificates, and as a pickle in hexadecimal."""

    plain: dict[str, Any]
    pickled: str


class _Outcome(BaseModel, defer_build=True):
    value: JsonValue = None
    error: str | None = None
    message: str = ""
    operation: int | None = None


def success(value: object) -> Parts:
    if value is None:
        return ()
    if isinstance(value, bytes | bytearray | memoryview):
        return b"{}", memoryview(value).cast("B")
    return [to_json({"value": value})]


def failure(error: errors.Error) -> Parts:
    kind = next((name for name, cls in _ERRORS.items() if isinstance(error, cls)), "DriverError")
    operation = int(error.operation) if isinstance(error.operation, int | np.integer) else None
    message = str(error).encode(errors="replace").decode()
    return [to_json({"error": kind, "message": message, "operation": operation})]


def result(parts: Sequence[memoryview], kind: Any) -> Any:
    """A reply's value, or its error raised. `ValueError` is for a reply that is not a `kind`."""
    value: object = None
    if parts:
        outcome = _Outcome.model_validate_json(bytes(parts[0]))
        if outcome.error is not None:
            raised = _ERRORS.get(outcome.error, errors.DriverError)
            raise raised(outcome.message, operation=outcome.operation)
        value = bytes(parts[1]) if parts[1:] else outcome.value
    return _adapter(kind).validate_python(value)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class Layout:
    """Where an execution's signal, tensors and timings lie in the memory of its connection."""

    def __init__(self, types: Sequence[TensorType], nodes: int) -> None:
        tensors = ((tensor.static_shape, tensor.dtype) for tensor in types)
        self._pieces = [((1,), np.dtype(np.int32)), *tensors, ((nodes,), np.dtype(np.uint64))]
        sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in self._pieces)
        *self._starts, self.size = memory.offsets(sizes, 0)

    def views(self, arena: Array) -> list[Array]:
        return [
            np.ndarray(shape, dtype, arena, start)
            for (shape, dtype), start in zip(self._pieces, self._starts, strict=True)
        ]
