"""The `reference` driver: every operator's own NumPy definition, computed in float64."""

import time
from collections.abc import Sequence

import numpy as np

import nnhal
from nnhal.driver import (
    Array,
    DeviceInfo,
    Driver,
    Execution,
    Graph,
    Settings,
    Traits,
    evaluate,
    validate,
)


class ReferenceDriver(Driver):
    name = "reference"
    version = nnhal.__version__

    def devices(self) -> Sequence[DeviceInfo]:
        return [DeviceInfo("", "cpu", "NumPy in float64: slow, and the measure of the others")]

    def traits(self, device: int, settings: Settings) -> Traits:
        ignored = ("precision", "threads")
        return Traits(f"numpy {np.__version__}", ignored_settings=ignored, bfloat16=True)

    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        validate(graph)
        return [None] * len(graph.nodes)

    def prepare(self, context: None, graph: Graph) -> Graph:
        validate(graph)
        return graph

    def execute(
        self,
        partition: Graph,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        execution: Execution,
    ) -> None:
        arrays = dict(zip(partition.inputs, inputs, strict=True))
        last_reader = {value: node for node in partition.nodes for value in node.inputs}
        wanted = set(partition.outputs)
        for index, node in enumerate(partition.nodes):
            start = time.monotonic_ns()
            execution.check()
            operands = [arrays[x] if x.data is None else x.data for x in node.inputs]
            try:
                arrays.update(zip(node.outputs, evaluate(node, operands), strict=True))
            except nnhal.Error as error:
                error.operation = index
                raise
            for value in node.inputs:
                if last_reader[value] is node and value not in wanted:
                    arrays.pop(value, None)
            if execution.timings_ns is not None:
                execution.timings_ns[index] = time.monotonic_ns() - start
        for value, output in zip(partition.outputs, outputs, strict=True):
            output[...] = arrays[value]
