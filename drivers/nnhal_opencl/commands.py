"""Launches that are bound to built kernels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnhal_opencl.hardware import Hardware
from nnhal_opencl.library import opencl
from nnhal_opencl.plan import Launch, Memory
from nnhal_opencl.signatures import checked_kernel


class Command:
    def __init__(self, hardware: Hardware, launch: Launch) -> None:
        self.program = launch.program
        self._hardware, self._items = hardware, launch.items
        self._kernel = (
            checked_kernel(hardware, launch)
            if launch.parameters
            else hardware.kernel(launch.program, launch.kernel)
        )
        self._grid = (launch.groups * launch.items,), (launch.items,)
        given = (hardware.placeholder if x is None else x for x in launch.arguments)
        self._arguments = [np.int32(x) if isinstance(x, int) else x for x in given]

    def fits(self) -> bool:
        """A kernel that takes many registers allows smaller work-groups than its device."""
        facts, device = opencl().kernel_work_group_info, self._hardware.device
        items = self._kernel.get_work_group_info(facts.WORK_GROUP_SIZE, device)
        local = self._kernel.get_work_group_info(facts.LOCAL_MEM_SIZE, device)
        return bool(self._items <= items and local <= device.local_mem_size)

    def enqueue(self, buffers: Mapping[Memory, Any]) -> Any:
        """Gives the event. The caller holds the hardware's lock."""
        for index, argument in enumerate(self._arguments):
            self._kernel.set_arg(
                index, buffers[argument] if isinstance(argument, Memory) else argument
            )
        return opencl().enqueue_nd_range_kernel(self._hardware.queue, self._kernel, *self._grid)


def nanoseconds(event: Any) -> int:
    """How long a kernel ran, once it has."""
    event.wait()
    return max(int(event.profile.end - event.profile.start), 0)
