"""For checks that go by the clock, which must not count the way to a remote device."""

from nnhal.driver import CallTimes, OpenDevice, RemoteDriver


def remote_times(device: OpenDevice) -> CallTimes | None:
    """Of this thread's last run or wait, if the device is remote."""
    return device.driver.last_call if isinstance(device.driver, RemoteDriver) else None
