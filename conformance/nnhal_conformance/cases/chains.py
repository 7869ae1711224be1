"""Each kind of layer before each two steps that an epilogue may have, in either order."""

import itertools
from collections.abc import Callable

from nnhal import ops
from nnhal.ops import Operand
from nnhal_conformance.cases.layers import Layers

_Step = Callable[[Layers, Operand], Operand]


def _transposed(n: Layers, x: Operand) -> Operand:
    weights = n.draw.weights((8, 2, 2, x.shape[-1]), x.shape[-1], constant=True)
    return n(ops.ConvTranspose(strides=(2, 2)), x, weights, n.draw.bias(x, weights))


def _compressed(n: Layers, x: Operand) -> Operand:
    if n.draw.type != "float32" or x.shape[-1] % 2:
        return n.linear(x, x.shape[-1] if x.shape[-1] < 65 else 8)
    return n.matrix(n.draw.pick("blocks", "mixed"), 8, x.shape[-1])(x)


def _batch_norm(n: Layers, y: Operand) -> Operand:
    parameters = [n.fixed(y.shape[-1], low=low) for low in (-1.5, -1.5, -1.5, 0.3)]
    return n(ops.BatchNorm(epsilon=1e-3), y, *parameters)


_HEADS: tuple[_Step, ...] = (
    lambda n, x: n.conv(x, n.draw.pick(8, 17), 1),
    lambda n, x: n.conv(x, n.draw.pick(8, 5), 3),
    lambda n, x: n.conv(x, x.shape[-1], 3, 1, x.shape[-1]),
    lambda n, x: n.linear(x, n.draw.pick(8, 17)),
    lambda n, x: n(ops.MatMul(), x, n.data(x.shape[-1], 8)),
    _transposed,
    _compressed,
    lambda n, x: n.normalize(n(ops.Add(), x, n.data(*x.shape))),
)
_STEPS: tuple[_Step, ...] = (
    lambda n, y: n(ops.Clamp(low=0), y),
    lambda n, y: n(n.draw.pick(ops.Clamp(low=0, high=6), ops.Clamp(low=-0.5, high=0.75)), y),
    Layers.activate,
    lambda n, y: n.either_way(ops.Add(), y, n.data(*y.shape)),
    lambda n, y: n.either_way(n.draw.pick(ops.Mul, ops.Sub)(), y, n.data(*y.shape)),
    lambda n, y: n.either_way(ops.Add(), y, n.fixed(y.shape[-1])),
    lambda n, y: n.either_way(ops.Mul(), y, n.fixed(*n.draw.pick(y.shape[-1:], ()))),
    _batch_norm,
)
_ORDERS = list(itertools.product(_STEPS, repeat=2))
_PER_CASE = 4
# Mostly small. A fused step must also wait for the last block of a sum, and follow tiles of rows.
_SHAPES = (*[(1, 3, 4, 8), (2, 3, 2, 16), (1, 4, 4, 4), (1, 1, 1, 32)] * 2, (1, 2, 5, 7))
_LONG_SHAPES = (1, 1, 2, 1100), (1, 9, 15, 8)


def chains(n: Layers) -> None:
    """Successive cases take all layers and orders in turn."""
    draw = n.draw
    rounds, head = divmod(draw.turn, len(_HEADS))
    shape = draw.shape(4, 4) if draw.form else draw.pick(*_SHAPES, *_LONG_SHAPES)
    for place in range(_PER_CASE):
        y = _HEADS[head](n, n.data(*shape))
        # 19 is prime to the number of orders, and spreads the first cases over all steps.
        steps = _ORDERS[(rounds * _PER_CASE + place) * 19 % len(_ORDERS)]
        for step in (*steps, *[draw.pick(*_STEPS)] * draw.chance(0.4)):
            y = step(n, y)
