"""Drivers, the choice among a file's programs, the caches, tuning and the report."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnhal
from tests.c_api.binding import (
    CPU,
    SAMPLE,
    Model,
    check,
    device_names,
    ffi,
    filled,
    lib,
    refusal,
    text,
)
from tests.c_api.networks import assert_as_python, in_python, layers, mixed, save, save_split
from tests.hal.graphs import assert_close, model_of, normal, on

X, PICTURE = normal(3, 16), normal(1, 12, 12, 8)
OFF, MISS, HIT = lib.NNHAL_CACHE_OFF, lib.NNHAL_CACHE_MISS, lib.NNHAL_CACHE_HIT
LIBRARIES = {"cpu": ffi.dlopen(str(CPU)), "sample": ffi.dlopen(str(SAMPLE))}
TABLES = {name: library.nnhal_get_driver() for name, library in LIBRARIES.items()}
FOR_GOOD = []


@pytest.fixture(autouse=True)
def sound_drivers():
    check(lib.nnhal_load_drivers(bytes(SAMPLE)))
    yield
    for table in TABLES.values():
        check(lib.nnhal_register_driver(table))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.nnhal"


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    path = tmp_path_factory.mktemp("split") / "m.nnhal"
    return path, save_split(path)


def replace(driver, **fields):
    """Registers a changed copy of a driver's table. A function gets the original first."""
    table = ffi.new("nnhal_driver *", TABLES[driver][0])
    for name, value in fields.items():
        original = getattr(table, name)
        if not isinstance(value, int | ffi.CData):
            value = ffi.callback(ffi.typeof(original), lambda *a, f=value, o=original: f(o, *a))
        FOR_GOOD.extend([table, value])
        setattr(table, name, value)
    check(lib.nnhal_register_driver(table))


def failing(status):
    def fail(_, *arguments):
        arguments[-1].code, arguments[-1].message = status, b"the card is on fire"
        return status

    return fail


def recording(seen, read):
    return lambda original, *arguments: seen.append(read(*arguments)) or original(*arguments)


def assert_on_cpu(model):
    assert_close(model.call()(X), in_python(nnhal.compile(mixed(), options=on("cpu")), X))
    assert model.devices == {"cpu"}


def test_devices_are_listed():
    names = device_names()
    assert sorted(names) == sorted(set(names)) and {"cpu", "sample"} <= set(names)
    info = filled("nnhal_device_info", lib.nnhal_get_device, names.index("sample"))
    assert (text(info.driver), text(info.version), info.kind) == (
        "sample",
        "1.0",
        lib.NNHAL_KIND_TOOL,
    )
    assert "simulated" in text(info.description) and info.feature_level == lib.NNHAL_FEATURE_LEVEL


def test_a_folder_gives_its_sound_drivers(tmp_path):
    assert "holds no .so" in refusal("UNAVAILABLE", check, lib.nnhal_load_drivers(bytes(tmp_path)))
    replace("sample", get_devices=failing(lib.NNHAL_UNAVAILABLE))
    assert "sample" not in device_names()
    (tmp_path / "libbroken.so").write_text("not a library")
    (tmp_path / "notes.txt").touch()
    shutil.copy(SAMPLE, tmp_path)
    assert "libbroken.so" in refusal("UNAVAILABLE", check, lib.nnhal_load_drivers(bytes(tmp_path)))
    assert "sample" in device_names()


@pytest.mark.parametrize("found", [True, False])
def test_a_new_process_has_cpu_and_the_drivers_of_its_path(split, found):
    script = f"""
import pathlib
from tests.c_api.binding import *
with Model(pathlib.Path({str(split[0])!r}), driver_options=[("sample", "memory_mb", 9)]) as model:
    print([n for n in device_names() if "opencl" not in n], sorted(model.devices), model.notes)"""
    environment = {**os.environ, "NNHAL_DRIVER_PATH": f"{split[0]}.so:{str(SAMPLE) * found}"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    names = ["cpu", "sample"] if found else ["cpu"]
    assert printed.startswith(f"{names} {names}")
    assert ("there is no driver 'sample'" in printed and "m.nnhal.so" in printed) != found


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"abi_version": 7}, "version 7, which is incompatible with this nnhal's version 1"),
        ({"execute": ffi.NULL}, "lacks"),
        ({"struct_size": 16}, "lacks"),
    ],
)
def test_an_unfit_table_is_refused(fields, message):
    assert message in refusal("FAILED", replace, "sample", **fields)


