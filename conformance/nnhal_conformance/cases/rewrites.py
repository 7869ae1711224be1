"""Blocks that tempt a driver's compiler: to recognise, cancel or share more than it may."""

import math
from collections.abc import Callable

import numpy as np

import nnhal
from nnhal import ops
from nnhal.ops import Operand
from nnhal_conformance.cases.layers import Layers


def _nearly(n: Layers, number: float) -> Operand:
    return n.number(number * n.draw.pick(1, 1, 1, 1.004, 0.8))


def _hard_swish(n: Layers, x: Operand, other: Operand) -> None:
    gate = n(ops.Clamp(low=0, high=n.draw.pick(6, 6, 5)), n(ops.Add(), x, _nearly(n, 3)))
    product = n.either_way(ops.Mul(), n.draw.pick(x, x, x, other), gate)
    op, factor = n.draw.pick((ops.Div(), 6), (ops.Mul(), 1 / 6))
    n(op, product, _nearly(n, factor))


def _tanh_gelu(n: Layers, x: Operand, other: Operand) -> None:
    cube = n(ops.Mul(), n(ops.Mul(), n(ops.Mul(), x, x), x), _nearly(n, 0.044715))
    inner = n(ops.Mul(), n(ops.Add(), x, cube), _nearly(n, math.sqrt(2 / math.pi)))
    half = n(ops.Mul(), n.draw.pick(x, x, x, other), _nearly(n, 0.5))
    n(ops.Mul(), half, n(ops.Add(), n(ops.Tanh(), inner), n.number(1)))


def _leaky_relu(n: Layers, x: Operand, other: Operand) -> None:
    slope = n(ops.Mul(), n.draw.pick(x, x, other), n.number(n.draw.pick(0.1, 1.5, -0.5)))
    if n.draw.chance(0.5):
        n.either_way(n.draw.pick(ops.Maximum, ops.Minimum)(), x, slope)
    else:
        n(ops.Select(), n.either_way(ops.Less(), x, n.number(n.draw.pick(0, 0, 0.5))), slope, x)


def _softmax(n: Layers, x: Operand, other: Operand) -> None:
    first, second = ((n.draw.pick(2, 2, 2, 1),) for _ in range(2))
    peak = n(ops.ReduceMax(axes=first, keep_dims=True), n.draw.pick(x, x, other))
    powers = n(ops.Exp(), n(ops.Sub(), x, peak))
    total = n(ops.ReduceSum(axes=second, keep_dims=True), powers)
    n(ops.Div(), powers, n(ops.Add(), total, n.number(1)) if n.draw.chance(0.2) else total)


def _rms_norm(n: Layers, x: Operand, other: Operand) -> None:
    reduction = n.draw.pick(ops.ReduceMean, ops.ReduceMean, ops.ReduceSum)
    squares = n(ops.Mul(), x, x)
    size = n(reduction(axes=(n.draw.pick(2, 2, 1),), keep_dims=True), squares)
    epsilon = n.number(n.draw.pick(1e-6, 0.1))
    if n.draw.chance(0.3):
        y = n(ops.Div(), x, n(ops.Add(), n(ops.Sqrt(), size), epsilon))
    else:
        y = n(ops.Mul(), n.draw.pick(x, x, other), n(ops.Rsqrt(), n(ops.Add(), size, epsilon)))
    n(ops.Mul(), y, n.fixed(*n.draw.pick(x.shape[-1:], x.shape[-1:], (x.shape[1], 1))))


def _mean(n: Layers, x: Operand, _: Operand) -> None:
    total = n(ops.ReduceSum(axes=(n.draw.pick(2, 1),)), x)
    n(ops.Div(), total, n.number(x.shape[2] + n.draw.pick(0, 0, 1)))


