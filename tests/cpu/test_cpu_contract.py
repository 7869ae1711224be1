import itertools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.driver import Execution, FlatGraph, OpenDevice, Settings, native

PF_EXITING = 4


def network(bench, size=24):
    x = bench.normal(1, size, size, 16)

    def build(b, x):
        def weights(*shape):
            return b.constant(bench.normal(*shape) / 8)

        pads = {"before": [1, 1], "after": [1, 1]}
        x = b.clamp(b.conv(x, weights(80, 3, 3, 16), weights(80), **pads), low=0)
        x = b.max_pool(b.conv(x, weights(80, 3, 3, 1), groups=80, **pads), window=[2, 2])
        tied = weights(80, 80)
        x = b.linear(b.gelu(b.linear(x, tied)), tied)
        x = b.transpose(b.reshape(x, shape=[1, -1, 4, 20]), perm=[0, 2, 1, 3])
        x = b.attention(x, x, b.pad(x, before=[0, 0, 0, 1], after=[0] * 4), scale=1e-3)
        x = b.slice(x, starts=[0, 3, 1, 0], steps=[1, -2, 2, 1], shape=[1, 2, 9, 21])
        x = b.gather(b.concat(x, x, axis=1), b.constant(np.int32([3, 0])), axis=1)
        return b.reduce_sum(b.softmax(x, axis=2), axes=[1])

    return bench.graph(build, x), x


def test_results_do_not_depend_on_threads_or_overlap(bench):
    graph, x = network(bench)
    [alone] = bench.run(graph, [x], threads=1)
    np.testing.assert_allclose(alone, bench.expected(graph, [x])[0], rtol=1e-4)
    partitions = [bench.prepare(graph, threads) for threads in (2, 3, 7)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: partitions[i % 3].run([x])[0], range(48)))
    assert np.ptp(alone) > 0
    assert all(np.array_equal(result, alone) for result in results)


def live_threads():
    """A joined thread may still be listed for a while, but has the kernel's flag for exiting."""
    count = 0
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            flags = int((task / "stat").read_text().rpartition(")")[2].split()[6])
            count += not flags & PF_EXITING
    return count


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_and_ends_workers_of_its_own(bench):
    graph, x = network(bench)
    inherited = bench.prepare(graph, 4)
    [expected] = inherited.run([x])
    if (child := os.fork()) == 0:
        try:
            partition = bench.prepare(graph, 3)
            right = np.array_equal(partition.run([x])[0], expected)
            working = live_threads()
            del partition
            os._exit(0 if (right, working, live_threads()) == (True, 3, 1) else 1)
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert np.array_equal(inherited.run([x])[0], expected)


def test_a_deadline_or_a_signal_stops_a_run(bench):
    graph, x = network(bench)
    partition = bench.prepare(graph)
    with pytest.raises(nnhal.DeadlineExceededError):
        partition.run([x], Execution(deadline_ns=time.monotonic_ns()))
    with pytest.raises(nnhal.Error, match="cancelled"):
        partition.run([x], Execution(signal=np.int32([1])))


def test_fused_operators_and_views_take_no_time_of_their_own(bench):
    graph, x = network(bench)
    timings = np.zeros(len(graph.nodes), np.uint64)
    bench.prepare(graph).run([x], Execution(timings_ns=timings))
    free = {node.op.name for node, time in zip(graph.nodes, timings, strict=True) if not time}
    assert free == {"Clamp", "Gelu", "Reshape", "Transpose", "Slice"}


def test_an_import_uses_the_exported_weights_in_later_partitions_too(bench):
    graph, x = network(bench)
    original = bench.prepare(graph)
    [expected], data = original.run([x]), original.export()
    for node in graph.nodes:
        if node.op.name == "Linear":
            node.inputs[1].data = np.zeros_like(node.inputs[1].data)
    assert not np.array_equal(bench.run(graph, [x])[0], expected)
    context = OpenDevice("cpu").context()
    imported = context.import_partition(graph, data)
    assert np.array_equal(imported.run([x])[0], expected)
    assert np.array_equal(context.prepare(graph).run([x])[0], expected)
    assert imported.export() == data


def test_unfit_exports_are_turned_down(bench, monkeypatch):
    graph, x = network(bench)
    data = bench.prepare(graph).export()
    context = OpenDevice("cpu").context()
    flipped = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in range(0, 136, 5)]
    for damaged in [b"", data[:20], data[:-64], data + bytes(64), *flipped]:
        assert context.import_partition(graph, damaged) is None
    assert context.import_partition(network(bench, size=28)[0], data) is None
    assert np.array_equal(context.prepare(graph).run([x])[0], bench.run(graph, [x])[0])
    if "scalar" not in OpenDevice("cpu").traits().fingerprint:
        monkeypatch.setenv("NNHAL_CPU_ISA", "scalar")
        assert OpenDevice("cpu").context().import_partition(graph, data) is None


