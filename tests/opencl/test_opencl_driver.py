import ctypes.util
import gc
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal import ops
from nnhal.driver import Execution, Handle, OpenDevice, Settings, graph_of, unregister
from nnhal.errors import DeviceMemoryError
from tests.c_api.toolchain import nnhal_run
from tests.opencl.imitation import NATIVE, driver_on
from tests.vendor_drivers.subjects import (
    agrees,
    assert_close,
    encoder,
    in_new_process,
    model_of,
    normal,
    on,
    residual_network,
)


def test_the_declarations_are_those_of_the_khronos_headers():
    if not Path("/usr/include/CL/cl_icd.h").exists():
        pytest.skip("needs opencl-c-headers")
    ours = (NATIVE / "device/opencl.h").read_text().partition("#define DECLARE_CONSTANT")[0]
    source = f"""
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
{ours}
#define CONSTANT(name, value) _Static_assert(name == value, "a constant");
#define FUNCTION(name, place, result, parameters) result cl##name parameters; \\
    _Static_assert(offsetof(cl_icd_dispatch, cl##name) == place * sizeof(void *), #name);
"""
    source += "OPENCL_CONSTANTS(CONSTANT) OPENCL_FUNCTIONS(FUNCTION)"

    def agrees_with_headers(text):
        command = ["cc", "-fsyntax-only", "-xc", "-"]
        return subprocess.run(command, input=text, text=True, capture_output=True)

    assert (done := agrees_with_headers(source)).returncode == 0, done.stderr
    for right, wrong in (("0x1004", "0x1003"), (" 59,", " 60,")):
        assert agrees_with_headers(source.replace(right, wrong)).returncode
    assert agrees_with_headers(source.replace("(cl_command_queue))", "(cl_mem))")).returncode


def test_a_runtime_works_with_no_loader(first, tmp_path):
    if not (library := ctypes.util.find_library("pocl")):
        pytest.skip("needs PoCL")
    x, device = normal(3), driver_on(library, tmp_path, "direct")
    try:
        agrees(device, model_of(lambda b, x: b.neg(x), x=x), {"x": x})
    finally:
        unregister("direct")


@pytest.mark.parametrize(
    ("library", "reason"), [("absent.so", "cannot load NNHAL_OPENCL"), ("libm.so.6", "lacks cl")]
)
def test_a_library_that_is_no_runtime_is_named(tmp_path, library, reason):
    with pytest.raises(nnhal.DeviceUnavailableError, match=reason):
        driver_on(library, tmp_path, "unusable")


def test_nnhal_run_has_the_driver_and_starts_it_only_when_asked(first, tmp_path):
    model, inputs = residual_network()
    np.save(tmp_path / "image.npy", inputs["image"])

    def run(device):
        on(device, model).save(tmp_path / "model.nnhal", prepared=False)
        flags = [f"--input=image={tmp_path}/image.npy", f"--output={tmp_path}", "--json"]
        command = [nnhal_run(), tmp_path / "model.nnhal", *flags]
        env = {"LD_DEBUG": "files", "HOME": str(Path.home()), "PATH": "/usr/bin:/bin"}
        done = subprocess.run(command, capture_output=True, text=True, env=env, check=True)
        assert_close(np.load(tmp_path / "0.npy"), on("reference", model)(**inputs))
        partitions = json.loads(done.stdout)["report"]["partitions"]
        return {partition["device"] for partition in partitions}, "libOpenCL" in done.stderr

    assert [run(first), run("cpu")] == [({first}, True), ({"cpu"}, False)]


def test_what_a_device_cannot_hold_or_compute_is_refused(gpu):
    inputs = {"large": normal(1 << 21), "wide": np.ones(3)}
    graph = graph_of(model_of(lambda b, large, wide: (b.neg(large), b.neg(wide)), **inputs))
    too_large, too_wide = OpenDevice(gpu.device).support(graph)
    assert "8388608 bytes" in too_large
    assert too_wide == "the device has no float64"


