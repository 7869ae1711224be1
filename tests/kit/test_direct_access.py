"""Memory, fences and the host's buffers, as `OpenDevice` and the table for Python drivers give."""

import gc
import os
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest

import nnhal
from nnhal.driver import (
    Execution,
    Handle,
    NativeDriver,
    OpenDevice,
    Settings,
    Signal,
    graph_of,
    register,
    unregister,
)
from nnhal.program.declarations import ffi
from nnhal.runtime.python_driver import table_of
from tests.hal.graphs import model_of, on
from tests.mutants.base import Sound
from tests.mutants.queued import Queued

MODEL = model_of(lambda b, x: b.add(x, x), x=("float16", [5]))
GRAPH, X = graph_of(MODEL), np.arange(5, dtype=np.float16)


@pytest.fixture
def opened():
    def open_(driver):
        register(driver)
        return OpenDevice("mutant")

    yield open_
    unregister("mutant")


def test_a_chain_of_runs_stays_on_the_device():
    device = OpenDevice("sample")
    partition, memory, fences = device.context().prepare(GRAPH), device.to_device(X), []
    assert partition.traits().in_place == {0: 0}
    for _ in range(4):
        fences = [partition.enqueue([memory], [memory], waits=fences)]
    assert fences[0].wait()
    assert device.to_host(memory, X.shape, X.dtype).tolist() == (16 * X).tolist()


def test_a_dropped_fence_keeps_its_buffers_until_it_fires():
    device = OpenDevice("sample", Settings(options={"latency_us": 60_000_000}))
    memory, signal, gone = device.to_device(X), np.zeros(1, np.int32), threading.Event()
    fence = device.context().prepare(GRAPH).enqueue([memory], [memory], Execution(signal=signal))
    assert not fence.wait(0)
    weakref.finalize(memory, gone.set)
    del memory, fence
    gc.collect()
    assert not gone.is_set()
    signal[0] = Signal.CANCEL
    assert gone.wait(60)


def test_what_would_harm_a_driver_is_refused(opened):
    sample, other = OpenDevice("sample"), opened(Queued())
    partition, ours, theirs = (
        sample.context().prepare(GRAPH),
        sample.allocate(10),
        other.allocate(10),
    )
    foreign = other.copy(theirs, other.allocate(10))
    for cause, call in {
        "memory of 'mutant'": lambda: partition.execute([theirs], [ours]),
        "fence of 'mutant'": lambda: partition.enqueue([ours], [ours], waits=[foreign]),
        "has 9 bytes": lambda: partition.execute([sample.allocate(9)], [ours]),
        "host_buffers": lambda: sample.copy(X, ours),
        "cannot have 0": lambda: sample.allocate(0),
        "descriptor": lambda: sample.import_memory(Handle("file", -1, 0, 16)),
        "must hold the bytes": lambda: sample.import_memory(replace(ours.export(), size=11)),
    }.items():
        with pytest.raises(nnhal.InvalidArgumentError, match=cause):
            call()
    with pytest.raises(nnhal.UnsupportedError, match="'cpu' has no function allocate"):
        OpenDevice("cpu").allocate(1)


def test_samples_memory_runs_out_and_comes_back(monkeypatch):
    gc.collect()
    monkeypatch.setenv("NNHAL_SAMPLE_MEMORY_MB", "64")
    held = OpenDevice("sample").allocate(40 << 20)
    with pytest.raises(nnhal.DriverError, match="full"):
        OpenDevice("sample").allocate(40 << 20)
    del held
    assert OpenDevice("sample").allocate(40 << 20).size


