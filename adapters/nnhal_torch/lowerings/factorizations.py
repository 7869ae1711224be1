"""Matrix factorizations and triangular systems, as loops over the columns in float64.

They pivot and choose signs as LAPACK does. A round works on all matrices of a batch at once.
"""

from typing import Any

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, broadcast_shapes, minimum
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.registry import Site, lowers

# Enough for float64, on a matrix whose norm is at most 1.
_TAYLOR_TERMS = 18


def _wide(b: Site, x: Value) -> Value:
    return b.typed(x, np.float64)


def _transposed(b: Site, x: Value) -> Value:
    return b.move_axis(x, -1, -2)


def _grid(b: Site, x: Value) -> tuple[Value, Value]:
    """The numbers of the rows, as a column, and those of the columns."""
    return b.unsqueeze(b.iota(count=x.shape[-2]), 1), b.iota(count=x.shape[-1])


def _row(b: Site, x: Value, k: Value) -> Value:
    return b.gather(x, b.unsqueeze(k, 0), axis=-2)


def _column(b: Site, x: Value, k: Value) -> Value:
    return b.gather(x, b.unsqueeze(k, 0), axis=-1)


def _rounds(b: Site, count: Dim, step: Any, *start: Value) -> list[Value]:
    """`step(k, *values)` for each `k` below `count`."""
    empty = count == 0 or 0 in start[0].shape
    return list(start if empty else b.repeat(count, step, start, ()))


def _swapped(b: Site, x: Value, first: Value, second: Value) -> Value:
    """`x` with two rows of each matrix in each other's places."""
    rows, _ = _grid(b, x)
    order = b.select(b.equal(rows, first), second, b.select(b.equal(rows, second), first, rows))
    return b.gather_elements(x, b.expanded(order, x.shape), axis=-2)


def _first_fault(b: Site, info: Value, fault: Value, k: Value) -> Value:
    """LAPACK's `info`: 0, or the number of the first round with a fault, counted from 1."""
    return b.select(b.bitwise_and(b.equal(info, 0), b.shaped(fault, info.shape)), b.add(k, 1), info)


@lowers(aten.linalg_lu_factor_ex.default)
def lu_factor(b: Site, x: Value, pivot: bool, check_errors: bool) -> list[Value]:
    if not pivot:
        raise UnsupportedError("an LU factorization without pivots is not supported")
    (rows, columns), batch, count = _grid(b, x), x.shape[:-2], minimum(*x.shape[-2:])

    def step(k: Value, a: Value, pivots: Value, info: Value) -> list[Value]:
        sizes = b.select(b.less(rows, k), -1, b.abs(_column(b, a, k)))
        best = b.arg_max(sizes, axis=-2, keep_dims=True)
        a, below = _swapped(b, a, k, best), b.less(k, rows)
        row = _row(b, a, k)
        singular = b.equal(head := _column(b, row, k), 0)
        factors = b.div(_column(b, a, k), b.select(singular, 1, head))
        reduced = b.select(b.equal(columns, k), factors, b.sub(a, b.mul(factors, row)))
        return [
            b.select(b.bitwise_and(below, b.less_equal(k, columns)), reduced, a),
            b.select(b.equal(b.iota(count=count), k), b.add(b.squeeze(best, -1), 1), pivots),
            _first_fault(b, info, singular, k),
        ]

    zeros = (b.filled(shape, 0, np.int64) for shape in ((*batch, count), batch))
    lu, pivots, info = _rounds(b, count, step, _wide(b, x), *zeros)
    if check_errors:
        check(b, info, "torch.linalg.lu_factor_ex")
    return [lu, pivots, info]


@lowers(aten._linalg_check_errors)
def check(b: Site, info: Value, name: str, is_matrix: bool = True) -> None:
    fault = "is not positive-definite" if "cholesky" in name else "is singular"
    b.check(b.equal(info, 0), message=f"{name}: a matrix {fault}")


@lowers(aten.lu_unpack.default)
def lu_unpack(b: Site, lu: Value, pivots: Value, with_data: bool, with_pivots: bool) -> list[Value]:
    (rows, columns), count, unwanted = _grid(b, lu), minimum(*lu.shape[-2:]), b.filled([0], 0)
    lower = b.select(b.less(columns, rows), lu, b.typed(b.equal(columns, rows), lu.dtype))
    upper = b.select(b.less(columns, rows), 0, lu)
    factors = [b.narrow(lower, -1, 0, count), b.narrow(upper, -2, 0, count)]
    places = b.unsqueeze(b.sub(b.typed(pivots, np.int64), 1), -2)

    def step(k: Value, order: Value) -> list[Value]:
        return [_swapped(b, order, k, _column(b, places, k))]

    permutation = unwanted
    if with_pivots:
        (order,) = _rounds(b, count, step, b.expanded(rows, (*pivots.shape[:-1], *rows.shape)))
        permutation = b.equal(rows, _transposed(b, order))
    return [permutation, *(factors if with_data else [unwanted] * 2)]


