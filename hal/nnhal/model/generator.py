"""A model's generator of random numbers.

Its state has four words: a seed, which the runtime sets, and the count of runs so far. A draw is
`RandomBits` with the seed for its key. Its counter has the draw's number and a stream of two words:
the count of runs, or in a loop a count of rounds that starts at a random place. So no draw depends
on another, and a branch needs no bookkeeping.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nnhal.graph.dims import Dim, Symbol
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.types import TensorType
from nnhal.model.sampler import Sampler
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.random import WORD

# The runtime knows it by this name.
RANDOM_STATE = "nnhal.random"


class RandomMethods(GraphBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._generator = Value(TensorType(WORD, (4,)))
        self._draws = itertools.count(1)
        # Of the loops that are being traced, from the outermost on.
        self._streams: list[Value] = []

    def random(self, seed: int | None = None) -> Sampler:
        """Draws tensors that differ in each run and each round of a loop.

        With a `seed` of its own, a draw does not follow the option `seed`.
        """
        return Sampler(self, partial(self._words, seed=seed))

    def _words(self, count: Dim, seed: int | None, streams: Sequence[Value] | None = None) -> Value:
        streams = self._streams if streams is None else streams
        stream = streams[-1] if streams else self.narrow(self._generator, 0, 2, 2)
        if seed is None:
            key = self.narrow(self._generator, 0, 0, 2)
        else:
            key = self.constant(divmod(seed % 2**64, 2**32)[::-1], WORD)
        # The lowest 40 bits count the blocks of one draw, which no tensor has more of.
        place = np.array([0, next(self._draws) << 8], WORD)
        return self.random_bits(key, self.concat(place, stream, axis=0), count=count)

    def _advanced(self) -> Value:
        """The generator's state after a run."""
        stepped = self.add(self._generator, np.array([0, 0, 1, 0], WORD))
        carry = self.cast(self.equal(self.narrow(stepped, 0, 2, 1), 0), dtype=WORD)
        return self.add(stepped, self.mul(carry, np.array([0, 0, 0, 1], WORD)))

    def while_loop(
        self,
        condition: Callable[..., Value],
        body: Callable[..., Sequence[Value]],
        start: Sequence[Value],
    ) -> tuple[Value, ...]:
        self._streams.append(Value(TensorType(WORD, (2,))))
        try:
            return super().while_loop(condition, body, start)
        finally:
            self._streams.pop()

    def _loop(
        self, test: Graph, body: Graph, start: Sequence[Value], sizes: Sequence[Symbol]
    ) -> tuple[Value, ...]:
        """A loop that draws also carries its stream."""
        *outer, stream = self._streams
        if not any(stream in node.inputs for node in test.nodes + body.nodes):
            return super()._loop(test, body, start, sizes)
        step = self._trace(lambda: [self.add(stream, np.array([1, 0], WORD))], ())
        test = Graph((*test.inputs, stream), test.nodes, test.outputs)
        body = Graph((*body.inputs, stream), body.nodes + step.nodes, body.outputs + step.outputs)
        return super()._loop(test, body, [*start, self._words(2, 0, outer)], sizes)[:-1]
