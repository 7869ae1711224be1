"""The driver contract over OpenVINO."""

from collections.abc import Sequence
from functools import cached_property

import nnhal
from nnhal.driver import (
    DeviceInfo,
    Graph,
    LibraryDriver,
    Settings,
    Traits,
    validate,
)
from nnhal_openvino.context import Context
from nnhal_openvino.library import core
from nnhal_openvino.options import OpenVinoOptions
from nnhal_openvino.support import refusals
from nnhal_openvino.target import Target, describe


class OpenVinoDriver(LibraryDriver):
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
