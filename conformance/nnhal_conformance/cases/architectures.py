"""Whole networks with seeded weights, narrower than the originals but with all of their layers.

Each gives the results that are outputs beside its last ones.
"""

import math
from collections.abc import Callable

import numpy as np

from nnhal import ops
from nnhal.driver import BFLOAT16
from nnhal.ops import Draw, Operand
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.layers import Layers

_RELU = ops.Clamp(low=0)
_SWAP = ops.Transpose(perm=(0, 2, 1, 3))
# Window, expanded channels, outputs, stride, and whether there is a gate, in MobileNetV3-Small.
_BOTTLENECKS = (
    *((3, 16, 16, 2, True), (3, 72, 24, 2, False), (3, 88, 24, 1, False), (5, 96, 40, 2, True)),
    *((5, 240, 40, 1, True), (5, 240, 40, 1, True), (5, 120, 48, 1, True), (5, 144, 48, 1, True)),
    *((5, 288, 96, 2, True), (5, 576, 96, 1, True), (5, 576, 96, 1, True)),
)


def _picture(n: Layers, side: int) -> Operand:
    return n.data(n.draw.pick(1, 1, 2), side, side + n.draw.pick(0, 0, 32), 3)


def resnet(n: Layers) -> list[Operand]:
    x = n(_RELU, n.conv(_picture(n, 64), 32, 7, 2))
    x = n(ops.MaxPool(window=(3, 3), strides=(2, 2), before=(1, 1), after=(1, 1)), x)
    stages = []
    for width in (32, 64, 96, 128):
        for stride in (1 + (width > 32), 1):
            y = n.conv(n(_RELU, n.conv(x, width, 3, stride)), width, 3)
            x = n(_RELU, n(ops.Add(), y, x if stride == 1 else n.conv(x, width, 1, stride)))
        stages.append(x)
    n.linear(n(ops.ReduceMean(axes=(1, 2)), x), 1000)
    return stages


