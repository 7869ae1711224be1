"""What the shared flags ask for, checked."""

from collections.abc import Mapping
from typing import Any

import nnhal
from nnhal.driver import RemoteDriver
from nnhal_conformance.arguments import options_for
from nnhal_conformance.cases.catalog import Spec, select
from nnhal_conformance.reports.profiles import PROFILES
from nnhal_conformance.running.results import Remote, Target

_NARROWING = ("quick", "op", "dtype", "case", "repeat")


class SuiteConfig:
    """`flags` holds a value for each of `arguments.FLAGS`, under its name with underscores."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self._flags = flags
        self.profiles = tuple(dict.fromkeys(name.lower() for name in flags["profile"]))
        if unknown := [name for name in self.profiles if name not in PROFILES]:
            raise nnhal.InvalidArgumentError(
                f"there is no profile {', '.join(unknown)}; there are {', '.join(PROFILES)}"
            )
        if flags["driver"] and flags["remote"] is not None:
            raise nnhal.InvalidArgumentError(
                "--driver is for this machine; name a remote library in the agent's command"
            )
        # The flags that leave cases out.
        self.narrowing = tuple(f"--{name}" for name in _NARROWING if flags.get(name))

    def specs(self) -> list[Spec]:
        return select(*(self._flags[name] for name in ("quick", "op", "dtype", "case")))

    def target(self, device: str) -> Target:
        """An empty name stands for the first device of the remote driver."""
        flags = self._flags
        remote = None if flags["remote"] is None else Remote(flags["remote"], flags["timeout"])
        if remote and not device:
            with RemoteDriver(*remote) as driver:
                device = driver.name
        options = options_for(device, flags["driver_option"])
        return Target(device, flags["driver"], options, flags["seed"], remote)
