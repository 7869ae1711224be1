"""A second copy of the driver, on the small GPU that `imitation.c` makes of a real device."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path
from unittest.mock import patch

import nnhal_opencl
from nnhal.driver import NativeDriver, register

NATIVE = Path(__file__).parents[2] / "drivers/nnhal_opencl/native"


def driver_on(library, folder, name):
    """Registers a copy, which has built nothing yet, and gives the name of its first device."""
    driver = NativeDriver(shutil.copy(nnhal_opencl.driver().library, folder / f"{name}_driver.so"))
    with patch.dict(os.environ, NNHAL_OPENCL_LIBRARY=str(library)):
        driver.devices()
    driver.name = name
    register(driver)
    return f"{name}:0"


class Imitation:
    """The variables of `imitation.c` are its items."""

    def __init__(self, real, folder, name):
        library, source = folder / "libimitation.so", Path(__file__).with_suffix(".c")
        flags = ["-shared", "-fPIC", "-Wall", "-Werror", f"-I{NATIVE}", "-Wl,--no-as-needed"]
        subprocess.run(["cc", *flags, source, real, "-ldl", "-o", library], check=True)
        self.device = driver_on(library, folder, name)
        self.library, self._library = library, ctypes.CDLL(str(library))

    def __getitem__(self, variable):
        return ctypes.c_int64.in_dll(self._library, variable).value

    def __setitem__(self, variable, value):
        ctypes.c_int64.in_dll(self._library, variable).value = value
