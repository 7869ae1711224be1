"""What all elementwise operators share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from nnhal.graph.nodes import Operator
from nnhal.graph.tolerance import Accuracy, Tolerance
from nnhal.graph.types import (
    FLOATS,
    NUMBERS,
    Array,
    TensorType,
    is_float,
)
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import (
    broadcast_shapes,
    require_same_dtype,
)

# Constants for which a driver may have a shortcut, or take one that is meant for their neighbours.
_NEAR_SHORTCUTS = (
    *(1 + 2**-17, 1 - 2**-18, 2 + 2**-15, 0.5 + 2**-17, 1e-9, -0.0, 1, 0, 2, 0.5, -0.5, -1, 3),
    *(4, 5, -3, 1.5, 2.5, 0.25, 1 / 3, 1e-3, 10, 255, 2049, 40000.5),
)
_INTEGER_SHORTCUTS = (2, 4, 8, 64, 256, 2**16, 2**31, 2**32 + 1, -1, -2, -8, 7, 10, 255, 2**24 + 1)


class Elementwise(Operator):
    """Each output element depends on the matching element of each input, after broadcasting."""

    # The operator on symbolic sizes; it gives None where they leave the result open.
    size_rule: ClassVar[Callable[..., Any] | None] = None
    accuracy: ClassVar[Accuracy] = Accuracy(16, floor=1)
    # Where most cases take the first input from, if not from all numbers.
    domain: ClassVar[tuple[float, float] | None] = None

    def on_sizes(self, *inputs: Array) -> Array | None:
        rule = type(self).size_rule
        if rule is None:
            return None
        result = np.asarray(np.frompyfunc(rule, len(inputs), 1)(*inputs), object)
        return None if any(item is None for item in result.flat) else result

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return self.accuracy.tolerance(y, *inputs)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        count = len(cls.operands())
        if draw.theme == "sweep":
            return Sample(draw.operator(cls), *draw.notable(count))
        shape = draw.given.shape if draw.given else draw.shape()
        mutual = count > 1 and not draw.large and draw.chance(0.3)
        x = draw.first(draw.narrowed(shape) if mutual else shape, within=cls.domain)
        operands = [x, *(cls._other(draw, x, shape) for _ in range(count - 1))]
        swap = bool(draw.given or draw.steering) and count > 1 and draw.chance(0.3)
        return Sample(draw.operator(cls), *operands[:: -1 if swap else 1])

    @staticmethod
    def _other(draw: Draw, x: Operand, shape: tuple[int, ...]) -> Operand:
        manner = draw.pick(*["tensor"] * 6, "number", "number", "itself")
        if draw.patterned and draw.chance(0.4):
            numbers = _NEAR_SHORTCUTS if is_float(draw.dtype) else _INTEGER_SHORTCUTS
            ones = (1,) * draw.pick(0, 0, 1, x.rank, x.rank + 1)
            return draw.of(np.full(ones, draw.pick(*numbers)).astype(draw.dtype), constant=True)
        if manner == "number" and not draw.large:
            # Constants for which drivers have shortcuts.
            number = draw.pick(1, 2, 0, 0.5, -1, 3, -0.5, 6, 0.1, -2)
            return draw.of(np.array(number).astype(draw.dtype), constant=True)
        return x if manner == "itself" else draw.tensor(draw.narrowed(shape))


class Unary(Elementwise):
    dtypes = FLOATS
    function: ClassVar[Callable[..., Array]]

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return type(self).function(x)


class Binary(Elementwise):
    dtypes = NUMBERS
    function: ClassVar[Callable[..., Array]]

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        require_same_dtype(x, y)
        return x.with_shape(broadcast_shapes(x.shape, y.shape))

    def reference(self, x: Array, y: Array) -> Array:
        return type(self).function(x, y)
