"""Small models, and ways to run them."""

import re
import subprocess
import sys

import numpy as np
import pytest

import nnhal
from nnhal.driver import OpenDevice

DRIVERS = ("onnxruntime", "openvino", "opencl")
_ABSENT = "No module named '(onnxruntime|openvino)'|there is no (OpenCL|device)"


def require(name):
    try:
        return OpenDevice(name).info.name
    except nnhal.DeviceUnavailableError as error:
        # A driver that is broken is unavailable too, and that must fail.
        if not re.search(_ABSENT, str(error)):
            raise
        pytest.skip(str(error))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def model_of(function, **inputs):
    """A model whose inputs are like the given arrays."""
    b = nnhal.Builder()
    results = function(b, *(b.input(name, x.dtype, x.shape) for name, x in inputs.items()))
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        b.output(f"y{index}", result)
    return b.build()


def on(device, model, fallback=False, **options):
    return nnhal.compile(
        model, options=nnhal.Options(devices=[device], fallback=fallback, **options)
    )


def used(compiled):
    return {partition.device for partition in compiled.report.partitions}


def assert_close(found, expected, tolerance=1e-4):
    assert np.ptp(expected) > 0
    error = np.abs(found - expected).max() / np.abs(expected).max()
    assert error <= tolerance, f"the error is {error:.3g} of the largest magnitude"


def agrees(device, model, inputs, tolerance=1e-4, **options):
    """Checks the model on `device` alone against the reference, and gives it back compiled."""
    compiled = on(device, model, **options)
    found = compiled.run(inputs)
    for name, expected in on("reference", model).run(inputs).items():
        assert_close(found[name], expected, tolerance)
    assert used(compiled) == {device}
    return compiled


def _weights(b, *shape):
    return b.constant(normal(*shape, seed=sum(shape)) / np.float32(np.prod(shape[1:]) ** 0.5))


def residual_network():
    """Takes channels first, as a PyTorch model does."""

    def build(b, x):
        def conv(x, outputs, size, groups=1):
            pads = {"before": (size // 2,) * 2, "after": (size // 2,) * 2}
            weights = _weights(b, outputs, size, size, x.shape[-1] // groups)
            return b.conv(x, weights, _weights(b, outputs), groups=groups, **pads)

        x = b.clamp(conv(b.transpose(x, perm=(0, 2, 3, 1)), 24, 3), low=0)
        x = b.max_pool(x, window=(3, 3), strides=(2, 2), before=(1, 1), after=(1, 1))
        inner = b.clamp(conv(b.clamp(conv(x, 40, 1), low=0), 40, 3, groups=40), low=0, high=6)
        x = b.clamp(b.add(conv(inner, 24, 1), x), low=0)
        return b.linear(b.reduce_mean(x, axes=(1, 2)), _weights(b, 10, 24), _weights(b, 10))

    inputs = {"image": normal(2, 3, 19, 17)}
    return model_of(build, **inputs), inputs


def encoder():
    """Its second sequence is masked out altogether."""

    def build(b, tokens, mask):
        def heads(x, seed):
            projected = b.linear(x, b.constant(normal(32, 32, seed=seed) / 6))
            return b.transpose(b.reshape(projected, shape=(2, 9, 4, 8)), perm=(0, 2, 1, 3))

        x = b.gather(_weights(b, 50, 32), tokens, axis=0)
        x = b.layer_norm(x, _weights(b, 32), _weights(b, 32), epsilon=1e-5)
        allowed = b.reshape(b.cast(mask, dtype="bool"), shape=(2, 1, 1, 9))
        mixed = b.attention(heads(x, 1), heads(x, 2), heads(x, 3), allowed, scale=0.35)
        x = b.add(x, b.reshape(b.transpose(mixed, perm=(0, 2, 1, 3)), shape=(2, 9, 32)))
        return b.linear(b.gelu(b.linear(x, _weights(b, 48, 32))), _weights(b, 20, 48))

    tokens = np.random.default_rng(0).integers(0, 50, (2, 9))
    inputs = {"tokens": tokens, "mask": (np.arange(9) < [[7], [0]]).astype(np.int64)}
    return model_of(build, **inputs), inputs


def in_new_process(code, *arguments, env=None):
    """What `code` prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
