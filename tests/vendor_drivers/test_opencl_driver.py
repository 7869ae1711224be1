import gc
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.driver import Execution, OpenDevice, Settings, graph_of
from nnhal_opencl.capabilities import Capabilities
from nnhal_opencl.library import opencl
from nnhal_opencl.sources import Program
from nnhal_opencl.translation import refusals, translate
from tests.vendor_drivers.subjects import (
    agrees,
    assert_close,
    encoder,
    in_new_process,
    model_of,
    normal,
    on,
    require,
    residual_network,
)

SMALL_GPU = Capabilities(
    is_cpu=False,
    work_group_size=96,
    local_bytes=16384,
    buffer_bytes=1 << 20,
    doubles=False,
    half_math=False,
)


@pytest.fixture
def first():
    return require("opencl")


@pytest.fixture
def as_gpu(monkeypatch):
    """Gives the device the tiles and work-groups of a GPU."""
    real = Capabilities.of
    monkeypatch.setattr(Capabilities, "of", lambda *given: replace(real(*given), is_cpu=False))


def test_a_plan_stays_within_a_small_device():
    for subject in (residual_network, encoder):
        steps = translate(SMALL_GPU, graph_of(subject()[0])).steps
        assert {launch.items for step in steps for launch in step.variants.values()} == {16, 64}


def test_what_a_device_cannot_hold_or_compute_is_refused():
    inputs = {"large": normal(1 << 19), "wide": np.ones(3)}
    graph = graph_of(model_of(lambda b, large, wide: (b.neg(large), b.neg(wide)), **inputs))
    too_large, too_wide = refusals(SMALL_GPU, graph)
    assert "2097152 bytes" in too_large
    assert too_wide == "the device has no float64"


def test_additions_and_clamps_are_fused_into_convolutions():
    steps = translate(SMALL_GPU, graph_of(residual_network()[0])).steps
    assert [step.problem for step in steps if "arithmetic" in step.problem] == []


def test_a_result_with_a_second_reader_is_not_fused_away(first):
    def build(b, x):
        y = b.linear(x, b.constant(normal(20, 20)))
        return b.add(b.clamp(y, low=0), y), b.add(b.clamp(b.linear(y, x), low=0), x)

    x = normal(20, 20, seed=1)
    agrees(first, model_of(build, x=x), {"x": x})


@settings(max_examples=20)
@given(sizes=st.tuples(*[st.integers(2, 150)] * 3))
def test_the_tiles_of_a_gpu_multiply_any_shape(first, as_gpu, sizes):
    rows, depth, columns = sizes
    x, y = normal(rows, depth), normal(depth, columns, seed=1)
    compiled = on(first, model_of(lambda b, x, y: b.mat_mul(x, y), x=x, y=y))
    assert_close(compiled(x, y), x.astype(float) @ y, 1e-5)


@pytest.mark.parametrize("subject", [residual_network, encoder])
def test_networks_run_with_the_work_groups_of_a_gpu(first, as_gpu, subject):
    agrees(first, *subject())


def test_weights_are_kept_in_16_bits_where_products_are(first, monkeypatch):
    """The products themselves stay in float32 here, since the device may lack cl_khr_fp16."""
    real, source = Capabilities.of, Program.source.fget
    monkeypatch.setattr(Capabilities, "of", lambda *given: replace(real(*given), half_math=True))
    monkeypatch.setattr(Program, "source", property(lambda p: f"#undef HALF_MATH\n{source(p)}"))
    x, weights = normal(3, 40), normal(70, 40, seed=1)
    compiled = on(first, model_of(lambda b, x: b.linear(x, b.constant(weights)), x=x))
    assert_close(compiled(x), x @ weights.astype(np.float16).astype(float).T, 1e-6)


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


def test_weights_go_to_the_device_once_for_all_partitions(first):
    graph, context = graph_of(encoder()[0]), OpenDevice(first).context()
    context.prepare(graph)
    before = dict(context.handle.weights)
    context.prepare(graph)
    assert before
    assert context.handle.weights == before


