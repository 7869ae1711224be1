"""Turns the device names in the options into open devices."""

import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase

from nnhal.compilation.cores import usable_cores
from nnhal.compilation.options import Options, Precision
from nnhal.driver import registry
from nnhal.driver.access import OpenDevice
from nnhal.driver.contract import Settings, Traits
from nnhal.errors import DeviceUnavailableError, InvalidArgumentError
from nnhal.model.model import OpInfo

_FALLBACK = ("cpu", "reference")


class Selection:
    """`order` has the devices to try. `pins` gives device names by operator name."""

    def __init__(self, options: Options, ops: Sequence[OpInfo]) -> None:
        cores = usable_cores()
        self.settings = Settings(
            "relaxed" if options.precision is Precision.RELAXED else "exact",
            min(options.threads or cores, cores),
        )
        self.devices: dict[str, OpenDevice] = {}
        self.traits: dict[str, Traits] = {}
        self.skipped: dict[str, str] = {}
        self.order: list[OpenDevice] = []
        for name in dict.fromkeys(
            [*(options.devices or _default()), *_FALLBACK * options.fallback]
        ):
            try:
                device = self._open(name)
            except DeviceUnavailableError as error:
                if not options.fallback:
                    raise
                warnings.warn(f"skipping device '{name}': {error}", stacklevel=4)
                self.skipped[name] = str(error)
            else:
                self.order += [device] * (device not in self.order)
        self.pins = self._pins(options, ops)

    def _open(self, name: str) -> OpenDevice:
        device = OpenDevice(name, self.settings)
        if device.info.name not in self.devices:
            self.traits[device.info.name] = device.traits()
        return self.devices.setdefault(device.info.name, device)

    def _pins(self, options: Options, ops: Sequence[OpInfo]) -> dict[str, str]:
        """An operator's own name wins over a glob, and a glob over a type."""
        ranked = []
        for key, name in options.op_devices.items():
            device = self._open(name).info.name
            matches = [
                (2 if key == op.name else 0 if key == op.type else 1, op.name, device)
                for op in ops
                if key in (op.name, op.type) or fnmatchcase(op.name, key)
            ]
            if not matches:
                raise InvalidArgumentError(
                    f"op_devices: '{key}' matches no name or type in model.ops, such as "
                    + ", ".join(f"{op.name} ({op.type})" for op in ops[:3])
                )
            ranked += matches
        return {name: device for _, name, device in sorted(ranked, key=lambda match: match[0])}


def _default() -> list[str]:
    fast = [device.name for device in registry.devices() if device.kind in ("gpu", "accelerator")]
    return [*fast, "cpu"]