def test_a_shorter_table_works_and_hides_the_driver_from_later_models_only(split, tmp_path):
    path, compiled = split
    runs = []
    with Model(path) as before:
        size = ffi.offsetof("nnhal_driver", "export_partition")
        replace(
            "sample",
            struct_size=size,
            export_partition=failing(9),
            execute=recording(runs, lambda *_: 1),
        )
        assert_as_python(before.call(), compiled, X)
        assert not runs
    with Model(path, cache_dir=tmp_path) as after:
        assert_as_python(after.call(), compiled, X)
        assert runs and after.notes == ""


@pytest.mark.parametrize("prepared", [False, True])
def test_a_split_between_sample_and_cpu(path, prepared):
    compiled = save_split(path, prepared=prepared)
    with Model(path, fallback=0) as model:
        assert_as_python(model.call(), compiled, X)
        assert model.devices == {"sample", "cpu"} and model.notes == ""
        assert [text(p.device) for p in model.partitions()] == [
            p.device for p in compiled.report.partitions
        ]
        assert model.report.cache == (HIT if prepared else OFF)


def test_the_devices_that_are_asked_for(split):
    path, compiled = split
    for devices in (["cpu"], ["cpu", "sample"], ["npu", "cpu"]):
        with Model(path, devices) as model:
            assert_on_cpu(model)
            assert ("no driver 'npu'" in model.notes) == ("npu" in devices)
    with Model(path, ["sample"]) as model:
        assert_as_python(model.call(), compiled, X)
    assert "Allow fallback" in refusal("UNSUPPORTED", Model, path, ["sample"], fallback=0)
    assert "no driver 'npu'" in refusal("UNAVAILABLE", Model, path, ["npu", "cpu"], fallback=0)


def test_exact_precision_leaves_out_a_device_that_gets_float16(split):
    with Model(split[0], build=False, precision=lib.NNHAL_PRECISION_EXACT, fallback=0) as model:
        assert "not exact" in refusal("UNSUPPORTED", model.build)
        model.set(fallback=1)
        model.build()
        assert_on_cpu(model)


@pytest.mark.parametrize("devices", [(), ("sample", "cpu")])
@pytest.mark.parametrize(
    ("function", "status"),
    [
        ("get_devices", "UNAVAILABLE"),
        ("get_traits", "UNAVAILABLE"),
        ("get_traits", "FAILED"),
        ("create_context", "UNAVAILABLE"),
        ("prepare", "FAILED"),
        ("prepare", "OUT_OF_MEMORY"),
        ("enqueue", "UNAVAILABLE"),
    ],
)
def test_a_failing_device_gives_way_only_with_fallback(split, function, status, devices):
    replace("sample", **{function: failing(getattr(lib, f"NNHAL_{status}"))})
    with Model(split[0], devices) as model:
        assert_on_cpu(model)
        assert "on fire" in model.notes

    def run():
        with Model(split[0], devices, fallback=0) as model:
            model.call()(X)

    message = refusal(status, run)
    assert "on fire" in message and "'sample'" in message


def test_driver_options_take_the_place_of_the_files(path):
    weights = normal(1024, 1024).astype("f2")
    network = model_of(lambda b, x: b.linear(x, weights), x=("float16", [1, 1024]))
    compiled = save(network, path, "sample", driver_options={"sample": {"memory_mb": 8}})
    small = [("sample", "memory_mb", 1)]
    assert "memory of 1 MB is full" in refusal("OUT_OF_MEMORY", Model, path, driver_options=small)
    with Model(path, driver_options=[*small, ("sample", "memory_mb", 4)]) as model:
        assert_as_python(model.call(), compiled, normal(1, 1024).astype("f2"))
        assert model.devices == {"sample"}
    for option, message in [
        (("sample", "mb", 1), "no option 'mb'"),
        (("smaple", "mb", 1), "no driver"),
    ]:
        assert message in refusal("INVALID_ARGUMENT", Model, path, driver_options=[option])


