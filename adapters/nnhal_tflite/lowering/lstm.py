"""One direction of TFLite's LSTM: where its operands lie, and its float and dynamic-range forms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from nnhal import InvalidModelError, Value
from nnhal.adapter import lowerings as shared
from nnhal_tflite.lowering.operation import Operation, require
from nnhal_tflite.lowering.sequences import multiplier, real_weights, scan

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)


class Layout(NamedTuple):
    """The positions among the operator's inputs at which each run of operands starts."""

    weights: int
    states: int
    norms: int | None = None


@dataclass(frozen=True)
class Gate:
    weights: Value
    recurrent: Value
    bias: Value
    peephole: Value | None
    norm: Value | None


class Lstm:
    """The operands as the file stores them. Subclasses compute."""

    def __init__(self, op: Operation, layout: Layout) -> None:
        require(len(op.inputs) >= layout.states + 2, "it lacks inputs for its states")
        self.op, self.b, self.layout = op, op.b, layout
        # Without weights of its own, the input gate is one minus the forget gate.
        first = FORGET if op.inputs[layout.weights] is None else INPUT
        self.gates = {index: self._gate(index) for index in range(first, OUTPUT + 1)}
        self.projection = self._optional(layout.weights + 15)
        self.projection_bias = self._optional(layout.weights + 16)
        self.normed = self.gates[FORGET].norm is not None
        self.cells, self.width = self.gates[FORGET].recurrent.shape

    def share(self, sums: Value, gate: int) -> Value:
        """One gate's part of the sums of all gates, which lie side by side."""
        return self.b.narrow(sums, -1, list(self.gates).index(gate) * self.cells, self.cells)

    def _optional(self, position: int | None) -> Value | None:
        op = self.op
        if position is None or position >= len(op.inputs) or op.inputs[position] is None:
            return None
        return op.stored(position)

    def _gate(self, index: int) -> Gate:
        first, norms = self.layout.weights, self.layout.norms
        weights, recurrent, bias = (self._optional(first + start + index) for start in (0, 4, 11))
        if not (weights and recurrent and bias):
            raise InvalidModelError("a gate lacks its weights or its bias")
        peephole = None if index == CANDIDATE else self._optional(first + 8 + min(index, 2))
        return Gate(weights, recurrent, bias, peephole, self._optional(norms and norms + index))


class FloatLstm(Lstm):
    def run(self, x: Value, *, reverse: bool = False) -> Value:
        """The outputs `[T, B, H]` for `x[T, B, I]`. The last states go to the variables."""
        op, position = self.op, self.layout.states
        states = [
            self.b.reshape(op.stored(position + offset), shape=[x.shape[1], size])
            for offset, size in enumerate((self.width, self.cells))
        ]
        plain = not (self.projection or self.normed or self.gates[FORGET].peephole)
        if plain and op.activation == "TANH" and not self.gates[FORGET].weights.quantization:
            y, hidden, cell = self._whole(x, states, reverse)
        else:
            y, hidden, cell = self._stepwise(x, states, reverse)
        op.assign(position, hidden)
        op.assign(position + 1, cell)
        return y

    def _joined(self, parts: Sequence[Value]) -> Value:
        return self.b.concat(*(real_weights(self.op, part) for part in parts), axis=0)

    def _whole(self, x: Value, states: Sequence[Value], reverse: bool) -> Sequence[Value]:
        b, clip = self.b, self.op.options.cell_clip
        parts = [[gate.weights, gate.recurrent, gate.bias] for gate in self.gates.values()]
        if INPUT not in self.gates:
            parts.insert(0, [b.neg(part) for part in parts[0]])
        weights, recurrent, bias = map(self._joined, zip(*parts, strict=True))
        hidden, cell = states
        limit = clip if clip > 0 else math.inf
        return b.lstm(x, weights, recurrent, bias, hidden, cell, reverse=reverse, cell_clip=limit)

    def _stepwise(self, x: Value, states: Sequence[Value], reverse: bool) -> Sequence[Value]:
        b, op, gates = self.b, self.op, list(self.gates.values())
        drive = multiplier(op, *(gate.weights for gate in gates))
        feed_back = multiplier(op, *(gate.recurrent for gate in gates))
        project = multiplier(op, self.projection) if self.projection else None
        # With layer normalisation the bias comes after it.
        bias = None if self.normed else self._joined([gate.bias for gate in gates])

        def step(driven: Value, hidden: Value, cell: Value) -> Sequence[Value]:
            hidden, cell = self._advance(b.add(driven, feed_back(hidden)), cell)
            if project:
                hidden = self._clipped(project(hidden, self.projection_bias), op.options.proj_clip)
            return hidden, cell

        return scan(b, step, drive(x, bias), states, reverse)

    def _advance(self, sums: Value, cell: Value) -> Sequence[Value]:
        op, gates = self.op, [self.gates.get(index) for index in range(OUTPUT + 1)]
        return shared.lstm_step(
            self.b,
            [self.share(sums, index) if gate else None for index, gate in enumerate(gates)],
            cell,
            [*(partial(self._activated, i) for i in range(4)), partial(op.activated, tanh=True)],
            [real_weights(op, gate.peephole) if gate and gate.peephole else None for gate in gates],
            op.options.cell_clip if op.options.cell_clip > 0 else math.inf,
        )

    def _activated(self, index: int, total: Value) -> Value:
        b, gate = self.b, self.gates[index]
        total = b.layer_norm(total, gate.norm, gate.bias, epsilon=1e-8) if gate.norm else total
        return self.op.activated(total, tanh=True) if index == CANDIDATE else b.sigmoid(total)

    def _clipped(self, x: Value, limit: float) -> Value:
        return self.b.clamp(x, low=-limit, high=limit) if limit > 0 else x
