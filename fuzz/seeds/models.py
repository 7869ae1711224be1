"""Models with what single operators lack: symbolic sizes, control flow, state and structure."""

from collections.abc import Iterator

import numpy as np

from nnhal import Builder, Model, Quantization, Symbol
from nnhal.adapter import Slot


def _weights(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def _picture() -> Model:
    b = Builder()
    x = b.input("x", "float32", [Symbol("n", 1, 8, 2), Symbol("h", 3, example=5), 6, 2])
    y = b.conv(x, _weights(4, 3, 3, 2), _weights(4), strides=(2, 1), before=(1, 1), after=(1, 1))
    y = b.slice_axis(b.max_pool(b.tanh(y), window=(1, 2)), 1, 1, -1)
    b.output("y", b.reshape(y, shape=(y.shape[0], y.shape[1] * 20)))
    b.output("sizes", b.shape_tensor(y.shape))
    return b.build({"both": [Slot(0), (Slot(1), 0.5, None)]})


def _stateful() -> Model:
    b = Builder()
    x, total = b.input("x", "float32", [2, 3]), b.state("total", b.constant(_weights(2, 3)))
    b.update(total, y := b.add(total, b.linear(x, _weights(3, 3))))
    b.output("y", b.softmax(y, axis=1))
    return b.build()


def _branching() -> Model:
    b = Builder()
    x, flag = b.input("x", "float32", ["n", 3]), b.input("flag", "bool", [])
    (y,) = b.cond(flag, lambda: [b.concat(x, x, axis=0)], lambda: [b.linear(x, _weights(3, 3))])
    _, y = b.while_loop(
        lambda i, _: b.less(i, 3), lambda i, y: [b.add(i, 1), b.sin(y)], [b.constant(0), y]
    )
    b.output("y", y)
    return b.build()


def _selecting() -> Model:
    b = Builder()
    x = b.input("x", "float32", [6])
    (count,) = b.dims(b.reduce_sum(b.cast(b.less(x, 0.0), dtype="int64"), axes=(0,)), 0)
    b.output("y", b.gather(b.exp(x), b.iota(count=count), axis=0))
    return b.build()


def _finding() -> Model:
    b = Builder()
    boxes = b.input("boxes", "float32", ["n", 4])
    scores = b.reduce_sum(boxes, axes=(1,))
    b.check(b.less(b.reduce_sum(scores, axes=(0,)), 1e9), message="the scores are too large")
    b.output("kept", b.non_max_suppression(boxes, scores, 5, 0.5, -1.0, count=b.new_symbol()))
    b.output("rows", b.unique(boxes, sorted=False, count=b.new_symbol())[0])
    b.output("places", b.non_zero(boxes, count=b.new_symbol()))
    return b.build()


def _quantized() -> Model:
    b, grid = Builder(), Quantization((0.1,), (3,))
    x = b.input("x", "int8", [1, 4], grid)
    stored = (_weights(2, 4) * 40).astype(np.int8)
    weights = b.constant(stored, quantization=Quantization((0.01, 0.02), (0, 0), 0))
    b.output("y", b.quantize(b.linear(b.dequantize(x), b.dequantize(weights)), x.dtype, grid))
    return b.build()


def models() -> Iterator[Model]:
    return (
        build() for build in (_picture, _stateful, _branching, _selecting, _finding, _quantized)
    )
