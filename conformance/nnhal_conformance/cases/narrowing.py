"""Fits a case's data to the deviations that a driver declares.

Rounding an input can change a result without bound. So the data is made of numbers that the
driver holds exactly, and the tolerances need to allow only for its arithmetic.
"""

import numpy as np

from nnhal.driver import Array, Deviation, Value, float_info, is_float
from nnhal_conformance.cases.case import Case

_NARROWING = Deviation.HALF_FLOATS | Deviation.DENORMALS_FLUSHED | Deviation.INT64_AS_INT32


def narrowed(case: Case, deviations: Deviation) -> Case:
    def change(_: Value, data: Array) -> Array:
        if is_float(data.dtype):
            if Deviation.HALF_FLOATS in deviations:
                return _in_both_halves(data).astype(data.dtype)
            if Deviation.DENORMALS_FLUSHED in deviations:
                return _flushed(data, float(float_info(data.dtype).tiny))
        elif data.dtype.itemsize == 8 and Deviation.INT64_AS_INT32 in deviations:
            return data.astype(f"{data.dtype.kind}4").astype(data.dtype)
        return data

    with np.errstate(all="ignore"):
        return case.mapped(change) if deviations & _NARROWING else case


def _flushed(data: Array, least: float) -> Array:
    return np.where(np.abs(data) < least, np.copysign(np.zeros_like(data), data), data)


def _in_both_halves(data: Array) -> Array:
    """With bfloat16's 8 bits, in float16's range."""
    fractions, exponents = np.frexp(np.where(np.isinf(data), data, np.clip(data, -(2**15), 2**15)))
    return _flushed(np.asarray(np.ldexp(np.rint(fractions * 256) / 256, exponents)), 2.0**-14)
