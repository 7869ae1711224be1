"""Finds the stored integers behind a matrix that PyTorch casts or dequantizes to multiply it."""

import numpy as np

from nnhal import Value, ops
from nnhal.adapter import Array, PackedMatrix, PackingBuilder

_LEAST_SIDE = 16


class TorchPacking(PackingBuilder):
    def __init__(self) -> None:
        super().__init__()
        # The same numbers must be the same array, for a matrix to be packed once.
        self._vectors: dict[tuple[int, tuple[float, ...]], Array] = {}

    def stored_bytes(self, x: Value) -> Array | None:
        """The content of a matrix of 8-bit integers that is large enough to keep packed."""
        fits = x.rank == 2 and x.dtype in (np.int8, np.uint8)
        large = all(isinstance(side, int) and side >= _LEAST_SIDE for side in x.shape)
        return self.known(x) if fits and large else None

    def by_row(self, rows: int, *numbers: float) -> Array:
        """A column of `numbers`, or of the only one."""
        column = np.broadcast_to(np.array(numbers, np.float32), rows)[:, None]
        return self._vectors.setdefault((rows, numbers), column)

    def _from_integers(
        self, op: ops.Operator, inputs: tuple[Value, ...], transposed: bool, x: Value | None
    ) -> PackedMatrix | None:
        if not isinstance(op, ops.Cast | ops.Dequantize) or (x and self._is_quantized(x)):
            return None
        stored, given = inputs[0], inputs[0].quantization
        codes = self.stored_bytes(stored)
        if codes is None or (given and given.axis not in (None, int(transposed))):
            return None
        codes = codes.T if transposed else codes
        scales = self.by_row(len(codes), *(given.scales if given else [1]))
        points = self.by_row(len(codes), *(given.zero_points if given else [0]))
        return self.packed(codes, scales, points, codes.shape[1])

    def _is_quantized(self, x: Value) -> bool:
        """With a fixed scale, so that the layer becomes one on integers."""
        while (node := self._producers.get(x)) and isinstance(node.op, ops.Reshape | ops.Transpose):
            x = node.inputs[0]
        return bool(node and isinstance(node.op, ops.Dequantize))
