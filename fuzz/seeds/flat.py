"""Graphs in the encoding that `native/graphs.c` reads."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fuzz.seeds.cases import small_cases
from nnhal.driver import FlatGraph
from nnhal.program.declarations import ffi

_SOUND = 0
_INTS, _STRING = 1, 3
_MOST_ITEMS = 255
_MOST_GIVEN_BYTES = 64


def _counted(items: Iterable[int]) -> list[int]:
    listed = list(items)
    return [len(listed), *listed]


def _words(pointer: Any, count: int, dtype: str) -> list[int]:
    size = count * np.dtype(dtype).itemsize
    return list(np.frombuffer(ffi.buffer(pointer, size), dtype).tolist()) if count else []


def _bytes(data: bytes) -> list[int]:
    return [len(data), *np.frombuffer(data + bytes(-len(data) % 8), "<i8").tolist()]


def _tensor(tensor: Any) -> list[int]:
    words = [_SOUND, tensor.dtype, *_counted(_words(tensor.shape, tensor.rank, "<i8"))]
    words.append(bool(q := tensor.quantization))
    if q:
        count = min(q.count, _MOST_ITEMS)
        words += [_SOUND, q.axis, *_counted(_words(q.scales, count, "<i4"))]
        words += _words(q.zero_points, count, "<i4")
    words.append(bool(tensor.constant_id))
    if tensor.constant_id:
        given = tensor.data_size if tensor.data_size <= _MOST_GIVEN_BYTES else 0
        words += [0, *_bytes(bytes(ffi.buffer(tensor.data, given)) if given else b"")]
    return words


def _operation(operation: Any) -> list[int]:
    words = [_SOUND, operation.number]
    words += _counted(_words(operation.inputs, operation.input_count, "<u4"))
    words += _counted(_words(operation.outputs, operation.output_count, "<u4"))
    words.append(operation.attribute_count)
    for attribute in operation.attributes[0 : operation.attribute_count]:
        words += [_SOUND, attribute.kind, *_bytes(ffi.string(attribute.name))]
        if attribute.kind == _STRING:
            words += _bytes(ffi.string(attribute.string))
        else:
            items = attribute.ints if attribute.kind == _INTS else attribute.floats
            words += _counted(_words(items, attribute.count, "<i8"))
    return words


def encode(flat: FlatGraph, isa: int = 0, threads: int = 1, damage: int = 0) -> bytes:
    graph = flat.pointer
    words = [isa, threads - 1, 0, damage, _SOUND, graph.tensor_count]
    words += [word for tensor in graph.tensors[0 : graph.tensor_count] for word in _tensor(tensor)]
    words.append(graph.operation_count)
    for operation in graph.operations[0 : graph.operation_count]:
        words += _operation(operation)
    words += _counted(_words(graph.inputs, graph.input_count, "<u4"))
    words += _counted(_words(graph.outputs, graph.output_count, "<u4"))
    return np.array(words, "<i8").tobytes()


def seeds(most: int) -> Iterator[bytes]:
    for index, case in enumerate(small_cases(4 * most, 30_000)):
        flat = FlatGraph(case.graph)
        yield encode(flat, index % 3, 1 + (index % 11 == 0), 0x7F4 * (index % 4 == 0))
