"""A driver that goes wrong on request. Each worker imports this, so it imports little."""

import ctypes
import os
import time

from nnhal.driver import DeviceInfo
from nnhal_reference import ReferenceDriver

FAULTS = {
    "segfault": lambda: ctypes.string_at(0),
    "exit": lambda: os._exit(3),
    "sleep": lambda: time.sleep(3600),
    # Nothing in the worker's Python runs any more.
    "freeze": lambda: ctypes.PyDLL(None).sleep(3600),
    "dawdle": lambda: time.sleep(0.3),
    "raise": lambda: 1 / 0,
}


class Faulty(ReferenceDriver):
    """A file in `folder` is named for a call, and holds the faults of its next uses."""

    name = "faulty"

    def __init__(self, folder):
        self.folder = folder

    def arm(self, call, *faults):
        (draft := self.folder / f"draft-{os.getpid()}").write_text(" ".join(faults))
        draft.replace(self.folder / call)

    def armed(self, call):
        return (self.folder / call).exists() and (self.folder / call).read_text().split()

    def _meet(self, call):
        if faults := self.armed(call):
            self.arm(call, *faults[1:])
            FAULTS[faults[0]]()

    def devices(self):
        self._meet("devices")
        return [DeviceInfo("", "tool")]

    def support(self, device, settings, graph):
        self._meet("support")
        return super().support(device, settings, graph)

    def prepare(self, context, graph):
        self._meet("prepare")
        return super().prepare(context, graph)

    def execute(self, partition, inputs, outputs, execution):
        self._meet("execute")
        super().execute(partition, inputs, outputs, execution)
