"""The driver contract over OpenVINO."""

from collections.abc import Sequence
from functools import cached_property

import nnhal
from nnhal.driver import (
    Array,
    DeviceInfo,
    Driver,
    Execution,
    Graph,
    Settings,
    Traits,
    memory_errors,
    validate,
)
from nnhal_openvino.library import core
from nnhal_openvino.options import OpenVinoOptions
from nnhal_openvino.partition import Context, Partition
from nnhal_openvino.support import refusals
from nnhal_openvino.target import Target, describe


class OpenVinoDriver(Driver):
    name = "openvino"
    version = nnhal.__version__
    options_type = OpenVinoOptions

    @cached_property
    def _devices(self) -> list[DeviceInfo]:
        return [describe(name) for name in core().available_devices]

    def devices(self) -> Sequence[DeviceInfo]:
        return self._devices

    def _target(self, device: int, settings: Settings) -> Target:
        return Target(self._devices[device].name, settings)

    def traits(self, device: int, settings: Settings) -> Traits:
        return self._target(device, settings).traits

    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        validate(graph)
        return refusals(self._target(device, settings), graph)

    def create_context(self, device: int, settings: Settings) -> Context:
        return Context(self._target(device, settings))

    @memory_errors()
    def prepare(self, context: Context, graph: Graph) -> Partition:
        validate(graph)
        return Partition.compiled(context, graph)

    @memory_errors()
    def execute(
        self,
        partition: Partition,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        execution: Execution,
    ) -> None:
        partition.execute(inputs, outputs, execution)

    def export_partition(self, partition: Partition) -> bytes | None:
        return partition.export()

    def import_partition(self, context: Context, graph: Graph, data: Array) -> Partition | None:
        validate(graph)
        return Partition.imported(context, graph, data)
