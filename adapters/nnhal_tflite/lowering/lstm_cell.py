"""One direction of TFLite's LSTM, in its float, dynamic-range and integer forms.

The quantized forms round and saturate inside each step. That feeds back into the next step, so
they are spelled out with the same rounding, in float32.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnhal import InvalidModelError, Quantization, UnsupportedError, Value
from nnhal.adapter import DType
from nnhal_tflite.file import tensors
from nnhal_tflite.lowering.operation import Operation, require
from nnhal_tflite.lowering.sequences import product_input, real_weights, scan

_INPUT, _FORGET, _CANDIDATE, _OUTPUT = _GATES = range(4)
# The integer form holds a gate's sum in an int16 with 12 fractional bits.
_GATE_STEP = 2.0**-12


class Layout(NamedTuple):
    """The positions among the operator's inputs at which each run of operands starts."""

    weights: int
    states: int
    norms: int | None = None


@dataclass(frozen=True)
class _Gate:
    weights: Value
    recurrent: Value
    bias: Value
    peephole: Value | None
    norm: Value | None


class Cell:
    def __init__(self, op: Operation, layout: Layout) -> None:
        self._op, self._b, self._layout = op, op.b, layout
        first = layout.weights
        require(len(op.inputs) >= layout.states + 2, "it lacks inputs for its states")
        self._stored = op.stored(first + _FORGET)
        self._integer = op.stored(0).quantization is not None
        if self._integer and len(op.operator.intermediates) != 5:
            raise UnsupportedError(
                "of the integer forms, only that with a 16-bit cell is supported"
            )
        # Without weights of its own, the input gate is one minus the forget gate.
        self._gates = {g: self._gate(g) for g in _GATES if g or op.inputs[first] is not None}
        self._projection, self._projection_bias = self._real(first + 15), self._real(first + 16)

    def run(self, x: Value, *, reverse: bool = False) -> Value:
        """The outputs `[T, B, H]` for `x[T, B, I]`. The last states go to the variables."""
        b, op, position = self._b, self._op, self._layout.states
        gates = list(self._gates.values())
        widths = gates[0].recurrent.shape[::-1]
        states = [
            b.reshape(op.real(op.stored(position + i)), shape=[x.shape[1], width])
            for i, width in enumerate(widths)
        ]
        extras = self._projection or any(gate.peephole or gate.norm for gate in gates)
        if extras or self._stored.quantization or op.activation != "TANH":
            y, *states = self._stepwise(x, states, reverse)
        else:
            y, *states = self._whole(x, states, reverse)
        for offset, state in enumerate(states):
            op.assign(position + offset, state)
        return y

    def _real(self, position: int | None) -> Value | None:
        op = self._op
        if position is None or position >= len(op.inputs) or op.inputs[position] is None:
            return None
        stored = op.stored(position)
        if stored.dtype == np.int32:
            return op.real(
                self._b.reinterpret(stored, tensors.quantization_of(op.tensor(position)))
            )
        return real_weights(op, stored)

    def _gate(self, gate: int) -> _Gate:
        first, norms = self._layout.weights, self._layout.norms
        weights, recurrent, bias = (self._real(first + start + gate) for start in (0, 4, 11))
        if not (weights and recurrent and bias):
            raise InvalidModelError("a gate lacks its weights or its bias")
        peephole = None if gate == _CANDIDATE else self._real(first + 8 + min(gate, 2))
        return _Gate(weights, recurrent, bias, peephole, self._real(norms and norms + gate))

    def _whole(self, x: Value, states: Sequence[Value], reverse: bool) -> Sequence[Value]:
        b, clip = self._b, self._op.options.cell_clip
        parts = [[gate.weights, gate.recurrent, gate.bias] for gate in self._gates.values()]
        if _INPUT not in self._gates:
            parts.insert(0, [b.neg(part) for part in parts[0]])
        weights, recurrent, bias = (b.concat(*same, axis=0) for same in zip(*parts, strict=True))
        hidden, cell = states
        limit = clip if clip > 0 else math.inf
        return b.lstm(x, weights, recurrent, bias, hidden, cell, reverse=reverse, cell_clip=limit)

    def _stepwise(self, x: Value, states: Sequence[Value], reverse: bool) -> Sequence[Value]:
        b, op, gates = self._b, self._op, list(self._gates.values())
        weights = b.concat(*(gate.weights for gate in gates), axis=0)
        recurrent = b.concat(*(gate.recurrent for gate in gates), axis=0)
        # With layer normalisation the bias comes after it.
        bias = None if gates[0].norm else b.concat(*(gate.bias for gate in gates), axis=0)

        def step(driven: Value, hidden: Value, cell: Value) -> Sequence[Value]:
            fed_back = b.linear(product_input(op, hidden, self._stored), recurrent)
            return self._advance(self._saturated(b.add(driven, fed_back), self._gates), cell)

        driven = b.linear(product_input(op, x, self._stored), weights, bias)
        return scan(b, step, self._saturated(driven, self._gates), states, reverse)

    def _advance(self, sums: Value, cell: Value) -> Sequence[Value]:
        """The next output and cell state, from the gates' sums side by side."""
        b, op, position = self._b, self._op, self._layout.states
        forget = b.sigmoid(self._sum(sums, _FORGET, cell))
        coupled = _INPUT not in self._gates
        admit = b.sub(1.0, forget) if coupled else b.sigmoid(self._sum(sums, _INPUT, cell))
        terms = b.mul(forget, cell), b.mul(admit, self._squashed(self._sum(sums, _CANDIDATE, cell)))
        cell = b.add(*(self._on_grid(term, position + 1) for term in terms))
        cell = self._on_grid(self._clipped(cell, op.options.cell_clip), position + 1)
        hidden = b.mul(b.sigmoid(self._sum(sums, _OUTPUT, cell)), self._squashed(cell))
        if self._projection:
            if self._integer:
                hidden = self._rounded(hidden, self._intermediate(4), np.dtype(np.int8))
            hidden = product_input(op, hidden, self._stored)
            hidden = b.linear(hidden, self._projection, self._projection_bias)
            hidden = self._clipped(hidden, op.options.proj_clip)
        return self._on_grid(hidden, position), cell

    def _sum(self, sums: Value, index: int, cell: Value) -> Value:
        b, gate, width = self._b, self._gates[index], cell.shape[-1]
        total = b.narrow(sums, -1, list(self._gates).index(index) * width, width)
        if gate.peephole:
            total = self._saturated(b.add(total, b.mul(cell, gate.peephole)), [index])
        if gate.norm:
            total = b.layer_norm(total, gate.norm, gate.bias, epsilon=1e-8)
            total = self._clipped(total, 2**15 * _GATE_STEP * self._integer)
        return total

    def _squashed(self, x: Value) -> Value:
        return self._b.tanh(x) if self._integer else self._op.activated(x, tanh=True)

    def _clipped(self, x: Value, limit: float) -> Value:
        return self._b.clamp(x, low=-limit, high=limit) if limit > 0 else x

    def _intermediate(self, index: int) -> Quantization | None:
        op = self._op
        return tensors.quantization_of(op.subgraph.tensors[op.operator.intermediates[index]])

    def _saturated(self, sums: Value, gates: Iterable[int]) -> Value:
        """The sums of these gates, within the range of the integer form's int16."""
        if not self._integer:
            return sums
        if not self._gates[_FORGET].norm:
            return self._clipped(sums, 2**15 * _GATE_STEP)
        grids = [self._intermediate(gate) for gate in gates]
        require(all(grids), "a gate lacks its scale")
        steps = np.array([grid.scales[0] for grid in grids if grid], np.float32)
        limits = np.repeat(2**15 * steps, self._op.tensor(self._layout.weights + _FORGET).shape[0])
        return self._b.minimum(self._b.maximum(sums, -limits), limits)

    def _on_grid(self, x: Value, position: int) -> Value:
        """`x` as the state at `position` can hold it."""
        state = self._op.stored(position)
        return self._rounded(x, state.quantization, state.dtype) if self._integer else x

    def _rounded(self, x: Value, grid: Quantization | None, dtype: DType) -> Value:
        if grid is None:
            raise InvalidModelError("a state lacks its quantization")
        b, limits, (scale,), (zero,) = self._b, np.iinfo(dtype), grid.scales, grid.zero_points
        steps = b.round(b.mul(x, 1 / scale))
        return b.mul(b.clamp(steps, low=limits.min - zero, high=limits.max - zero), scale)
