import pytest

from nnhal.driver import register, unregister
from nnhal.scheduling.scheduler import scheduler_of
from tests.scheduling.subjects import Gate, eventually


@pytest.fixture
def gate():
    driver = Gate()
    register(driver)
    yield driver
    driver.let()
    eventually(lambda: not scheduler_of(driver.name).running)
    unregister(driver.name)
