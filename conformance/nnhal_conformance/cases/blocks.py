"""Blocks of real networks, with the variations that make a fusion unsound."""

import math
from collections.abc import Callable

import numpy as np

from nnhal import ops
from nnhal.ops import Draw, Operand
from nnhal_conformance.cases import rewrites
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.chains import abreast, chains, still_read
from nnhal_conformance.cases.idioms import rearrangements
from nnhal_conformance.cases.layers import Layers


def residual(n: Layers) -> None:
    x = n.image()
    stride, outputs = n.draw.pick((1, x.shape[-1]), (1, x.shape[-1]), (2, n.width()))
    y = n.activate(n.conv(x, n.width(), n.draw.pick(1, 3), stride))
    y = n.conv(y, outputs, n.draw.pick(3, 1))
    n.activate(n.either_way(ops.Add(), y, x if stride == 1 else n.conv(x, outputs, 1, stride)))


def inverted_residual(n: Layers) -> None:
    x = n.image()
    wide, stride = x.shape[-1] * n.draw.pick(1, 3), n.draw.pick(1, 2)
    y = n.activate(n.conv(n.activate(n.conv(x, wide)), wide, n.draw.pick(3, 5), stride, wide))
    if n.draw.chance(0.5):
        mean = n(ops.ReduceMean(axes=(1, 2), keep_dims=True), y)
        gate = n(ops.Sigmoid(), n.conv(n.activate(n.conv(mean, 4)), wide))
        y = n.either_way(ops.Mul(), y, gate)
    y = n.conv(y, x.shape[-1])
    if stride == 1:
        n.either_way(ops.Add(), y, x)


def inception(n: Layers) -> None:
    x = n.image()
    pool = n.draw.pick(ops.MaxPool, ops.AveragePool)(window=(3, 3), before=(1, 1), after=(1, 1))
    branches = [n.activate(n.conv(x, n.width(), size)) for size in (1, 3)]
    branches += [n.conv(n(pool, x), n.width()), *[x] * n.draw.chance(0.5)]
    n.conv(n(ops.Concat(axis=3), *n.draw.shuffled(branches)), n.width())


def encoder_decoder(n: Layers) -> None:
    skip = n.activate(n.conv(n.image(), n.width(), 3))
    low = n.conv(n(ops.MaxPool(window=(2, 2), strides=(2, 2)), skip), n.width(), 3)
    up = n(ops.Resize(shape=skip.shape[1:3], mode="linear"), low)
    n.conv(n(ops.Concat(axis=-1), up, skip), n.width())


def classifier(n: Layers) -> None:
    x = n.activate(n.conv(n.image(), n.width(), 3, 2))
    pooled = n(ops.AveragePool(window=x.shape[1:3]), x)
    logits = n.linear(n(ops.Reshape(shape=(x.shape[0], -1)), pooled), n.draw.pick(10, 101))
    n(ops.Softmax(axis=-1), logits)


def padded_window(n: Layers) -> None:
    """Padding may merge into a window only if it holds what the window assumes."""
    draw, x = n.draw, n.image()
    if draw.chance(0.5):
        x = n(ops.Sub(), x, n.fixed(x.shape[-1], low=1, high=3))
    before, after = ((0, draw.integer(0, 2), draw.integer(1, 2), 0) for _ in range(2))
    pad = ops.Pad(before=before, after=after)
    x = n(draw.pick(pad, pad, pad, pad.replace(mode="edge"), pad.replace(value=1)), x)
    pool = draw.pick(None, None, ops.MaxPool, ops.AveragePool)
    if pool is None:
        n.conv(x, n.width(), draw.pick(1, 3), draw.pick(1, 2))
    else:
        n(pool(window=(2, 3), strides=(draw.pick(1, 2),) * 2), x)


def epilogue(n: Layers) -> None:
    """A product, then elementwise steps in any order, on operands of any shape."""
    draw = n.draw
    if draw.chance(0.5):
        y = n.linear(n.tokens(), n.width())
    else:
        x = n.image()
        depthwise = draw.chance(0.25)
        outputs = x.shape[-1] if depthwise else n.width()
        y = n.conv(x, outputs, draw.pick(1, 3), 1, outputs if depthwise else 1)
    earlier = [y]
    for _ in range(draw.integer(1, 4)):
        step = draw.pick("activation", "binary", "binary", "earlier", "norm")
        op = draw.pick(ops.Add, ops.Add, ops.Mul, ops.Mul, ops.Sub, ops.Maximum)()
        if step == "activation":
            y = n.activate(y)
        elif step == "norm":
            parameters = [n.fixed(y.shape[-1], low=low) for low in (-1.5, -1.5, -1.5, 0.3)]
            y = n(ops.BatchNorm(epsilon=1e-3), y, *parameters)
        elif step == "earlier":
            y = n.either_way(op, y, draw.pick(*earlier))
        else:
            y = n.either_way(op, y, draw.pick(n.fixed, n.data)(*draw.narrowed(y.shape)))
        earlier.append(y)