def test_tuning_choices_carry_over_without_timing(bench):
    graph, x = network(bench)

    def tuned(**fields):
        device = OpenDevice("cpu", Settings(threads=2, **fields))
        context = device.context()
        return context.prepare(graph).run([x])[0], device.driver.export_tuning(context.handle)

    result, choices = tuned(tuning_seconds=30)
    np.testing.assert_allclose(result, bench.expected(graph, [x])[0], rtol=1e-4)
    again, kept = tuned(tuning=choices)
    assert choices
    assert kept == choices
    assert np.array_equal(again, result)
    assert tuned()[1] == tuned(tuning=choices[1:] + b"x")[1] == b""


def test_an_export_brings_its_tuning_choices_along(bench):
    repacked = 0
    for size, channels in itertools.product((5, 6, 8, 10, 12, 14), (16, 32, 64)):
        x, weights = bench.normal(1, size, size, channels), bench.normal(64, 3, 3, channels)
        graph = bench.graph(lambda b, x, weights=weights: b.conv(x, b.constant(weights)), x)
        tuned = OpenDevice("cpu", Settings(threads=2, tuning_seconds=5)).context().prepare(graph)
        data = tuned.export()
        repacked += len(data) != len(bench.prepare(graph).export())
        imported = OpenDevice("cpu", Settings(threads=2)).context().import_partition(graph, data)
        assert np.array_equal(imported.run([x])[0], tuned.run([x])[0])
        assert imported.export() == data
    if not repacked:
        pytest.skip("tuning kept every usual form of the weights")


def test_an_unknown_instruction_set_is_an_error(monkeypatch):
    monkeypatch.setenv("NNHAL_CPU_ISA", "avx9")
    with pytest.raises(nnhal.InvalidArgumentError, match=r"avx9.*avx512, avx2 or scalar"):
        OpenDevice("cpu").traits()


def test_a_refusal_gives_its_reason(bench):
    graph = bench.graph(lambda b, x: b.neg(b.cast(b.exp(x), dtype=np.dtype("f"))), np.float16([1]))
    assert OpenDevice("cpu").support(graph) == ["no kernel for float16", None, None]


def numbers_in(graph):
    """Each array of numbers in a flat graph, with its length and the values worth trying."""
    sizes = [-(2**63), -1, 0, 1, 2, 5, 2**31, 2**47, 2**63 - 1]
    indices = [*range(graph.tensor_count + 1), 2**32 - 1]
    yield graph.outputs, graph.output_count, indices
    for tensor in graph.tensors[0 : graph.tensor_count]:
        yield tensor.shape, tensor.rank, sizes
    for operation in graph.operations[0 : graph.operation_count]:
        yield operation.inputs, operation.input_count, indices
        yield operation.outputs, operation.output_count, indices
        for attribute in operation.attributes[0 : operation.attribute_count]:
            if attribute.ints:
                yield attribute.ints, attribute.count, sizes


@pytest.fixture(scope="module")
def small_network(bench):
    return network(bench, size=8)


@settings(max_examples=400)
@given(st.data())
def test_a_damaged_graph_is_refused_or_runs(bench, small_network, data):
    graph, x = small_network
    flat = FlatGraph(graph)
    if data.draw(st.booleans()):
        array, count, values = data.draw(st.sampled_from(list(numbers_in(flat.pointer))))
        array[data.draw(st.integers(0, count - 1))] = data.draw(st.sampled_from(values))
    else:
        operation = flat.pointer.operations[data.draw(st.integers(0, len(graph.nodes) - 1))]
        operation.number = data.draw(st.integers(-1, 140))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "FlatGraph", lambda *_: flat)
        try:
            [result] = bench.prepare(graph).run([x])
        except (nnhal.InvalidModelError, nnhal.UnsupportedError, nnhal.InvalidArgumentError):
            return
    assert np.isfinite(result).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads an ELF symbol table")
def test_the_library_exports_one_symbol():
    command = ["nm", "--dynamic", "--defined-only", OpenDevice("cpu").driver.library]
    symbols = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert [line.split()[-1] for line in symbols.splitlines()] == ["nnhal_get_driver"]
