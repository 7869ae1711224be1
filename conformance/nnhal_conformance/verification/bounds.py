"""Turns an operator's tolerance rule into numbers, for a float type and a driver's deviations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nnhal.driver import Array, Deviation, DType, Node, evaluate_unrounded, float_info, is_float
from nnhal.ops import Tolerance

_APPROXIMATION = 2.0**-10
_WINOGRAD = 8


def real_inputs(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The inputs as a tolerance rule sees them: floats and quantized numbers in float64."""
    return [
        value.quantization.dequantize(data)
        if value.quantization
        else data.astype(np.float64, copy=False)
        if is_float(data.dtype)
        else data
        for value, data in zip(node.inputs, inputs, strict=True)
    ]


def assess(node: Node, inputs: Sequence[Array]) -> tuple[list[Array], Tolerance]:
    """The reference's results before rounding, and the rule for those that are real numbers."""
    results = [
        result.astype(np.float64, copy=False) if is_float(result.dtype) else result
        for result in evaluate_unrounded(node, inputs)
    ]
    if all(not is_float(result.dtype) for result in results):
        return results, Tolerance()
    with np.errstate(all="ignore"):
        return results, node.op.tolerance(results[0], *real_inputs(node, inputs))


def _present(allowance: Any) -> bool:
    return isinstance(allowance, np.ndarray) or bool(allowance)


def is_exact(tolerance: Tolerance) -> bool:
    return not any(map(_present, (tolerance.ulps, tolerance.terms, tolerance.slack)))


@dataclass(frozen=True)
class Arithmetic:
    """The numbers that a driver computes with.

    The greatest relative errors are `rounding` for a result, `products` for a step towards one
    term of a sum, and `accumulation` for one addition in it. `tiny` is the least normal number.
    """

    rounding: float
    products: float
    accumulation: float
    tiny: float
    greatest: float
    deviations: Deviation = Deviation.NONE

    def ulp(self, size: Any) -> Array:
        return np.asarray(np.ldexp(self.rounding, np.frexp(np.maximum(size, self.tiny))[1]))

    def terms(self, tolerance: Tolerance) -> Any:
        if Deviation.WINOGRAD in self.deviations and tolerance.tiled is not None:
            return _WINOGRAD * tolerance.tiled()
        return tolerance.terms

    def bound(self, real: Array, tolerance: Tolerance) -> Any:
        """The greatest error of each element."""
        terms, length = self.terms(tolerance), tolerance.length
        bound, ulps = tolerance.slack, tolerance.ulps
        if _present(terms):
            # The worst case grows with the length. Rounding errors that do not conspire grow with
            # its root, and four times that is many standard deviations in any order.
            additions = min(length, 4 * math.sqrt(length))
            bound = bound + (4 * self.products + additions * self.accumulation) * terms
            ulps = ulps + 1
        if Deviation.HALF_FLOATS in self.deviations:
            # Attributes round too, and so does a result on its way through two formats.
            ulps = ulps + 1
        if _present(ulps):
            bound = bound + ulps * self.ulp(np.maximum(np.abs(real), tolerance.floor))
        if Deviation.APPROXIMATE_FUNCTIONS in self.deviations and tolerance.functions is not None:
            bound = bound + _APPROXIMATION * tolerance.functions
        if self.deviations & (Deviation.DENORMALS_FLUSHED | Deviation.HALF_FLOATS):
            bound = bound + self.tiny * (np.abs(real) < self.tiny + bound) * (real != 0)
        return bound

    def spread(self, real: Array, tolerance: Tolerance) -> Array:
        """What the root mean square of the errors of independent sums stays below."""
        terms, root, size = self.terms(tolerance), math.sqrt(max(tolerance.length, 1)), np.abs(real)
        operands = self.rounding * size + self.products * terms * min(1, 4 / root)
        flushes = self.deviations & (Deviation.DENORMALS_FLUSHED | Deviation.HALF_FLOATS)
        least = self.tiny * (1 if flushes else self.rounding)
        return np.asarray(operands + self.accumulation * (terms + root * size) + least)

    def overflows(self, tolerance: Tolerance) -> Any:
        """Where a step on the way to the result may leave the type's range."""
        sizes = (self.terms(tolerance), 8 * np.asarray(tolerance.floor))
        return np.logical_or(*(np.isfinite(size) & (size > self.greatest) for size in sizes))


@cache
def arithmetic(dtype: DType, deviations: Deviation) -> Arithmetic:
    if Deviation.HALF_FLOATS in deviations:
        # The worse of the two formats in each respect, and sums in float16.
        return Arithmetic(2.0**-8, 2.0**-8, 2.0**-11, 2.0**-14, 65504.0, deviations)
    info = float_info(dtype)
    # In float64, the reference errs as much as the driver.
    unit = float(info.eps) / (1 if dtype == np.float64 else 2)
    # Sums of 16-bit floats are made in float32, and rounded once.
    inner = min(unit, 2.0**-24)
    return Arithmetic(unit, inner, inner, float(info.tiny), float(info.max), deviations)


FLOAT32 = arithmetic(np.dtype(np.float32), Deviation.NONE)
