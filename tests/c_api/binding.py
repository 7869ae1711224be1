"""nnhal.h through cffi, with a few classes that raise for a status and release their handles."""

import re
import subprocess
from contextlib import ExitStack
from importlib.resources import files

import cffi
import numpy as np

import nnhal
from tests.c_api.toolchain import LIBRARIES

CPU = files("nnhal_cpu") / "libnnhal_cpu.so"
SAMPLE = files("nnhal_sample") / "libnnhal_sample.so"


def _declarations():
    header = f"{nnhal.get_include()}/nnhal/nnhal.h"
    text = subprocess.check_output(["cc", "-E", "-D__attribute__(x)=", header], text=True)
    parts = re.findall(r'^# \d+ "([^"]*)".*\n((?:(?!# \d).*\n)*)', text, re.M)
    return "".join(part for path, part in parts if path.startswith(nnhal.get_include()))


ffi = cffi.FFI()
ffi.cdef(_declarations())
lib = ffi.dlopen(str(LIBRARIES / "libnnhal.so"))

_TYPES = ["bool", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]
DTYPES = {n: getattr(lib, f"NNHAL_{n.upper()}") for n in (*_TYPES, "float16", "float32", "float64")}


class Refused(Exception):
    def __init__(self, status):
        super().__init__(text(lib.nnhal_last_message()))
        self.status = status


def text(pointer):
    return ffi.string(pointer).decode()


def check(status):
    if status:
        raise Refused(status)


def refusal(status, action, *arguments, **keywords):
    """The message of an action that must fail with NNHAL_`status`."""
    try:
        action(*arguments, **keywords)
    except Refused as error:
        assert error.status == getattr(lib, f"NNHAL_{status}"), error
        return str(error)
    raise AssertionError(f"it succeeded, and should have given {status}")


def filled(kind, function, *arguments):
    struct = ffi.new(f"{kind} *", {"struct_size": ffi.sizeof(kind)})
    check(function(*arguments, struct))
    return struct


def made(kind, function, *arguments):
    place = ffi.new(f"{kind} *")
    check(function(*arguments, place))
    return place[0]


def device_names():
    indices = range(made("uint32_t", lib.nnhal_device_count))
    return [text(filled("nnhal_device_info", lib.nnhal_get_device, i).name) for i in indices]


class Model(ExitStack):
    """A keyword stands for a setter. Leaving it releases all that was made from it too."""

    def __init__(self, source, devices=(), driver_options=(), build=True, **settings):
        super().__init__()
        is_handle = isinstance(source, ffi.CData)
        self.handle = (
            source if is_handle else made("nnhal_model *", lib.nnhal_model_open, bytes(source))
        )
        with ExitStack() as failing:
            failing.callback(lib.nnhal_model_release, self.handle)
            for device in devices:
                check(lib.nnhal_model_add_device(self.handle, device.encode()))
            for option in driver_options:
                self.set_driver_option(*option)
            self.set(**settings)
            if build:
                self.build()
            self.push(failing.pop_all())

    def set(self, **settings):
        for name, value in settings.items():
            setter = getattr(lib, f"nnhal_model_set_{name}")
            check(setter(self.handle, bytes(value) if name.endswith("_dir") else value))

    def set_driver_option(self, driver, name, number):
        key, ints = ffi.new("char[]", name.encode()), ffi.new("int64_t[]", [number])
        fields = [ffi.sizeof("nnhal_attribute"), lib.NNHAL_ATTRIBUTE_INTS, key, 1, ints]
        option = ffi.new("nnhal_attribute *", fields)
        check(lib.nnhal_model_set_driver_option(self.handle, driver.encode(), option))

    def build(self):
        check(lib.nnhal_model_build(self.handle))

    def counts(self):
        counts = ffi.new("uint32_t[2]")
        check(lib.nnhal_model_port_counts(self.handle, counts, counts + 1))
        return list(counts)

    @property
    def report(self):
        return filled("nnhal_report", lib.nnhal_model_get_report, self.handle)

    @property
    def notes(self):
        report = self.report
        return text(report.notes)

    def partitions(self):
        return [
            filled("nnhal_partition_info", lib.nnhal_model_get_partition, self.handle, index)
            for index in range(self.report.partition_count)
        ]

    @property
    def devices(self):
        return {text(partition.device) for partition in self.partitions()}

    def instance(self):
        instance = made("nnhal_instance *", lib.nnhal_instance_create, self.handle)
        self.callback(lib.nnhal_instance_release, instance)
        return instance

    def call(self, instance=None):
        handle = made("nnhal_call *", lib.nnhal_call_create, instance or self.instance())
        self.callback(lib.nnhal_call_release, handle)
        return Call(handle, self.counts()[1])


class Call:
    def __init__(self, handle, output_count):
        self.handle, self._output_count, self._kept = handle, output_count, {}

    def set_inputs(self, *arrays):
        for index, array in enumerate(arrays):
            self._kept["input", index] = array
            shape, data = ffi.new("int64_t[]", array.shape), ffi.cast("void *", array.ctypes.data)
            described = DTYPES[array.dtype.name], shape, array.ndim, data, array.nbytes
            check(lib.nnhal_call_set_input(self.handle, index, *described))

    def set_output(self, index, array):
        self._kept["output", index] = array
        data = ffi.cast("void *", array.ctypes.data)
        check(lib.nnhal_call_set_output(self.handle, index, data, array.nbytes))

    def output(self, index):
        """In the library's memory, not a copy."""
        array = filled("nnhal_array", lib.nnhal_call_get_output, self.handle, index)
        (dtype,) = (name for name, number in DTYPES.items() if number == array.dtype)
        shape = list(array.shape[0 : array.rank])
        return np.frombuffer(ffi.buffer(array.data, array.size), dtype).reshape(shape)

    def outputs(self):
        return [self.output(index).copy() for index in range(self._output_count)]

    def __call__(self, *arrays):
        self.set_inputs(*arrays)
        check(lib.nnhal_call_run(self.handle))
        return self.outputs()
