import pytest

from _nnhal import is_idle
from nnhal.driver import register, unregister
from tests.scheduling.subjects import Gate, eventually


def _registered_gate(name):
    driver = Gate()
    driver.name = name
    register(driver)
    yield driver
    driver.let()
    eventually(lambda: is_idle(driver.name))
    unregister(driver.name)


@pytest.fixture
def gate():
    yield from _registered_gate("gate")


@pytest.fixture
def other_gate():
    yield from _registered_gate("other_gate")
