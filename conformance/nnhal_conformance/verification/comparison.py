"""Holds an output to what is expected of it."""

import math

import numpy as np

from nnhal.driver import Array, float_info, is_float
from nnhal_conformance.verification.expectation import Expected

# Below these counts, statistics say little.
_FEWEST_SUMS, _FEWEST_STEPS = 32, 128
_SUM_BIAS, _STEP_BIAS = 0.25, 0.15


class Fault(Exception):
    """The device did something wrong. `ratio` is an error over its bound, where there is one."""

    def __init__(self, message: str, ratio: float | None = None) -> None:
        super().__init__(message)
        self.ratio = ratio


def compare(got: Array, expected: Expected, name: str) -> float:
    """The greatest share of a bound that the errors use. Raises `Fault` if it is above 1."""
    if got.dtype == np.bool_ and got.view(np.uint8).max(initial=0) > 1:
        raise Fault(f"{name} holds a boolean that is neither 0 nor 1")
    with np.errstate(all="ignore"):
        settled = (got == expected.rounded) | expected.open
        ratio = 0.0 if settled.all() else _worst(got, expected, settled, name)
        if expected.signed_zeros:
            zeros = (got == 0) & (expected.ideal == 0) & ~np.asarray(expected.open)
            if (wrong := zeros & (np.signbit(got) != np.signbit(expected.ideal))).any():
                raise Fault(_describe(got, expected, wrong, int(wrong.argmax()), name))
        if not ratio:
            return ratio
        measures = {
            **_sum_statistics(got, expected),
            **_step_statistics(got, expected, expected.unbiased, ""),
            **_step_statistics(got, expected, expected.ties, " at ties"),
        }
    for what, (value, limit) in measures.items():
        if abs(value) > limit:
            raise Fault(f"{name} has {what} of {value:.3g}, above {limit:.3g}", abs(value) / limit)
    return max([ratio, *(abs(value) / limit for value, limit in measures.values())])


def _worst(got: Array, expected: Expected, settled: Array, name: str) -> float:
    ideal = expected.ideal
    wide = got.astype(np.float64)
    if is_float(got.dtype):
        settled = settled | (np.isnan(got) & np.isnan(ideal))
        # An error within the bound may carry a result over the type's end.
        reach = np.sign(wide) * ideal + expected.bound
        settled |= np.isinf(got) & (reach > float_info(got.dtype).max)
        error = np.abs(wide - ideal)
    else:
        error = np.maximum(np.abs(wide - ideal), 1)
    ratios = np.where(settled, 0, np.where(error >= 0, error, np.inf) / expected.bound)
    ratios = np.where(ratios >= 0, ratios, np.inf)
    worst = int(ratios.argmax())
    ratio = float(ratios.flat[worst])
    if ratio > 1:
        raise Fault(_describe(got, expected, ratios > 1, worst, name), ratio)
    return ratio


def _describe(got: Array, expected: Expected, wrong: Array, worst: int, name: str) -> str:
    place = [int(index) for index in np.unravel_index(worst, got.shape)]
    bound = float(np.broadcast_to(expected.bound, got.shape).flat[worst])
    leeway = f" ± {bound:.2g}" if bound else ""
    return (
        f"{name}{place} is {got.flat[worst]!s}, not {expected.rounded.flat[worst]!s}{leeway}; "
        f"{np.count_nonzero(wrong)} of {got.size} elements are wrong"
    )


def _sum_statistics(got: Array, expected: Expected) -> dict[str, tuple[float, float]]:
    if expected.spread is None:
        return {}
    errors = (got - expected.ideal) / expected.spread
    counted = np.isfinite(errors) & ~np.asarray(expected.open)
    errors, ideal = errors[counted], expected.ideal[counted]
    signs, inexact = np.sign(ideal), ideal[errors != 0][:1024]
    # Copies of one sum are not independent samples.
    if errors.size < _FEWEST_SUMS or 4 * np.unique(inexact).size < inexact.size:
        return {}
    limit = _SUM_BIAS + 2 / math.sqrt(errors.size)
    return {
        "a root mean square error, in spreads,": (math.sqrt(np.mean(errors * errors)), 1),
        "a mean error, in spreads,": (float(errors.mean()), limit),
        "a mean error away from zero, in spreads,": (float((errors * signs).mean()), limit),
    }


def _step_statistics(
    got: Array, expected: Expected, counted: Array | None, where: str
) -> dict[str, tuple[float, float]]:
    if counted is None:
        return {}
    rounded = expected.rounded[counted].astype(np.float64)
    errors = got[counted] - rounded
    # Copies of one result are not independent samples.
    if errors.size < _FEWEST_STEPS or np.unique(rounded[:4096]).size < 8:
        return {}
    limit = _STEP_BIAS + 1 / math.sqrt(errors.size)
    outward = errors * np.asarray(expected.signs)[counted]
    return {
        f"a mean error{where}, in steps,": (float(errors.mean()), limit),
        f"a mean error away from zero{where}, in steps,": (float(outward.mean()), limit),
    }
