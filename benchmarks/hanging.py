"""A driver that hangs on request. Each new worker imports this, so it imports little."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

from nnhal.driver import Array, Execution, Graph, Settings, Traits
from nnhal_reference import ReferenceDriver


class Hanging(ReferenceDriver):
    """It promises to stop in time. A negative input freezes it, with the GIL held."""

    name = "hanging"

    def traits(self, device: int, settings: Settings) -> Traits:
        return replace(super().traits(device, settings), interruptible=True)

    def execute(
        self,
        partition: Graph,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        execution: Execution,
    ) -> None:
        if inputs[0].item() < 0:
            ctypes.PyDLL(None).sleep(3600)
        super().execute(partition, inputs, outputs, execution)
