import gc

import pytest

from nnhal.driver import register, unregister
from tests.isolation.driver import Faulty
from tests.isolation.watching import eventually, workers


@pytest.fixture(autouse=True)
def no_worker_is_left():
    """Not even one that only the cycle collector would end."""
    before = set(workers())
    gc.disable()
    try:
        yield
        eventually(lambda: set(workers()) <= before, 10)
    finally:
        gc.enable()
        gc.collect()


@pytest.fixture
def faulty(tmp_path):
    register(driver := Faulty(tmp_path))
    yield driver
    unregister(driver.name)
