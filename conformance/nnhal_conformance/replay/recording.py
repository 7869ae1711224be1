"""Reads a recording and checks it. Only `record.jsonl` and `params.bin` are opened, as data."""

import json
import math
import os
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydantic
import xxhash

import nnhal
from nnhal import files
from nnhal.driver import Array, Graph, TensorType, Value, decode_graph
from nnhal_conformance.replay import schema
from nnhal_conformance.replay.schema import Call, Return, Setup, Span

_HEADER_SIZE = 256
_MAKERS = {
    "context": ("create_context",),
    "partition": ("prepare", "import_partition"),
    "memory": ("allocate", "import_memory"),
    "fence": ("enqueue", "copy"),
}


class Recording:
    """`calls` and `returns` go by the call's number. A call that never returned has no return."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._record, self._data = (
            folder,
            folder / "record.jsonl",
            folder / "params.bin",
        )
        self.calls: dict[int, Call] = {}
        self.returns: dict[int, Return] = {}
        self._constants: dict[tuple[str, Span, TensorType], Value] = {}
        if not self._record.is_file():
            inner = sorted(path.parent.name for path in folder.glob("*/record.jsonl"))
            hint = f"; there is one in {folder / inner[-1]}" if inner else ""
            raise nnhal.InvalidArgumentError(
                f"{folder} is not a folder with a recording: it has no record.jsonl{hint}"
            )
        with _reading(self._record):
            self.id, lines = self._lines(bytes(_snapshot(self._record)))
            released: set[int] = set()
            for line in lines:
                self._add(json.loads(line), released)
        with _reading(self._data):
            self._params = _snapshot(self._data)
            self._check_params()

    def _lines(self, content: bytes) -> tuple[str, list[bytes]]:
        if len(content) < _HEADER_SIZE:
            raise _Damage(f"truncated: it has {len(content)} bytes, less than its header")
        fields = json.loads(content[:_HEADER_SIZE])
        if not isinstance(fields, dict) or fields.get("format") != schema.FORMAT:
            raise _Damage("not the record of an nnhal recording")
        if fields["version"] not in range(1, schema.VERSION + 1):
            raise nnhal.UnsupportedError(
                f"it has version {fields['version']!r:.20}, and this nnhal reads "
                f"versions up to {schema.VERSION}. Upgrade nnhal."
            )
        header = schema.Header.model_validate(fields)
        if len(content) < header.size:
            raise _Damage(f"truncated: it has {len(content)} of its {header.size} bytes")
        # What lies beyond is an entry that its writer did not live to finish.
        lines, checksum = content[_HEADER_SIZE : header.size].splitlines(keepends=True), 0
        for line in lines:
            checksum = xxhash.xxh3_64_intdigest(line, checksum)
        if checksum != header.checksum:
            raise _Damage("damaged: it does not match its checksum")
        return header.id, lines

    def _add(self, fields: dict[str, object], released: set[int]) -> None:
        if fields["entry"] == "result":
            result = Return.model_validate(fields)
            if result.call not in self.calls or result.call in self.returns:
                raise ValueError(f"there is a stray result of call {result.call}")
            self.returns[result.call] = result
            return
        call = Call.model_validate(fields)
        if call.call != len(self.calls) + 1:
            raise ValueError(f"call {call.call} is out of order")
        for name in schema.ARGUMENTS[call.entry]:
            if not (given := getattr(call, name)):
                raise ValueError(f"call {call.call} lacks its {name}")
            if name in _MAKERS:
                self._require(call, name, given, released)
                if call.entry.startswith("release"):
                    released.add(given)
        for number in filter(None, call.memories):
            self._require(call, "memory", number, released)
        # The host may have released one that had fired before its follower began.
        for number in call.waits:
            self._require(call, "fence", number, ())
        if call.entry == "copy" and (len(call.inputs), len(call.memories)) != (1, 2):
            raise ValueError(f"call {call.call} does not copy one buffer to another")
        self.calls[call.call] = call

    def _require(self, call: Call, kind: str, number: int, released: Container[int]) -> None:
        maker = self.calls.get(number)
        if maker is None or maker.entry not in _MAKERS[kind] or number in released:
            raise ValueError(f"call {call.call} has a {kind} that does not exist")

    def _check_params(self) -> None:
        mark = f"nnhal.params {self.id}\n".encode()
        spans = set(self._spans())
        needed = max([len(mark), *(span.offset + span.size for span in spans)])
        if not mark.startswith(self._params[: len(mark)]):
            raise _Damage("not the data of this recording")
        if len(self._params) < needed:
            raise _Damage(f"truncated: it has {len(self._params)} of its {needed} bytes")
        for span in spans:
            if xxhash.xxh3_128_hexdigest(self.raw(span).data) != span.checksum:
                raise _Damage(f"damaged: the data at byte {span.offset} fails its checksum")

    def _spans(self) -> Iterator[Span]:
        for call in self.calls.values():
            yield from (*call.inputs, *call.constants.values())
            yield from filter(None, (call.data, call.settings and call.settings.tuning))
        for result in self.returns.values():
            yield from result.outputs

    def raw(self, span: Span) -> Array:
        return np.frombuffer(self._params, np.uint8, span.size, span.offset)

    def setup(self, call: Call) -> Setup | None:
        """The settings under which a call was made."""
        owner = self.calls.get(call.partition or call.context)
        return call.settings or (self.setup(owner) if owner and owner.call < call.call else None)

    def graph(self, call: Call) -> Graph:
        """The call's own graph, or its partition's. Constants keep their identity among graphs."""
        owner = call if call.graph else self.calls[call.partition]

        def fetch(name: str, tensor: TensorType) -> Value:
            key = name, owner.constants[name], tensor
            if key not in self._constants:
                self._constants[key] = Value(tensor, self._array(key[1], tensor))
            return self._constants[key]

        with _reading(self._record):
            return decode_graph(owner.graph, fetch)

    def arrays(self, spans: Sequence[Span], values: Sequence[Value]) -> list[Array]:
        """The data of a graph's inputs or outputs, read-only."""
        with _reading(self._record):
            return [self._array(s, value.type) for s, value in zip(spans, values, strict=True)]

    def _array(self, span: Span, tensor: TensorType) -> Array:
        data, shape, width = self.raw(span), tensor.static_shape, tensor.dtype.itemsize
        if span.size != math.prod(shape) * width or span.offset % width:
            raise ValueError(f"the data at byte {span.offset} is not a {tensor}")
        return data.view(tensor.dtype).reshape(shape)


class _Damage(Exception):
    """What a file is, to follow its name and "is"."""


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise nnhal.InvalidArgumentError(f"cannot read {path}: {error.strerror}") from None
    except nnhal.UnsupportedError as error:
        raise nnhal.UnsupportedError(f"cannot replay {path}: {error}") from None
    except _Damage as error:
        raise nnhal.InvalidModelError(f"{path} is {error}") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise nnhal.InvalidModelError(f"{path} is damaged: {problem}") from None
    except (nnhal.InvalidModelError, ValueError, TypeError, LookupError, RecursionError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise nnhal.InvalidModelError(f"{path} is damaged: {problem}") from None


def _snapshot(path: Path) -> memoryview:
    # A pipe in a file's place must not make the reader wait.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        return files.snapshot(file)