def test_the_driver_gets_the_settings(path):
    save_split(path, driver_options={"sample": {"memory_mb": 8}})
    contexts, priorities = [], []

    def read(_, s, *rest):
        options = {text(o.name): o.ints[0] for o in s.options[0 : s.option_count]}
        return s.precision, s.threads, s.preference, options

    replace(
        "sample",
        create_context=recording(contexts, read),
        enqueue=recording(priorities, lambda _, e, *rest: e.priority),
    )
    with Model(
        path,
        driver_options=[("sample", "latency_us", 1)],
        threads=1,
        priority=lib.NNHAL_PRIORITY_HIGH,
        preference=lib.NNHAL_PREFERENCE_LOW_POWER,
    ) as model:
        model.call()(X)
    options = {"memory_mb": 8, "latency_us": 1}
    assert contexts == [(lib.NNHAL_PRECISION_RELAXED, 1, lib.NNHAL_PREFERENCE_LOW_POWER, options)]
    assert set(priorities) == {lib.NNHAL_PRIORITY_HIGH}
    for threads in (0, 10_000):
        Model(path, threads=threads).close()
    assert 1 <= contexts[1][1] == contexts[2][1] <= len(os.sched_getaffinity(0))


def cached(path, compiled, folder, x=PICTURE, **settings):
    with Model(path, cache_dir=folder, **settings) as model:
        assert_as_python(model.call(), compiled, x)
        return model.report.cache, model.notes


def test_the_cache_hits_only_for_the_same_weights_and_settings(path, tmp_path, split):
    folder = tmp_path / "made" / "cache"
    for seed in (0, 1):
        weights = normal(8, 16)
        weights[3, 3] = seed
        compiled = save(model_of(lambda b, x: b.linear(x, weights), x=[3, 16]), path)  # noqa: B023
        assert [cached(path, compiled, folder, X) for _ in range(2)] == [(MISS, ""), (HIT, "")]
    assert cached(path, compiled, folder, X, precision=lib.NNHAL_PRECISION_RELAXED)[0] == MISS
    assert [cached(*split, folder, X)[0] for _ in range(2)] == [MISS, HIT]
    replace("sample", version=ffi.new("char[]", b"1.1"))
    assert [cached(*split, folder, X)[0] for _ in range(2)] == [MISS, HIT]


@pytest.mark.parametrize(
    "damage", [lambda d: b"", lambda d: d[:-1], lambda d: d[:-1] + bytes([d[-1] ^ 1])]
)
def test_a_damaged_entry_is_replaced(path, tmp_path, damage):
    compiled, folder = save(layers(), path), tmp_path / "cache"
    cached(path, compiled, folder)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached(path, compiled, folder) == (MISS, f"the cache entry {entry} was damaged\n")
    assert cached(path, compiled, folder) == (HIT, "")


def test_a_folder_that_takes_no_entry_fails_no_build(path, tmp_path, monkeypatch):
    compiled = save(layers(), path)
    # Permissions do not bind root, but a file in the folder's place does.
    state, notes = cached(path, compiled, path / "cache")
    assert state == MISS and "cannot write to" in notes
    with Model(path, tuning_cache_dir=path / "cache", tuning_mode=1, tuning_budget=0.01) as model:
        assert model.report.tuning == MISS and "cannot write to" in model.notes
    monkeypatch.setenv("NNHAL_CACHE_BYTES", "100")
    assert "NNHAL_CACHE_BYTES" in cached(path, compiled, tmp_path / "cache")[1]


def test_the_cache_keeps_to_its_limit(path, tmp_path, monkeypatch):
    compiled, folder = save(layers(), path), tmp_path / "cache"
    cached(path, compiled, folder)
    (first,) = folder.iterdir()
    (foreign := folder / "notes.txt").touch()
    monkeypatch.setenv("NNHAL_CACHE_BYTES", str(first.stat().st_size * 3 // 2))
    cached(path, compiled, folder, preference=lib.NNHAL_PREFERENCE_LOW_POWER)
    assert not first.exists() and foreign.exists() and len(list(folder.iterdir())) == 2


def test_many_builds_share_a_folder(path, tmp_path):
    compiled, folder = save(layers(), path), tmp_path / "cache"
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: cached(path, compiled, folder), range(16)))
    assert {notes for _, notes in outcomes} == {""} and len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("prepared", [False, True])