def test_samples_queue_works_in_the_child_of_a_fork():
    device = OpenDevice("sample")
    device.to_device(X)
    if not (child := os.fork()):
        os._exit(int(device.to_host(device.to_device(X), X.shape, X.dtype).sum()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 10


class Demanding(Sound):
    alignment = 1024

    def traits(self, device, settings):
        return replace(super().traits(device, settings), alignment=self.alignment, padding=300)

    def execute(self, partition, inputs, outputs, execution):
        for array in (*inputs, *outputs):
            assert array.ctypes.data % 1024 == 0
            assert array.base.ctypes.data + array.base.nbytes >= array.ctypes.data + 10 + 300
        super().execute(partition, inputs, outputs, execution)


def test_alignment_and_padding_are_honoured_directly_and_in_a_worker(opened):
    partition, y = opened(Demanding()).context().prepare(GRAPH), np.zeros_like(X)
    partition.execute([X], [y])
    found = [y, *partition.run([X]), *partition.run([X])]
    for isolation in ("none", "process"):
        with nnhal.compile(MODEL, options=on("mutant", isolation=isolation)) as compiled:
            found += [compiled(X), compiled(X)]
    assert [x.tolist() for x in found] == [(2 * X).tolist()] * 7


@pytest.mark.slow
def test_an_isolated_driver_with_memory_keeps_a_state_through_the_host():
    b = nnhal.Builder()
    total = b.state("total", np.zeros(5, np.float16))
    b.update(total, updated := b.add(total, b.input("x", "float16", [5])))
    b.output("y", b.add(updated, updated))
    with nnhal.compile(b.build(), options=on("sample", isolation="process")) as compiled:
        assert [compiled(X).tolist() for _ in range(3)] == [(n * X).tolist() for n in (2, 4, 6)]


def test_a_fence_that_has_told_its_failure_is_released(opened):
    def fail():
        fence = partition.enqueue([memory], [memory], Execution(deadline_ns=1))
        with pytest.raises(nnhal.DeadlineExceededError):
            fence.wait()
        return weakref.ref(fence)

    device = opened(Queued())
    partition, memory = device.context().prepare(GRAPH), device.to_device(X)
    dropped = fail()
    gc.collect()
    assert dropped() is None


@pytest.mark.parametrize("alignment", [3, 8192, -4])
def test_an_impossible_alignment_is_the_drivers_fault(opened, alignment):
    (driver := Demanding()).alignment = alignment
    with pytest.raises(nnhal.DriverError, match=f"alignment of {alignment}"):
        opened(driver).traits()


def test_a_subclass_that_changes_execute_is_not_bypassed():
    class Counting(NativeDriver):
        def execute(self, *arguments):
            super().execute(*arguments)

    library = OpenDevice("sample").info.library
    assert NativeDriver(library).offers("enqueue")
    assert not any(map(Counting(library).offers, ("enqueue", "allocate", "describe_partition")))


def test_a_python_drivers_table_has_only_what_it_offers(opened):
    def entries(driver):
        table = ffi.cast("nnhal_driver *", table_of(opened(driver))[0])
        names = [name for name, _ in ffi.typeof("nnhal_driver").fields]
        later = names[names.index("describe_partition") : names.index("export_memory") + 1]
        return [bool(getattr(table, name)) for name in later]

    assert entries(Sound()) == [False] * 11
    assert entries(Queued()) == [True] * 11


def test_the_table_maps_and_shares_a_python_drivers_memory(opened):
    device = opened(Queued())
    address, number, _kept = table_of(device)
    assert table_of(OpenDevice("mutant"))[:2] == (address, number)
    table, error = ffi.cast("nnhal_driver *", address), ffi.new("nnhal_error *")
    memories, data = ffi.new("nnhal_memory *[2]"), ffi.new("void *[2]")
    handle = ffi.new("nnhal_handle *", {"kind": 1})
    assert table.allocate(number, 5, memories, error) == 0
    assert table.export_memory(memories[0], handle, error) == 0
    assert table.import_memory(number, handle, memories + 1, error) == 0
    for i in (0, 1):
        assert table.map_memory(memories[i], data + i, error) == 0
    ffi.memmove(data[0], b"hello", 5)
    assert data[0] != data[1] and ffi.buffer(data[1], 5)[:] == b"hello"
    for memory in memories:
        assert table.unmap_memory(memory, error) == 0
        table.release_memory(memory)
