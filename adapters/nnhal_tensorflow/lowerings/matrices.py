"""Matrix products, diagonals and bands."""

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, einsum, minimum
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.protos import numpy_dtype
from nnhal_tensorflow.lowerings.registry import lowers


@lowers("MatMul", ignores=["grad_a", "grad_b"])
def mat_mul(b: GraphBuilder, x: Value, y: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    x = b.move_axis(x, -1, -2) if transpose_a else x
    return b.mat_mul(x, b.move_axis(y, -1, -2) if transpose_b else y)


@lowers("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", ignores=["grad_x", "grad_y"])
def batch_mat_mul(
    b: GraphBuilder, x: Value, y: Value, *, adj_x: bool, adj_y: bool, Tout: int | None = None
) -> Value:
    if Tout is not None:
        x, y = b.to(x, numpy_dtype(Tout)), b.to(y, numpy_dtype(Tout))
    return mat_mul(b, x, y, transpose_a=adj_x, transpose_b=adj_y)


@lowers("Einsum")
def einstein_sum(b: GraphBuilder, operands: list[Value], *, equation: str) -> Value:
    return einsum(b, equation, *operands)


@lowers("Cross")
def cross(b: GraphBuilder, x: Value, y: Value) -> Value:
    def turned(vectors: Value, by: int) -> Value:
        return b.gather(vectors, b.constant([(i + by) % 3 for i in range(3)]), axis=-1)

    return b.sub(b.mul(turned(x, 1), turned(y, 2)), b.mul(turned(x, 2), turned(y, 1)))


@lowers("MatrixBandPart")
def band_part(b: GraphBuilder, x: Value, lower: Value, upper: Value) -> Value:
    def within(distance: Value, limit: Value) -> Value:
        limit = b.to(limit, "int32")
        return b.bitwise_or(b.less(limit, 0), b.less_equal(distance, limit))

    offsets = shared.diagonal_offsets(b, *x.shape[-2:])
    return b.select(b.bitwise_and(within(b.neg(offsets), lower), within(offsets, upper)), x, 0)


def _one_diagonal(b: GraphBuilder, k: Value | None) -> int:
    offsets = {0} if k is None else set(shared.numbers(b, k, "diagonal's offset"))
    if len(offsets) > 1:
        raise UnsupportedError("a band of several diagonals is not supported")
    return offsets.pop()


# `align` only arranges a band of several diagonals.
@lowers("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", ignores=["align"])
def set_diagonal(b: GraphBuilder, x: Value, diagonal: Value, k: Value | None = None) -> Value:
    return shared.set_diagonal(b, x, diagonal, _one_diagonal(b, k))


@lowers("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", ignores=["align"])
def diagonal_matrix(b: GraphBuilder, diagonal: Value, *options: Value) -> Value:
    if not options:
        return shared.diagonal_matrix(b, diagonal)
    k, row_count, column_count, padding = options
    offset, length = _one_diagonal(b, k), diagonal.shape[-1]
    rows: Dim = shared.number(b, row_count, "number of rows")
    columns: Dim = shared.number(b, column_count, "number of columns")
    if rows == columns == -1:
        rows = columns = length + abs(offset)
    rows = length + max(-offset, 0) if rows == -1 else rows
    columns = length + max(offset, 0) if columns == -1 else columns
    blank = b.broadcast(padding, shape=[*diagonal.shape[:-1], rows, columns])
    return set_diagonal(b, blank, diagonal, k)


@lowers("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", ignores=["align"])
def diagonal_part(
    b: GraphBuilder, x: Value, k: Value | None = None, padding: Value | None = None
) -> Value:
    offset, (rows, columns) = _one_diagonal(b, k), x.shape[-2:]
    top, left = max(-offset, 0), max(offset, 0)
    length = minimum(rows - top, columns - left)
    return einsum(b, "...ii->...i", b.narrow(b.narrow(x, -2, top, length), -1, left, length))
