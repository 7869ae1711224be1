"""Compares a captured graph with the Python code that it was traced from.

The framework runs both, so they mostly agree to the last bit. Where they do not, the graph runs
again with its numbers disturbed by far more than rounding would. A difference counts only if it is
much larger than what that does, so ties, thresholds and cancellation refuse no model.
"""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import numpy as np

from nnhal.graph.dims import static
from nnhal.graph.nodes import on_data
from nnhal.graph.sizing import typical_sizes
from nnhal.graph.tolerance import largest
from nnhal.graph.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, HALVES, Array, is_float
from nnhal.model.model import Model, network_of
from nnhal.ops.work import arithmetic

# Gives an array of floats back with a small relative error in each element.
Disturbance: TypeAlias = Callable[[Array], Array]

# In multiply-adds: about half a second on two cores.
_MOST_WORK = 20e9
_WORK_PER_RESULT = 32
# Most processors have no arithmetic for 16-bit floats.
_HALF_SLOWDOWN = 16
_MOST_ELEMENTS = 1 << 24
_MARGIN = 10
# For each type of float: the share of the largest magnitude that always passes, and the error.
_TOLERANCE = {BFLOAT16: 5e-2, FLOAT16: 1e-2, FLOAT32: 1e-4, FLOAT64: 1e-4}
_DISTURBANCE = {BFLOAT16: 1e-2, FLOAT16: 2e-3, FLOAT32: 1e-5, FLOAT64: 1e-5}


def is_cheap(model: Model, sizes: Mapping[str, int]) -> bool:
    """Whether a run with these symbolic sizes takes little time and memory."""
    graph = network_of(model).graph
    for value in graph.inputs:
        known = typical_sizes(value.type.symbols) | dict(sizes)
        if math.prod(static(value.shape, known)) > _MOST_ELEMENTS:
            return False
    work = 0
    for node in on_data(graph.walk()):
        known = typical_sizes(node.symbols.union(node.op.binds)) | dict(sizes)
        try:
            shapes = [static(value.shape, known) for value in node.outputs]
        except ZeroDivisionError:
            return False
        results = sum(map(math.prod, shapes))
        if results > _MOST_ELEMENTS or any(size < 0 for shape in shapes for size in shape):
            return False
        slow = any(value.dtype in HALVES for value in node.outputs)
        work += arithmetic(node, known) * (_HALF_SLOWDOWN if slow else 1)
        work += results * _WORK_PER_RESULT
    return work <= _MOST_WORK


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Rewinds Python's and NumPy's global generators, which a model's code may draw from."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def difference(
    names: Sequence[str],
    expected: Sequence[Array],
    actual: Sequence[Array],
    disturbed: Callable[[Disturbance], Sequence[Array] | None],
) -> str | None:
    """In words, the first difference between the source's results and the graph's.

    `disturbed` runs the graph again, and gives None if that fails.
    """
    if len(expected) != len(actual):
        return f"it has {len(actual)} results instead of {len(expected)}"
    reruns: list[Sequence[Array] | None] = []
    for place, (name, theirs, ours) in enumerate(zip(names, expected, actual, strict=True)):
        if theirs.dtype != ours.dtype:
            return f"its '{name}' is {ours.dtype} instead of {theirs.dtype}"
        if _agree(theirs, ours):
            continue
        # Each disturbance is also tried with the other sign, so that a tie falls both ways.
        reruns = reruns or [
            disturbed(partial(_disturb, np.random.default_rng(seed), sign))
            for seed in range(3)
            for sign in (1, -1)
        ]
        noise = max(_noise(ours, run[place] if run else None) for run in reruns)
        if _distance(theirs, ours) > _MARGIN * noise:
            if theirs.shape != ours.shape:
                return f"its '{name}' has the shape {ours.shape} instead of {theirs.shape}"
            worst = tuple(map(int, np.unravel_index(_gaps(theirs, ours).argmax(), ours.shape)))
            return f"its '{name}' has {ours[worst]} instead of {theirs[worst]} at {list(worst)}"
    return None


def _disturb(generator: "np.random.Generator", sign: int, x: Array) -> Array:
    error = generator.standard_normal(x.shape, np.float32) * (sign * _DISTURBANCE[x.dtype])
    with np.errstate(all="ignore"):
        disturbed = np.asarray(x * (1 + error), x.dtype)
    return np.where(np.isfinite(disturbed), disturbed, x)


def _noise(plain: Array, disturbed: Array | None) -> float:
    if disturbed is None or not np.array_equal(np.isfinite(plain), np.isfinite(disturbed)):
        return math.inf
    return _distance(plain, disturbed)


def _gaps(a: Array, b: Array) -> Array:
    """Kernels differ in where they overflow, and in a fully masked row: neither is a gap."""
    if not is_float(a.dtype):
        return np.asarray(a != b)
    with np.errstate(all="ignore"):
        gaps = np.abs(a - b)
    return np.where(np.isfinite(gaps), gaps, 0)


def _agree(a: Array, b: Array) -> bool:
    if a.shape != b.shape or not is_float(a.dtype):
        return np.array_equal(a, b)
    return float(_gaps(a, b).max(initial=0)) <= _TOLERANCE[a.dtype] * largest(a)


def _distance(a: Array, b: Array) -> float:
    return float(_gaps(a, b).sum(dtype=np.float64)) if a.shape == b.shape else math.inf
