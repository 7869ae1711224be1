"""Each kind of layer before the steps that an epilogue may have."""

import itertools
import math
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
    """Two steps in either order. Successive cases take all layers and orders in turn."""
    draw = n.draw
    rounds, head = divmod(draw.turn, len(_HEADS))
    shape = draw.shape(4, 4) if draw.form else draw.pick(*_SHAPES, *_LONG_SHAPES)
    for place in range(_PER_CASE):
        y = _HEADS[head](n, n.data(*shape))
        # 19 is prime to the number of orders, and spreads the first cases over all steps.
        steps = _ORDERS[(rounds * _PER_CASE + place) * 19 % len(_ORDERS)]
        for step in (*steps, *[draw.pick(*_STEPS)] * draw.chance(0.4)):
            y = step(n, y)


def _added(n: Layers, x: Operand) -> Operand:
    return n(ops.Add(), x, n.data(*x.shape))


_IN_PLACE: tuple[_Step, ...] = (
    *_HEADS,
    Layers.activate,
    _added,
    lambda n, x: n(ops.Softmax(axis=3), x),
    lambda n, x: n(ops.Concat(axis=n.draw.pick(3, 1)), x, _added(n, x)),
)


def still_read(n: Layers) -> None:
    """A layer and a residual step. A tensor that a driver would overwrite or drop is read again."""
    draw = n.draw
    layer = _IN_PLACE[draw.turn % len(_IN_PLACE)]
    shape = draw.shape(4, 4) if draw.form else draw.pick(*_SHAPES)
    for kept in range(4):
        x = _added(n, n.data(*shape))
        y = layer(n, x)
        other = x if x.shape == y.shape and draw.chance(0.3) else _added(n, n.data(*y.shape))
        joined = n.either_way(draw.pick(ops.Add, ops.Add, ops.Add, ops.Mul)(), y, other)
        last = n(ops.Clamp(low=0), joined) if draw.chance(0.5) else joined
        again = (other, x, y, joined)[kept]
        n.either_way(ops.Add(), again, last if last.shape == again.shape else n.data(*again.shape))


def _layer_like(n: Layers, x: Operand, kind: int, traits: dict[str, bool]) -> Operand:
    if kind < 3:
        size = (1, 3, 3)[kind] + 2 * traits["size"]
        groups = x.shape[-1] if kind == 2 else 1
        outputs = x.shape[-1] if kind == 2 else 8 + 4 * traits["width"]
        shape: tuple[int, ...] = (outputs, size, size, x.shape[-1] // groups)
        gap, stride = 1 + traits["gap"], 1 + traits["stride"]
        pads = (size // 2 * gap,) * 2
        op: ops.Operator = ops.Conv(
            strides=(stride,) * 2, dilations=(gap,) * 2, before=pads, after=pads, groups=groups
        )
    else:
        op, shape = ops.Linear(), (8 + 4 * traits["width"], x.shape[-1])
    weights = n.draw.weights(shape, math.prod(shape[1:]), constant=True)
    return n(op, x, weights, None if traits["bias"] else n.draw.bias(x, weights))


# What follows the others, and what follows the odd one.
_ENDINGS: tuple[tuple[_Step, _Step], ...] = (
    (_STEPS[0], lambda n, y: n(ops.Clamp(low=0, high=0.75), y)),
    (_STEPS[0], lambda n, y: n(ops.Clamp(low=-0.5), y)),
    (_STEPS[0], lambda n, y: y),
    (lambda n, y: n(ops.LeakyRelu(alpha=0.1), y), lambda n, y: n(ops.LeakyRelu(alpha=0.3), y)),
    (lambda n, y: n(ops.Gelu(), y), lambda n, y: n(ops.Gelu(approximate=True), y)),
    *((step, step) for step in _STEPS[2:]),
)
_TRAITS = ("width", "size", "gap", "stride", "bias")


def abreast(n: Layers) -> None:
    """Layers on one input, which a driver may merge into a wider one. One differs in one thing."""
    draw = n.draw
    rounds, kind = divmod(draw.turn, 4)
    shape = draw.shape(4, 4) if draw.form else draw.pick(*_SHAPES)
    for place in range(_PER_CASE):
        x = n.data(*shape)
        difference = (rounds * _PER_CASE + place) % (len(_ENDINGS) + len(_TRAITS))
        ending = _ENDINGS[difference] if difference < len(_ENDINGS) else (_STEPS[0],) * 2
        for odd in draw.shuffled([False, True, *[False] * draw.chance(0.5)]):
            traits = {
                name: odd and difference == i for i, name in enumerate(_TRAITS, len(_ENDINGS))
            }
            ending[odd](n, _layer_like(n, x, kind, traits))
