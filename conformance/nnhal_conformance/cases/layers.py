"""The layers that blocks and whole networks are made of."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnhal import ops
from nnhal.driver import BFLOAT16
from nnhal.ops import Draw, Operand
from nnhal_conformance.cases.net import Net

_ACTIVATIONS = (
    ops.Clamp(low=0),
    ops.Clamp(low=0),
    ops.Clamp(low=0, high=6),
    ops.Clamp(low=0, high=6),
    ops.Clamp(low=-0.5, high=0.75),
    ops.Silu(),
    ops.HardSwish(),
    ops.Gelu(),
    ops.Gelu(approximate=True),
    ops.LeakyRelu(alpha=0.1),
    ops.Sigmoid(),
    ops.HardSigmoid(alpha=0.2),
    ops.Tanh(),
    ops.Elu(),
)


class Layers(Net):
    """A net that remembers its results, so that one inside a block can be an output too."""

    def __init__(self, draw: Draw) -> None:
        super().__init__(draw)
        self.made: list[Operand] = []
        # Large enough, at times, for activations to reach their upper bounds.
        self._gain = draw.pick(1, 1, 5)

    def __call__(self, op: ops.Operator, *operands: Operand | None, **options: Any) -> Operand:
        self.made.append(super().__call__(op, *operands, **options))
        return self.made[-1]

    def data(self, *shape: int) -> Operand:
        return self.draw.of(self._gain * self.draw.rng.standard_normal(shape))

    def fixed(self, *shape: int, low: float = -1.5, high: float = 1.5) -> Operand:
        return self.draw.of(self.draw.rng.uniform(low, high, shape), constant=True)

    def number(self, number: float) -> Operand:
        return self.draw.of(np.array(number), constant=True)

    def width(self) -> int:
        if self.draw.form:
            return self.draw.size(64)
        return self.draw.pick(4, 8, 16, 17, 24, 32, 40, 64)

    def image(self) -> Operand:
        draw = self.draw
        if draw.form:
            return self.data(*draw.shape(4, 4))
        if draw.turn % 12 == 5:
            return self.data(1, 28, 28, 64)
        return self.data(draw.pick(1, 1, 2), draw.integer(2, 14), draw.integer(2, 14), self.width())

    def tokens(self) -> Operand:
        draw = self.draw
        if draw.form:
            return self.data(*draw.shape(3, 3))
        if draw.turn % 12 == 5:
            return self.data(1, 96, 192)
        return self.data(draw.pick(1, 1, 2), draw.integer(1, 20), 4 * draw.integer(2, 16))

    def conv(
        self, x: Operand, outputs: int, size: int = 1, stride: int = 1, groups: int = 1
    ) -> Operand:
        shape = (outputs, size, size, x.shape[-1] // groups)
        weights = self.draw.weights(shape, math.prod(shape[1:]), constant=True)
        pads = (size // 2,) * 2
        op = ops.Conv(strides=(stride,) * 2, before=pads, after=pads, groups=groups)
        return self(op, x, weights, self.draw.bias(x, weights))

    def linear(self, x: Operand, outputs: int) -> Operand:
        depth = x.shape[-1]
        if self.draw.chance(0.25):
            weights = self.draw.weights((depth, outputs), depth, axis=1, constant=True)
            return self(ops.Add(), self(ops.MatMul(), x, weights), self.fixed(outputs))
        weights = self.draw.weights((outputs, depth), depth, constant=True)
        return self(ops.Linear(), x, weights, self.draw.bias(x, weights))

    def matrix(self, kind: str, outputs: int, depth: int) -> Callable[..., Operand]:
        """A language model's layer, whose weights are `plain`, `mixed` or in `blocks`."""
        draw = self.draw
        real = draw.rng.standard_normal((outputs, depth)) / math.sqrt(depth)
        bias = self.fixed(outputs) if draw.chance(0.3) else None
        if kind == "blocks":
            attributes, tensors = ops.BlockLinear.draw_blocks(draw, outputs, depth)
            op = ops.BlockLinear(bits=attributes["bits"], block_size=attributes["block_size"])
            for tensor in tensors:
                tensor.constant = True
            return lambda x, exact=False: self(op.replace(round_input=exact), x, *tensors, bias)
        stored = draw.pick(np.dtype("float16"), BFLOAT16) if kind == "mixed" else draw.dtype
        weights = Operand(real.astype(stored), constant=True)
        plain = ops.MixedLinear() if kind == "mixed" else ops.Linear()
        return lambda x, exact=False: self(plain, x, weights, bias)

    def part(self, x: Operand, axis: int, start: int, size: int) -> Operand:
        starts = tuple(start * (i == axis) for i in range(x.rank))
        shape = tuple(size if i == axis else own for i, own in enumerate(x.shape))
        return self(ops.Slice(starts=starts, steps=(1,) * x.rank, shape=shape), x)

    def activate(self, x: Operand) -> Operand:
        return self(self.draw.pick(*_ACTIVATIONS), x)

    def normalize(self, x: Operand) -> Operand:
        size = x.shape[-1]
        if self.draw.chance(0.3):
            return self(ops.RmsNorm(epsilon=1e-6), x, self.fixed(size))
        return self(ops.LayerNorm(epsilon=1e-5), x, self.fixed(size), self.fixed(size))

    def either_way(self, op: ops.Operator, x: Operand, y: Operand) -> Operand:
        return self(op, *self.draw.shuffled([x, y]))
