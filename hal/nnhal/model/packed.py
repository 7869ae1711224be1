"""Matrices in blocks of 4 or 8 bits, and the layers that read them without unpacking them."""

from dataclasses import dataclass

from nnhal import ops
from nnhal.graph.nodes import Value
from nnhal.graph.types import FLOAT32, DType
from nnhal.ops.builder import GraphBuilder


@dataclass(frozen=True)
class PackedMatrix:
    """The operands and attributes of `BlockLinear`, for a matrix `[outputs, inputs]`."""

    codes: Value
    scales: Value
    zero_points: Value
    bits: int
    block_size: int
    round_input: bool = False

    def linear(self, b: GraphBuilder, x: Value, bias: Value | None = None) -> Value:
        """`x` times the transposed matrix, computed in float32 and given in the type of `x`."""
        op = ops.BlockLinear(
            bits=self.bits, block_size=self.block_size, round_input=self.round_input
        )
        biases = [b.to(bias, FLOAT32)] if bias else []
        (y,) = b.apply(op, b.to(x, FLOAT32), self.codes, self.scales, self.zero_points, *biases)
        return b.to(y, x.dtype)

    def fine_linear(self, b: GraphBuilder, x: Value, bias: Value | None = None) -> Value:
        """As `linear`, with what rounding takes from each row of `x` multiplied as a second row."""
        wide = b.unsqueeze(b.to(x, FLOAT32), 0)
        rounded = ops.BlockLinear.spell_rounded(b, wide)
        both = self.linear(b, b.concat(rounded, b.sub(wide, rounded), axis=0))
        y = b.squeeze(b.add(b.narrow(both, 0, 0, 1), b.narrow(both, 0, 1, 1)), 0)
        return b.to(b.add(y, b.to(bias, FLOAT32)) if bias else y, x.dtype)

    def rows(
        self, b: GraphBuilder, indices: Value, dtype: DType = FLOAT32, wrap_negative: bool = True
    ) -> Value:
        op = ops.BlockGather(
            bits=self.bits, block_size=self.block_size, wrap_negative=wrap_negative
        )
        return b.to(b.apply(op, self.codes, self.scales, self.zero_points, indices)[0], dtype)