def test_a_kernel_that_takes_many_registers_gets_smaller_work_groups(gpu):
    """No other test builds these programs, whose limits the driver keeps."""
    x = np.arange(-450, 450, dtype=np.int16).reshape(30, 30)
    gpu["kernel_items"], gpu["largest_group"] = 100, 0
    try:
        found = on(gpu.device, model_of(lambda b, x: b.neg(b.mat_mul(x, x)), x=x))(x)
    finally:
        gpu["kernel_items"] = 256
    np.testing.assert_array_equal(found, -(x @ x))
    assert gpu["largest_group"] == 64


EPILOGUES = {
    "a sum, then a clamp": lambda b, y, x: b.clamp(b.add(y, x), low=0),
    "GELU, then a sum": lambda b, y, x: b.add(x, b.gelu(y)),
    "a gate": lambda b, y, x: b.mul(b.silu(y), x),
    "through a reshape": lambda b, y, x: b.hard_swish(b.reshape(y, shape=(400,))),
}


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_what_follows_a_product_is_fused_into_it(gpu, epilogue):
    def build(b, x):
        return EPILOGUES[epilogue](b, b.linear(x, b.constant(normal(20, 20))), x)

    model, x = model_of(build, x=normal(20, 20)), normal(20, 20, seed=1)
    gpu["launches"] = 0
    (found,) = OpenDevice(gpu.device).context().prepare(graph_of(model)).run([x])
    assert_close(found, on("reference", model)(x))
    assert gpu["launches"] == 1


def test_a_result_with_a_second_reader_is_not_fused_away(first):
    def build(b, x):
        y = b.linear(x, b.constant(normal(20, 20)))
        return b.add(b.clamp(y, low=0), y), b.add(b.clamp(b.linear(y, x), low=0), x)

    x = normal(20, 20, seed=1)
    agrees(first, model_of(build, x=x), {"x": x})


@settings(max_examples=20)
@given(sizes=st.tuples(*[st.integers(2, 150)] * 3))
def test_the_tiles_of_a_gpu_multiply_any_shape(gpu, sizes):
    rows, depth, columns = sizes
    x, y = normal(rows, depth), normal(depth, columns, seed=1)
    compiled = on(gpu.device, model_of(lambda b, x, y: b.mat_mul(x, y), x=x, y=y))
    assert_close(compiled(x, y), x.astype(float) @ y, 1e-5)


@pytest.mark.parametrize("subject", [residual_network, encoder])
def test_networks_run_with_the_work_groups_of_a_gpu(gpu, subject):
    agrees(gpu.device, *subject())


def test_weights_are_kept_in_16_bits_where_products_are(gpu):
    x, weights = normal(3, 40), normal(70, 40, seed=1)
    model = model_of(lambda b, x: b.linear(x, b.constant(weights)), x=x)
    found = on(gpu.device, model, precision="relaxed")(x)
    assert_close(found, x @ weights.astype(np.float16).astype(float).T, 1e-6)


@pytest.mark.parametrize("option", [{"max_local_bytes": 100}, {"half_math": "no"}])
def test_an_option_out_of_range_is_rejected(first, option):
    with pytest.raises(nnhal.InvalidArgumentError, match=f"{next(iter(option))} must be"):
        on(first, encoder()[0], driver_options={"opencl": option})


def test_limits_from_the_options_are_kept(first):
    limits = {"opencl": {"max_work_group_size": 1, "max_local_bytes": 4096}}
    x = normal(9, 30)
    model = model_of(lambda b, x: b.softmax(b.linear(x, x), axis=0), x=x)
    agrees(first, model, {"x": x}, driver_options=limits)


@settings(max_examples=20)
@given(length=st.integers(1, 300), largest=st.booleans())
def test_sorting_is_stable_for_any_length(first, length, largest):
    x = np.round(normal(2, length, 3) * 3)
    model = model_of(lambda b, x: tuple(b.top_k(x, axis=1, k=length, largest=largest)), x=x)
    _, indices = on(first, model)(x)
    np.testing.assert_array_equal(indices, np.argsort(-x if largest else x, 1, kind="stable"))