def test_auto_tuning_measures_once_within_its_budget(path, tmp_path, prepared):
    compiled, folder, contexts = save(layers(), path, prepared=prepared), tmp_path / "tuning", []
    read = lambda _, s, *rest: (s.tuning_seconds, ffi.buffer(s.tuning, s.tuning_size)[:])  # noqa: E731
    replace("cpu", create_context=recording(contexts, read))

    def build():
        contexts.clear()
        with Model(
            path, tuning_mode=lib.NNHAL_TUNING_AUTO, tuning_cache_dir=folder, tuning_budget=0.25
        ) as model:
            assert_close(model.call()(PICTURE), in_python(compiled, PICTURE))
            return model.report.tuning

    assert build() == MISS
    measuring, (seconds, choices) = contexts
    assert measuring == (0.25, b"") and seconds == 0 and choices
    assert build() == HIT and contexts == [(0, choices)]
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-3])
    assert [build(), build()] == [MISS, HIT]


def test_heterogeneous_tuning_leaves_out_a_slower_device(split, tmp_path):
    """`sample` waits a thousand times as long as `cpu` needs, whose best of 15 runs counts."""
    path, compiled = split
    settings = {"tuning_mode": lib.NNHAL_TUNING_HETEROGENEOUS, "tuning_cache_dir": tmp_path}
    slow = [("sample", "latency_us", 10_000)]
    for state in (MISS, HIT):
        with Model(path, driver_options=slow, **settings) as model:
            assert_on_cpu(model)
            assert model.report.tuning == state
    with Model(path, tuning_budget=1e-9, **settings) as model:
        assert_as_python(model.call(), compiled, X)
        assert "stopped at its budget" in model.notes


def test_tuning_ends_a_loop_that_its_inputs_would_never_end(path):
    def build(b, x, step):
        start = [b.constant(0), b.linear(x, normal(16, 16))]
        return b.while_loop(
            lambda i, _: b.less(i, 3), lambda i, y: [b.add(i, step), b.sin(y)], start
        )[1]

    network = model_of(build, x=[3, 16], step=("int64", []))
    compiled = save(network, path, "sample", "cpu", precision="relaxed", fallback=True)
    with Model(path, tuning_mode=lib.NNHAL_TUNING_HETEROGENEOUS, tuning_budget=0.1) as model:
        assert_as_python(model.call(), compiled, X, np.array(1))
        assert "stopped at its budget" in model.notes


@pytest.mark.parametrize("status", [lib.NNHAL_OUT_OF_MEMORY, lib.NNHAL_UNAVAILABLE])
def test_a_device_that_fails_during_tuning_is_left_out_this_once(split, tmp_path, status):
    replace("sample", prepare=failing(status))
    with Model(
        split[0], tuning_mode=lib.NNHAL_TUNING_HETEROGENEOUS, tuning_cache_dir=tmp_path
    ) as model:
        assert_on_cpu(model)
        assert "on fire" in model.notes and not list(tmp_path.iterdir())


@pytest.mark.parametrize("profile", [0, 1])
def test_the_report_has_each_operation_and_its_time(path, profile):
    save(layers(), path)
    with Model(path, profile=profile) as model:
        assert model.partitions()[0].milliseconds == 0
        model.call()(PICTURE)
        (partition,) = model.partitions()
        get = lib.nnhal_model_get_operation
        found = [
            filled("nnhal_operation_info", get, model.handle, 0, i)
            for i in range(partition.operation_count)
        ]
        assert [text(o.type) for o in found] == ["Conv", "Tanh", "Linear"]
        assert (text(found[0].name), found[0].fused_count) == ("conv_0", 1)
        total = np.sum([o.milliseconds for o in found])
        assert (
            0 < total <= partition.milliseconds if profile else total == partition.milliseconds == 0
        )
        assert model.report.tuning == OFF
