import pytest

from tests.transformers_adapter.families import paired_with_stand_in


@pytest.fixture
def llama():
    return paired_with_stand_in("llama")


@pytest.fixture
def t5():
    return paired_with_stand_in("t5")
