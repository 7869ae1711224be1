import pytest

from nnhal.driver import register, unregister
from tests.device_memory.accelerator import Accelerator


@pytest.fixture
def accelerator():
    """Installs an `Accelerator` for the length of a test."""
    names = []

    def install(name="npu", **arguments):
        register(driver := Accelerator(name, **arguments))
        names.append(name)
        return driver

    yield install
    for name in names:
        unregister(name)
