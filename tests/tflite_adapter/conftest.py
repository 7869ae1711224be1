import pytest

from tests.tflite_adapter.writing import reseed


@pytest.fixture(autouse=True)
def seeded():
    reseed()


@pytest.fixture(params=["reference", "cpu"])
def device(request):
    return request.param
