"""Device arrays, and reading, writing and copying state."""

import numpy as np
import pytest

from tests.c_api.binding import SAMPLE, Model, check, ffi, filled, lib, made, refusal, text
from tests.c_api.networks import save
from tests.device_memory.models import X, accumulator, apply, assert_near, layer


def pointer(array):
    return ffi.cast("void *", array.ctypes.data)


def read(function, *arguments):
    found = np.empty_like(X)
    check(function(*arguments, pointer(found), found.nbytes))
    return found


@pytest.fixture(params=["sample", "cpu"])
def device(request):
    check(lib.nnhal_load_drivers(bytes(SAMPLE)))
    return request.param


def opened(model, path, device):
    save(model, path, device)
    model = Model(path, fallback=False)
    assert model.devices == {device}
    return model


def new_array(device, size=X.nbytes):
    create = lib.nnhal_device_array_create
    return made("nnhal_device_array *", create, device.encode(), ffi.NULL, size)


def set_input(call, array):
    check(lib.nnhal_call_set_device_input(call.handle, 0, lib.NNHAL_FLOAT16, ffi.NULL, 0, array))


def test_one_model_feeds_another_on_their_device(tmp_path, device):
    with (
        opened(layer(0), tmp_path / "0.nnhal", device) as first,
        opened(layer(1), tmp_path / "1.nnhal", device) as second,
    ):
        between, producer, consumer = new_array(device, 2 * X.nbytes), first.call(), second.call()
        check(lib.nnhal_call_set_device_output(producer.handle, 0, between))
        set_input(consumer, between)
        producer.set_inputs(X)
        check(lib.nnhal_call_run(producer.handle))
        result = filled("nnhal_array", lib.nnhal_call_get_output, producer.handle, 0)
        assert (result.data, result.size) == (ffi.NULL, X.nbytes)
        assert_near(read(lib.nnhal_device_array_read, between), apply(X, 0))
        lib.nnhal_device_array_release(between)
        assert_near(consumer()[0], apply(X, 0, 1))
        copied = X.nbytes * (device == "sample")
        assert (first.report.transfers, second.report.transfers) == (copied, copied)


def test_a_mapped_or_short_array_is_refused(tmp_path, device):
    with opened(layer(0), tmp_path / "m.nnhal", device) as model:
        call, array, short = model.call(), new_array(device), new_array(device, 8)
        assert "needs 256 bytes" in refusal("INVALID_ARGUMENT", set_input, call, short)
        set_input(call, array)
        ffi.memmove(made("void *", lib.nnhal_device_array_map, array), X, X.nbytes)
        assert "is mapped" in refusal("INVALID_ARGUMENT", call)
        check(lib.nnhal_device_array_unmap(array))
        assert "not mapped" in refusal(
            "INVALID_ARGUMENT", check, lib.nnhal_device_array_unmap(array)
        )
        assert_near(call()[0], apply(X, 0))
        check(lib.nnhal_call_set_device_output(call.handle, 0, short))
        assert "its buffer holds 8" in refusal("INVALID_ARGUMENT", call)
        assert "fewer bytes" in refusal(
            "INVALID_ARGUMENT", read, lib.nnhal_device_array_read, short
        )
        for each in (array, short):
            lib.nnhal_device_array_release(each)


def test_state_can_be_read_written_and_copied(tmp_path, device):
    with opened(accumulator(), tmp_path / "m.nnhal", device) as model:
        assert made("uint32_t", lib.nnhal_model_state_count, model.handle) == 1
        index = made("uint32_t", lib.nnhal_model_find_state, model.handle, b"total")
        port = filled("nnhal_port", lib.nnhal_model_get_state, model.handle, index)
        assert (text(port.name), text(port.type)) == ("total", "float16[4, 32]")
        call = model.call(instance := model.instance())
        call(X)
        copy = made("nnhal_instance *", lib.nnhal_instance_copy, instance)
        model.callback(lib.nnhal_instance_release, copy)
        write, other = lib.nnhal_instance_write_state, -3 * X
        check(write(instance, index, pointer(other), other.nbytes))
        assert "256 bytes, not 2" in refusal(
            "INVALID_ARGUMENT", check, write(copy, 0, pointer(X), 2)
        )
        assert_near(call(X)[0], apply(-2 * X, 0))
        assert_near(model.call(copy)(X)[0], apply(2 * X, 0))
        assert_near(read(lib.nnhal_instance_read_state, instance, index), -2 * X)
