"""The driver contract over OpenCL."""

import threading
from collections.abc import Sequence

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
from nnhal_opencl import library
from nnhal_opencl.allocation import Scratch
from nnhal_opencl.archive import Archive
from nnhal_opencl.capabilities import Capabilities, describe, traits
from nnhal_opencl.hardware import Hardware
from nnhal_opencl.options import OpenCLOptions
from nnhal_opencl.partition import Context, Partition
from nnhal_opencl.translation import refusals
from nnhal_opencl.tuning import Tuner


class OpenCLDriver(Driver):
    name = "opencl"
    version = nnhal.__version__
    options_type = OpenCLOptions

    def __init__(self) -> None:
        self._hardware: dict[int, Hardware] = {}
        self._opening = threading.Lock()

    def devices(self) -> Sequence[DeviceInfo]:
        return [describe(index, device) for index, device in enumerate(library.devices())]

    def traits(self, device: int, settings: Settings) -> Traits:
        return traits(library.devices()[device], settings)

    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        validate(graph)
        return refusals(Capabilities.of(library.devices()[device], settings), graph)

    def create_context(self, device: int, settings: Settings) -> Context:
        found = library.devices()[device]
        with self._opening:
            if device not in self._hardware:
                self._hardware[device] = Hardware(found)
            hardware = self._hardware[device]
            hardware.require_alive()
        fingerprint = traits(found, settings).fingerprint
        capabilities = Capabilities.of(found, settings)
        return Context(
            hardware, capabilities, fingerprint, Tuner(hardware, settings), Scratch(hardware)
        )

    @memory_errors()
    def prepare(self, context: Context, graph: Graph) -> Partition:
        validate(graph)
        return Partition(context, graph)

    def release_partition(self, partition: Partition) -> None:
        partition.release()

    def execute(
        self,
        partition: Partition,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        execution: Execution,
    ) -> None:
        partition.execute(inputs, outputs, execution)

    def export_partition(self, partition: Partition) -> bytes:
        return partition.export()

    def import_partition(self, context: Context, graph: Graph, data: Array) -> Partition | None:
        archive = Archive.unpacked(context.fingerprint, data.tobytes())
        if archive is None:
            return None
        try:
            for program, binary in archive.binaries.items():
                context.hardware.load(program, binary)
        except library.opencl().Error:
            return None
        context.tuner.choices = archive.choices | context.tuner.choices
        return self.prepare(context, graph)

    def export_tuning(self, context: Context) -> bytes:
        return context.tuner.export()
