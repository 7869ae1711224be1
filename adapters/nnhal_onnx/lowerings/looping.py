"""Loops that collect a tensor from each round."""

from collections.abc import Callable, Sequence

import numpy as np

from nnhal import Symbol, Value
from nnhal.adapter import Dim, Expr
from nnhal_onnx.builder import Builder


def settled(size: Dim, outer: set[Symbol]) -> bool:
    """Whether `size` is known before the loop starts."""
    return not isinstance(size, Expr) or size.symbols <= outer


def repeat_while(
    b: Builder,
    limit: Value,
    body: Callable[..., Sequence[Value]],
    start: Sequence[Value],
    samples: Sequence[Value],
    outer: set[Symbol],
) -> Sequence[Value]:
    """As `b.repeat`, for at most `limit` rounds, and only while the first value is true."""

    def step(index: Value, *values: Value) -> list[Value]:
        results = body(index, *values[: len(start)])
        tables = [
            b.concat(b.shaped(table, table.shape[0], *row.shape), b.unsqueeze(row, 0), axis=0)
            for table, row in zip(values[len(start) :], results[len(start) :], strict=True)
        ]
        return [b.add(index, 1), *results[: len(start)], *tables]

    def goes_on(index: Value, flag: Value, *_: Value) -> Value:
        return b.bitwise_and(b.less(index, limit), flag)

    tables = [
        b.full((0, *(size if settled(size, outer) else 0 for size in row.shape)), 0, row.dtype)
        for row in samples
    ]
    return b.while_loop(goes_on, step, [b.constant(0, np.int64), *start, *tables])[1:]
