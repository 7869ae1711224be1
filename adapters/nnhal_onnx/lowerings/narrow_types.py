"""Casts. Types that nnhal lacks, such as int4 and float8, are held in wider ones."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from nnhal import UnsupportedError, Value
from nnhal.adapter import float_info, is_float
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.registry import lowers
from nnhal_onnx.tensors import DTYPES, NARROW, Foreign, dtype_of, type_name


def widened(b: Builder, x: Any) -> Any:
    """A `Foreign` tensor as int8, uint8 or float32, and anything else as it is."""
    if not isinstance(x, Foreign):
        return x
    if x.content is None or x.code not in NARROW:
        raise UnsupportedError(f"tensors of type {type_name(x.code)} are not supported")
    if isinstance(x.content, Value):
        return x.content
    return b.constant(x.content.astype(DTYPES[NARROW[x.code]]), copy=False)


def _integer_range(code: int) -> tuple[int, int]:
    span = ml_dtypes.iinfo(helper.tensor_dtype_to_np_dtype(code))  # type: ignore[no-untyped-call]
    return span.min, span.max


def _nearest_float(b: Builder, x: Value, code: int, saturate: bool) -> Value:
    about = float_info(helper.tensor_dtype_to_np_dtype(code))
    most = float(about.max)
    saturate = saturate or not type_name(code).startswith("float8")
    held = b.clamp(x, low=-most, high=most) if saturate else x
    # Where the logarithm errs, the number is so near a power of two that both gaps round it alike.
    exponents = b.sub(b.div(b.log(b.abs(held)), math.log(2)), about.minexp)
    gaps = np.exp2(np.arange(about.minexp, about.maxexp, dtype=np.float32) - about.nmant)
    binades = b.to(b.clamp(exponents, low=0, high=len(gaps) - 1), np.int64)
    gap = b.gather(b.constant(gaps), binades, axis=0)
    y = b.mul(b.round(b.div(held, gap)), gap)
    if saturate:
        return y
    beyond = math.inf if code == TensorProto.FLOAT8E5M2 else math.nan
    return b.select(b.less(most, b.abs(y)), b.mul(y, beyond), y)


def _power_of_two(b: Builder, x: Value, saturate: bool, round_mode: str) -> Value:
    """As float8e8m0 holds it. Its least number is subnormal in float32, so this uses float64."""
    powers, x = np.exp2(np.arange(-127.0, 128)), b.abs(b.to(x, np.float64))
    held = b.clamp(x, low=powers[0], high=powers[-1])
    places = b.to(b.round(b.add(b.div(b.log(held), math.log(2)), 127)), np.int64)
    near = b.gather(b.constant(powers), places, axis=0)
    below = b.select(b.less(held, near), b.div(near, 2), near)
    rises = {
        "up": b.less(below, held),
        "nearest": b.less_equal(b.mul(below, 1.5), held),
        "down": b.constant(False),
    }
    y = b.select(choose("round_mode", round_mode, rises), b.mul(below, 2), below)
    return b.to(b.select(b.equal(x, x if saturate else held), y, math.nan), np.float32)


def narrowed(
    b: Builder, steps: Value, zero_point: Value | None, code: int, saturate: bool
) -> Foreign:
    """The nearest numbers of the type `code`. As in ONNX Runtime, floats have no zero point."""
    if code not in NARROW or code == TensorProto.FLOAT8E8M0:
        raise UnsupportedError(f"tensors of type {type_name(code)} are not supported")
    if NARROW[code] == TensorProto.FLOAT:
        return Foreign(code, _nearest_float(b, steps, code, saturate))
    (low, high), whole = _integer_range(code), b.round(steps)
    whole = whole if zero_point is None else b.add(whole, zero_point)
    return Foreign(code, b.to(b.clamp(whole, low=low, high=high), DTYPES[NARROW[code]]))


@lowers("Cast", any_input=True)
def cast(
    b: Builder, x: Any, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Value | Foreign:
    x = widened(b, x)
    require(isinstance(x, Value), "its input is not a tensor")
    if to not in NARROW:
        return b.to(x, dtype_of(to))
    if to == TensorProto.FLOAT8E8M0:
        return Foreign(to, _power_of_two(b, x, bool(saturate), round_mode))
    if NARROW[to] == TensorProto.FLOAT:
        return Foreign(to, _nearest_float(b, b.to(x, np.float32), to, bool(saturate)))
    (low, high), whole = _integer_range(to), b.to(x, np.int64)
    if is_float(x.dtype):
        # ONNX leaves floats beyond the range open, and its own evaluator gives 0.
        whole = b.select(b.within(whole, low, high), whole, 0)
    wrapped = b.add(b.bitwise_and(b.sub(whole, low), high - low), low)
    return Foreign(to, b.to(wrapped, DTYPES[NARROW[to]]))


@lowers("CastLike", any_input=True, forwards=cast)
def cast_like(b: Builder, x: Any, like: Value | Foreign, **how: Any) -> Value | Foreign:
    to = like.code if isinstance(like, Foreign) else helper.np_dtype_to_tensor_dtype(like.dtype)
    return cast(b, x, to=to, **how)
