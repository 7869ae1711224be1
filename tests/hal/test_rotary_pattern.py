"""The ways to write a rotary embedding become one operator, and near misses do not."""

import numpy as np
import pytest

import nnhal
from nnhal.model.model import network_of
from nnhal.model.passes.pipeline import simplify


class Arrays:
    """The builder's methods that the forms use, in NumPy."""

    add, sub, mul, neg = np.add, np.subtract, np.multiply, np.negative
    reshape = staticmethod(lambda x, shape: x.reshape(shape))
    concat = staticmethod(lambda *parts, axis: np.concatenate(parts, axis))

    @staticmethod
    def slice(x, starts, steps, shape):
        return x[..., starts[-1] :: steps[-1]][..., : shape[-1]]


def cut(b, x, start, count, step=1):
    return b.slice(x, starts=(0, 0, start), steps=(1, 1, step), shape=(*x.shape[:-1], count))


def halves(b, x, cos, sin, first=0):
    half = x.shape[-1] // 2
    turned = b.concat(b.neg(cut(b, x, half - first, half)), cut(b, x, first, half), axis=-1)
    return b.add(b.mul(cut(b, sin, 0, 2 * half), turned), b.mul(x, cut(b, cos, 0, 2 * half)))


def neighbours(b, x, cos, sin, first=0):
    even, odd = (cut(b, x, start, 4, 2) for start in (first, 1 - first))
    stacked = (b.reshape(part, shape=(*part.shape, 1)) for part in (b.neg(odd), even))
    turned = b.reshape(b.concat(*stacked, axis=-1), shape=x.shape)
    return b.add(b.mul(x, cos), b.mul(turned, sin))


def start_only(b, x, cos, sin):
    return b.concat(halves(b, cut(b, x, 0, 4), cos, sin), cut(b, x, 4, 4), axis=-1)


def joined(b, x, cos, sin, swap=False):
    p, q, cos, sin = cut(b, x, 0, 4), cut(b, x, 4, 4), cut(b, cos, 0, 4), cut(b, sin, 0, 4)
    low = b.sub(b.mul(p, cos), b.mul(q, sin))
    cos, sin = (sin, cos) if swap else (cos, sin)
    return b.concat(low, b.add(b.mul(q, cos), b.mul(p, sin)), axis=-1)


@pytest.mark.parametrize(
    ("form", "changes", "recognised"),
    [
        (halves, {}, True),
        (neighbours, {}, True),
        (start_only, {}, True),
        (joined, {}, True),
        (halves, {"first": 4}, False),
        (neighbours, {"first": 1}, False),
        (joined, {"swap": True}, False),
    ],
)
def test_forms(form, changes, recognised):
    b = nnhal.Builder()
    inputs = [b.input(name, "float32", [n, "s", 8]) for name, n in (("x", 3), ("c", 1), ("d", 1))]
    b.output("y", form(b, *inputs, **changes))
    graph = simplify(network_of(model := b.build()).graph, {})
    assert (graph.nodes[-1].op.name == "RotaryEmbedding") == recognised
    random = np.random.default_rng(0)
    arrays = [random.standard_normal((rows, 5, 8), np.float32) for rows in (3, 1, 1)]
    found = nnhal.compile(model, options=nnhal.Options(devices=["cpu"], fallback=False))(*arrays)
    np.testing.assert_allclose(found, form(Arrays, *arrays, **changes), atol=1e-6)
