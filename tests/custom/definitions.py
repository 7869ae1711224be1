"""Custom operators that have no kernel."""

from typing import Literal

import numpy as np

import nnhal
from nnhal import ops
from nnhal.graph import custom


@ops.custom("tests", version=3)
class Blend(ops.Composite):
    dtypes = ("float16", "float32")

    weight: float = 0.25
    limits: tuple[float, ...] = (-np.inf, 3.0)
    mode: Literal["mix", "keep"] = "mix"

    def infer(self, x, y):
        ops.require(x.dtype == y.dtype and x.rank == y.rank == 2, "needs two matrices")
        shape = [ops.same_dim(a, b, "sizes") for a, b in zip(x.shape, y.shape, strict=True)]
        return x.with_shape(shape), ops.TensorType("int32", shape[:1])

    def reference(self, x, y):
        return np.clip(x + self.weight * (y - x), *self.limits), (x > y).sum(1)

    def decompose(self, b, x, y):
        if self.mode == "keep":
            raise nnhal.UnsupportedError("it has no parts")
        mixed = b.add(x, b.mul(b.sub(y, x), self.weight))
        count = b.reduce_sum(b.cast(b.less(y, x), dtype="int32"), axes=[1], keep_dims=False)
        return b.clamp(mixed, low=self.limits[0], high=self.limits[1]), count


def blended(rows="rows", **attributes):
    b = nnhal.Builder()
    x = b.input("x", "float32", [rows, 3])
    with b.source("blend"):
        mixed, count = b.apply(Blend(**attributes), x, b.neg(x))
    b.output("mixed", b.add(mixed, 1))
    b.output("count", count)
    return b.build()


def uninstall(monkeypatch, *names):
    for name in names:
        monkeypatch.delitem(custom._defined, name)
