"""What the shared flags ask for, checked."""

from collections.abc import Mapping
from typing import Any

import nnhal
from nnhal_conformance.arguments import options_for
from nnhal_conformance.cases.catalog import Spec, select
from nnhal_conformance.reports.profiles import PROFILES
from nnhal_conformance.running.results import Target


class SuiteConfig:
    """`flags` holds a value for each of `arguments.FLAGS`, under its name with underscores."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self._flags = flags
        self.profiles = tuple(dict.fromkeys(name.lower() for name in flags["profile"]))
        if unknown := [name for name in self.profiles if name not in PROFILES]:
            raise nnhal.InvalidArgumentError(
                f"there is no profile {', '.join(unknown)}; there are {', '.join(PROFILES)}"
            )
        self.selective = any(flags[name] for name in ("op", "dtype", "case"))
        self.full = not (self.selective or flags["quick"])

    def specs(self) -> list[Spec]:
        return select(*(self._flags[name] for name in ("quick", "op", "dtype", "case")))

    def target(self, device: str) -> Target:
        options = options_for(device, self._flags["driver_option"])
        return Target(device, self._flags["driver"], options, self._flags["seed"])
