"""Matrix products and determinants."""

import numpy as np

from nnhal import Value
from nnhal.adapter import einsum, is_float, product
from nnhal_onnx.builder import Builder, require
from nnhal_onnx.registry import lowers


@lowers("MatMul")
def mat_mul(b: Builder, x: Value, y: Value) -> Value:
    result = b.mat_mul(
        b.unsqueeze(x, 0) if x.rank == 1 else x, b.unsqueeze(y, 1) if y.rank == 1 else y
    )
    added = [axis for axis, side in ((-2, x), (-1, y)) if side.rank == 1]
    return b.squeeze(result, *added) if added else result


def scaled(b: Builder, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if is_float(x.dtype) or factor == int(factor):
        return b.mul(x, factor)
    return b.to(b.mul(b.to(x, np.float64), factor), x.dtype)


@lowers("Gemm")
def gemm(
    b: Builder,
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(y.rank == 2, f"its second input must be a matrix, but has rank {y.rank}")
    x = b.move_axis(x, -1, -2) if transA and x.rank > 1 else x
    bias = None if bias is None or beta == 0 else scaled(b, bias, beta)
    if not is_float(x.dtype):
        result = mat_mul(b, x, b.move_axis(y, 0, 1) if transB else y)
    else:
        weights = y if transB else b.move_axis(y, 0, 1)
        if alpha == 1 and bias is not None and bias.shape == weights.shape[:1]:
            return b.linear(x, weights, bias)
        result = b.linear(x, weights)
    result = scaled(b, result, alpha)
    return result if bias is None else b.add(result, bias)


@lowers("Einsum")
def einstein_sum(b: Builder, *operands: Value, equation: str) -> Value:
    return einsum(b, equation, *operands)


@lowers("Det")
def determinant(b: Builder, x: Value) -> Value:
    """Gaussian elimination with partial pivoting, on all the matrices at once."""
    require(x.rank >= 2, "its input must have rank 2 or more")
    batch, side = product(x.shape[:-2]), x.shape[-1]
    rows = b.along(b.arange(side), 1, 3)

    def eliminate(k: Value, a: Value, result: Value) -> list[Value]:
        def column(a: Value) -> Value:
            return b.gather(a, b.shaped(k, 1), axis=2)

        sizes = b.select(b.less(rows, k), -1, b.abs(column(a)))
        best = b.arg_max(sizes, axis=1, keep_dims=True)
        order = b.select(b.equal(rows, k), best, b.select(b.equal(rows, best), k, rows))
        a = b.gather_elements(a, b.broadcast(order, shape=a.shape), axis=1)
        row = b.gather(a, b.shaped(k, 1), axis=1)
        pivot = column(row)
        factors = b.div(column(a), b.select(b.equal(pivot, 0), 1, pivot))
        a = b.select(b.less(k, rows), b.sub(a, b.mul(factors, row)), a)
        return [b.add(k, 1), a, b.mul(result, b.select(b.equal(best, k), pivot, b.neg(pivot)))]

    matrices = b.shaped(b.to(x, np.float64), batch, side, side)
    start = [b.constant(0, np.int64), matrices, b.full((batch, 1, 1), 1, np.float64)]
    _, _, result = b.while_loop(lambda k, *_: b.less(k, side), eliminate, start)
    return b.to(b.shaped(result, *x.shape[:-2]), x.dtype)
