"""Chooses among a step's tiles and work-group sizes, by timing them where there is a budget."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

import nnhal
from nnhal.driver import Settings
from nnhal_opencl.commands import Command, nanoseconds
from nnhal_opencl.hardware import Hardware
from nnhal_opencl.plan import Memory, Step

# Below this, the cost of a launch hides any difference.
_LEAST_WORK = 1 << 15
_REPEATS = 3


class Tuner:
    """`choices` has the name of the best variant for each problem."""

    def __init__(self, hardware: Hardware, settings: Settings) -> None:
        self.choices = _parsed(settings.tuning)
        self._hardware, self._seconds = hardware, settings.tuning_seconds

    def export(self) -> bytes:
        return json.dumps(self.choices, sort_keys=True).encode()

    def would_time(self, step: Step) -> bool:
        known = self.choices.get(step.problem) in step.variants
        return self._seconds > 0 and not known and step.work >= _LEAST_WORK

    def command(self, step: Step) -> Command:
        """The chosen variant, or else the first that fits."""
        for _, command in self._fitting(step):
            return command
        raise nnhal.UnsupportedError(
            f"the device's work-groups are too small for {step.problem}", operation=step.node
        )

    def measure(self, step: Step, buffers: Mapping[Memory, Any]) -> None:
        """The step's inputs must hold valid data. Building the variants counts as tuning."""
        deadline = time.monotonic() + self._seconds
        times = {}
        for name, command in self._fitting(step):
            with self._hardware.lock:
                times[name] = min(nanoseconds(command.enqueue(buffers)) for _ in range(_REPEATS))
            if time.monotonic() > deadline:
                break
        if times:
            self.choices[step.problem] = min(times, key=times.__getitem__)
        self._seconds = deadline - time.monotonic()

    def _fitting(self, step: Step) -> Iterator[tuple[str, Command]]:
        for name in sorted(step.variants, key=lambda name: name != self.choices.get(step.problem)):
            command = Command(self._hardware, step.variants[name])
            if command.fits():
                yield name, command


def _parsed(data: bytes) -> dict[str, str]:
    """Damaged results count as none."""
    try:
        return {key: name for key, name in json.loads(data).items() if isinstance(name, str)}
    except (ValueError, AttributeError):
        return {}
