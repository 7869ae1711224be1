"""Where a model finds and opens its devices: in this process, or in a worker."""

from contextlib import nullcontext, suppress

from nnhal.driver import registry
from nnhal.driver.access import Context, OpenDevice
from nnhal.driver.contract import Driver, Settings
from nnhal.driver.isolation.protocol import RemoteCall
from nnhal.driver.isolation.proxy import IsolatedDriver
from nnhal.driver.isolation.resources import pickled_drivers
from nnhal.driver.isolation.supervisor import Supervisor
from nnhal.driver.registry import Device
from nnhal.errors import Error


class IsolatedDevice(OpenDevice):
    def __init__(self, supervisor: Supervisor, name: str, settings: Settings) -> None:
        self._supervisor = supervisor
        super().__init__(name, settings)

    def _find(self, name: str) -> tuple[Driver, int, Device]:
        driver = IsolatedDriver(self._supervisor, name)
        return driver, 0, driver.info

    def context(self, settings: Settings | None = None) -> Context:
        context = super().context(settings)
        # The worker has the lock. Here a call would wait past its deadline for one that hangs.
        context.lock = nullcontext()
        return context


class Drivers:
    """Those of this process."""

    def names(self) -> list[str]:
        return registry.driver_names()

    def devices(self) -> list[Device]:
        return registry.devices()

    def open(self, name: str, settings: Settings) -> OpenDevice:
        return OpenDevice(name, settings)

    def rest(self) -> None:
        """No more calls are expected. One that comes still works."""


class IsolatedDrivers(Drivers):
    """Those of one worker. None of their code runs in this process."""

    def __init__(self, timeout: float) -> None:
        self._supervisor = Supervisor(timeout)

    def names(self) -> list[str]:
        found = self._supervisor.ask(None, RemoteCall("names"), list[str])
        return sorted({*found, *registry.registered()})

    def devices(self) -> list[Device]:
        """Asks another worker, so that this one loads only the libraries that it needs."""
        other, found = IsolatedDrivers(self._supervisor.timeout), []
        for name in other.names():
            with suppress(Error):
                request = RemoteCall("devices", (name, pickled_drivers([name])))
                found += other._supervisor.ask(None, request, list[Device])
        return found

    def open(self, name: str, settings: Settings) -> OpenDevice:
        return IsolatedDevice(self._supervisor, name, settings)

    def rest(self) -> None:
        self._supervisor.rest()
