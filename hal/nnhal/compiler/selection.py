"""Turns the device names in the options into open devices."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from _nnhal import usable_cores
from nnhal.compiler.options import Isolation, Options, Precision, TuningMode
from nnhal.compiler.workload import operations
from nnhal.driver.access import OpenDevice
from nnhal.driver.contract import Settings, Traits
from nnhal.driver.isolation.devices import Drivers, IsolatedDrivers
from nnhal.driver.permission import Certificates
from nnhal.errors import (
    DeviceUnavailableError,
    DriverError,
    Error,
    InvalidArgumentError,
    UnsupportedError,
    from_status,
)
from nnhal.graph.cached import cached_property
from nnhal.graph.nodes import Node
from nnhal.model.model import Model, OpInfo, network_of

_FALLBACK = ("cpu", "reference")
# A CPU does this much in well under a millisecond, which is what a launch and its copies cost.
_WORTH_A_TRANSFER = 50_000_000

Permit = Callable[[Node], str | None]


class DeviceFailure(Exception):
    """A device could not answer. With fallback, the others may take its place."""

    def __init__(self, device: OpenDevice, error: Error) -> None:
        located = from_status(error._status, "", f"device '{device.info.name}'", True, error)
        assert isinstance(located, Error)
        self.device, self.error = device, located


class _Uncertified(DeviceUnavailableError):
    pass


class Selection:
    """`order` has the devices to try, and `pins` gives device names by operator name.

    `permits` narrows, by device name, what a certified device may get. `unnamed` has the devices
    that are in `order` only by default: all accelerators, unless they are given.
    """

    def __init__(self, options: Options, model: Model, unnamed: list[str] | None = None) -> None:
        self.cores = cores = usable_cores()
        self.options = options
        self.threads = min(options.threads or cores, cores)
        self.devices: dict[str, OpenDevice] = {}
        self.traits: dict[str, Traits] = {}
        self.permits: dict[str, Permit] = {}
        self.certificates = Certificates(options.certificates, options.certifiers)
        self.skipped: dict[str, str] = {}
        self.order: list[OpenDevice] = []
        self.dropped: list[OpenDevice] = []
        isolated = options.isolation is Isolation.PROCESS
        self.drivers = drivers = (
            IsolatedDrivers(options.isolation_timeout) if isolated else Drivers()
        )
        self._names = drivers.names()
        if unknown := options.driver_options.keys() - self._names:
            raise InvalidArgumentError(
                f"driver_options: there is no driver {', '.join(sorted(unknown))}; "
                f"the installed ones are {', '.join(self._names)}"
            )
        named = options.devices or list(options.targets)
        self.unnamed = [] if named else unnamed or _accelerators(options, model, drivers)
        names = [*self.unnamed, *(named or ["cpu"]), *_FALLBACK * options.fallback]
        for name in dict.fromkeys(names):
            try:
                device = self._open(name)
            except (DeviceUnavailableError, DriverError) as error:
                if isinstance(error, _Uncertified) and name in self.unnamed:
                    self.skipped[name] = str(error)
                elif not options.fallback or name in options.targets:
                    raise
                else:
                    self._skip(name, error)
            else:
                self.order += [device] * (device not in self.order)
        self.pins = self._pins(model.ops) if options.op_devices else {}
        used = {name for d in self.devices.values() for name in (d.info.name, d.info.driver)}
        if unused := options.targets.keys() - used:
            raise InvalidArgumentError(
                f"targets: {', '.join(sorted(unused))} is none of the model's devices, which are "
                + ", ".join(self.devices)
            )

    @cached_property
    def host_devices(self) -> list[OpenDevice]:
        """For the host's own work, whatever the options are. They take no turns."""
        found = []
        for name in _FALLBACK:
            with suppress(DeviceUnavailableError):
                found.append(self.drivers.open(name, Settings()))
        return found

    @property
    def in_use(self) -> list[OpenDevice]:
        pinned = self.pins.values()
        return [d for name, d in self.devices.items() if d in self.order or name in pinned]

    def can_replace(self, device: OpenDevice) -> bool:
        others = device in self.order and len(self.order) > 1
        required = device.settings.target or device.info.name in self.pins.values()
        return self.options.fallback and others and not required

    def drop(self, device: OpenDevice, error: Error) -> bool:
        """Leaves out a device that has failed, if others may take its place."""
        if not self.can_replace(device):
            return False
        self._skip(device.info.name, error)
        self.order = [other for other in self.order if other is not device]
        self.dropped.append(device)
        return True

    def leave_out(self, name: str, reason: str) -> None:
        """For a device that nobody asked for, and so with no warning."""
        self.skipped[name] = reason
        self.order.remove(self.devices[name])

    def warn_of_certificates(self) -> None:
        """The report has all remarks. Some are of what a fleet's or a small model's options do."""
        opened = {device.info.driver for device in self.devices.values()}
        for certificate, remark in self.certificates.remarks():
            driver = certificate.device.partition(":")[0]
            not_needed = not self.options.devices and driver in set(self._names) - opened
            applied = self.certificates.applied.get(certificate.device)
            if certificate in applied.values() if applied else not not_needed:
                warnings.warn(remark, stacklevel=5)

    def _skip(self, name: str, error: Error) -> None:
        reason = str(error).removeprefix(f"device '{name}': ")
        warnings.warn(f"skipping device '{name}': {reason}", stacklevel=5)
        self.skipped[name] = str(error)

    def _open(self, name: str) -> OpenDevice:
        relaxed = self.options.precision is Precision.RELAXED
        preference: Any = self.options.preference.value
        settings = Settings("relaxed" if relaxed else "exact", self.threads, preference=preference)
        device = self.drivers.open(name, settings)
        name = device.info.name
        if name not in self.devices:
            given = {n: self.options.driver_options.get(n, {}) for n in self._names}
            own = device.driver.checked_options(given[device.info.driver], given)
            targets = self.options.targets
            target = targets.get(name) or targets.get(device.info.driver)
            device.settings = replace(device.settings, options=own, target=target)
            self.traits[name] = device.traits()
            if target and not self.traits[name].targets:
                raise UnsupportedError(
                    f"targets: device '{name}' can prepare only for this machine. Save the model "
                    "with prepared=False, and it is prepared where it runs."
                )
            if permit := self.certificates.permit(device):
                self.permits[name] = permit
            demanded = self.options.require_certificates and name != "reference"
            if demanded and (lack := self.certificates.lack(name)):
                raise _Uncertified(
                    f"device '{name}': {lack}, and require_certificates is set. "
                    "`nnhal conform --certificate` makes one."
                )
            self.devices[name] = device
        return self.devices[name]

    def _pins(self, ops: Sequence[OpInfo]) -> dict[str, str]:
        """An operator's own name wins over a glob, and a glob over a type."""
        ranked = []
        by_key = defaultdict[str, list[OpInfo]](list)
        for op in ops:
            by_key[op.name].append(op)
            by_key[op.type].append(op)
        devices = {
            name: self._open(name) for name in dict.fromkeys(self.options.op_devices.values())
        }
        for key, name in self.options.op_devices.items():
            device = devices[name].info.name
            matches = [
                (2 if key == op.name else 0 if key == op.type else 1, op.name, device)
                for op in (by_key[key] if set(key).isdisjoint("*?[") else ops)
                if key in (op.name, op.type) or fnmatchcase(op.name, key)
            ]
            if not matches:
                raise InvalidArgumentError(
                    f"op_devices: '{key}' matches no name or type in model.ops, such as "
                    + ", ".join(f"{op.name} ({op.type})" for op in ops[:3])
                )
            ranked += matches
        return {name: device for _, name, device in sorted(ranked, key=lambda match: match[0])}


def _accelerators(options: Options, model: Model, drivers: Drivers) -> list[str]:
    measured = options.tuning_mode is TuningMode.HETEROGENEOUS
    if not measured and operations(network_of(model).graph) < _WORTH_A_TRANSFER:
        return []
    return [device.name for device in drivers.devices() if device.kind in ("gpu", "accelerator")]