def attention(n: Layers) -> None:
    draw, x = n.draw, n.tokens()
    (batch, length, size), heads = x.shape, draw.pick(1, 2, 4)
    normal = n.normalize(x)
    if draw.chance(0.5):
        parts = [n.linear(normal, size) for _ in range(3)]
    else:
        joined = n.linear(normal, 3 * size)
        cuts = (
            ops.Slice(starts=(0, 0, i * size), steps=(1, 1, 1), shape=x.shape) for i in range(3)
        )
        parts = [n(cut, joined) for cut in cuts]
    swap, split = ops.Transpose(perm=(0, 2, 1, 3)), ops.Reshape(shape=(batch, length, heads, -1))
    query, key, value = (n(swap, n(split, part)) for part in parts)
    scale = math.sqrt(heads / size)
    mask = n.data(batch, 1, 1, length) if draw.chance(0.5) else None
    if draw.chance(0.6):
        y = n(ops.Attention(scale=scale, causal=draw.chance(0.5)), query, key, value, mask)
    else:
        scores = n(ops.MatMul(), query, n(ops.Transpose(perm=(0, 1, 3, 2)), key))
        scores = n(ops.Mul(), scores, n.number(scale))
        scores = scores if mask is None else n(ops.Add(), scores, mask)
        y = n(ops.MatMul(), n(ops.Softmax(axis=draw.pick(3, 3, 3, 2)), scores), value)
    n.either_way(ops.Add(), x, n.linear(n(ops.Reshape(shape=x.shape), n(swap, y)), size))


def feed_forward(n: Layers) -> None:
    x = n.tokens()
    size = x.shape[-1]
    hidden = n.activate(n.linear(x, 3 * size))
    if n.draw.chance(0.4):
        hidden = n.either_way(ops.Mul(), hidden, n.linear(x, 3 * size))
    n.normalize(n.either_way(ops.Add(), x, n.linear(hidden, size)))


def spelled_out(n: Layers) -> None:
    """What a driver may recognise as one operator, and what only looks like it."""
    draw, x = n.draw, n.tokens()
    mean = ops.ReduceMean(axes=draw.pick((2,), (2,), (0, 2)), keep_dims=True)
    centred = n(ops.Sub(), x, n(mean, x))
    variance = n(ops.Add(), n(mean, n(ops.Mul(), centred, centred)), n.number(draw.pick(1e-5, 0.5)))
    y = n(ops.Mul(), n(ops.Div(), centred, n(ops.Sqrt(), variance)), n.fixed(x.shape[-1]))
    if draw.chance(0.5):
        n.either_way(ops.Mul(), y, n(ops.Sigmoid(), draw.pick(y, y, x)))
    else:
        curve = n(ops.Erf(), n(ops.Mul(), y, n.number(draw.pick(0.5**0.5, 0.5**0.5, 0.7))))
        n(ops.Mul(), n(ops.Mul(), y, n.number(0.5)), n(ops.Add(), curve, n.number(1)))


def tied_weights(n: Layers) -> None:
    """One constant in three roles, each of which packs it differently."""
    size = n.width()
    table = n.fixed(size, size, low=-0.3, high=0.3)
    x = n(ops.Gather(axis=0), table, Operand(n.draw.rng.integers(0, size, (2, 5))))
    for op in n.draw.shuffled([ops.Linear(), ops.MatMul(), ops.Linear()]):
        x = n(op, x, table)


def twins(n: Layers) -> None:
    """Nodes that differ only in an attribute or in their constant, and views of live tensors."""
    draw, x = n.draw, n.activate(n.image())
    view = n(ops.Reshape(shape=(-1, x.shape[-1])), x)
    for _ in range(2):
        n.activate(view)
        n(ops.Softmax(axis=draw.integer(0, 3)), x)
        n.conv(x, 8)
        y = n(ops.Transpose(perm=tuple(draw.shuffled(range(4)))), x)
        n(ops.Transpose(perm=tuple(draw.shuffled(range(4)))), y)


def round_trip(n: Layers) -> None:
    """Conversions that lose something, and so must not cancel."""
    draw, x = n.draw, n.tokens()
    if draw.chance(0.5):
        y = n(ops.Dequantize(), n(ops.Quantize(), x, result="qint8"), result="float32")
    else:
        narrow = np.dtype(draw.pick("int32", "float16", "bool", "int8"))
        y = n(ops.Cast(dtype=x.data.dtype), n(ops.Cast(dtype=narrow), x))
    n(ops.Sub(), y, x)


_ALL = ("float32", "float16", "bfloat16", "qint8", "quint8", "qint16")
# Each with the types that it comes in, and a factor on the number of its cases.
BLOCKS: dict[str, tuple[Callable[[Layers], None], tuple[str, ...], int]] = {
    block.__name__: (block, types, effort)
    for block, types, effort in (
        (residual, _ALL, 1),
        (inverted_residual, _ALL, 1),
        (inception, _ALL, 1),
        (encoder_decoder, _ALL, 1),
        (classifier, _ALL, 1),
        (padded_window, _ALL, 2),
        (epilogue, _ALL, 6),
        (chains, (*_ALL[:2], "qint8", "quint8"), 7),
        (still_read, (*_ALL[:2], "qint8"), 2),
        (abreast, (*_ALL[:2], "qint8"), 2),
        (rearrangements, (*_ALL[:2], "qint8", "quint8"), 2),
        (attention, _ALL[:2], 2),
        (feed_forward, _ALL[:3], 1),
        (spelled_out, _ALL[:1], 1),
        (tied_weights, _ALL[:3], 1),
        (twins, _ALL[:3], 1),
        (round_trip, _ALL[:1], 1),
        (rewrites.near_misses, _ALL[:1], 4),
        (rewrites.conversions, _ALL[:1], 4),
        (rewrites.shared_weights, (*_ALL[:2], "qint8", "quint8"), 2),
        (rewrites.siblings, _ALL[:1], 2),
        (rewrites.outlier, _ALL[:1], 1),
        (rewrites.crowded, ("float32", "qint8"), 1),
    )
}


def block(name: str, draw: Draw) -> Case:
    layers = Layers(draw)
    BLOCKS[name][0](layers)
    return layers.case(*[draw.pick(*layers.made)] * draw.chance(0.4))
