"""A project from `nnhal op new`: its commands, and its kernels in every part of the host."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import nnhal
from nnhal import ops
from nnhal.adapter import model_of
from nnhal.cli.main import main
from tests.custom.packages import install, visible
from tests.hal.graphs import on
from tests.vendor_drivers.subjects import require

FLAGS = "--inputs x,w --outputs 2 --attribute n:int pads=1,2 method:str=fast --dtypes float32 int8"
X = np.array([[1, 2, 3], [-4, 5, 0.5]], np.float32)
# The first output is x * x + w + n, here for w = -x and n = 3, and the second is one more.
EXPECTED = [(-(X * X - X + 3)).tolist(), (X * X - X + 4).tolist()]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project") / "my-sum"
    assert main(["op", "new", str(folder), *FLAGS.split()]) == 0
    return folder


@pytest.fixture(scope="module")
def site(project):
    with visible(folder := install(project, project.parent / "site")):
        ops.find("custom.MySum")
        yield folder


@pytest.fixture
def model(site):
    b = nnhal.Builder()
    x = b.input("x", "float32", ["rows", 3])
    first, second = b.apply(ops.find("custom.MySum")(n=3), x, b.neg(x))
    b.output("first", b.neg(first))
    b.output("second", second)
    return b.build()


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    return "cpu" if request.param == "cpu" else require("opencl")


def run(model, options):
    compiled = nnhal.compile(model, options=options)
    assert [y.tolist() for y in compiled(X)] == EXPECTED
    return compiled.report


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_its_tests_pass_as_generated(project, capfd):
    assert main(["op", "test", str(project), "--quick", "--json"]) == 0
    report = json.loads(capfd.readouterr().out)
    assert report["unit_tests"] == "passed" and not report["refused"] + report["skipped"]
    wanted = [device.name for device in nnhal.devices() if device.driver in ("cpu", "opencl")]
    assert [run["device"] for run in report.get("devices", [report])] == wanted


@pytest.mark.slow
def test_its_tests_fail_for_wrong_kernels_though_right_ones_are_installed(
    project, site, tmp_path, capfd
):
    device, wrong = require("opencl"), shutil.copytree(project, tmp_path / "wrong")
    edit(wrong / "kernels/cpu.c", "i < end", "i < end - (end > 20)")
    edit(wrong / "kernels/opencl.cl", "total + 1", "total + 2")
    assert main(["op", "test", str(wrong), "--quick", "--json"]) == 1
    report = json.loads(capfd.readouterr().out)
    failures = {run["device"]: run["failures"][0]["message"] for run in report["devices"]}
    assert report["unit_tests"] == "failed" and not report["ok"]
    assert "was not written" in failures["cpu"] and device in failures


def test_the_list_shows_its_devices(site, capsys):
    assert main(["op", "list", "custom.MySum"]) == 0
    printed = capsys.readouterr().out
    assert "custom.MySum(x, w, n: int, pads: int[], method: str), version 1, from" in printed
    assert "devices   cpu, " in printed and "kernel    opencl: float32, int8; dense" in printed


def test_the_kernel_runs_inside_one_partition(model, device):
    report = run(model, on(device, profile=True))
    assert [partition.device for partition in report.partitions] == [device]
    assert [timing.type for timing in report.profile] == ["Neg", "custom.MySum", "Neg"]


def test_it_can_be_pinned_by_its_type(model):
    device = require("opencl")
    report = run(model, on("cpu", op_devices={"custom.MySum": device}))
    assert (device, ["my_sum_0"]) in [(p.device, p.ops) for p in report.partitions]


def test_a_device_with_no_kernel_gets_the_decomposition(model):
    report = run(model, on(require("onnxruntime"), profile=True))
    assert "Mul" in [timing.type for timing in report.profile]


def test_quantized_tensors_are_converted_around_the_kernel(site):
    b, steps = nnhal.Builder(), nnhal.Quantization([0.5], [0])
    x = b.dequantize(b.input("x", "int8", [3], steps))
    b.output("y", b.quantize(b.apply(ops.find("custom.MySum")(n=0), x, x)[0], "int8", steps))
    compiled = nnhal.compile(b.build(), options=on("cpu"))
    assert compiled(np.array([2, 4, -6], np.int8)).tolist() == [4, 12, 12]


def test_the_kernel_runs_in_an_isolated_worker(model, device):
    report = run(model, on(device, isolation="process", profile=True))
    assert (device, "custom.MySum") in [(timing.device, timing.type) for timing in report.profile]


def test_the_saver_records_it_for_a_replay(model, tmp_path, capsys):
    own = {"saver": {"output_dir": tmp_path / "recording", "forward": "reference"}}
    run(model, on("saver", driver_options=own))
    assert main(["replay", str(tmp_path / "recording"), "--device", "cpu"]) == 0
    source = ["-I", nnhal.get_include(), tmp_path / "recording" / "saver_output.c"]
    subprocess.run(["cc", "-Wall", "-Werror", *source, "-o", tmp_path / "c", "-ldl"], check=True)
    program = [tmp_path / "c", nnhal.driver.OpenDevice("cpu").info.library]
    assert b"identical to the recording" in subprocess.check_output(program)
    moved = subprocess.run([*program, "--kernels", "/elsewhere"], capture_output=True)
    assert (moved.returncode, b"/elsewhere/" in moved.stdout) == (1, True)


def test_a_shipped_partition_is_used(model, device, tmp_path):
    nnhal.compile(model, options=on(device)).save(tmp_path / "model.nnhal")
    shipped = nnhal.compile(tmp_path / "model.nnhal", options=on(device))
    assert [y.tolist() for y in shipped(X[:1])] == [rows[:1] for rows in EXPECTED]
    assert shipped.report.cache == "hit"


def test_a_rebuilt_kernel_is_a_cache_miss(model, project, site, tmp_path, monkeypatch):
    device, own = require("opencl"), shutil.copytree(site, tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(own))
    model.save(tmp_path / "model.nnhal")
    code = f"""if True:
        import nnhal
        for device in ("cpu", "{device}"):
            options = nnhal.Options(devices=[device], cache_dir="cache")
            compiled = nnhal.compile("model.nnhal", options=options)
            print(compiled.report.cache, compiled([[0, 0, 0]])[1][0, 0])"""

    def compile_anew():
        return subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, text=True
        ).split()

    assert compile_anew() == ["miss", "4.0"] * 2
    assert compile_anew() == ["hit", "4.0"] * 2
    source = shutil.copy(project / "kernels/cpu.c", tmp_path / "cpu.c")
    for path in (source, own / "nnhal_op_my_sum/opencl.cl"):
        edit(path, "total + 1", "total + 2")
    build_library(source, own / "nnhal_op_my_sum/libcpu.so")
    assert compile_anew() == ["miss", "5.0"] * 2


def build_library(source, target):
    flags = ["-shared", "-fPIC", f"-I{nnhal.get_include()}"]
    subprocess.run(["cc", *flags, source, "-o", target], check=True)


def with_edited_kernel(project, folder, driver, old, new):
    """A model of the operator, whose kernel for `driver` has a change."""
    name = {"cpu": "cpu.c", "opencl": "opencl.cl"}[driver]
    path = shutil.copy(project / "kernels" / name, folder / name)
    edit(path, old, new)
    if driver == "cpu":
        build_library(path, path := folder / "libcpu.so")
    kernels = (ops.Kernel(driver, path, dtypes=["float32", "int8"]),)
    edited = type("Edited", (ops.find("custom.MySum"),), {"kernels": kernels})
    return model_of(edited(n=1), [("float32", [3])] * 2)


@pytest.mark.parametrize(
    ("driver", "old", "new", "message"),
    [
        ("cpu", ".version = 1", ".version = 2", "none of that name and version 1"),
        ("cpu", "most_inputs = 2", "most_inputs = 1", "takes 2 to 1 inputs, not 2"),
        ("cpu", "output_count = 2", "output_count = 1", "gives 1 outputs, not 2"),
        ("cpu", " | 1 << NNHAL_INT8", "", "declared for int8"),
        ("cpu", "pads:ints", "pads:floats", "attribute 2 must be pads:ints"),
        ("cpu", "method:string", "method:string,more:ints", "more attributes: more:ints"),
        ("cpu", "= NNHAL_CPU_KERNEL_VERSION", "= 7", "version 7 .* version 1. Rebuild"),
        ("cpu", "nnhal_get_cpu_kernels", "other", "does not export"),
        ("opencl", "const int count,", "const int count, int more,", "15 parameters, but gets 14"),
        ("opencl", "const long n_value", "const double n_value", "n, is double, not long"),
        ("opencl", "STORED *w_data", "int *w_data", r"input 2, is int\*, not float\*"),
        ("opencl", "return;", "retrun;", "(?s)does not build.*retrun"),
    ],
)
def test_a_kernel_that_disagrees_with_its_prototype_is_an_error_despite_fallback(
    project, site, tmp_path, driver, old, new, message
):
    options = on(driver if driver == "cpu" else require(driver), fallback=True)
    with pytest.raises(nnhal.InvalidArgumentError, match=r"kernel of custom\.MySum") as raised:
        nnhal.compile(with_edited_kernel(project, tmp_path, driver, old, new), options=options)
    assert raised.match(message)


def test_an_opencl_kernel_may_start_with_a_byte_order_mark(project, site, tmp_path):
    model = with_edited_kernel(project, tmp_path, "opencl", "/* custom", "\ufeff/* custom")
    compiled = nnhal.compile(model, options=on(require("opencl")))
    assert compiled(X[0], X[1])[0].tolist() == [-2, 10, 10.5]


def test_a_kernel_reports_bad_data_and_refuses_shapes(project, site, tmp_path):
    def failing(name, status, member):
        (folder := tmp_path / name).mkdir()
        needs = "nnhal_cpu_needs *needs, " * (member == "check")
        function = f"""#include <nnhal/aids.h>
            static nnhal_status fail(const nnhal_cpu_call *call, {needs}nnhal_error *error) {{
                return nnhal_fail(error, {status}, -1, "not %d", (int)call->inputs[0]->count);
            }}
            static const nnhal_cpu_kernel kernel = {{"""
        source = shutil.copytree(project / "kernels", folder / "kernels") / "cpu.c"
        edit(source, ".run = run,", f".run = run, .{member} = fail,")
        return with_edited_kernel(
            folder, folder, "cpu", function.splitlines()[-1].strip(), function
        )

    compiled = nnhal.compile(failing("data", "NNHAL_INVALID_ARGUMENT", "run"), options=on("cpu"))
    with pytest.raises(nnhal.InvalidArgumentError, match="my_sum_0 on device 'cpu': not 3"):
        compiled(X[0], X[1])
    refusing = failing("shapes", "NNHAL_UNSUPPORTED", "check")
    compiled = nnhal.compile(refusing, options=on("cpu", profile=True))
    assert compiled(X[0], X[1])[0].tolist() == [-2, 10, 10.5]
    assert "Mul" in [timing.type for timing in compiled.report.profile]


def test_a_kernel_that_crashes_takes_down_only_its_worker(project, site, tmp_path):
    model = with_edited_kernel(project, tmp_path, "cpu", "(void)error;", "__builtin_trap();")
    with pytest.raises(nnhal.DriverError):
        nnhal.compile(model, options=on("cpu", isolation="process"))(X[0], X[1])


def test_a_failed_build_shows_the_compilers_message(project, tmp_path, capsys):
    broken = shutil.copytree(project, tmp_path / "broken")
    edit(broken / "kernels/cpu.c", "return NNHAL_OK", "return NNHAL_FINE")
    assert main(["op", "build", str(broken)]) == 2
    assert "NNHAL_FINE" in capsys.readouterr().err and not (broken / "dist").exists()
