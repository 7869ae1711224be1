"""What a replay is asked to do, and the settings that follow for each recorded call."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnhal_conformance.cases.case import Precision, RunSettings
from nnhal_conformance.replay.schema import Setup


@dataclass(frozen=True, eq=False)
class ReplayConfig:
    """`options`, `precision` and `threads` come from the command line, and win."""

    folder: Path
    device: str
    options: dict[str, Any]
    precision: Precision | None
    threads: int | None
    fallback: bool

    @property
    def driver(self) -> str:
        return self.device.partition(":")[0]

    def settings(self, setup: Setup) -> RunSettings:
        return RunSettings(self.precision or setup.precision, self.threads or setup.threads)

    def driver_options(self, setup: Setup | None) -> dict[str, Any]:
        recorded = setup.options if setup and setup.backend == self.driver else {}
        withheld = self.withheld(setup)
        return {name: v for name, v in recorded.items() if name not in withheld} | self.options

    def withheld(self, setup: Setup | None) -> list[str]:
        """The recorded options that name a file, which the driver might load or overwrite."""
        if setup is None or setup.backend != self.driver:
            return []
        return [
            name
            for name, value in setup.options.items()
            if name not in self.options and any(map(self._is_path, _texts(value)))
        ]

    def _is_path(self, text: str) -> bool:
        exists = (os.path.lexists(place) for place in (text, self.folder / text))
        return bool(text) and (os.sep in text or any(exists))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
