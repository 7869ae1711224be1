"""Small models in float16, which `sample` runs whole, with what they compute."""

import numpy as np

import nnhal
from tests.hal.graphs import model_of, normal, on

SHAPE = (4, 32)
X = normal(*SHAPE).astype("float16")
TYPE = ("float16", list(SHAPE))


def weights(seed):
    return (normal(32, 32, seed=seed) / 6).astype("float16")


def layer(seed):
    return model_of(lambda b, x: b.linear(x, weights(seed)), x=TYPE)


def apply(x, *seeds):
    for seed in seeds:
        x = np.float64(x) @ weights(seed).T.astype("float64")
    return x


def loop():
    """Applies a layer `rounds` times."""

    def build(b, x, rounds):
        return b.while_loop(
            lambda i, y: b.less(i, rounds),
            lambda i, y: [b.add(i, 1), b.linear(y, weights(0))],
            [b.constant(np.int32(0)), x],
        )[1]

    return model_of(build, x=TYPE, rounds=("int32", []))


def accumulator():
    """Adds its input to its state, and gives a layer of the sum."""
    b = nnhal.Builder()
    x, total = b.input("x", *TYPE), b.state("total", np.zeros(SHAPE, "float16"))
    b.update(total, summed := b.add(total, x))
    b.output("y0", b.linear(summed, weights(0)))
    return b.build()


def compiled_on(model, device, **options):
    compiled = nnhal.compile(model, options=on(device, **options))
    assert {p.device.partition(":")[0] for p in compiled.report.partitions} == {device}
    return compiled


def assert_near(found, expected):
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(np.asarray(found), expected, atol=2e-2 * np.abs(expected).max())