@lowers(aten.linalg_solve_triangular.default)
def solve_triangular(
    b: Site, a: Value, y: Value, upper: bool, left: bool, unitriangular: bool
) -> Value:
    if not left:
        a, y = _transposed(b, a), _transposed(b, y)
        return _transposed(b, solve_triangular(b, a, y, not upper, True, unitriangular))
    a, (rows, _), count = _wide(b, a), _grid(b, a), a.shape[-1]

    def step(done: Value, x: Value) -> list[Value]:
        k = b.sub(count - 1, done) if upper else done
        column, solved = _column(b, a, k), _row(b, x, k)
        solved = solved if unitriangular else b.div(solved, _row(b, column, k))
        pending = b.less(rows, k) if upper else b.less(k, rows)
        x = b.select(pending, b.sub(x, b.mul(column, solved)), x)
        return [b.select(b.equal(rows, k), solved, x)]

    shape = (*broadcast_shapes(a.shape[:-2], y.shape[:-2]), *y.shape[-2:])
    return _rounds(b, count, step, b.expanded(_wide(b, y), shape))[0]


@lowers(aten.linalg_cholesky_ex.default)
def cholesky(b: Site, x: Value, upper: bool, check_errors: bool) -> list[Value]:
    rows, columns = _grid(b, x)

    def step(k: Value, a: Value, info: Value) -> list[Value]:
        head = _row(b, column := _column(b, a, k), k)
        column = b.select(b.less(rows, k), 0, b.div(column, b.sqrt(head)))
        rest = b.select(b.less(k, columns), b.sub(a, b.mul(column, _transposed(b, column))), a)
        fault = b.bitwise_not(b.less(0, head))
        return [b.select(b.equal(columns, k), column, rest), _first_fault(b, info, fault, k)]

    start = _wide(b, _transposed(b, x) if upper else x), b.filled(x.shape[:-2], 0, np.int64)
    lower, info = _rounds(b, x.shape[-1], step, *start)
    if check_errors:
        check(b, info, "torch.linalg.cholesky_ex")
    return [_transposed(b, lower) if upper else lower, info]


def _reflected(b: Site, x: Value, column: Value, tau: Value, k: Value) -> Value:
    """`x` after the Householder reflection whose vector lies in `column` below row `k`."""
    rows, _ = _grid(b, x)
    vector = b.select(b.less(k, rows), column, b.typed(b.equal(rows, k), np.float64))
    along = b.reduce_sum(b.mul(vector, x), axes=[-2], keep_dims=True)
    return b.sub(x, b.mul(vector, b.mul(along, tau)))


@lowers(aten.geqrf.default)
def householder(b: Site, x: Value) -> list[Value]:
    (rows, columns), count = _grid(b, x), minimum(*x.shape[-2:])

    def step(k: Value, a: Value, taus: Value) -> list[Value]:
        head = _row(b, column := _column(b, a, k), k)
        tail = b.select(b.less(k, rows), column, 0)
        squares = b.reduce_sum(b.mul(tail, tail), axes=[-2], keep_dims=True)
        length, idle = b.sqrt(b.add(squares, b.mul(head, head))), b.equal(squares, 0)
        beta = b.select(idle, head, b.select(b.less(head, 0), length, b.neg(length)))
        tau = b.select(idle, 0, b.div(b.sub(beta, head), beta))
        tail = b.select(idle, 0, b.div(tail, b.sub(head, beta)))
        column = b.select(b.less(rows, k), column, b.select(b.equal(rows, k), beta, tail))
        a = b.select(b.less(k, columns), _reflected(b, a, tail, tau, k), a)
        taus = b.select(b.equal(b.iota(count=count), k), b.squeeze(tau, -1), taus)
        return [b.select(b.equal(columns, k), column, a), taus]

    return _rounds(b, count, step, _wide(b, x), b.filled((*x.shape[:-2], count), 0, np.float64))


@lowers(aten.ormqr.default)
def times_reflections(
    b: Site, vectors: Value, taus: Value, x: Value, left: bool, transpose: bool
) -> Value:
    if not left:
        x = times_reflections(b, vectors, taus, _transposed(b, x), True, not transpose)
        return _transposed(b, x)
    count, vectors, taus = taus.shape[-1], _wide(b, vectors), b.unsqueeze(_wide(b, taus), -2)

    def step(done: Value, x: Value) -> list[Value]:
        k = done if transpose else b.sub(count - 1, done)
        return [_reflected(b, x, _column(b, vectors, k), _column(b, taus, k), k)]

    return _rounds(b, count, step, _wide(b, x))[0]


@lowers(aten.linalg_matrix_exp.default)
def matrix_exp(b: Site, x: Value) -> Value:
    """Halves each matrix until its series converges fast, and squares the sum as often."""
    if 0 in x.shape:
        return x
    x, one = _wide(b, x), b.typed(b.equal(*_grid(b, x)), np.float64)
    sums = b.reduce_sum(b.abs(x), axes=[-2], keep_dims=True)
    norm = b.reduce_max(sums, axes=[-1], keep_dims=True)
    large = b.bitwise_and(b.less(1, norm), b.less(norm, np.inf))
    halvings = b.select(large, b.ceil(b.div(b.log(norm), float(np.log(2)))), 0)
    small, y = b.mul(x, b.pow(0.5, halvings)), b.expanded(one, x.shape)
    for term in range(_TAYLOR_TERMS, 0, -1):
        y = b.add(one, b.div(b.mat_mul(small, y), term))
    return b.while_loop(
        lambda _, left: b.reduce_max(b.less(0, left), axes=range(x.rank)),
        lambda y, left: [b.select(b.less(0, left), b.mat_mul(y, y), y), b.sub(left, 1)],
        [y, halvings],
    )[0]
