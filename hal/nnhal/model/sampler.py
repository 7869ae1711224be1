"""Turns random words into samples. It does so as TensorFlow does, whose stateless ones it gives."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from nnhal.graph.dims import Dim, bounds, product
from nnhal.graph.nodes import Value
from nnhal.graph.types import FLOAT32, FLOAT64, FLOATS, INT64, as_dtype, float_info
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.builder.emitter import Operand
from nnhal.ops.checks import require


class Sampler:
    """Draws tensors in a builder. `words(count)` gives so many random uint32."""

    def __init__(self, b: GraphBuilder, words: Callable[[Dim], Value]) -> None:
        self._b, self.words = b, words

    def _columns(self, pairs: Value) -> tuple[Value, Value]:
        return self._b.narrow(pairs, 1, 0, 1), self._b.narrow(pairs, 1, 1, 1)

    def _long_words(self, count: Dim, high_first: bool) -> Value:
        b = self._b
        pairs = b.cast(b.reshape(self.words(2 * count), shape=(count, 2)), dtype=np.uint64)
        high, low = self._columns(pairs)[:: 1 if high_first else -1]
        return b.bitwise_or(b.shift_left(high, 32), low)

    def uniform(self, shape: Sequence[Dim], dtype: npt.DTypeLike = FLOAT32) -> Value:
        """From 0 to before 1, in steps of the type's epsilon."""
        b, dtype, count = self._b, as_dtype(dtype), product(shape)
        require(dtype in FLOATS, f"random fractions cannot be {dtype}")
        bits = int(float_info(dtype).nmant)
        words = self._long_words(count, True) if dtype == FLOAT64 else self.words(count)
        steps = b.cast(b.bitwise_and(words, 2**bits - 1), dtype=dtype)
        return b.reshape(b.mul(steps, 2.0**-bits), shape=shape)

    def normal(self, shape: Sequence[Dim], dtype: npt.DTypeLike = FLOAT32) -> Value:
        """With mean 0 and variance 1, by Box and Muller's method."""
        b, dtype, count = self._b, as_dtype(dtype), product(shape)
        require(dtype in FLOATS, f"normal numbers cannot be {dtype}")
        pairs = (count + 1) // 2
        share, turn = self._columns(
            self.uniform((pairs, 2), FLOAT64 if dtype == FLOAT64 else FLOAT32)
        )
        radius = b.sqrt(b.mul(b.log(b.maximum(share, 1e-7)), -2))
        angle = b.mul(turn, math.tau)
        points = b.concat(b.mul(b.sin(angle), radius), b.mul(b.cos(angle), radius), axis=1)
        y = b.reshape(b.narrow(b.reshape(points, shape=(2 * pairs,)), 0, 0, count), shape=shape)
        return y if y.dtype == dtype else b.cast(y, dtype=dtype)

    def exponential(self, shape: Sequence[Dim], dtype: npt.DTypeLike = FLOAT32) -> Value:
        """With mean 1, and never 0, so that its logarithm is finite."""
        b, wide = self._b, FLOAT64 if dtype == FLOAT64 else FLOAT32
        y = b.neg(b.log(b.add(self.uniform(shape, wide), float(float_info(wide).eps) / 2)))
        return y if y.dtype == dtype else b.cast(y, dtype=dtype)

    def bernoulli(self, shape: Sequence[Dim], probability: Operand) -> Value:
        """Booleans, each true with its `probability`, which broadcasts to `shape`."""
        if isinstance(probability, Value) and probability.dtype != FLOAT32:
            probability = self._b.cast(probability, dtype=FLOAT32)
        return self._b.less(self.uniform(shape), probability)

    def integers(self, shape: Sequence[Dim], low: Operand, high: Operand) -> Value:
        """From `low` to before `high`, in their type, which has 32 or 64 bits."""
        b, count = self._b, product(shape)
        b.check(b.less(low, high), message="the range of random integers is empty")
        span = b.sub(high, low)
        words = self._long_words(count, False) if span.dtype.itemsize == 8 else self.words(count)
        offsets = b.rem(b.reshape(words, shape=shape), b.cast(span, dtype=words.dtype))
        return b.add(b.cast(offsets, dtype=span.dtype), low)

    def permutation(self, count: Dim) -> Value:
        """The int64 numbers from 0 to before `count`, in a random order."""
        return self._b.top_k(self.words(count), axis=0, k=count)[1]

    def categorical(self, weights: Value, count: Dim) -> Value:
        """For each row of `weights[rows, classes]`, `count` int64 classes in proportion to them."""
        b, (rows, classes) = self._b, weights.shape
        weights = weights if weights.dtype == FLOAT64 else b.cast(weights, dtype=FLOAT32)
        sums = b.cumulative(weights, axis=1)
        total = b.narrow(sums, 1, classes - 1, 1)
        usable = b.bitwise_and(b.less_equal(0, weights), b.less(0, total))
        b.check(
            b.bitwise_and(usable, b.less(total, math.inf)),
            message="probabilities must be finite, not negative, and not all 0",
        )
        targets = b.mul(self.uniform((rows, count), weights.dtype), total)
        # A binary search for the first sum above each target.
        found = b.broadcast(b.scalar(0, INT64), shape=(rows, count))
        for bit in reversed(range(int(min(bounds(classes)[1] - 1, 2**31 - 1)).bit_length())):
            further = b.minimum(b.add(found, 2**bit), classes - 1)
            passed = b.less_equal(b.gather_elements(sums, b.sub(further, 1), axis=1), targets)
            found = b.select(passed, further, found)
        return found

    def from_logits(self, logits: Value, count: Dim) -> Value:
        """As `categorical`, for the weights' logarithms."""
        b = self._b
        logits = logits if logits.dtype == FLOAT64 else b.cast(logits, dtype=FLOAT32)
        peak = b.reduce_max(logits, axes=[1], keep_dims=True)
        return self.categorical(b.exp(b.sub(logits, peak)), count)
