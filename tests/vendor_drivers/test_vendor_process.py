"""What the drivers do to a process: imports, the network, the user's home, and forks."""

import ctypes.util
import importlib
import os
import tomllib
from pathlib import Path

import pytest

from tests.vendor_drivers.subjects import in_new_process, require, residual_network

LIBRARIES = {"onnxruntime": "onnxruntime", "openvino": "openvino"}
RUN = """
import os, sys
import numpy as np
import nnhal

image = np.random.default_rng(0).standard_normal((2, 3, 19, 17), np.float32)

def compiled(device=sys.argv[2]):
    options = nnhal.Options(devices=[device], fallback=False)
    return nnhal.compile(sys.argv[1], options=options)

def attempt(model):
    try:
        right = np.allclose(model()(image), compiled("reference")(image), atol=1e-4)
        print("right" if right else "wrong", flush=True)
    except nnhal.DeviceUnavailableError as error:
        print("unavailable" if "'spawn'" in str(error) else error, flush=True)
"""


@pytest.fixture
def file(tmp_path):
    residual_network()[0].save(tmp_path / "model.nnhal")
    return tmp_path / "model.nnhal"


def test_importing_a_driver_imports_no_vendor_library():
    code = "import sys, nnhal_onnxruntime, nnhal_openvino, nnhal_opencl; print(*sys.modules)"
    assert {"onnx", *LIBRARIES.values()}.isdisjoint(in_new_process(code).split())


@pytest.mark.parametrize("driver", LIBRARIES)
def test_a_missing_library_is_reported_with_the_way_out(driver):
    code = f"""
import sys, nnhal.driver
sys.modules["{LIBRARIES[driver]}"] = None
try:
    nnhal.driver.OpenDevice("{driver}")
except nnhal.DeviceUnavailableError as error:
    print(error)
"""
    assert f"pip install 'nnhal[{driver}]'" in in_new_process(code)


@pytest.mark.parametrize("driver", LIBRARIES)
def test_a_library_older_than_the_package_allows_is_unavailable(driver):
    oldest = importlib.import_module(f"nnhal_{driver}.library").OLDEST
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"{LIBRARIES[driver]}>={oldest}" in project["optional-dependencies"][driver]
    code = f"""
import sys, types, nnhal.driver
sys.modules["{LIBRARIES[driver]}"] = library = types.ModuleType("{LIBRARIES[driver]}")
library.__version__ = "1.9.0"
try:
    nnhal.driver.OpenDevice("{driver}")
except nnhal.DeviceUnavailableError as error:
    print(error)
"""
    assert f"1.9.0 is too old, the driver needs {oldest} or later" in in_new_process(code)


def test_a_machine_without_an_opencl_runtime_is_told_what_to_install(tmp_path):
    if not ctypes.util.find_library("OpenCL"):
        pytest.skip("with no loader, the driver finds a runtime by itself")
    code = "from nnhal.cli.main import main; main()"
    env = {k: v for k, v in os.environ.items() if not k.startswith("OCL_ICD")}
    assert "pocl-opencl-icd" in in_new_process(
        code, "devices", env=env | {"OCL_ICD_VENDORS": str(tmp_path)}
    )


@pytest.mark.parametrize("driver", ["onnxruntime", "openvino"])
def test_no_telemetry_starts(driver, file, tmp_path):
    """Both libraries keep an identifier in the user's home before they send anything."""
    home = tmp_path / "home"
    home.mkdir()
    guard = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print(event)
        raise OSError(event)
sys.addaudithook(refuse)
"""
    code = f"{guard}{RUN}\nattempt(compiled)\nprint(*(m for m in sys.modules if 'telemetry' in m))"
    # Both libraries also keep quiet where a variable says that this is a test or CI.
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "POCL_CACHE_DIR": str(tmp_path / "pocl")}
    assert in_new_process(code, file, require(driver), env=env) == "right"
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_the_child_of_a_fork_falls_back_from_opencl(file):
    code = f"""{RUN}
model = nnhal.compile(sys.argv[1], options=nnhal.Options(devices=[sys.argv[2]]))
expected = model(image)
if os.fork() == 0:
    (found,) = model.submit({{model.model.inputs[0].name: image}}).result(120).values()
    print(np.allclose(found, expected, atol=1e-4), model.report.partitions[0].device, flush=True)
    sys.exit()
assert os.wait()[1] == 0
print(model.report.partitions[0].device.partition(":")[0])
"""
    assert in_new_process(code, file, require("opencl")).split() == ["True", "cpu", "opencl"]


def test_the_child_of_a_fork_works_or_says_why_not(device, file):
    code = f"""{RUN}
model = compiled()
attempt(lambda: model)
if os.fork() == 0:
    attempt(lambda: model)
    attempt(compiled)
    sys.exit()
assert os.wait()[1] == 0
attempt(lambda: model)
"""
    child = "unavailable" if device.startswith("opencl") else "right"
    assert in_new_process(code, file, device).split() == ["right", child, child, "right"]


def test_running_out_of_memory_is_a_memory_error_and_the_context_lives_on(device):
    code = """
import resource, sys, numpy as np, psutil, nnhal
from nnhal.driver import OpenDevice, graph_of
context = OpenDevice(sys.argv[1]).context()

def run(size):
    b = nnhal.Builder()
    x = b.input("x", "float32", [size, 1])
    b.output("y", b.reduce_sum(b.maximum(x, b.reshape(x, shape=(1, size))), axes=[0]))
    try:
        (y,) = context.prepare(graph_of(b.build())).run([np.arange(size, dtype="f")[:, None]])
        print(y.tolist())
    except nnhal.DriverError as error:
        print(type(error).__name__)

run(3)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 29),) * 2)
for size in (16_000, 300_000, 2):
    run(size)
"""
    expected = ["[3.0, 4.0, 6.0]", *["DeviceMemoryError"] * 2, "[1.0, 2.0]"]
    assert in_new_process(code, device).splitlines() == expected