def test_the_partitions_of_a_context_share_the_memory_of_one_run(first):
    def prepared(size):
        graph = graph_of(model_of(lambda b, x: b.neg(b.mul(x, x)), x=normal(size)))
        return context.prepare(graph), normal(size)

    def held():
        return sum(buffer.size for buffer in context.handle.scratch.buffers.values())

    context = OpenDevice(first).context()
    partitions = [prepared(size) for size in (*range(1000, 1020), 100_000)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda pair: (*pair[0].run([pair[1]]), pair[1]), partitions * 3)
        for found, x in results:
            np.testing.assert_array_equal(found, -(x * x))
    assert held() == 3 * 400_000 + 16
    del partitions[-1]
    gc.collect()
    partition, x = partitions[0]
    np.testing.assert_array_equal(partition.run([x])[0], -(x * x))
    assert held() == 3 * 4000 + 16


def test_only_a_failure_to_allocate_is_a_memory_error(first, monkeypatch):
    x = normal(5)
    partition = OpenDevice(first).context().prepare(graph_of(model_of(lambda b, x: b.neg(x), x=x)))
    for status, error in (
        ("MEM_OBJECT_ALLOCATION_FAILURE", MemoryError),
        ("OUT_OF_RESOURCES", RuntimeError),
    ):
        failure = RuntimeError(f"clEnqueueNDRangeKernel failed: {status}")
        with monkeypatch.context() as patch, pytest.raises(nnhal.DriverError) as raised:
            patch.setattr(opencl(), "enqueue_nd_range_kernel", Mock(side_effect=failure))
            partition.run([x])
        assert type(raised.value.__cause__) is error
        np.testing.assert_array_equal(partition.run([x])[0], -x)


def test_float16_weights_stay_in_16_bits_on_the_device(first):
    x, weights = normal(3, 40).astype(np.float16), normal(70, 40, seed=1).astype(np.float16)
    context = OpenDevice(first).context()
    graph = graph_of(model_of(lambda b, x: b.linear(x, b.constant(weights)), x=x))
    for _ in range(2):
        assert_close(context.prepare(graph).run([x])[0], x.astype(float) @ weights.T, 5e-4)
    assert [buffer.size for buffer in context.handle.weights.values()] == [weights.nbytes]


def test_tuned_choices_are_exported_and_followed(first):
    x = normal(90, 100)
    graph = graph_of(model_of(lambda b, x: b.linear(x, x), x=x))

    def choices(**settings):
        device = OpenDevice(first, Settings(**settings))
        context = device.context()
        partition = context.prepare(graph)
        assert_close(partition.run([x])[0], x.astype(float) @ x.T)
        return json.loads(device.driver.export_tuning(context.handle)), partition.export()

    assert choices()[0] == choices(tuning=b"\xff damaged")[0] == {}
    ((problem, _),) = choices(tuning_seconds=600)[0].items()
    capabilities = OpenDevice(first).context().handle.capabilities
    *_, (name, launch) = translate(capabilities, graph).steps[-1].variants.items()
    kept, exported = choices(tuning_seconds=600, tuning=json.dumps({problem: name}).encode())
    assert kept == {problem: name}
    assert json.dumps(launch.program.macros).encode() in exported


def test_an_import_builds_nothing_from_source(first, tmp_path):
    model = model_of(lambda b, x: b.neg(x), x=normal(3))
    model.save(tmp_path / "model.nnhal")
    (tmp_path / "data").write_bytes(OpenDevice(first).context().prepare(graph_of(model)).export())
    code = """
import pathlib, sys, numpy as np, nnhal, nnhal.driver, nnhal_opencl.sources
del nnhal_opencl.sources.Program.source
folder = pathlib.Path(sys.argv[1])
graph = nnhal.driver.graph_of(nnhal.load(folder / "model.nnhal"))
context = nnhal.driver.OpenDevice("opencl").context()
partition = context.import_partition(graph, (folder / "data").read_bytes())
print(partition.run([np.float32([1, 2, -3])])[0].tolist())
"""
    assert in_new_process(code, tmp_path) == "[-1.0, -2.0, 3.0]"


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
    if "Portable Computing Language" not in opencl().get_platforms()[0].name:
        pytest.skip("other runtimes fail in other ways")
    code = """
import os, sys, pyopencl, nnhal, nnhal.driver
pyopencl.get_platforms()[0].get_devices()
if os.fork() == 0:
    try:
        nnhal.driver.OpenDevice("opencl").context()
    except nnhal.DeviceUnavailableError as error:
        print(error)
    sys.exit()
assert os.wait()[1] == 0
"""
    assert "'spawn'" in in_new_process(code)
