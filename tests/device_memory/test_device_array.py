import gc
import mmap
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nnhal
from nnhal.driver import Handle
from tests.device_memory.models import SHAPE, X, apply, assert_near, compiled_on, layer

TYPES = st.sampled_from(["bool", "int8", ">i4", "uint64", "float16", "float64"])


@given(
    arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, min_side=0)),
    st.sampled_from(["sample", "cpu"]),
)
def test_any_array_comes_back_as_it_went(array, device):
    there = pickle.loads(pickle.dumps(nnhal.to_device(array.T, device)))
    assert (there.device, there.shape, there.nbytes) == (device, array.T.shape, array.nbytes)
    assert there.dtype == array.dtype.newbyteorder("=")
    np.testing.assert_array_equal(there.numpy(), array.T, strict=False)


def test_it_is_a_copy_and_frees_its_memory(accelerator):
    npu, source = accelerator(), X.copy()
    first, second = nnhal.to_device(source, "npu"), nnhal.to_device(source, "npu")
    source[...] = 0
    np.testing.assert_array_equal(nnhal.to_device(first, "sample"), X)
    assert npu.allocated == 2 * X.nbytes
    first.close()
    del second
    gc.collect()
    assert npu.allocated == 0
    with pytest.raises(nnhal.InvalidArgumentError, match=r"input 'x': .* has been closed"):
        compiled_on(layer(0), "npu")(first)


def test_it_shares_the_bytes_of_a_file_descriptor():
    descriptor = os.memfd_create("frame")
    os.ftruncate(descriptor, X.nbytes)
    pixels = np.frombuffer(mmap.mmap(descriptor, X.nbytes), X.dtype).reshape(SHAPE)
    handle = Handle("file", descriptor, 0, X.nbytes)
    frame = nnhal.DeviceArray.from_handle(handle, "sample", SHAPE, "float16")
    with pytest.raises(nnhal.InvalidArgumentError, match="too small for float32"):
        nnhal.DeviceArray.from_handle(handle, "sample", SHAPE, "float32")
    with pytest.raises(nnhal.UnsupportedError, match="device 'cpu': it cannot import"):
        nnhal.DeviceArray.from_handle(handle, "cpu", SHAPE, "float16")
    os.close(descriptor)
    pixels[...] = X
    compiled = compiled_on(layer(0), "sample")
    assert_near(compiled(frame), apply(X, 0))
    assert compiled.report.transfers == 0


@pytest.mark.parametrize(
    ("inputs", "outputs", "problem"),
    [
        (X.astype("f"), None, r"input 'x': expected float16\[4, 32\], got float32"),
        (X[:2], None, r"input 'x': expected float16\[4, 32\], got the shape \[2, 32\]"),
        (X, X[:2], r"output 'y0': expected float16\[4, 32\], got float16\[2, 32\]"),
        (X, X.astype("f"), "output 'y0': expected float16.* got float32"),
    ],
)
def test_one_that_does_not_fit_is_refused(inputs, outputs, problem):
    buffers = {} if outputs is None else {"y0": nnhal.to_device(outputs, "sample")}
    with pytest.raises(nnhal.InvalidArgumentError, match=problem):
        compiled_on(layer(0), "sample").run(
            {"x": nnhal.to_device(inputs, "sample")}, outputs=buffers
        )


def test_one_array_cannot_be_an_input_and_an_output():
    compiled, x = compiled_on(layer(0), "sample"), nnhal.to_device(X, "sample")
    with pytest.raises(nnhal.InvalidArgumentError, match="another argument of this call too"):
        compiled.run({"x": x}, outputs={"y0": x})
    assert_near(compiled(x), apply(X, 0))


@pytest.mark.parametrize(
    ("action", "kind", "problem"),
    [
        (lambda: nnhal.to_device(X, "nothing"), nnhal.DeviceUnavailableError, "no driver"),
        (lambda: nnhal.to_device(X, None), nnhal.InvalidArgumentError, "name of a device"),
        (lambda: nnhal.to_device(["a"], "cpu"), nnhal.InvalidArgumentError, "no element type"),
        (lambda: nnhal.to_device(object(), "cpu"), nnhal.InvalidArgumentError, "got a object"),
        (lambda: nnhal.to_device(X, "cpu").write(X[0]), nnhal.InvalidArgumentError, "expected"),
        (lambda: nnhal.to_device(X, "cpu").handle(), nnhal.UnsupportedError, "cannot export"),
    ],
)
def test_a_wrong_request_is_a_typed_error(action, kind, problem):
    with pytest.raises(kind, match=problem):
        action()