def test_packed_weights_go_to_the_device_once_for_all_their_uses(gpu):
    rng = np.random.default_rng(0)
    codes, scales = rng.integers(0, 16, (500, 128)), normal(500, 4).astype(np.float16)
    weights = (codes - 8) * scales.astype(float).repeat(32, 1)
    b = nnhal.Builder()
    matrix = [b.constant(x) for x in (ops.pack_codes(codes, 4), scales, np.array(8, np.uint8))]
    for count in (1, 9):
        x = b.block_gather(*matrix, b.input(f"tokens{count}", "int64", [count]), bits=4)
        b.output(f"logits{count}", b.block_linear(x, *matrix, bits=4))
    gc.collect()
    graph, context = graph_of(b.build()), OpenDevice(gpu.device).context()
    before, tokens = gpu["held_bytes"], [rng.integers(0, 500, count) for count in (1, 9)]
    partitions = [context.prepare(graph) for _ in range(2)]
    assert 0 < gpu["held_bytes"] - before - codes.size // 2 - scales.nbytes < 500
    for found, rows in zip(partitions[1].run(tokens), tokens, strict=True):
        assert_close(found, weights[rows] @ weights.T, 1e-6)


def test_the_shapes_of_a_context_share_the_memory_of_one_run(gpu):
    def prepared(size):
        graph = graph_of(model_of(lambda b, x: b.neg(b.mul(x, x)), x=normal(size)))
        return context.prepare(graph), normal(size)

    gc.collect()
    context = OpenDevice(gpu.device).context()
    before = gpu["held_bytes"]
    partitions = [prepared(size) for size in (*range(1000, 1020), 100_000)]
    tables = gpu["held_bytes"] - before
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda pair: (*pair[0].run([pair[1]]), pair[1]), partitions * 3)
        for found, x in results:
            np.testing.assert_array_equal(found, -(x * x))
    assert gpu["held_bytes"] - before - tables == 3 * 400_000
    assert [p.traits().memory_bytes // 100_000 for p, _ in partitions[-2:]] == [0, 12]
    del partitions[-1]
    gc.collect()
    partition, x = partitions[0]
    np.testing.assert_array_equal(partition.run([x])[0], -(x * x))
    assert gpu["held_bytes"] - before <= tables + 3 * 4000


def test_a_cache_is_written_in_place_unless_it_is_read_afterwards(gpu):
    def build(b, cache, rows, length, again=False):
        written = b.cache_write(cache, rows, length, axis=1)
        return (written, b.neg(cache)) if again else written

    device = OpenDevice(gpu.device)
    cache, rows = normal(2, 6, 4).astype(np.float16), normal(2, 2, 4, seed=1)
    inputs = {"cache": cache, "rows": rows, "length": np.array([1, 4])}
    read_again = model_of(lambda *given: build(*given, again=True), **inputs)
    assert device.context().prepare(graph_of(read_again)).traits().in_place == {}
    partition = device.context().prepare(graph_of(model_of(build, **inputs)))
    assert partition.traits().in_place == {0: 0}
    memory, gpu["launches"] = device.to_device(cache), 0
    partition.execute([memory, rows, inputs["length"]], [memory])
    assert gpu["launches"] == 2
    with pytest.raises(nnhal.InvalidArgumentError, match=r"2 rows after 5 .* capacity of 6"):
        partition.execute([memory, -rows, np.array([0, 5])], [memory])
    cache[0, 1:3], cache[1, 4:] = rows
    np.testing.assert_array_equal(device.to_host(memory, cache.shape, cache.dtype), cache)


def test_a_part_of_a_native_buffer_is_shared_and_a_foreign_one_refused(first, gpu):
    device, data = OpenDevice(first), normal(4096)
    whole = device.to_device(data)
    value = whole.export("native").value
    part = device.import_memory(Handle("native", value, 4096, 8192))
    inner = device.import_memory(Handle("native", part.export("native").value, 4096, 64))
    device.copy(-data[:16], inner).wait()
    data[2048:2064] = -data[:16]
    np.testing.assert_array_equal(device.to_host(whole, data.shape, data.dtype), data)
    foreign = OpenDevice(gpu.device).allocate(64)
    for handle in (foreign.export("native"), Handle("native", value, 4096, data.nbytes)):
        with pytest.raises(nnhal.InvalidArgumentError, match="handle"):
            device.import_memory(handle)


@pytest.mark.parametrize(("code", "message"), [(-4, "ALLOCATION_FAILURE"), (-5, "OUT_OF_RES")])
def test_only_a_failure_to_allocate_is_a_memory_error(gpu, code, message):
    x, context = normal(5), OpenDevice(gpu.device).context()
    partition = context.prepare(graph_of(model_of(lambda b, x: b.neg(x), x=x)))
    gpu["launch_error"] = code
    try:
        with pytest.raises(nnhal.DriverError, match=message) as raised:
            partition.run([x])
    finally:
        gpu["launch_error"] = 0
    assert isinstance(raised.value, DeviceMemoryError) == (code == -4)
    np.testing.assert_array_equal(partition.run([x])[0], -x)


def test_tuned_choices_are_exported_and_followed(gpu):
    x = normal(200, 200)
    graph = graph_of(model_of(lambda b, x: b.neg(x), x=x))

    def choices(**settings):
        context = OpenDevice(gpu.device, Settings(**settings)).context()
        partition, gpu["largest_group"] = context.prepare(graph), 0
        np.testing.assert_array_equal(partition.run([x])[0], -x)
        return context.export_tuning(), gpu["largest_group"]

    assert choices() == choices(tuning=b"\xff damaged\n") == (b"", 128)
    problem, _ = choices(tuning_seconds=600)[0].split(b"\t")
    chosen = problem + b"\t16/1\n"
    assert choices(tuning_seconds=600, tuning=chosen) == (chosen, 16)


@given(st.lists(st.sampled_from([b"\t", b"\n", b"\0", b"a", b"\xff", b"b" * 130])).map(b"".join))
def test_any_bytes_are_choices_that_survive_an_export(first, data):
    def exported(tuning):
        return OpenDevice(first, Settings(tuning=tuning)).context().export_tuning()

    assert exported(exported(data)) == exported(data)


def test_an_import_builds_nothing_from_source(gpu, tmp_path):
    x = np.float32([1, 2, -3])
    graph = graph_of(model_of(lambda b, x: b.neg(x), x=x))
    data = OpenDevice(gpu.device).context().prepare(graph).export()
    device, builds = driver_on(gpu.library, tmp_path, "fresh"), gpu["builds"]
    try:
        partition = OpenDevice(device).context().import_partition(graph, data)
        np.testing.assert_array_equal(partition.run([x])[0], -x)
    finally:
        unregister("fresh")
    assert gpu["builds"] == builds > 0


def test_preparing_stops_at_its_deadline(first):
    with pytest.raises(nnhal.DeadlineExceededError):
        OpenDevice(first).context().prepare(graph_of(encoder()[0]), time.monotonic_ns())


def test_each_kernel_is_timed_and_a_run_can_be_stopped(first):
    x = normal(200, 200)
    graph = graph_of(model_of(lambda b, x: b.neg(b.linear(x, x)), x=x))
    partition, timings = OpenDevice(first).context().prepare(graph), np.zeros(2, np.uint64)
    for execution in (Execution(deadline_ns=1), Execution(signal=np.ones(1, np.int32))):
        with pytest.raises(nnhal.DeadlineExceededError):
            partition.run([x], execution)
    assert_close(partition.run([x], Execution(timings_ns=timings))[0], -x @ x.T)
    assert timings.all()


@pytest.mark.slow
def test_a_fork_after_another_library_started_opencl_does_not_hang(first):
    if "Portable Computing Language" not in OpenDevice(first).info.description:
        pytest.skip("other runtimes fail in other ways")
    code = """
import ctypes, os, sys, nnhal, nnhal.driver
loader, platform, device = ctypes.CDLL("libOpenCL.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
loader.clGetPlatformIDs(1, ctypes.byref(platform), None)
loader.clGetDeviceIDs(platform, ctypes.c_uint64(2), 1, ctypes.byref(device), None)
if os.fork() == 0:
    try:
        nnhal.driver.OpenDevice("opencl").context()
    except nnhal.DeviceUnavailableError as error:
        print(error)
    sys.exit()
assert os.wait()[1] == 0
"""
    assert "'spawn'" in in_new_process(code)
