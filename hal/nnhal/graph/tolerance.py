"""How far a float result may lie from the reference. `docs/conformance.md` derives the rules."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from nnhal.graph.types import Array

Magnitude: TypeAlias = "float | Array"


@dataclass(frozen=True)
class Tolerance:
    """The error that an operator may make, in terms that hold for every float type.

    Arrays broadcast to the result, and the allowances add up. With none, the result is exact.
    """

    # Units in the last place of the result, or of `floor` where that is larger.
    ulps: Magnitude = 0
    floor: Magnitude = 0
    # A sum of `length` terms whose magnitudes add up to `terms`.
    terms: Magnitude = 0
    length: int = 0
    # Whether each element is a sum of its own, so that bias and variance can be limited too.
    independent: bool = False
    # An absolute error that does not depend on the type.
    slack: Magnitude = 0
    # What the error is relative to for a driver that declares approximate functions.
    functions: Magnitude | None = None
    # For such a driver, a result is open where its argument's magnitude is above this.
    reach: float = 2.0**40
    # Gives what stands for `terms` for a driver that declares Winograd.
    tiled: Callable[[], Magnitude] | None = None
    # Whether a result of zero must have the reference's sign.
    signed_zeros: bool = False


@dataclass(frozen=True)
class Accuracy:
    """The rule of an elementwise operator. `floor` is a number, or a function of the inputs."""

    ulps: float
    floor: float | Callable[..., Array] = 0
    # Whether a driver that declares approximate functions may approximate this one.
    function: bool = True
    signed_zeros: bool = True
    # Whether an approximation errs by a share of the result, however small that is.
    relative: bool = False
    # The magnitude of the arguments up to which an approximation must hold.
    reach: float = Tolerance.reach

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        floor = self.floor(*inputs) if callable(self.floor) else self.floor
        least = np.maximum(floor, 2.0**-90 if self.relative else 1)
        functions = np.maximum(np.abs(y), least) if self.function else None
        # An error that is relative to a floor leaves the sign of zero open.
        signed = self.signed_zeros and not self.floor
        return Tolerance(
            self.ulps, floor, functions=functions, reach=self.reach, signed_zeros=signed
        )


EXACT = Accuracy(0, function=False)
EXACT_BUT_FOR_ZEROS = Accuracy(0, function=False, signed_zeros=False)
ROUNDED = Accuracy(0.5, function=False)


def largest(*arrays: Array) -> float:
    """The greatest finite magnitude in the arrays, or 0."""
    return max(float(np.abs(x[np.isfinite(x)], dtype=np.float64).max(initial=0)) for x in arrays)
