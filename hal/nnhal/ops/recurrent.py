"""Recurrent layers over whole sequences, time first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np

from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Node, Value
from nnhal.graph.operator import Composite, family, operator
from nnhal.graph.tolerance import Tolerance, largest
from nnhal.graph.types import (
    FLOATS,
    Array,
    TensorType,
)
from nnhal.ops import work
from nnhal.ops.activations import sigmoid
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Sample
from nnhal.ops.checks import (
    require,
    require_rank,
    require_same_dtype,
    require_shape,
)


@family
class Recurrent(Composite):
    """With `reverse`, the steps run from last to first; outputs stay at their input's index."""

    dtypes = FLOATS
    effort = 3
    gates: ClassVar[int]

    reverse: bool = False

    def check(
        self,
        x: TensorType,
        weights: TensorType,
        recurrent: TensorType,
        biases: Sequence[TensorType],
        states: Sequence[TensorType],
    ) -> TensorType:
        require_same_dtype(x, weights, recurrent, *biases, *states)
        require_rank(x, 3, "the input")
        require_rank(recurrent, 2, "the recurrent weights")
        (steps, batch, features), units = x.shape, recurrent.shape[1]
        require_shape(weights, (self.gates * units, features), "weights")
        require_shape(recurrent, (self.gates * units, units), "the recurrent weights")
        for bias in biases:
            require_shape(bias, (self.gates * units,), "bias")
        for state in states:
            require_shape(state, (batch, units), "each state")
        return x.with_shape((steps, batch, units))

    def order(self, x: Array) -> range:
        return range(len(x))[:: -1 if self.reverse else 1]

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        x, weights, recurrent, *rest = (np.nan_to_num(np.abs(array)) for array in inputs)
        state = max(1, largest(*(array for array in rest if array.ndim == 2)))
        biases = sum(array for array in rest if array.ndim == 1)
        gates = largest(x @ weights.T + state * recurrent.sum(1) + biases)
        # No gate has a slope above 1, and a step passes on about half of the error before it.
        terms = 2 * max(gates, state)
        length = x.shape[2] + recurrent.shape[1]
        return Tolerance(4, state, terms, length, functions=8 * state)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        if draw.large:
            layers = (24, 1, 128, 256), (100, 4, 40, 64), (6, 33, 200, 150), (300, 2, 16, 32)
            steps, batch, features, units = draw.layer(*layers)
        else:
            steps = draw.size(65 if draw.theme == "long" else 7, least=0)
            batch, features, units = draw.size(9, least=0), draw.size(65), draw.size(65)
        x = draw.first((steps, batch, features), "tame")
        require(x.rank == 3, "not a sequence")
        rows, (_, batch, features) = cls.gates * units, x.shape
        operands = [x, draw.weights((rows, features), features)]
        square = draw.bounded((rows, units))
        operands.append(draw.of(draw.rng.standard_normal(square) / units**0.5 / 2, True))
        for parameter in cls.operands()[3:]:
            if "bias" in parameter.name:
                operands.append(draw.parameter((rows,), -1, 1))
            else:
                operands.append(draw.of(draw.rng.uniform(-1, 1, (batch, units)), draw.chance(0.3)))
        return Sample(cls.draw_cell(draw), *operands)

    @classmethod
    def draw_cell(cls, draw: Draw) -> Self:
        return draw.operator(cls)

    def _depth(self, node: Node, sizes: Sizes) -> int:
        return work.count(node.inputs[1].shape[1:], sizes)

    def _overhead(self, node: Node, sizes: Sizes) -> int:
        return work.count(node.inputs[0].shape[:1], sizes) * work.ELEMENTS_PER_ROUND


Activation = Callable[[Value], Value]


def lstm_step(
    b: GraphBuilder,
    sums: Sequence[Value | None],
    cell: Value,
    activations: Sequence[Activation] = (),
    peepholes: Sequence[Value | None] = (None,) * 4,
    cell_clip: float = math.inf,
) -> tuple[Value, Value]:
    """The next hidden state and cell, from the sums of the four gates in `Lstm`'s order.

    An input or forget gate without a sum is one minus the other. Each gate has one of
    `activations`, and the fifth is for the cell. Its peephole adds a multiple of the cell.
    """
    functions = activations or (b.sigmoid, b.sigmoid, b.tanh, b.sigmoid, b.tanh)

    def gate(index: int) -> Value:
        total, peephole = sums[index], peepholes[index]
        if total is None:
            return b.sub(1, gate(1 - index))
        return functions[index](b.add(total, b.mul(cell, peephole)) if peephole else total)

    cell = b.add(b.mul(gate(1), cell), b.mul(gate(0), gate(2)))
    cell = cell if cell_clip == math.inf else b.clamp(cell, low=-cell_clip, high=cell_clip)
    return b.mul(gate(3), functions[4](cell)), cell


