"""The LSTM with int8 inputs and weights and an int16 cell.

A step that is rounded differently feeds back into all later ones, and that moves a model's outputs
by many steps. So this follows LiteRT's integer arithmetic exactly, with sums held as int64.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnhal import InvalidModelError, Quantization, UnsupportedError, Value
from nnhal.adapter import Array
from nnhal.adapter import lowerings as shared
from nnhal_tflite.file import tensors
from nnhal_tflite.lowering.fixed_point import (
    ONE,
    logistic_table,
    rescaled,
    saturated,
    shifted,
    tanh_table,
)
from nnhal_tflite.lowering.lstm import CANDIDATE, FORGET, INPUT, OUTPUT, Gate, Layout, Lstm
from nnhal_tflite.lowering.operation import Operation, require
from nnhal_tflite.lowering.sequences import scan

_UNIT = Quantization((1.0,), (0,))
# A gate's sum has 3 integer bits, unless it is normalised first.
_GATE_SCALE = np.float32(2.0**-12)


def _grid(quantization: Quantization | None) -> tuple[np.float32, int]:
    if quantization is None or quantization.axis is not None:
        raise InvalidModelError("each of its tensors needs exactly one scale")
    return np.float32(quantization.scales[0]), quantization.zero_points[0]


def _scale(x: Value) -> np.float32:
    return _grid(x.quantization)[0]


def _data(x: Value) -> Array:
    if x.data is None:
        raise UnsupportedError("its weights must be constant")
    return x.data.astype(np.int64)


class IntegerLstm(Lstm):
    def __init__(self, op: Operation, layout: Layout) -> None:
        super().__init__(op, layout)
        if op.stored(0).dtype != np.int8 or len(op.operator.intermediates) != 5:
            raise UnsupportedError(
                "of the integer forms, only int8 with an int16 cell is supported"
            )
        *sums, inner = (op.subgraph.tensors[index] for index in op.operator.intermediates)
        self._inner = _grid(tensors.quantization_of(inner))
        self._hidden = _grid(op.stored(layout.states).quantization)
        self._sum_scales = {
            index: _grid(tensors.quantization_of(sums[index]))[0] if self.normed else _GATE_SCALE
            for index in self.gates
        }
        self._cell_bits = 15 + round(math.log2(_scale(op.stored(layout.states + 1))))
        require(0 <= self._cell_bits <= 6, "its cell's scale must be from 2**-15 to 2**-9")
        tables = logistic_table(), tanh_table(3), tanh_table(self._cell_bits)
        self._logistic, self._tanh, self._cell_tanh = (
            self.b.constant(t, copy=False) for t in tables
        )
        self._project = self._projector(self.projection) if self.projection else None

    def run(self, x: Value) -> Value:
        """The stored outputs `[T, B, H]` for the bare integers `x[T, B, I]`."""
        b, op, position, gates = self.b, self.op, self.layout.states, list(self.gates.values())
        bias = None if self.normed else np.concatenate([_data(gate.bias) for gate in gates])
        scales = list(self._sum_scales.values())
        grid = _grid(op.stored(0).quantization)
        drive = self._product([gate.weights for gate in gates], grid, scales, bias)
        feed_back = self._product([gate.recurrent for gate in gates], self._hidden, scales)

        def step(driven: Value, hidden: Value, cell: Value) -> Sequence[Value]:
            return self._advance(saturated(b, b.add(driven, feed_back(hidden)), np.int16), cell)

        hidden = b.reshape(op.raw(position), shape=[x.shape[1], self.width])
        cell = b.reshape(b.to(op.raw(position + 1), np.int64), shape=[x.shape[1], self.cells])
        y, hidden, cell = scan(b, step, saturated(b, drive(x), np.int16), [hidden, cell], False)
        op.assign(position, hidden)
        op.assign(position + 1, b.to(cell, np.int16))
        return y

    def _product(
        self,
        matrices: Sequence[Value],
        grid: tuple[np.float32, int],
        result_scales: Sequence[np.float32],
        bias: Array | None = None,
    ) -> Callable[[Value], Value]:
        """Multiplies int8 rows on `grid` by the matrices. Each result has its own scale."""
        b, (scale, zero_point), blocks = self.b, grid, [_data(matrix) for matrix in matrices]
        weights = b.dequantize(b.constant(np.concatenate(blocks), np.int8, _UNIT))
        ratios = [_scale(m) * scale / s for m, s in zip(matrices, result_scales, strict=True)]
        factors = np.repeat(ratios, [len(block) for block in blocks])

        def multiply(x: Value) -> Value:
            rows = b.dequantize(b.reinterpret(x, Quantization((1.0,), (zero_point,))))
            sums = b.reinterpret(b.quantize(b.linear(rows, weights), np.int32, _UNIT), None)
            sums = b.to(sums, np.int64)
            return rescaled(b, sums if bias is None else b.add(sums, bias), factors)

        return multiply

    def _projector(self, weights: Value) -> Callable[[Value], Value]:
        b, (scale, zero_point) = self.b, self._hidden
        bias = _data(self.projection_bias) if self.projection_bias else None
        multiply = self._product([weights], self._inner, [scale], bias)
        limit = min(int(np.float32(self.op.options.proj_clip) / scale), 127)

        def project(inner: Value) -> Value:
            y = saturated(b, b.add(multiply(inner), zero_point), np.int8)
            return b.to(shared.limited(b, y, -limit, limit) if limit > 0 else y, np.int8)

        return project

    def _advance(self, sums: Value, cell: Value) -> Sequence[Value]:
        b = self.b

        def looked_up(table: Value, x: Value) -> Value:
            return b.to(b.gather(table, x, axis=0), np.int64)

        def gate(index: int) -> Value:
            table = self._tanh if index == CANDIDATE else self._logistic
            return looked_up(table, self._sum(sums, index, cell))

        forget = gate(FORGET)
        admit = gate(INPUT) if INPUT in self.gates else b.sub(ONE, forget)
        kept = shifted(b, b.mul(forget, cell), 15)
        cell = b.add(kept, shifted(b, b.mul(admit, gate(CANDIDATE)), 15 + self._cell_bits))
        limit = min(int(self.op.options.cell_clip * 2 ** (15 - self._cell_bits)), ONE)
        cell = shared.limited(b, cell, -limit, limit) if limit > 0 else saturated(b, cell, np.int16)
        scale, zero_point = self._inner
        inner = b.mul(gate(OUTPUT), looked_up(self._cell_tanh, cell))
        inner = b.add(rescaled(b, inner, [np.float32(2.0**-30) / scale]), zero_point)
        inner = b.to(saturated(b, inner, np.int8), np.int8)
        return self._project(inner) if self._project else inner, cell

    def _sum(self, sums: Value, index: int, cell: Value) -> Value:
        b, gate, total = self.b, self.gates[index], self.share(sums, index)
        if gate.peephole:
            ratio = 2.0 ** (self._cell_bits - 15) * _scale(gate.peephole) / self._sum_scales[index]
            seen = rescaled(b, b.mul(cell, _data(gate.peephole)), [ratio])
            total = saturated(b, b.add(total, seen), np.int16)
        return self._normalised(total, gate, gate.norm) if gate.norm else total

    def _normalised(self, x: Value, gate: Gate, weights: Value) -> Value:
        """Means and deviations carry 10 fractional bits. Only the square root is not LiteRT's."""
        b, count = self.b, len(_data(weights))
        mean = b.div(b.mul(b.reduce_sum(x, axes=[-1], keep_dims=True), 2**10), count)
        squares = b.mul(b.reduce_sum(b.mul(x, x), axes=[-1], keep_dims=True), 2**20 // count)
        variance = b.div(b.sub(squares, b.mul(mean, mean)), 2**20)
        variance = b.select(b.less(variance, 1), max(1, int(10000 * _scale(weights))), variance)
        deviation = b.to(b.sub(b.mul(x, 2**10), mean), np.float32)
        scores = b.round(b.div(deviation, b.sqrt(b.to(variance, np.float32))))
        weighed = b.add(b.mul(b.to(scores, np.int64), _data(weights)), _data(gate.bias))
        return saturated(
            b, rescaled(b, shifted(b, weighed, 10), [_scale(weights) * 2**12]), np.int16
        )
