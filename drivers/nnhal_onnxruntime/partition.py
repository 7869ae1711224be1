"""A graph in a session: running it, and saving its optimized form."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import xxhash

from nnhal.driver import Array, Execution, Graph, Guards, Value, keep_after_fork
from nnhal_onnxruntime.providers import provider
from nnhal_onnxruntime.sessions import Context
from nnhal_onnxruntime.translation import Translation

_SEAL_BYTES = 16
# Some kernels round otherwise up to the first address that is aligned to this, as NumPy's are.
_ALIGNMENT = 16
# An optimized model is one protobuf message, which holds at most 2 GB.
_MOST_EXPORTED_BYTES = 3 << 29


class Partition:
    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._graph = context, graph
        keep_after_fork(self)
        self._guards = Guards(graph, int32=provider(context.name).narrows)
        self._translation = Translation(graph.nodes, self._guards.outputs, context.name)
        self._session: Any = None
        self._tensors: list[Any] = []

    @classmethod
    def compiled(cls, context: Context, graph: Graph) -> Self:
        self = cls(context, graph)
        if self._translation.outputs:
            model, weights = self._translation.model, self._translation.weights
            self._session, self._tensors = context.open(model, weights)
        return self

    @classmethod
    def imported(cls, context: Context, graph: Graph, data: Array) -> Self | None:
        self = cls(context, graph)
        model = data[_SEAL_BYTES:].tobytes()
        if data[:_SEAL_BYTES].tobytes() != self._seal(model):
            return None
        if self._translation.outputs:
            self._session, _ = context.open(model, optimize=False)
        return self

    def export(self) -> bytes | None:
        """Only the CPU provider's graphs: others may hold compiled nodes, which have no bytes."""
        weights = self._translation.weights
        size = sum(weight.data.size * weight.dtype.itemsize for weight in weights)
        if not self._context.on_cpu or size > _MOST_EXPORTED_BYTES:
            return None
        if not self._translation.outputs:
            return self._seal(b"")
        # ONNX Runtime gives out an optimized model only as a file, and only while it opens it.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "optimized.onnx")
            self._context.open(self._translation.model, weights, save_as=path)
            model = path.read_bytes()
        return self._seal(model) + model

    def _seal(self, optimized: bytes) -> bytes:
        """Ties an optimized model to the graph, the options, the library and the processor."""
        origin = self._context.fingerprint + self._context.options.model_dump_json()
        digest = xxhash.xxh3_128(origin.encode() + self._translation.model)
        digest.update(optimized)
        return digest.digest()

    def execute(
        self, inputs: Sequence[Array], outputs: Sequence[Array], execution: Execution
    ) -> None:
        execution.check()
        with self._guards.watching(inputs, outputs) as arrays:
            if self._session is not None:
                self._run(arrays)

    def _run(self, arrays: dict[Value, Array]) -> None:
        binding, copies = self._session.io_binding(), {}
        for bind, names in (
            (binding.bind_input, self._translation.inputs),
            (binding.bind_output, self._translation.outputs),
        ):
            for value, name in names.items():
                array = arrays[value]
                if array.ctypes.data % _ALIGNMENT:
                    array = copies[value] = array.copy()
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        self._session.run_with_iobinding(binding)
        for value in copies.keys() & self._translation.outputs.keys():
            arrays[value][...] = copies[value]
