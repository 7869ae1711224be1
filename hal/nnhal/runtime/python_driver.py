"""The handles behind the table of functions through which the executor calls a Python driver."""

from dataclasses import replace

import numpy as np

from nnhal.driver.access import OpenDevice, Partition
from nnhal.driver.contract import current_execution
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array
from nnhal.program.program import Program


class PythonPartition:
    def __init__(self, partition: Partition, operations: int) -> None:
        self._partition, self._operations, self.export = partition, operations, partition.export
        self._layouts = [
            (t.static_shape, t.dtype) for t in partition.input_types + partition.output_types
        ]

    def execute(self, inputs: list[Array], outputs: list[Array], timed: bool) -> bytes | None:
        """Takes the bytes of the tensors, and gives those of the timings."""
        execution = current_execution()
        timings = np.zeros(self._operations, np.uint64) if timed else None
        arrays = [
            np.ndarray(*layout, x)
            for layout, x in zip(self._layouts, inputs + outputs, strict=True)
        ]
        self._partition._fill(
            arrays[: len(inputs)],
            tuple(arrays[len(inputs) :]),
            replace(execution, timings_ns=timings) if timed else execution,
        )
        return None if timings is None else timings.tobytes()


class PythonContext:
    def __init__(self, device: OpenDevice, program: Program) -> None:
        self._context, self._program = device.context(), program

    def prepare(
        self, index: int, values: tuple[int, ...], data: Array | None
    ) -> PythonPartition | None:
        """Imports `data` if there is any, which the driver may find unfit."""
        template, context = self._program.graph(index), self._context
        graph = SizedGraph(template, self._program.sizes(index, values)) if values else template
        partition = (
            context.prepare(graph) if data is None else context.import_partition(graph, data)
        )
        return PythonPartition(partition, len(template.nodes)) if partition else None
