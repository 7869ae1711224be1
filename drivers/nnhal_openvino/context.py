"""Compiles, runs, exports and imports OpenVINO's models."""

import io
from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any

import numpy as np

from nnhal.driver import (
    Array,
    Graph,
    LibraryContext,
    LibraryModel,
    Settings,
    SizeInputs,
    Value,
    memory_errors,
    saturates,
)
from nnhal_openvino.emitter import Emitter, borrow
from nnhal_openvino.library import core
from nnhal_openvino.target import Target
from nnhal_openvino.translation import translate


class Model(LibraryModel):
    def __init__(self, graph: Graph, sizes: SizeInputs, compiled: Any) -> None:
        self._inputs, self._outputs = [*graph.inputs, *sizes.values()], graph.outputs
        self.sizes, self._compiled = sizes, compiled
        # Requests that no run is using. Each holds the scratch memory of one.
        self._idle: list[Any] = []

    def export(self) -> memoryview:
        self._compiled.export_model(stream := io.BytesIO())
        return stream.getbuffer()

    def run(self, arrays: Mapping[Value, Array]) -> None:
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


class Context(LibraryContext):
    """`saturating` is by default what the device is found to do."""

    def __init__(self, target: Target, saturating: bool | None = None) -> None:
        self._target, self._saturating, self._on_cpu = target, saturating, target.kind == "cpu"
        # The number of threads is set again on import.
        config = sorted(item for item in target.config.items() if "THREADS" not in item[0])
        # A GPU's kernels for any size are slower, and a neural processor has none.
        super().__init__(f"{target.traits.fingerprint} {config}", True, any_size=self._on_cpu)
        # One dense array for each constant and layout, for all models.
        self._weights: dict[Hashable, Array] = {}

    def _translate(self, graph: Graph, integers: bool = True) -> tuple[Any, SizeInputs]:
        saturating = self._saturating
        if saturating is None:
            quantized = any(node.quantized for node in graph.nodes)
            saturating = quantized and self._on_cpu and _saturates(self._target.name)
        emit = Emitter(self._weights, self._on_cpu, saturating)
        emit.integers = integers
        return translate(emit, graph.nodes, graph.outputs, graph.inputs), emit.sizes

    def compile(self, graph: Graph) -> Model:
        try:
            return self._compile(graph, integers=True)
        except RuntimeError:
            # OpenVINO chooses integers for some layers that it then has no kernel for.
            if graph.symbols or not any(node.quantized for node in graph.nodes):
                raise
        return self._compile(graph, integers=False)

    def _compile(self, graph: Graph, integers: bool) -> Model:
        model, sizes = self._translate(graph, integers)
        compiled = core().compile_model(model, self._target.name, self._target.config)
        return Model(graph, sizes, compiled)

    def load(self, graph: Graph, exported: memoryview) -> Model | None:
        target = self._target
        try:
            with memory_errors():
                compiled = core().import_model(io.BytesIO(exported), target.name, target.config)
        except RuntimeError:
            return None
        return Model(graph, self._translate(graph)[1] if graph.symbols else SizeInputs(), compiled)


@cache
def _saturates(device: str) -> bool:
    def run(graph: Graph, x: Array) -> Array:
        model, y = Context(Target(device, Settings()), False).compile(graph), np.empty_like(x)
        model.run({graph.inputs[0]: x, graph.outputs[0]: y})
        return y

    return saturates(run)
