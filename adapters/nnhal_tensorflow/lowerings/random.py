"""Random operators. Stateless ones give TensorFlow's very numbers, and the others nnhal's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Sampler, Shape, product
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import Variable
from nnhal_tensorflow.graph.protos import numpy_dtype
from nnhal_tensorflow.lowerings.registry import lowers

# The numbers of TensorFlow's algorithms. Left to choose, a CPU takes Philox.
_PHILOX, _ANY = 1, 3
# The key with which TensorFlow scrambles a seed.
_SCRAMBLER = np.array([0x3EC8F720, 0x02461E29], np.uint32)
# What a `tf.random.Generator` adds to its counter for each number.
_BLOCKS_PER_NUMBER = 256
# Of all elements, 2e-11 are beyond two standard deviations so many times.
_TRIES = 8


def _own(b: GraphBuilder, seed: int, seed2: int) -> Sampler:
    return b.random((seed << 32) + seed2 if seed or seed2 else None)


def _to_words(b: GraphBuilder, x: Value) -> Value:
    wide = b.unsqueeze(b.to(x, np.uint64), 1)
    halves = b.to(b.shift_right(wide, np.array([0, 32], np.uint64)), np.uint32)
    return b.reshape(halves, shape=[2 * x.shape[0]])


def _from_words(b: GraphBuilder, words: Value) -> Value:
    pairs = b.to(b.reshape(words, shape=[words.shape[0] // 2, 2]), np.uint64)
    return b.bitwise_or(b.pick(pairs, 1, 0), b.shift_left(b.pick(pairs, 1, 1), 32))


@lowers("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(b: GraphBuilder, seed: Value) -> list[Value]:
    mixed = _from_words(b, b.random_bits(_SCRAMBLER, _to_words(b, seed), count=4))
    return [b.narrow(mixed, 0, 0, 1), b.mul(mixed, np.array([0, 1], np.uint64)), algorithm(b)]


@lowers("StatelessRandomGetAlg")
def algorithm(b: GraphBuilder) -> Value:
    return b.constant(_PHILOX)


def _require_philox(b: GraphBuilder, chosen: Value) -> None:
    if shared.number(b, chosen, "algorithm") not in (_PHILOX, _ANY):
        raise UnsupportedError("of the random algorithms, only Philox is supported")


def _keyed(b: GraphBuilder, key: Value, counter: Value, chosen: Value) -> Sampler:
    _require_philox(b, chosen)
    words = _to_words(b, key), _to_words(b, b.narrow(counter, 0, 0, 2))
    return Sampler(b, lambda count: b.random_bits(*words, count=count))


@lowers("RngReadAndSkip", takes=(Variable,))
def read_and_skip(b: GraphBuilder, state: Variable, chosen: Value, count: Value) -> Value:
    _require_philox(b, chosen)
    before = b.read(state)
    low, high, key = b.split(b.to(before, np.uint64), 0, 3)
    moved = b.add(low, b.mul(b.to(count, np.uint64), _BLOCKS_PER_NUMBER))
    high = b.add(high, b.to(b.less(moved, low), np.uint64))
    b.write(state, b.to(b.concat(moved, high, key, axis=0), before.dtype))
    return before


def _words(b: GraphBuilder, sampler: Sampler, shape: Shape, dtype: Any) -> Value:
    words = sampler.words(product(shape) * dtype.itemsize // 4)
    return b.reshape(words if dtype.itemsize == 4 else _from_words(b, words), shape=shape)


# Each gets the builder, a sampler, the shape, the type, and the operator's further inputs.
_DISTRIBUTIONS: dict[str, Callable[..., Value]] = {
    "Uniform": lambda b, sampler, shape, dtype: sampler.uniform(shape, dtype),
    "Normal": lambda b, sampler, shape, dtype: sampler.normal(shape, dtype),
    "UniformInt": lambda b, sampler, shape, dtype, low, high: sampler.integers(shape, low, high),
    "UniformFullInt": _words,
}


def _stateless(
    draw: Callable[..., Value], b: GraphBuilder, shape: Value, *inputs: Value, dtype: int
) -> Value:
    return draw(b, _keyed(b, *inputs[:3]), b.dims(shape, min=0), numpy_dtype(dtype), *inputs[3:])


def _seeded(
    draw: Callable[..., Value], b: GraphBuilder, shape: Value, seed: Value, *rest: Value, dtype: int
) -> Value:
    return _stateless(draw, b, shape, *key_and_counter(b, seed), *rest, dtype=dtype)


for _name, _draw in _DISTRIBUTIONS.items():
    lowers(f"StatelessRandom{_name}")(partial(_seeded, _draw))
    lowers(f"StatelessRandom{_name}V2")(partial(_stateless, _draw))


@lowers("StatelessMultinomial")
def stateless_multinomial(b: GraphBuilder, logits: Value, count: Value, seed: Value) -> Value:
    sampler = _keyed(b, *key_and_counter(b, seed))
    return sampler.from_logits(b.to(logits, np.float64), *b.dims(count, min=0))


@lowers("RandomUniform")
def uniform(b: GraphBuilder, shape: Value, *, seed: int, seed2: int, dtype: int) -> Value:
    return _own(b, seed, seed2).uniform(b.dims(shape, min=0), numpy_dtype(dtype))


@lowers("RandomStandardNormal")
def normal(b: GraphBuilder, shape: Value, *, seed: int, seed2: int, dtype: int) -> Value:
    return _own(b, seed, seed2).normal(b.dims(shape, min=0), numpy_dtype(dtype))


@lowers("TruncatedNormal")
def truncated_normal(b: GraphBuilder, shape: Value, *, seed: int, seed2: int, dtype: int) -> Value:
    tries = _own(b, seed, seed2).normal((_TRIES, *b.dims(shape, min=0)), numpy_dtype(dtype))
    y = b.scalar(0, tries.dtype)
    for x in (b.pick(tries, 0, index) for index in range(_TRIES)):
        y = b.select(b.less(b.abs(x), 2), x, y)
    return y


@lowers("RandomUniformInt")
def integers(
    b: GraphBuilder, shape: Value, low: Value, high: Value, *, seed: int, seed2: int
) -> Value:
    limits = b.to(low, np.int64), b.to(high, np.int64)
    return _own(b, seed, seed2).integers(b.dims(shape, min=0), *limits)


@lowers("Multinomial")
def multinomial(b: GraphBuilder, logits: Value, count: Value, *, seed: int, seed2: int) -> Value:
    return _own(b, seed, seed2).from_logits(logits, *b.dims(count, min=0))


@lowers("RandomShuffle")
def shuffle(b: GraphBuilder, x: Value, *, seed: int, seed2: int) -> Value:
    return b.gather(x, _own(b, seed, seed2).permutation(x.shape[0]), axis=0) if x.rank else x
