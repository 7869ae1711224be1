"""A graph that OpenVINO has compiled: running, exporting and importing it."""

import io
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xxhash

import nnhal
from nnhal.driver import Array, Execution, Graph, Guards, Value, keep_after_fork, memory_errors
from nnhal_openvino.emitter import Emitter, borrow
from nnhal_openvino.library import core
from nnhal_openvino.target import Target
from nnhal_openvino.translation import translate

_SEAL_BYTES = 16


@dataclass
class Context:
    """`weights` has one dense array for each constant and layout, for all partitions."""

    target: Target
    weights: dict[Hashable, Array] = field(default_factory=dict)


class Partition:
    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._graph = context, graph
        keep_after_fork(self)
        self._guards = Guards(graph, int32=True)
        self._inputs = [value for value in graph.inputs if value.type.size]
        self._outputs = [value for value in self._guards.outputs if value.type.size]
        self._compiled: Any = None
        # Requests that no run is using. Each holds the scratch memory of one.
        self._idle: list[Any] = []

    @classmethod
    def compiled(cls, context: Context, graph: Graph) -> Self:
        self, target = cls(context, graph), context.target
        if self._outputs:
            emit = Emitter(context.weights, target.kind == "cpu")
            # Declares the inputs, in the graph's order.
            for value in self._inputs:
                emit.plain(value)
            model = translate(emit, graph.nodes, self._outputs)
            self._compiled = core().compile_model(model, target.name, target.config)
        return self

    @classmethod
    def imported(cls, context: Context, graph: Graph, data: Array) -> Self | None:
        self, target = cls(context, graph), context.target
        blob = data[_SEAL_BYTES:].data
        if data[:_SEAL_BYTES].tobytes() != self._seal(blob):
            return None
        if self._outputs:
            try:
                with memory_errors():
                    stream = io.BytesIO(blob)
                    self._compiled = core().import_model(stream, target.name, target.config)
            except RuntimeError:
                return None
        return self

    def export(self) -> bytes:
        stream = io.BytesIO()
        if self._compiled is not None:
            self._compiled.export_model(stream)
        return self._seal(stream.getbuffer()) + stream.getbuffer()

    def _seal(self, blob: memoryview) -> bytes:
        """Ties a blob to the graph's structure, the library, the device and its properties."""
        target, graph = self._context.target, self._graph
        numbers: dict[Value, int] = {}

        def listed(values: Sequence[Value]) -> list[tuple[int, str]]:
            return [(numbers.setdefault(v, len(numbers)), repr(v.type)) for v in values]

        nodes = [(node.op, listed(node.inputs), listed(node.outputs)) for node in graph.nodes]
        # The number of threads is set again on import.
        config = sorted(item for item in target.config.items() if "THREADS" not in item[0])
        borders = listed([*graph.inputs, *self._guards.outputs])
        origin = (nnhal.__version__, target.traits.fingerprint, config, nodes, borders)
        digest = xxhash.xxh3_128(repr(origin).encode())
        digest.update(blob)
        return digest.digest()

    def execute(
        self, inputs: Sequence[Array], outputs: Sequence[Array], execution: Execution
    ) -> None:
        execution.check()
        with self._guards.watching(inputs, outputs) as arrays:
            if self._compiled is not None:
                self._infer(arrays)

    def _infer(self, arrays: dict[Value, Array]) -> None:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
        for index, value in enumerate(self._inputs):
            request.set_input_tensor(index, borrow(arrays[value]))
        # OpenVINO leaves a caller's buffer unwritten where it finds an output to be an input or
        # another output, so it gets none.
        request.infer(share_outputs=True)
        with np.errstate(over="ignore", invalid="ignore"):
            for index, value in enumerate(self._outputs):
                arrays[value][...] = request.get_output_tensor(index).data
        self._idle.append(request)
