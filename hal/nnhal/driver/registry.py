"""Finds the drivers and their devices.

Of several drivers with one name, a registered one wins, then one on `NNHAL_DRIVER_PATH`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import get_args

from nnhal.driver.contract import DeviceInfo, DeviceKind, Driver
from nnhal.driver.libraries import on_path
from nnhal.errors import DeviceUnavailableError, DriverError, Error


@dataclass(frozen=True)
class Device:
    """A usable device. `library` is a C driver's shared library."""

    name: str
    kind: DeviceKind
    driver: str
    version: str
    feature_level: int
    library: Path | None
    description: str
    build_id: str = ""


_registered: dict[str, Driver] = {}


def register(driver: Driver) -> None:
    """Makes a driver available in this process under its name, with no entry point."""
    _registered[driver.name] = driver


def unregister(name: str) -> None:
    del _registered[name]


def registered() -> Mapping[str, Driver]:
    return _registered


@cache
def _entries() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="nnhal.drivers")}


@cache
def _installed(name: str) -> Driver:
    driver = _entries()[name].load()()
    if not isinstance(driver, Driver):
        raise TypeError(f"its entry point gave a {type(driver).__name__}, not a Driver")
    if missing := sorted(f for f in Driver.__abstractmethods__ if not callable(getattr(driver, f))):
        raise DriverError(f"it has no function for {', '.join(missing)}")
    return driver


def driver_names() -> list[str]:
    return sorted(_entries().keys() | _registered.keys() | on_path()[0].keys())


def _describe(name: str, driver: Driver, info: DeviceInfo) -> Device:
    if not isinstance(info, DeviceInfo) or info.kind not in get_args(DeviceKind):
        kinds = ", ".join(get_args(DeviceKind))
        raise DriverError(f"it listed {info!r}, not a DeviceInfo of one of the kinds {kinds}")
    return Device(
        f"{name}:{info.name}" if info.name else name,
        info.kind,
        name,
        driver.version,
        driver.feature_level,
        driver.library,
        info.description,
        driver.build_id,
    )


def _load(name: str) -> tuple[Driver, list[Device]]:
    libraries, problems = on_path()
    driver = _registered.get(name) or libraries.get(name)
    if driver is None and name not in _entries():
        known = f"there is no driver '{name}'; the installed ones are {', '.join(driver_names())}"
        raise DeviceUnavailableError("\n".join([known, *problems.values()]))
    try:
        driver = driver or _installed(name)
        found = [_describe(name, driver, info) for info in driver.devices()]
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise DeviceUnavailableError(f"driver '{name}' is unavailable: {reason}") from error
    if not found:
        raise DeviceUnavailableError(f"driver '{name}' is unavailable: it found no device")
    return driver, found


def devices_of(name: str) -> list[Device]:
    return _load(name)[1]


def find(name: str) -> tuple[Driver, int, Device]:
    """The driver of the device `name`, the device's index in it, and its description."""
    driver, found = _load(name.partition(":")[0])
    for index, device in enumerate(found):
        if name in (device.name, device.driver):
            return driver, index, device
    known = ", ".join(device.name for device in found)
    raise DeviceUnavailableError(f"there is no device '{name}'; its driver has {known}")


def survey() -> tuple[list[Device], dict[str, str]]:
    """The usable devices, and for each driver or library that has none, the reason."""
    usable, absent = [], {}
    for name in driver_names():
        try:
            usable += devices_of(name)
        except DeviceUnavailableError as error:
            absent[name] = str(error)
    return usable, absent | on_path()[1]


def devices() -> list[Device]:
    """The devices that can be used now. `nnhal devices` also says why others cannot."""
    return survey()[0]
