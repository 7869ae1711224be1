"""Small models, and what Python makes of them."""

import numpy as np

import nnhal
from tests.hal.graphs import model_of, normal, on


def layers():
    def build(b, x):
        y = b.conv(x, normal(16, 3, 3, 8) / 8, normal(16), before=(1, 1), after=(1, 1))
        return b.linear(b.tanh(y), normal(5, 16))

    return model_of(build, x=[1, 12, 12, 8])


def mixed():
    """With precision=relaxed, `sample` can run all of it but the sine."""

    def build(b, x):
        return b.linear(b.sin(b.linear(x, normal(24, 16) / 4)), normal(4, 24) / 4)

    return model_of(build, x=[3, 16])


def counter():
    """Adds its input to its state, and gives the sum."""
    b = nnhal.Builder()
    x, total = b.input("x", "float32", [4]), b.state("total", b.constant(np.zeros(4, "f")))
    b.check(b.less(b.reduce_max(x, axes=[0]), 100.0), message="x is too large")
    b.update(total, y := b.add(total, x))
    b.output("y", y)
    return b.build()


def save(model, path, *devices, prepared=False, **options):
    compiled = nnhal.compile(model, options=on(*devices or ["cpu"], **options))
    compiled.save(path, prepared=prepared)
    return compiled


def save_split(path, **options):
    return save(mixed(), path, "sample", "cpu", fallback=True, precision="relaxed", **options)


def in_python(compiled, *arrays):
    names = (port.name for port in compiled.model.inputs)
    return list(compiled.run(dict(zip(names, arrays, strict=True))).values())


def assert_as_python(call, compiled, *arrays):
    expected = in_python(compiled, *arrays)
    assert any(len(np.unique(array)) > 1 for array in expected) or not arrays[0].size
    for found, wanted in zip(call(*arrays), expected, strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert found.tobytes() == wanted.tobytes()
