"""The table of functions through which the executor reaches a device."""

from typing import NamedTuple

from nnhal.driver.access import OpenDevice
from nnhal.runtime.python_driver import table_of


class Table(NamedTuple):
    """`settings` is an address, or 0 for a driver in Python. Keep `owner` while they are used."""

    address: int
    device: int
    settings: int
    owner: object


def table_for(device: OpenDevice) -> Table:
    if native := device.driver._table_with(device.settings):
        return Table(native[0], device.index, *native[1:])
    address, number, owner = table_of(device)
    return Table(address, number, 0, owner)
