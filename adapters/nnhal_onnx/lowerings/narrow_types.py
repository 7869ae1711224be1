"""Numbers of the types that nnhal lacks, such as int4 and float8, held in those that it has."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from nnhal import UnsupportedError, Value
from nnhal.adapter import float_info
from nnhal_onnx.builder import Builder
from nnhal_onnx.tensors import Foreign, type_name


def _wider(code: int) -> str:
    return {"int": "int8", "uin": "uint8"}.get(type_name(code)[:3], "float32")


def widened(b: Builder, x: Any) -> Any:
    """A `Foreign` tensor as int8, uint8 or float32, and anything else as it is."""
    if not isinstance(x, Foreign):
        return x
    if x.content is None:
        raise UnsupportedError(f"tensors of type {type_name(x.code)} are not supported")
    if isinstance(x.content, Value):
        return x.content
    return b.constant(x.content.astype(_wider(x.code)), copy=False)


def narrowed(
    b: Builder, steps: Value, zero_point: Value | None, code: int, saturate: bool
) -> Foreign:
    """The nearest numbers of the type `code`. As in ONNX Runtime, floats have no zero point."""
    name = type_name(code)
    if not name.startswith(("int", "uint", "float")) or name == "float8e8m0":
        raise UnsupportedError(f"tensors of type {name} are not supported")
    dtype = helper.tensor_dtype_to_np_dtype(code)
    if not name.startswith("float"):
        span = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        whole = b.round(steps)
        whole = whole if zero_point is None else b.add(whole, zero_point)
        return Foreign(code, b.to(b.clamp(whole, low=span.min, high=span.max), _wider(code)))
    if not saturate:
        raise UnsupportedError(f"{name} is supported only with saturate=1")
    about = float_info(dtype)
    held = b.clamp(steps, low=float(about.min), high=float(about.max))
    # Where the logarithm errs, the number is so near a power of two that both gaps round it alike.
    exponents = b.sub(b.div(b.log(b.abs(held)), math.log(2)), about.minexp)
    gaps = np.exp2(np.arange(about.minexp, about.maxexp, dtype=np.float32) - about.nmant)
    binades = b.to(b.clamp(exponents, low=0, high=len(gaps) - 1), np.int64)
    gap = b.gather(b.constant(gaps), binades, axis=0)
    return Foreign(code, b.mul(b.round(b.div(held, gap)), gap))