def _shuffle(n: Layers, x: Operand, _: Operand) -> None:
    """Pixel and channel shuffles, in each of their orders."""
    batch, rows, channels = x.shape
    split = n(ops.Reshape(shape=(batch, rows, 1, *n.draw.shuffled([2, 2, channels // 4]))), x)
    perm = n.draw.pick((0, 1, 3, 2, 4, 5), (0, 1, 4, 2, 5, 3), (0, *n.draw.shuffled(range(1, 6))))
    n(ops.Reshape(shape=(batch, 2 * rows, 2, -1)), n(ops.Transpose(perm=perm), split))


def _rejoined(n: Layers, x: Operand, other: Operand) -> None:
    """Halves that are joined again: in order, swapped, overlapping, or from two tensors."""
    axis = n.draw.pick(2, 1)
    half = x.shape[axis] // 2
    starts = n.draw.shuffled([0, half - n.draw.pick(0, 0, 1)])
    parts = [n.part(n.draw.pick(x, x, x, other), axis, start, half) for start in starts]
    n.activate(n(ops.Concat(axis=n.draw.pick(axis, axis, 0)), *parts))


_SPELLINGS: tuple[Callable[[Layers, Operand, Operand], None], ...] = (
    *(_hard_swish, _tanh_gelu, _leaky_relu, _softmax),
    *(_rms_norm, _mean, _shuffle, _rejoined),
)


def near_misses(n: Layers) -> None:
    """An operator spelled out, or the same with another constant, axis or tensor."""
    side = n.draw.pick(4, 8, 16)
    shape = (n.draw.pick(1, 2), n.draw.pick(side, side, 6), side)
    _SPELLINGS[n.draw.turn % len(_SPELLINGS)](n, n.data(*shape), n.data(*shape))


def conversions(n: Layers) -> None:
    """Operators between conversions, which may merge only where nothing is lost."""
    draw, x = n.draw, n.image()
    types = ("qint8", "quint8", "qint16")
    manner = ("between", "again", "casts", "masks")[draw.turn % 4]
    if manner == "between":
        y = n(ops.Dequantize(), _stored(n, x, draw.pick(*types)), result="float32")
        other = n(ops.Dequantize(), _stored(n, n.data(*x.shape), draw.pick(*types)))
        steps: tuple[Callable[[], Operand], ...] = (
            lambda: n.activate(y),
            lambda: n(draw.pick(ops.Add, ops.Sub, ops.Mul)(), y, other),
            lambda: n(ops.Concat(axis=draw.pick(3, 1)), y, other),
            lambda: n(ops.Pad(before=(0, 1, 0, 0), after=(0, 0, 1, 0)), y),
            lambda: n(draw.pick(ops.MaxPool, ops.AveragePool)(window=(2, 2)), y),
            lambda: n(ops.Transpose(perm=(0, 3, 1, 2)), y),
            lambda: n.activate(n.conv(y, n.width(), draw.pick(1, 3))),
        )
        n(ops.Quantize(), draw.pick(*steps)(), result=draw.pick(*types))
    elif manner == "again":
        y = _stored(n, x, draw.pick(*types))
        for _ in range(draw.pick(1, 2)):
            y = n(ops.Quantize(), n(ops.Dequantize(), y), result=draw.pick(*types))
    elif manner == "casts":
        y = Operand((x.data * draw.pick(3, 300, 70_000)).astype(draw.pick("int32", "int64")))
        for _ in range(draw.pick(2, 3)):
            names = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool")
            y = n(ops.Cast(dtype=np.dtype(draw.pick(*names))), y)
        n(ops.Cast(dtype=np.dtype(draw.pick("float32", "int32", "int64"))), y)
    else:
        x.data.flat[:: draw.pick(7, 11)] = draw.pick(0, math.nan)
        y = draw.pick(n.data(*x.shape), n.number(0))
        flags = n.either_way(draw.pick(ops.Less, ops.LessEqual, ops.Equal, ops.NotEqual)(), x, y)
        flags = n(ops.BitwiseNot(), flags) if draw.chance(0.5) else flags
        if draw.chance(0.3):
            n(ops.Mul(), x, n(ops.Cast(dtype=x.data.dtype), flags))
        else:
            n(ops.Select(), flags, *draw.shuffled([x, y]))


def _stored(n: Layers, x: Operand, type: str) -> Operand:
    dtype = np.dtype(type[1:])
    quantization = n.draw.quantization(x.data, dtype)
    return Operand(quantization.quantize(x.data, dtype), quantization)


def shared_weights(n: Layers) -> None:
    """One filter in layers that differ in all that a driver may fold into its packed form."""
    draw, x = n.draw, n.image()
    channels, size = x.shape[-1], draw.pick(1, 3)
    groups = draw.pick(1, 1, channels)
    shape = (channels, size, size, channels // groups)
    weights = draw.weights(shape, math.prod(shape[1:]), constant=True)
    for _ in range(3):
        kind = draw.pick(ops.Conv, ops.Conv, ops.Conv, ops.ConvTranspose)
        stride, gap = draw.pick((1, 1), (1, 1), (2, 1), (1, 2))
        pads = (size // 2 * gap,) * 2
        op = kind(
            strides=(stride,) * 2, dilations=(gap,) * 2, before=pads, after=pads, groups=groups
        )
        y = n(op, x, weights, draw.bias(x, weights))
        if draw.chance(0.5):
            n(draw.pick(ops.Mul, ops.Add)(), y, n.fixed(channels))
        x = draw.pick(x, draw.of(draw.rng.uniform(-1, 3, x.shape)))


def siblings(n: Layers) -> None:
    """Products of one input, which a driver may compute together, as a decoder's layers have."""
    draw = n.draw
    depth, width = 32 * draw.integer(1, 6), draw.pick(32, 40, 64, 7)
    x = n.data(1, draw.pick(1, 1, 2, 5, 17), depth)
    kinds = ("blocks", "blocks", "mixed", "plain")
    kind, exact = draw.pick(*kinds), draw.chance(0.7)
    gate, up, third = (
        n.matrix(draw.pick(kind, kind, kind, *kinds[1:]), outputs, depth)(
            x, exact ^ draw.chance(0.15)
        )
        for outputs in (width, width, draw.pick(width, depth))
    )
    n.either_way(ops.Mul(), n(draw.pick(ops.Silu, ops.Silu, ops.Gelu)(), gate), up)
    n.either_way(ops.Add(), third, x if third.shape == x.shape else n.data(*third.shape))


def outlier(n: Layers) -> None:
    """One large value in an image, which no transform or running sum may carry far."""
    draw, x = n.draw, n.data(1, n.draw.integer(16, 24), n.draw.integer(16, 24), n.width())
    x.data.flat[draw.integer(0, x.data.size - 1)] = draw.pick(3e4, -1e7, 1e12, math.inf)
    size = draw.pick(3, 3, 3, 5)
    if draw.turn % 4 == 3:
        n(ops.AveragePool(window=(size, size)), x)
    else:
        n.conv(x, x.shape[-1], size, groups=draw.pick(1, 1, 1, x.shape[-1]))


def crowded(n: Layers) -> None:
    """More inputs, outputs, constants, readers and live tensors than a table or a mask holds."""
    draw = n.draw
    count = (9, 17, 9, 34, 17, 9, 66, 9, 17, 9, 9, 260 if draw.turn == 11 else 34)[draw.turn % 12]
    shape = draw.shape() if draw.form else (1, 2, 3, 4)
    if math.prod(shape) * count > 200_000:
        raise nnhal.InvalidModelError("the tensors are too large for so many")
    common = n.data(*shape)
    manner = draw.pick("apart", "joined", "deep")
    live = [n(ops.Add(), n.data(*shape), draw.pick(common, n.fixed(*shape))) for _ in range(count)]
    if manner == "deep" and draw.stored is None:
        total = live.pop()
        for y in reversed(live):
            total = n(draw.pick(ops.Add, ops.Sub)(), total, y)
    elif manner != "apart":
        n(ops.Concat(axis=-1), *live)
