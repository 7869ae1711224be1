"""Resizing of images and volumes."""

from __future__ import annotations

from functools import reduce
from typing import Any, Literal

import numpy as np

from nnhal.graph import dims
from nnhal.graph.dims import Dim, Shape, static
from nnhal.graph.nodes import Value
from nnhal.graph.operator import Composite, operator
from nnhal.graph.tolerance import Tolerance, largest
from nnhal.graph.types import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    Array,
    TensorType,
)
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Sample
from nnhal.ops.cases.values import Values
from nnhal.ops.checks import (
    require,
    require_at_most,
)


def _cubic(distance: Any, a: float, add: Any, mul: Any, inner: bool) -> Any:
    """Keys's kernel, by Horner's rule, on arrays or on a builder's values."""
    factors = (a + 2, -(a + 3), 0, 1) if inner else (a, -5 * a, 8 * a, -4 * a)
    result = factors[0]
    for factor in factors[1:]:
        result = add(mul(distance, result), factor)
    return result


@operator(number=130, since=1)
class Resize(Composite):
    """`x[N, spatial..., C]` resampled to the spatial sizes `shape`, one axis after the other.

    Output index `i` reads the input at a position that is computed in float32, as frameworks do:
    `(i + 0.5) * step - 0.5` for `half_pixel`, else `i * step`. `step` is the axis's entry of
    `steps`; if those are empty it is `size / new_size`, and for `align_corners`
    `(size - 1) / max(new_size - 1, 1)`. `nearest` reads at the position rounded by `rounding`;
    `half_up` is `floor(position + 0.5)`. `linear` weighs two neighbours, and `cubic` four, with
    Keys's kernel for `cubic_a`. Neighbours outside the input are replaced by its edge.
    """

    dtypes = FLOATS
    effort = 6

    shape: Shape
    mode: Literal["nearest", "linear", "cubic"]
    coordinates: Literal["half_pixel", "align_corners", "asymmetric"] = "half_pixel"
    rounding: Literal["floor", "ceil", "half_up", "half_down"] = "half_up"
    steps: tuple[float, ...] = ()
    cubic_a: float = -0.75

    def infer(self, x: TensorType) -> TensorType:
        require(3 <= x.rank <= 5, f"the input must have one to three spatial axes, but is {x}")
        require(len(self.shape) == x.rank - 2, f"shape={self.shape} does not fit the input {x}")
        require(len(self.steps) in (0, x.rank - 2), f"steps={self.steps} does not fit {x}")
        require(
            all(0 <= step < 2**24 for step in self.steps), f"steps={self.steps} is out of range"
        )
        for size in x.shape[1:-1]:
            require_at_most(1, size, "a spatial axis is empty")
        return x.with_shape((x.shape[0], *self.shape, x.shape[-1]))

    def _step(self, axis: int, size: Dim) -> tuple[Dim | float, Dim]:
        """The step as a fraction."""
        count = self.shape[axis - 1]
        if self.steps:
            return self.steps[axis - 1], 1
        if self.coordinates == "align_corners":
            return size - 1, dims.maximum(count - 1, 1)
        return size, dims.maximum(count, 1)

    def _weights(self, fraction: Any, add: Any, mul: Any) -> dict[int, Any]:
        """The weight of each neighbour, by its offset from the position rounded down."""
        rest = add(mul(fraction, -1), 1)
        if self.mode == "linear":
            return {0: rest, 1: fraction}
        distances = {-1: add(fraction, 1), 0: fraction, 1: rest, 2: add(rest, 1)}
        return {k: _cubic(d, self.cubic_a, add, mul, k in (0, 1)) for k, d in distances.items()}

    @property
    def _nudge(self) -> tuple[float, bool]:
        """What `nearest` adds to a position before it rounds, and whether it rounds up."""
        shift = {"half_up": 0.5, "half_down": -0.5}.get(self.rounding, 0.0)
        return shift, self.rounding in ("ceil", "half_down")

    def reference(self, x: Array) -> Array:
        half = 0.5 if self.coordinates == "half_pixel" else 0.0
        for axis, count in enumerate(static(self.shape), start=1):
            step = np.divide(*np.array(self._step(axis, x.shape[axis]), np.float32))
            position = (np.arange(count, dtype=np.float32) + half) * step - half
            if self.mode == "nearest":
                shift, up = self._nudge
                index = (np.ceil if up else np.floor)(position + shift)
                x = x.take(index.astype(np.int64), axis, mode="clip")
                continue
            base = np.floor(position).astype(np.int64)
            fraction = (position - base).reshape(-1, *[1] * (x.ndim - axis - 1))
            weights = self._weights(fraction, np.add, np.multiply)
            x = np.asarray(sum(x.take(base + k, axis, mode="clip") * w for k, w in weights.items()))
        return x

    def nearest_sources(self, spatial: tuple[int, ...]) -> list[Array]:
        """For `nearest`: along each axis of these sizes, the index that each output reads."""
        return [
            self.replace(shape=[count], steps=self.steps[axis : axis + 1])
            .reference(np.arange(size).reshape(1, size, 1))
            .ravel()
            for axis, (size, count) in enumerate(zip(spatial, self.shape, strict=True))
        ]

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        def read(x: Value, axis: int, index: Value) -> Value:
            inside = b.minimum(b.maximum(index, 0), x.shape[axis] - 1)
            return b.gather(x, b.cast(inside, dtype=INT32), axis=axis)

        half = 0.5 if self.coordinates == "half_pixel" else 0.0
        for axis, count in enumerate(self.shape, start=1):
            step = b.div(*(b.scalar(part, FLOAT32) for part in self._step(axis, x.shape[axis])))
            position = b.sub(
                b.mul(b.add(b.cast(b.iota(count=count), dtype=FLOAT32), half), step), half
            )
            if self.mode == "nearest":
                shift, up = self._nudge
                x = read(x, axis, (b.ceil if up else b.floor)(b.add(position, shift)))
                continue
            base = b.floor(position)
            fraction = b.sub(b.cast(position, dtype=FLOAT64), b.cast(base, dtype=FLOAT64))
            fraction = b.reshape(fraction, shape=(count, *[1] * (x.rank - axis - 1)))
            terms = [
                b.mul(read(x, axis, b.add(base, k)), b.cast(weight, dtype=x.dtype))
                for k, weight in self._weights(fraction, b.add, b.mul).items()
            ]
            x = reduce(b.add, terms)
        return x

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        if self.mode == "nearest":
            return Tolerance(signed_zeros=True)
        (x,) = inputs
        # A float32 position is off by a few units in its last place, which moves the result by
        # as much times the difference of its neighbours.
        slack = 2.0**-21 * sum(x.shape[1:-1]) * (np.ptp(x) if x.size else 0)
        return Tolerance(
            (4 if self.mode == "linear" else 16) * len(self.shape), largest(x), slack=slack
        )

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        mode = "cubic" if draw.rarely(0.25) else draw.pick("nearest", "linear")
        # Whether a neighbour with no weight spreads its NaN is open.
        values: Values = "any" if mode == "nearest" else "finite"
        if draw.large:
            x = draw.first((1, *draw.layer((20, 20, 96), (65, 49, 21), (150, 200, 3))), values)
        else:
            x = draw.image(values, 33)
        factors = (2, 2, 0.5, 1.5, 1, 3, 0.7, 4 / 3, 0)[: 4 if draw.large else None]
        factors = (4, 8, 0.25, 0.125, 1 / 3, 5, 7 / 3, 17) if draw.patterned else factors
        shared = draw.pick(*factors)
        chosen = [shared if draw.chance(0.6) else draw.pick(*factors) for _ in x.shape[1:-1]]
        shape = [max(int(n * factor), 1) for n, factor in zip(x.shape[1:-1], chosen, strict=True)]
        steps = [1 / factor for factor in chosen] if all(chosen) and draw.chance(0.25) else []
        if draw.steering and draw.chance(0.25):
            # The steps need not follow from the sizes, which may not even change.
            shape = draw.pick(list(x.shape[1:-1]), shape)
            steps = [draw.pick(1 / 1.1, 0.75, 1.0, 1.25) for _ in shape]
        a = draw.pick(-0.75, -0.5)
        return Sample(draw.operator(cls, shape=shape, mode=mode, steps=steps, cubic_a=a), x)
