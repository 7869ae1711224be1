"""Stored programs, with which a compilation skips the passes, the queries and the model itself."""

from nnhal.compiler.cache.folder import Stale
from nnhal.compiler.cache.keys import check_builds
from nnhal.compiler.selection import Selection
from nnhal.errors import UnsupportedError
from nnhal.program.program import Program
from nnhal.program.tables import code
from nnhal.runtime.host import Host, Loaded


def load(program: Program, selection: Selection) -> Loaded:
    """Raises `Stale` or an `nnhal.Error`, or one of `container.DAMAGE`, unless it can run."""
    check_builds(program.notes.custom_operators)
    devices = []
    for row in program.devices:
        listed = (
            selection.host_devices
            if row.flags & code("DEVICE_FOR_HOST")
            else selection.devices.values()
        )
        devices.append({device.info.name: device for device in listed}[program.string(row.name)])
    loaded = Loaded(program, devices)
    # The executor checks the constants as it loads a program.
    Host({}, 1).open(loaded)
    for index in range(len(program.partitions)):
        device = loaded.device_of(index)
        if program.has_flag(index, "CUSTOM") or not device.driver._table_with(device.settings):
            try:
                program.graph(index)
            except UnsupportedError as error:
                raise Stale(str(error)) from None
    return loaded