def gru_step(
    b: GraphBuilder,
    given: Value,
    hidden: Value,
    feed_back: Callable[[Value], Value],
    reset_after: bool = True,
    activations: Sequence[Activation] = (),
) -> Value:
    """The next state, from the input's share of the sums of the gates, in `Gru`'s order.

    `feed_back` gives a state's share. `activations` are the gates' and the candidate's.
    """
    gate, squash = activations or (b.sigmoid, b.tanh)
    sums, kept = b.split(given, 1, 3), b.split(feed_back(hidden), 1, 3)
    reset, update = (gate(b.add(sums[i], kept[i])) for i in range(2))
    past = (
        b.mul(reset, kept[2]) if reset_after else b.split(feed_back(b.mul(reset, hidden)), 1, 3)[2]
    )
    return b.add(b.mul(update, hidden), b.mul(b.sub(1, update), squash(b.add(sums[2], past))))


@operator(number=135, since=1)
class Lstm(Recurrent):
    """An LSTM over `x[T, B, I]`. Gives `y[T, B, H]` and the last `hidden` and `cell`, `[B, H]`.

    `weights[4H, I]`, `recurrent[4H, H]` and `bias[4H]` hold the input, forget, candidate and output
    gates in that order. Each new cell state is limited to plus and minus `cell_clip`.
    """

    gates = 4

    cell_clip: float = math.inf

    def infer(
        self,
        x: TensorType,
        weights: TensorType,
        recurrent: TensorType,
        bias: TensorType,
        hidden: TensorType,
        cell: TensorType,
    ) -> tuple[TensorType, TensorType, TensorType]:
        require(self.cell_clip > 0, f"cell_clip={self.cell_clip} is not positive")
        return self.check(x, weights, recurrent, [bias], [hidden, cell]), hidden, cell

    def reference(
        self, x: Array, weights: Array, recurrent: Array, bias: Array, hidden: Array, cell: Array
    ) -> tuple[Array, Array, Array]:
        y = np.empty((len(x), *hidden.shape))
        for t in self.order(x):
            i, f, g, o = np.split(x[t] @ weights.T + hidden @ recurrent.T + bias, 4, axis=1)
            cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
            cell = np.clip(cell, -self.cell_clip, self.cell_clip)
            y[t] = hidden = sigmoid(o) * np.tanh(cell)
        return y, hidden, cell

    def decompose(
        self,
        b: GraphBuilder,
        x: Value,
        weights: Value,
        recurrent: Value,
        bias: Value,
        hidden: Value,
        cell: Value,
    ) -> tuple[Value, ...]:
        def step(given: Value, hidden: Value, cell: Value) -> tuple[Value, Value]:
            sums = b.split(b.add(given, b.linear(hidden, recurrent)), 1, 4)
            return lstm_step(b, sums, cell, cell_clip=self.cell_clip)

        return b.scan(step, [b.linear(x, weights, bias)], [hidden, cell], reverse=self.reverse)

    @classmethod
    def draw_cell(cls, draw: Draw) -> Self:
        return draw.operator(cls, cell_clip=draw.pick(math.inf, math.inf, 0.5, 1))


@operator(number=136, since=1)
class Gru(Recurrent):
    """A GRU over `x[T, B, I]`. Gives `y[T, B, H]` and the last `hidden[B, H]`.

    `weights[3H, I]`, `recurrent[3H, H]` and their biases `[3H]` hold the reset, update, candidate
    gates in that order. The reset gate scales the candidate's recurrent term, bias included, with
    `reset_after`; else it scales the state going into that term. The new state is
    `update * hidden + (1 - update) * candidate`.
    """

    gates = 3

    reset_after: bool = True

    def infer(
        self,
        x: TensorType,
        weights: TensorType,
        recurrent: TensorType,
        bias: TensorType,
        recurrent_bias: TensorType,
        hidden: TensorType,
    ) -> tuple[TensorType, TensorType]:
        return self.check(x, weights, recurrent, [bias, recurrent_bias], [hidden]), hidden

    def reference(
        self,
        x: Array,
        weights: Array,
        recurrent: Array,
        bias: Array,
        recurrent_bias: Array,
        hidden: Array,
    ) -> tuple[Array, Array]:
        def carried(state: Array) -> list[Array]:
            return np.split(state @ recurrent.T + recurrent_bias, 3, axis=1)

        y = np.empty((len(x), *hidden.shape))
        for t in self.order(x):
            given, kept = np.split(x[t] @ weights.T + bias, 3, axis=1), carried(hidden)
            reset, update = sigmoid(given[0] + kept[0]), sigmoid(given[1] + kept[1])
            past = reset * kept[2] if self.reset_after else carried(reset * hidden)[2]
            y[t] = hidden = update * hidden + (1 - update) * np.tanh(given[2] + past)
        return y, hidden

    def decompose(
        self,
        b: GraphBuilder,
        x: Value,
        weights: Value,
        recurrent: Value,
        bias: Value,
        recurrent_bias: Value,
        hidden: Value,
    ) -> tuple[Value, ...]:
        def feed_back(state: Value) -> Value:
            return b.linear(state, recurrent, recurrent_bias)

        def step(given: Value, hidden: Value) -> list[Value]:
            return [gru_step(b, given, hidden, feed_back, self.reset_after)]

        return b.scan(step, [b.linear(x, weights, bias)], [hidden], reverse=self.reverse)
