import ctypes.util

import pytest

from nnhal.driver import unregister
from tests.opencl.imitation import Imitation
from tests.vendor_drivers.subjects import require


@pytest.fixture
def first():
    return require("opencl")


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    require("opencl")
    if not (loader := ctypes.util.find_library("OpenCL")):
        pytest.skip("needs an OpenCL loader, such as ocl-icd-libopencl1")
    yield Imitation(f"-l:{loader}", tmp_path_factory.mktemp("imitation"), "imitation")
    unregister("imitation")
