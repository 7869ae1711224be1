"""The pool under ThreadSanitizer, and what a run asks of the allocator."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

from tests.vendor_drivers.subjects import in_new_process

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
NATIVE = ROOT / "drivers/nnhal_cpu/native"
CC = [os.environ.get("CC", "cc"), "-std=c11", "-D_DEFAULT_SOURCE", "-O1", "-g", "-Wall", "-Werror"]

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")


def test_the_pool_has_no_races_and_loses_no_items(tmp_path):
    sources = [HERE / "pool_check.c", NATIVE / "base/system_posix.c", *NATIVE.glob("threading/*.c")]
    includes = ["-I", NATIVE, "-I", ROOT / "hal/nnhal/include"]
    program = tmp_path / "pool_check"
    subprocess.run([*CC, "-fsanitize=thread", *includes, *sources, "-o", program], check=True)
    # Older sanitizers cannot start where addresses are as random as newer kernels make them.
    steady = ["setarch", "--addr-no-randomize"]
    if subprocess.run([*steady, "true"], capture_output=True).returncode:
        steady = []
    done = subprocess.run([*steady, program], capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


COUNT = """
import os, cffi, nnhal
from nnhal.driver import OpenDevice, Settings
from nnhal_conformance.cases.catalog import select

ffi = cffi.FFI()
ffi.cdef("extern long allocations; int counted(void *, void *, void *, void *);")
counter = ffi.dlopen(os.environ["LD_PRELOAD"])
device = OpenDevice("cpu", Settings(threads=2))
table = device.driver._table

class Counting:
    def __getattr__(self, name):
        return getattr(table, name)

    def execute(self, *arguments):
        return counter.counted(ffi.cast("void *", table.execute), *arguments)

device.driver._table = Counting()
first, later, ran = 0, {}, set()
for spec in select(quick=True, types=["float32", "int32", "qint8"]):
    if spec.mode or (spec.index and spec.theme != "large"):
        continue
    case = spec.draw(0)[0]
    if not any(device.support(case.graph)):
        partition = device.context().prepare(case.graph)
        try:
            partition.run(case.inputs)
        except nnhal.InvalidArgumentError:
            continue
        first += counter.allocations
        ran.add(spec.subject)
        # A worker that starts late may allocate its thread's own storage in the second run.
        if all(partition.run(case.inputs) and counter.allocations for _ in range(3)):
            later[str(spec)] = counter.allocations
print(first > 0, len(ran) > 80, later)
"""


def test_no_operator_allocates_after_its_first_run(tmp_path):
    library = tmp_path / "allocations.so"
    subprocess.run([*CC, "-shared", "-fPIC", HERE / "allocations.c", "-o", library], check=True)
    assert in_new_process(COUNT, env=os.environ | {"LD_PRELOAD": str(library)}) == "True True {}"
