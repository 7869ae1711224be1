import pytest

from tests.vendor_drivers.subjects import DRIVERS, require


@pytest.fixture(params=DRIVERS)
def device(request):
    """The full name of each driver's first device."""
    return require(request.param)
