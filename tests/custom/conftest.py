import copy

import pytest

from nnhal.graph import custom


@pytest.fixture(autouse=True)
def forget_definitions():
    """What a test defines lasts for that test alone."""
    before = {name: copy.copy(found) for name, found in custom._defined.items()}
    yield
    custom._defined.clear()
    custom._defined.update(before)
