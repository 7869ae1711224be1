"""Pooling `x[N, spatial..., C]` into given sizes, with windows as PyTorch's adaptive pools have."""

from collections.abc import Sequence
from typing import Any

from nnhal.graph.dims import Dim, Expr, Shape, minimum
from nnhal.graph.nodes import Value
from nnhal.model.builder import Builder


def adaptive_taps(b: Builder, size: Dim, outputs: Dim) -> tuple[Value, Value]:
    """The indices `[outputs, longest window]`, which repeat a window's last, and its length."""
    numbers = b.unsqueeze(b.iota(count=outputs), 1)
    start = b.div(b.mul(numbers, size), outputs)
    stop = b.div(b.add(b.mul(numbers, size), size + outputs - 1), outputs)
    longest = minimum((size + outputs - 1) // outputs + 1, size)
    return b.minimum(b.add(start, b.iota(count=longest)), b.sub(stop, 1)), b.sub(stop, start)


def _even_windows(sizes: Shape, outputs: Sequence[Dim]) -> dict[str, Any] | None:
    """The pool with windows all alike that an adaptive one is, if there is one."""
    pairs = list(zip(sizes, outputs, strict=True))
    if any(n != 1 and (isinstance(size * n, Expr) or n == 0 or size % n) for size, n in pairs):
        return None
    window = [size // n for size, n in pairs]
    return {"window": window, "strides": [1 if n == 1 else size // n for size, n in pairs]}


def adaptive_average_pool(b: Builder, x: Value, outputs: Sequence[Dim]) -> Value:
    if all(n == 1 for n in outputs):
        return b.reduce_mean(x, axes=range(1, x.rank - 1), keep_dims=True)
    if even := _even_windows(x.shape[1:-1], outputs):
        return b.average_pool(x, **even)
    for axis, n in enumerate(outputs, 1):
        taps, length = adaptive_taps(b, x.shape[axis], n)
        windows = b.gather(b.move_axis(x, axis, -1), taps, axis=-1)
        inside = b.select(b.less(b.iota(count=taps.shape[1]), length), windows, 0)
        means = b.div(b.reduce_sum(inside, axes=[-1]), b.to(b.squeeze(length, 1), x.dtype))
        x = b.move_axis(means, -1, axis)
    return x


def adaptive_max_pool(b: Builder, x: Value, outputs: Sequence[Dim]) -> Value:
    if even := _even_windows(x.shape[1:-1], outputs):
        return b.max_pool(x, **even)
    for axis, n in enumerate(outputs, 1):
        windows = b.gather(x, adaptive_taps(b, x.shape[axis], n)[0], axis=axis)
        x = b.reduce_max(windows, axes=[axis + 1])
    return x
