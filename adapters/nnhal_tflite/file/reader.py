"""Parses and checks a whole file at once, so that damage is found before anything is lowered."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnhal import InvalidModelError, UnsupportedError
from nnhal.adapter import Array
from nnhal_tflite.file import schema
from nnhal_tflite.file.expansion import check_expansion
from nnhal_tflite.file.flatbuffer import Table, span
from nnhal_tflite.file.records import (
    Blocks,
    File,
    Level,
    Operator,
    Options,
    Signature,
    Sparsity,
    Subgraph,
    Tensor,
)

_VERSION = 3
_BLOCKWISE = 2
_SPARSE_INDEX_FORMATS = {1: "i", 2: "H", 3: "B"}
_FIELDS = dict(schema.OPTIONS.values())


def recognizes(head: bytes) -> bool:
    return head[4:8] == b"TFL3"


def read(source: Path | bytes) -> File:
    label = str(source) if isinstance(source, Path) else "the given data"
    try:
        data = source.read_bytes() if isinstance(source, Path) else source
    except OSError as error:
        raise InvalidModelError(f"cannot read {label}: {error.strerror}") from None
    if data.startswith(b"version https://git-lfs"):
        raise InvalidModelError(
            f"{label} is a Git LFS pointer, not the model. Fetch it with `git lfs pull`."
        )
    if not recognizes(data):
        raise InvalidModelError(
            f"{label} is not a TFLite model: it lacks the identifier 'TFL3'. "
            "It may be truncated, or a file of another format under a wrong name."
        )
    try:
        file = _file(data)
    except InvalidModelError as error:
        raise InvalidModelError(f"{label} is a truncated or damaged TFLite file: {error}") from None
    check_expansion(file, len(data))
    return file


def option_fields(name: str, table: Table | None) -> dict[str, Any]:
    """The fields of the options table `name`; without `table`, their defaults."""
    found: dict[str, Any] = {}
    for slot, field in enumerate(_FIELDS[name].split()):
        key, _, form = field.partition(":")
        format, _, default = form.partition("=")
        if format == "s":
            found[key] = table.string(slot) if table else ""
        elif format.startswith("["):
            found[key] = tuple(table.vector(slot, format[1:]).tolist()) if table else ()
        else:
            found[key] = (
                table.scalar(slot, format, int(default or 0)) if table else int(default or 0)
            )
    return found


def _file(data: bytes) -> File:
    root = Table.root(data)
    version = root.scalar(0, "I")
    codes = [_operator_code(table) for table in root.tables(1)]
    buffers = [_buffer(data, table) for table in root.tables(4)]
    subgraphs = tuple(_subgraph(data, table, codes, buffers) for table in root.tables(2))
    if not subgraphs:
        raise InvalidModelError("it has no subgraph")
    if version != _VERSION:
        raise UnsupportedError(f"the TFLite schema has version {version}; only {_VERSION} is known")
    for subgraph in subgraphs:
        for operator in subgraph.operators:
            _check_indices("subgraph", operator.subgraphs, len(subgraphs))
    signatures = {table.string(2): _signature(table, subgraphs) for table in root.tables(7)}
    return File(subgraphs, signatures)


def _check_indices(kind: str, indices: Iterable[int], count: int) -> None:
    for index in indices:
        if not 0 <= index < count:
            raise InvalidModelError(f"it refers to {kind} {index}, but has {count} of them")


def named(names: Sequence[str], number: int, kind: str) -> str:
    return names[number] if 0 <= number < len(names) else f"{kind} {number}"


def _operator_code(table: Table) -> tuple[str, bool]:
    # The first field is a byte. Codes that outgrew it are in the fourth, which old files lack.
    name = named(schema.OPERATORS, max(table.scalar(0, "b"), table.scalar(3, "i")), "builtin")
    return (table.string(1), True) if name == "CUSTOM" else (name, False)


def _outside(data: bytes, table: Table, slot: int) -> Array | None:
    """Files over 2 GB keep data after the flatbuffer, by offset and size. Offset 1 means none."""
    offset, size = table.scalar(slot, "Q"), table.scalar(slot + 1, "Q")
    return np.frombuffer(span(data, offset, size), np.uint8) if offset > 1 else None


def _buffer(data: bytes, table: Table) -> Array:
    outside = _outside(data, table, 1)
    return table.view(0) if outside is None else outside


def _subgraph(
    data: bytes, table: Table, codes: Sequence[tuple[str, bool]], buffers: Sequence[Array]
) -> Subgraph:
    tensors = tuple(_tensor(*entry, buffers) for entry in enumerate(table.tables(0)))
    operators = tuple(_operator(data, operator, codes) for operator in table.tables(3))
    subgraph = Subgraph(tensors, table.integers(1), table.integers(2), operators)
    used = [*subgraph.inputs, *subgraph.outputs]
    for operator in operators:
        used += [index for index in (*operator.inputs, *operator.intermediates) if index != -1]
        used += operator.outputs
    for blocks in (tensor.blocks for tensor in tensors if tensor.blocks):
        used += [blocks.scales, max(blocks.zero_points, 0)]
    _check_indices("tensor", used, len(tensors))
    return subgraph


def _tensor(index: int, table: Table, buffers: Sequence[Array]) -> Tensor:
    name, shape, buffer = table.string(3), table.integers(0), table.scalar(2, "I")
    signature = table.integers(7) or shape
    if min(shape, default=0) < 0 or len(signature) != len(shape):
        raise InvalidModelError(f"the tensor '{name}' has the shape {shape}, signed {signature}")
    if buffer:
        _check_indices("buffer", [buffer], len(buffers))
    scales, zero_points, axis, blocks, obstacle = np.empty(0), np.empty(0), 0, None, None
    if quantization := table.table(4):
        scales, zero_points = quantization.vector(2, "f"), quantization.vector(3, "q")
        axis, kind = quantization.scalar(6, "i"), quantization.scalar(4, "B")
        details = quantization.table(5)
        if details and kind == _BLOCKWISE and max(details.slots, default=0) <= 2:
            blocks = Blocks(*(details.scalar(slot, "i") for slot in range(3)))
        elif kind:
            obstacle = "its kind of quantization is not supported"
    if table.scalar(10, "I"):
        obstacle = "its data is in an external file, which is not supported"
    sparsity = table.table(6)
    return Tensor(
        index=index,
        name=name,
        type=named(schema.TENSOR_TYPES, table.scalar(1, "b"), "number"),
        shape=shape,
        signature=signature,
        buffer=buffer,
        data=buffers[buffer] if buffers else np.empty(0, np.uint8),
        is_variable=bool(table.scalar(5, "?")),
        scales=scales,
        zero_points=zero_points,
        quantized_dimension=axis,
        blocks=blocks,
        sparsity=_sparsity(sparsity) if sparsity else None,
        obstacle=obstacle,
    )


def _sparsity(table: Table) -> Sparsity:
    def indices(level: Table, slot: int) -> Array:
        format, values = _SPARSE_INDEX_FORMATS.get(level.scalar(slot, "B")), level.table(slot + 1)
        return (values.vector(0, format) if values and format else np.empty(0)).astype(np.int64)

    levels = (
        Level(None if t.scalar(0, "b") else t.scalar(1, "i"), indices(t, 2), indices(t, 4))
        for t in table.tables(2)
    )
    return Sparsity(table.integers(0), table.integers(1), tuple(levels))


def _operator(data: bytes, table: Table, codes: Sequence[tuple[str, bool]]) -> Operator:
    code = table.scalar(0, "I")
    _check_indices("operator code", [code], len(codes))
    outside = _outside(data, table, 9)
    return Operator(
        name=codes[code][0],
        is_custom=codes[code][1],
        inputs=table.integers(1),
        outputs=table.integers(2),
        intermediates=table.integers(8),
        options=_options(table),
        custom_options=table.copy(table.view(5) if outside is None else outside),
    )


def _options(operator: Table) -> Options:
    for union, slot in ((1, 3), (2, 11)):
        number, table = operator.scalar(slot, "B"), operator.table(slot + 1)
        if number and table:
            name, _ = schema.OPTIONS.get((union, number), (None, ""))
            fields = option_fields(name, table) if name else {}
            return Options(name, fields, sum(stored >= len(fields) for stored in table.slots))
    return Options(None, {}, 0)


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    index = table.scalar(4, "I")
    _check_indices("subgraph", [index], len(subgraphs))
    inputs, outputs = (
        {entry.string(0): entry.scalar(1, "I") for entry in table.tables(slot)} for slot in (0, 1)
    )
    _check_indices("tensor", [*inputs.values(), *outputs.values()], len(subgraphs[index].tensors))
    return Signature(index, inputs, outputs)
