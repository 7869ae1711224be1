"""Opening files, their ports, and runs that block."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nnhal
from fuzz.seeds.models import models
from tests.c_api.binding import (
    DTYPES,
    Call,
    Model,
    Refused,
    check,
    ffi,
    filled,
    lib,
    made,
    refusal,
    text,
)
from tests.c_api.networks import assert_as_python, counter, in_python, layers, save
from tests.hal import test_program
from tests.hal.graphs import model_of, normal

X = normal(1, 12, 12, 8)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.nnhal"


def from_memory(data, size, ownership):
    return made("nnhal_model *", lib.nnhal_model_open_memory, data, size, ownership)


def aligned(data):
    room = np.zeros(len(data) + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: len(data)]
    copy[:] = np.frombuffer(data, np.uint8)
    return copy


def sizes(port):
    fields = port.shape, port.min_shape, port.max_shape, port.sample_shape
    return [list(field[0 : port.rank]) for field in fields]


def test_versions():
    assert lib.nnhal_api_level() == lib.NNHAL_API_LEVEL
    assert text(lib.nnhal_version()) == nnhal.__version__


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("way", ["file", "copy", "borrow"])
def test_a_model_gives_what_python_gives(path, way, prepared):
    compiled = save(layers(), path, prepared=prepared)
    data = aligned(path.read_bytes())
    ownership = lib.NNHAL_BORROW if way == "borrow" else lib.NNHAL_COPY
    source = path if way == "file" else from_memory(ffi.from_buffer(data), len(data), ownership)
    with Model(source, build=False) as model:
        path.unlink()
        if way == "copy":
            data[:] = 0
        model.build()
        assert_as_python(model.call(), compiled, X)
        assert model.devices == {"cpu"}
        assert model.report.cache == (lib.NNHAL_CACHE_HIT if prepared else lib.NNHAL_CACHE_OFF)


KINDS = {
    "symbolic": [[normal(2, 5, 6, 2)], [normal(8, 9, 6, 2)], [normal(1, 6, 6, 2)]],
    "state": [[normal(2, 3, seed=seed)] for seed in range(3)],
    "control flow": [[normal(n, 3), np.array(n % 2 == 0)] for n in (2, 3, 0, 7)],
    "sizes from values": [[np.arange(6, dtype="f") - shift] for shift in (2, 5)],
    "host operators": [[normal(n, 4)] for n in (3, 9)],
    "quantized": [[np.array([[1, -7, 50, 99]], "i1")]],
}


@pytest.mark.parametrize(
    ("network", "runs"), list(zip(models(), KINDS.values(), strict=True)), ids=KINDS
)
def test_each_kind_of_program(path, network, runs):
    compiled = save(network, path)
    with Model(path) as model:
        call = model.call()
        for arrays in runs:
            assert_as_python(call, compiled, *arrays)
        assert model.devices == {"cpu"}


def test_a_file_with_the_first_version_of_the_program_still_runs():
    with Model(test_program.FIXTURES / "compiled_program_1.nnhal") as model:
        test_program.check(model.call())


def test_ports_before_the_build(path):
    picture, *_, finding, quantized = models()
    save(picture, path)
    with Model(path, build=False) as model:
        assert model.counts() == [1, 2]
        x = filled("nnhal_port", lib.nnhal_model_get_input, model.handle, 0)
        assert (text(x.name), text(x.type), x.dtype) == (
            "x",
            "float32[n, h, 6, 2]",
            DTYPES["float32"],
        )
        shape, least, most, sample = sizes(x)
        assert (shape, least, sample) == ([-1, -1, 6, 2], [1, 3, 6, 2], [2, 5, 6, 2])
        assert most[0] == 8 and most[1] > 10**6 and not x.quantization
        assert made("uint32_t", lib.nnhal_model_find_output, model.handle, b"sizes") == 1
        assert made("uint32_t", lib.nnhal_model_find_input, model.handle, b"x") == 0
        message = refusal(
            "INVALID_ARGUMENT",
            made,
            "uint32_t",
            lib.nnhal_model_find_output,
            model.handle,
            b"\x1b\xff\xc3\xa9",
        )
        assert message == "unknown output '??é': the model has 'y', 'sizes'"
    save(finding, path)
    with Model(path, build=False) as model:
        rows = filled("nnhal_port", lib.nnhal_model_get_output, model.handle, 1)
        assert sizes(rows) == [[-1, 4]] * 4
    save(quantized, path)
    with Model(path, build=False) as model:
        y = filled("nnhal_port", lib.nnhal_model_get_output, model.handle, 0)
        grid = y.quantization
        assert (y.dtype, grid.axis, grid.count, grid.zero_points[0]) == (DTYPES["int8"], -1, 1, 3)
        assert grid.scales[0] == np.float32(0.1)


def test_a_long_message_is_cut_between_characters(path):
    save(counter(), path)
    with Model(path) as model:
        for name in ("語" * 900, "a" + "語" * 900, "aa" + "語" * 900):
            find = lib.nnhal_model_find_input
            assert "語語" in refusal(
                "INVALID_ARGUMENT", made, "uint32_t", find, model.handle, name.encode()
            )


def test_the_callers_buffers(path):
    compiled = save(
        model_of(lambda b, x: [b.sin(x), x, b.non_zero(x, count=b.new_symbol())], x=["n"]), path
    )
    x, buffers = normal(5), [np.full(8, 7, "f"), np.full(8, 7, "f"), np.full(8, 7, "i8")]
    with Model(path) as model:
        call = model.call()
        for index, buffer in enumerate(buffers):
            call.set_output(index, buffer)
        assert_as_python(call, compiled, x)
        for index, buffer in enumerate(buffers):
            assert call.output(index).ctypes.data == buffer.ctypes.data
            assert list(buffer[5:]) == [7] * 3
        assert "36 bytes, and its buffer holds 32" in refusal("INVALID_ARGUMENT", call, normal(9))
        assert "has failed" in refusal("INVALID_ARGUMENT", call.output, 0)
        assert "overlaps input 'x'" in refusal("INVALID_ARGUMENT", call, buffers[0][6:])
        call.set_output(1, buffers[0][4:])
        assert "overlaps output" in refusal("INVALID_ARGUMENT", call, x[:2])
        odd = buffers[0].view("u1")[1:]
        assert "aligned" in refusal("INVALID_ARGUMENT", call.set_output, 0, odd)
        for index in range(3):
            check(lib.nnhal_call_set_output(call.handle, index, ffi.NULL, 0))
        assert_as_python(call, compiled, x := normal(9))
        assert call.output(1).ctypes.data != x.ctypes.data


@pytest.mark.parametrize("background", [False, True])
def test_a_result_may_be_the_next_input(path, background):
    save(model_of(lambda b, x: b.add(b.slice_axis(x, 0, step=-1), 1.0), x=[64]), path)
    expected = np.arange(64, dtype="f")
    with Model(path) as model:
        call = model.call()
        call(expected)
        for _ in range(4):
            expected = expected[::-1] + 1
            call.set_inputs(call.output(0))
            check(
                lib.nnhal_call_start(call.handle, ffi.NULL, ffi.NULL)
                if background
                else lib.nnhal_call_run(call.handle)
            )
            check(lib.nnhal_call_wait(call.handle, -1))
        assert list(call.output(0)) == list(expected[::-1] + 1)
        assert lib.nnhal_call_run(call.handle) == lib.NNHAL_INVALID_ARGUMENT
        assert b"a result serves for one run" in ffi.string(lib.nnhal_last_message())


def test_each_instance_has_a_state_that_only_success_changes(path):
    save(counter(), path)
    x = np.arange(4, dtype="f")
    with Model(path) as model:
        instance = model.instance()
        first, second, other = model.call(instance), model.call(instance), model.call()
        assert [list(call(x)[0] / 3)[3] for call in (first, second, other)] == [1, 2, 1]
        assert "x is too large" in refusal("INVALID_ARGUMENT", first, x + 100)
        first.set_inputs(x)
        check(lib.nnhal_call_prepare(first.handle))
        assert list(first(x)[0]) == list(3 * x)
        assert list(second.output(0)) == list(2 * x)
        check(lib.nnhal_instance_reset(instance))
        assert list(first(x)[0]) == list(x)
        assert list(other(x)[0]) == list(2 * x)


def test_threads_share_a_model_at_more_shapes_than_it_keeps(path):
    compiled = save(model_of(lambda b, x: b.tanh(b.linear(x, normal(9, 7))), x=["n", 7]), path)

    def work(call, first):
        for rows in range(first, 120, 3):
            assert_as_python(call, compiled, normal(rows, 7))

    with (
        Model(path, preference=lib.NNHAL_PREFERENCE_THROUGHPUT) as model,
        ThreadPoolExecutor(8) as pool,
    ):
        assert len(list(pool.map(work, [model.call() for _ in range(8)], range(1, 9)))) == 8


def test_a_wrong_input_is_named_and_the_next_run_works(path):
    n = nnhal.Symbol("n", 2, 8)
    compiled = save(model_of(lambda b, x, y: b.add(x, y), x=[n, 3], y=[n, 1]), path)
    x, y = normal(4, 3), normal(4, 1)
    with Model(path) as model:
        call = model.call()
        assert "missing input 'y'" in refusal("INVALID_ARGUMENT", call, x)
        for arrays, message in [
            ((x.astype("f8"), y), "input 'x': expected float32[n, 3], got float64[4, 3]"),
            ((x[0], y), "got float32[3]"),
            ((normal(4, 2), y), "got float32[4, 2]"),
            ((x, normal(5, 1)), "input 'y': expected float32[n, 1] with n=4, got the shape [5, 1]"),
            ((normal(9, 3), normal(9, 1)), "n must be at most 8, but is 9"),
            ((np.zeros(49, "u1")[1:].view("f").reshape(4, 3), y), "aligned"),
            ((x, y, y), "no input with that index"),
        ]:
            assert_as_python(call, compiled, x, y)
            assert message in refusal("INVALID_ARGUMENT", call, *arrays)
        for shape, rank, size, message in [
            ([4, 3], 2, 47, "needs 48 bytes"),
            ([2**62, 3], 2, 48, "limit"),
            ([-1, 3], 2, 48, "got float32[-1, 3]"),
            (ffi.NULL, 0, 48, "with no shape"),
        ]:
            status = lib.nnhal_call_set_input(
                call.handle, 0, DTYPES["float32"], shape, rank, ffi.from_buffer(x), size
            )
            assert message in refusal("INVALID_ARGUMENT", check, status)
        assert_as_python(call, compiled, x, y)
        refusal("INVALID_ARGUMENT", call, x, normal(5, 1))
        assert "has failed" in refusal("INVALID_ARGUMENT", call.output, 0)


def test_each_run_reads_the_input_again_and_a_fixed_shape_may_be_left_out(path):
    save(counter(), path)
    x = np.ones(4, "f")
    with Model(path) as model:
        call = model.call()
        check(
            lib.nnhal_call_set_input(
                call.handle, 0, DTYPES["float32"], ffi.NULL, 0, ffi.from_buffer(x), 16
            )
        )
        call()
        x[:] = range(4)
        assert list(call()[0]) == [1, 2, 3, 4]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_call_keeps_its_instance_and_its_model(path, order):
    compiled = save(layers(), path)
    model = made("nnhal_model *", lib.nnhal_model_open, bytes(path))
    check(lib.nnhal_model_build(model))
    instance = made("nnhal_instance *", lib.nnhal_instance_create, model)
    call = Call(made("nnhal_call *", lib.nnhal_call_create, instance), 1)
    for index in order:
        [lib.nnhal_model_release, lib.nnhal_instance_release][index]([model, instance][index])
        assert_as_python(call, compiled, X)
    lib.nnhal_call_release(call.handle)


def test_calls_out_of_order(path):
    save(counter(), path)
    with Model(path, build=False) as model:
        for action in (model.instance, model.partitions):
            assert "build" in refusal("INVALID_ARGUMENT", action).replace("built", "build")
        for name, value in [
            ("precision", 7),
            ("priority", 2),
            ("preference", -1),
            ("tuning_mode", 3),
            ("tuning_budget", 0),
            ("tuning_budget", np.nan),
            ("tuning_budget", np.inf),
        ]:
            assert name in refusal("INVALID_ARGUMENT", model.set, **{name: value})
        model.build()
        assert "built" in refusal("INVALID_ARGUMENT", model.build)
        assert "built" in refusal("INVALID_ARGUMENT", model.set, threads=1)
        call = model.call()
        assert "not been run" in refusal("INVALID_ARGUMENT", call.output, 0)
        assert "not been run" in refusal(
            "INVALID_ARGUMENT", check, lib.nnhal_call_wait(call.handle, -1)
        )
        for seconds in (-1, np.nan):
            refusal("INVALID_ARGUMENT", check, lib.nnhal_call_set_deadline(call.handle, seconds))
        check(lib.nnhal_call_cancel(call.handle))
        assert list(call(np.arange(4, dtype="f"))[0]) == [0, 1, 2, 3]


HEADER = Path(nnhal.get_include(), "nnhal/nnhal.h").read_text()
FUNCTIONS = re.findall(r"NNHAL_API nnhal_status (\w+)\(", HEADER)
MAY_BE_NULL = {
    ("nnhal_device_array_create", 1),
    ("nnhal_call_set_device_output", 2),
    ("nnhal_call_start", 1),
    ("nnhal_call_start", 2),
}


def test_a_null_pointer_or_a_wild_index_is_refused_by_each_function(path):
    save(counter(), path)
    with Model(path, build=False) as unbuilt, Model(path) as built:
        instance = built.instance()
        (call := built.call(instance))(np.ones(4, "f"))
        room = ffi.new("uint32_t[1024]", [2048])
        array = made("nnhal_device_array *", lib.nnhal_device_array_create, b"cpu", room, 16)
        built.callback(lib.nnhal_device_array_release, array)
        for name in FUNCTIONS:
            function = getattr(lib, name)
            model = unbuilt if re.search("_(set|add)_", name) else built
            handles = {"model": model.handle, "instance": instance, "call": call.handle}
            handles["device_array"] = array
            known = {ffi.typeof(f"nnhal_{kind} *"): handle for kind, handle in handles.items()}
            known[ffi.typeof("char *")] = b"x"
            kinds = ffi.typeof(function).args
            pointers = [i for i, kind in enumerate(kinds) if kind.kind != "primitive"]
            usual = [
                known.get(kind) or ffi.cast(kind, room)
                if i in pointers
                else int(kind.cname == "uint64_t")
                for i, kind in enumerate(kinds)
            ]
            if name == "nnhal_call_set_input":
                usual[2:] = DTYPES["float32"], [4], 1, room, 16
            if name == "nnhal_call_set_device_input":
                usual[2:5] = DTYPES["float32"], [4], 1
            cases = [(i, ffi.NULL) for i in pointers if (name, i) not in MAY_BE_NULL]
            if re.search("get_|_(in|out)put|(read|write)_state", name):
                cases += [
                    (i, 2**32 - 1)
                    for i, kind in enumerate(kinds)
                    if kind.cname == "uint32_t" and i < 3
                ]
            for index, wrong in cases:
                room[0] = 2048
                status = function(*usual[:index], wrong, *usual[index + 1 :])
                assert status == lib.NNHAL_INVALID_ARGUMENT, (name, index)
                assert re.search("NULL|index", text(lib.nnhal_last_message())), (name, index)
    assert len(FUNCTIONS) > 35
    for release in (lib.nnhal_model_release, lib.nnhal_instance_release, lib.nnhal_call_release):
        release(ffi.NULL)


def test_the_library_writes_no_further_than_struct_size(path):
    save(counter(), path)
    size = ffi.sizeof("nnhal_port")
    with Model(path) as model:
        for stated in (0, 4, 8, 16, size, size + 32):
            room = np.full(size + 64, 0xAA, "u1")
            room.view("u4")[0] = stated
            port = ffi.cast("nnhal_port *", room.ctypes.data)
            status = lib.nnhal_model_get_input(model.handle, 0, port)
            assert status == (lib.NNHAL_INVALID_ARGUMENT if stated < 8 else lib.NNHAL_OK)
            assert set(room[max(min(stated, size), 4) :]) == {0xAA} and port.struct_size == stated
            assert stated < 8 or port.dtype == DTYPES["float32"]


def test_a_cut_or_damaged_file_is_refused_or_gives_the_right_result(path):
    compiled = save(layers(), path, prepared=True)
    data, (expected,) = path.read_bytes(), in_python(compiled, X)
    places = [*range(64), *range(64, len(data), 97), *range(len(data) - 200, len(data))]
    for size in places:
        assert "cannot load" in refusal("INVALID_GRAPH", from_memory, data, size, lib.NNHAL_COPY)
    refused = 0
    for place in places:
        damaged = bytearray(data)
        damaged[place] ^= 1 << place % 8
        try:
            with Model(from_memory(bytes(damaged), len(data), lib.NNHAL_COPY)) as model:
                assert model.call()(X)[0].tobytes() == expected.tobytes()
        except Refused as error:
            assert error.status == lib.NNHAL_INVALID_GRAPH, (place, error)
            refused += 1
    assert 200 < refused < len(places)


def test_what_is_no_compiled_file_gets_the_way_out(path):
    assert "No such file" in refusal("INVALID_GRAPH", Model, path)
    assert "cannot read" in refusal("INVALID_GRAPH", Model, path.parent)
    path.write_bytes(b"\x08\x07onnx" * 100)
    assert "nnhal convert" in refusal("INVALID_GRAPH", Model, path)
    layers().save(path)
    for old in (path, test_program.FIXTURES / "compiled_without_program.nnhal"):
        assert "compiled.save" in refusal("UNSUPPORTED", Model, old)
    odd = ffi.from_buffer(aligned(b"x" * 99)[1:])
    assert "aligned to 64" in refusal("INVALID_ARGUMENT", from_memory, odd, 98, lib.NNHAL_BORROW)
    place = ffi.new("nnhal_model **", ffi.cast("void *", 1))
    assert lib.nnhal_model_open(bytes(path), place) and place[0] == ffi.NULL


def test_a_file_that_needs_python_names_the_operators(path):
    with pytest.warns(UserWarning, match="cannot run it"):
        save(layers(), path, "reference")
    message = refusal("UNSUPPORTED", Model, path, build=False)
    assert re.search(
        r"needs Python, for the driver of device 'reference':\n  conv_\d.*: Conv", message
    )
    with warnings.catch_warnings(action="ignore"):
        save(layers(), path, "reference", "cpu", fallback=True)
    with Model(path) as model:
        assert_as_python(
            model.call(), nnhal.compile(layers(), options=nnhal.Options(devices=["cpu"])), X
        )
        assert model.devices == {"cpu"} and "needs Python" in model.notes
    assert "needs Python" in refusal("UNSUPPORTED", Model, path, fallback=0)
