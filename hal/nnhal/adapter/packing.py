"""Keeps packed the weights that a source model dequantizes and then multiplies or gathers from."""

from collections.abc import Hashable

import numpy as np

from nnhal import ops
from nnhal.graph.nodes import Operator, Value
from nnhal.graph.types import FLOAT32, FLOAT64, Array, TensorType, is_float
from nnhal.model.builder import Builder
from nnhal.model.packed import PackedMatrix
from nnhal.ops.builder.emitter import Operand


class PackingBuilder(Builder):
    """Makes a `BlockLinear` or a `BlockGather` of what reads a matrix from `unpacked`.

    Transpositions, casts among floats and axes of size 1 may lie between.
    """

    def __init__(self) -> None:
        super().__init__()
        self._unpacked: dict[Value, PackedMatrix] = {}
        # By where its arrays lie, which it keeps alive.
        self._matrices: dict[Hashable, tuple[PackedMatrix, object]] = {}

    def packed(
        self,
        codes: Array,
        scales: Array,
        zero_points: Array,
        block_size: int,
        bits: int | None = None,
    ) -> PackedMatrix:
        """`codes` is a matrix of 8-bit integers, or with `bits` as `BlockLinear` takes it.

        The same arrays give the same constants, so that tied weights are held once.
        """
        arrays = codes, scales, zero_points
        key = (*map(_place, arrays), block_size, bits)
        if key not in self._matrices:
            if bits is None:
                codes, bits, offset = _narrowest(codes)
                zero_points = zero_points.astype(FLOAT32) + offset
            scales = scales.astype(FLOAT32) if scales.dtype == FLOAT64 else scales
            parts = (np.ascontiguousarray(codes), np.ascontiguousarray(scales), _least(zero_points))
            first, second, third = (self.constant(part, copy=False) for part in parts)
            self._matrices[key] = PackedMatrix(first, second, third, bits, block_size), arrays
        return self._matrices[key][0]

    def unpacked(self, matrix: PackedMatrix) -> Value:
        """All of the matrix, in float32."""
        whole = matrix.rows(self, self.iota(count=matrix.codes.shape[0]))
        self._unpacked[whole] = matrix
        return whole

    def apply(
        self, op: Operator, *operands: Operand, quantized: TensorType | None = None
    ) -> tuple[Value, ...]:
        results = super().apply(op, *operands, quantized=quantized)
        if not isinstance(op, ops.Linear | ops.MatMul | ops.Gather) or quantized:
            return results
        # The plain node has checked the operands, and nothing will need it.
        node = self._producers[results[0]]
        if node.quantized or not is_float(node.output.dtype):
            return results
        if isinstance(node.op, ops.Gather):
            table, indices = node.inputs
            matrix = (
                self._behind(table, False, None) if (table.rank, node.op.axis) == (2, 0) else None
            )
            y = matrix.rows(self, indices, table.dtype, node.op.wrap_negative) if matrix else None
        elif isinstance(node.op, ops.Linear | ops.MatMul) and node.output.dtype != FLOAT64:
            x, weights, *bias = node.inputs
            matrix = self._behind(weights, isinstance(node.op, ops.MatMul), x)
            y = matrix.linear(self, x, *bias) if matrix else None
        else:
            return results
        if y is None:
            return results
        return (self.as_shape(y, node.output.shape),)

    def _behind(self, weights: Value, transposed: bool, x: Value | None) -> PackedMatrix | None:
        """The matrix that `weights` is. `x` is the other factor, if there is one."""
        sides = weights.shape[-2:]
        while weights.shape[-2:] == sides and set(weights.shape[:-2]) <= {1}:
            if weights in self._unpacked:
                return None if transposed else self._unpacked[weights]
            node = self._producers.get(weights)
            if node is None:
                break
            if not (node.inputs and is_float(node.inputs[0].dtype)):
                return self._from_integers(node.op, node.inputs, transposed, x)
            if isinstance(node.op, ops.Transpose):
                kept = (weights.rank - 2, weights.rank - 1)
                if node.op.perm[-2:] == kept[::-1]:
                    transposed, sides = not transposed, sides[::-1]
                elif node.op.perm[-2:] != kept:
                    break
            elif not isinstance(node.op, ops.Cast | ops.Reshape | ops.Broadcast):
                break
            weights = node.inputs[0]
        return None

    def _from_integers(
        self, op: Operator, inputs: tuple[Value, ...], transposed: bool, x: Value | None
    ) -> PackedMatrix | None:
        """For a subclass that also packs what `op` makes of integers, such as by a cast."""
        return None


def _place(array: Array) -> Hashable:
    where = array.tobytes() if array.size <= 1 else array.__array_interface__["data"][0]
    return where, array.shape, array.strides, array.dtype


def _narrowest(integers: Array) -> tuple[Array, int, int]:
    """The packed codes, their bits, and what was added to make them unsigned."""
    signed = integers.dtype.kind == "i"
    low, high = int(integers.min(initial=0)), int(integers.max(initial=0))
    bits = 4 if low >= -8 and high < 16 - 8 * signed and integers.shape[1] % 2 == 0 else 8
    offset = signed << (bits - 1)
    return ops.pack_codes(integers.view(np.uint8) + np.uint8(offset), bits), bits, offset


def _least(zero_points: Array) -> Array:
    """In the fewest bytes: one for all blocks if they agree, and integers if they are such."""
    if zero_points.size and (zero_points == zero_points.flat[0]).all():
        zero_points = np.asarray(zero_points.flat[0])
    with np.errstate(invalid="ignore"):
        whole = zero_points.astype(np.uint8, order="C")
    return whole if (whole == zero_points).all() else zero_points.astype(FLOAT32, order="C")