def mobilenet(n: Layers) -> list[Operand]:
    x, stages = n(ops.HardSwish(), n.conv(_picture(n, 64), 16, 3, 2)), []
    for size, wide, outputs, stride, gated in _BOTTLENECKS:
        activation = _RELU if size == 3 else ops.HardSwish()
        y = n(activation, n.conv(n(activation, n.conv(x, wide)), wide, size, stride, wide))
        if gated:
            mean = n(ops.ReduceMean(axes=(1, 2), keep_dims=True), y)
            gate = n.conv(n(_RELU, n.conv(mean, wide // 4)), wide)
            y = n(ops.Mul(), y, n(ops.HardSigmoid(), gate))
        y = n.conv(y, outputs)
        x = n(ops.Add(), x, y) if y.shape == x.shape else y
        stages += [x] * (stride == 2)
    x = n(ops.HardSwish(), n.conv(x, 576))
    x = n(ops.Reshape(shape=(x.shape[0], -1)), n(ops.AveragePool(window=x.shape[1:3]), x))
    logits = n.linear(x, 1000)
    n(ops.Softmax(axis=1), logits)
    return [*stages, logits]


def yolo(n: Layers) -> list[Operand]:
    """YOLOv8's backbone, pyramid and heads."""

    def conv(x: Operand, outputs: int, size: int = 1, stride: int = 1) -> Operand:
        return n(ops.Silu(), n.conv(x, outputs, size, stride))

    def stage(x: Operand, width: int) -> Operand:
        both, half = conv(x, width), width // 2
        left, right = n.part(both, 3, 0, half), n.part(both, 3, half, half)
        inner = n(ops.Add(), right, conv(conv(right, half, 3), half, 3))
        return conv(n(ops.Concat(axis=3), left, right, inner), width)

    x, levels = conv(_picture(n, 96), 16, 3, 2), []
    for width in (32, 32, 64, 64):
        levels.append(x := stage(conv(x, width, 3, 2), width))
    pools = [conv(x, 32)]
    for _ in range(3):
        pools.append(n(ops.MaxPool(window=(5, 5), before=(2, 2), after=(2, 2)), pools[-1]))
    pyramid = [conv(n(ops.Concat(axis=3), *pools), 64)]
    for level in levels[2:0:-1]:
        up = n(ops.Resize(shape=level.shape[1:3], mode="nearest"), pyramid[-1])
        pyramid.append(stage(n(ops.Concat(axis=3), up, level), level.shape[3]))
    flat = ops.Reshape(shape=(x.shape[0], -1, 32 + 20))
    heads = n(ops.Concat(axis=1), *(n(flat, n.conv(conv(y, 32, 3), 32 + 20)) for y in pyramid))
    bins = n(ops.Reshape(shape=(x.shape[0], -1, 4, 8)), n.part(heads, 2, 0, 32))
    steps = n.draw.of(np.arange(8.0)[:, None], constant=True)
    sides = n(ops.MatMul(), n(ops.Softmax(axis=3), bins), steps)
    n(ops.Mul(), sides, n.fixed(heads.shape[1], 1, 1, low=1, high=4))
    n(ops.Sigmoid(), n.part(heads, 2, 32, 20))
    return levels


def _heads(n: Layers, x: Operand, depth: int) -> Operand:
    return n(_SWAP, n(ops.Reshape(shape=(*x.shape[:2], -1, depth)), x))


def _merged(n: Layers, x: Operand) -> Operand:
    return n(ops.Reshape(shape=(x.shape[0], x.shape[2], -1)), n(_SWAP, x))


def bert(n: Layers) -> list[Operand]:
    draw, size, depth = n.draw, 128, 32
    batch, length = draw.pick((1, 48), (2, 33), (3, 20))
    tokens = Operand(draw.rng.integers(0, 500, (batch, length)))
    real = draw.rng.integers(length // 2, length, (batch, 1, 1, 1), endpoint=True)
    mask = Operand(np.arange(length) < real)

    def normalized(x: Operand, y: Operand) -> Operand:
        scale, shift = n.fixed(size, low=0.5), n.fixed(size, low=-0.2, high=0.2)
        return n(ops.LayerNorm(epsilon=1e-12), n(ops.Add(), x, y), scale, shift)

    x = normalized(n(ops.Gather(axis=0), n.fixed(500, size), tokens), n.fixed(length, size))
    stages = []
    for _ in range(4):
        parts = [_heads(n, n.linear(x, size), depth) for _ in range(3)]
        y = n(ops.Attention(scale=depth**-0.5), *parts, mask)
        x = normalized(x, n.linear(_merged(n, y), size))
        stages.append(x := normalized(x, n.linear(n(ops.Gelu(), n.linear(x, 4 * size)), size)))
    n(ops.Tanh(), n.linear(n.part(x, 1, 0, 1), size))
    return stages


def llama(n: Layers) -> list[Operand]:
    """One call of a decoder: a prompt, a token after one, or more of a prompt."""
    draw, size, depth, groups, capacity = n.draw, 192, 32, 2, 80
    past, count = ((37, 1), (0, 19), (64, 3), (79, 1))[draw.turn % 4]
    kind = ("blocks", "mixed", "plain")[draw.turn % 3]
    batch = draw.pick(1, 1, 2)
    stored = draw.pick(np.dtype("float16"), draw.dtype, BFLOAT16, draw.dtype)
    tokens, length = Operand(draw.rng.integers(0, 300, (batch, count))), Operand(np.array(past))
    start = Operand(draw.rng.integers(0, past // 2 + 1, batch) * draw.chance(0.5))
    end = n(ops.Add(), length, Operand(np.array(count), constant=True))
    angles = np.arange(past, past + count)[:, None] / 1e4 ** (np.arange(depth) % 16 / 16)
    cos, sin = draw.of(np.cos(angles)), draw.of(np.sin(angles))
    outputs = [end]

    def linear(x: Operand, width: int) -> Operand:
        return n.matrix(kind, width, x.shape[-1])(x)

    def normalized(x: Operand) -> Operand:
        return n(ops.RmsNorm(epsilon=1e-5), x, n.fixed(size, low=0.5))

    def cached(rows: Operand) -> Operand:
        data = draw.rng.standard_normal((batch, groups, capacity, depth))
        data[:, :, past:] = math.nan
        outputs.append(n(ops.CacheWrite(axis=2), Operand(data.astype(stored)), rows, length))
        return outputs[-1]

    if kind == "blocks":
        attributes, table = ops.BlockGather.draw_blocks(draw, 300, size)
        gather = ops.BlockGather(bits=attributes["bits"], block_size=attributes["block_size"])
        x = n(gather, *table, tokens)
    else:
        x = n(ops.Gather(axis=0), n.fixed(300, size), tokens)
    for _ in range(3):
        y = normalized(x)
        query, key, value = (_heads(n, linear(y, depth * h), depth) for h in (6, groups, groups))
        query, key = (n(ops.RotaryEmbedding(), part, cos, sin) for part in (query, key))
        y = n(ops.CacheAttention(scale=depth**-0.5), query, cached(key), cached(value), end, start)
        x = n(ops.Add(), x, linear(_merged(n, y), size))
        y = normalized(x)
        y = n(ops.Mul(), n(ops.Silu(), linear(y, 2 * size)), linear(y, 2 * size))
        x = n(ops.Add(), x, linear(y, size))
    linear(normalized(n.part(x, 1, count - 1, 1)), 300)
    return outputs


# Each with the number of its cases on each type.
ARCHITECTURES: dict[str, tuple[Callable[[Layers], list[Operand]], dict[str, int]]] = {
    "resnet": (resnet, {"float32": 2, "float16": 1, "qint8": 1}),
    "mobilenet": (mobilenet, {"float32": 2, "float16": 1, "qint8": 1, "quint8": 1}),
    "yolo": (yolo, {"float32": 2, "float16": 1, "qint8": 1}),
    "bert": (bert, {"float32": 2, "float16": 1}),
    "llama": (llama, {"float32": 12}),
}


def architecture(name: str, draw: Draw) -> Case:
    layers = Layers(draw)
    inner = ARCHITECTURES[name][0](layers)
    # With no inner result as an output, a driver is free to fuse across it. A cache always is one.
    return layers.case(*inner[: None if name == "llama" or not draw.turn % 2 else 0])
