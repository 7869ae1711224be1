"""Activations that have attributes, softmax, and what only acts while training."""

from functools import partial
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.registry import Site, fixed, lowers, rewrites

TRAINING = "the module is in training mode; call eval() on it first"


@lowers(aten.gelu)
def gelu(b: Site, x: Value, approximate: str) -> Value:
    return b.gelu(x, approximate={"none": False, "tanh": True}[approximate])


@lowers(aten.leaky_relu)
def leaky_relu(b: Site, x: Value, negative_slope: float) -> Value:
    return b.leaky_relu(x, alpha=fixed(negative_slope, "the slope"))


@lowers(aten._prelu_kernel)
def prelu(b: Site, x: Value, weight: Value) -> Value:
    return b.prelu(x, weight)


@lowers(aten.elu)
def elu(b: Site, x: Value, alpha: float, scale: float, input_scale: float) -> Any:
    if input_scale != 1:
        return NotImplemented
    y = b.elu(x, alpha=fixed(alpha, "alpha"))
    return y if scale == 1 else b.mul(y, scale)


@lowers(aten.softplus)
def softplus(b: Site, x: Value, beta: float, threshold: float) -> Value:
    scaled = x if beta == 1 else b.mul(x, beta)
    y = b.softplus(scaled) if beta == 1 else b.div(b.softplus(scaled), beta)
    # Beyond the default threshold, the two agree to the last bit of a float32.
    return (
        y if fixed(threshold, "the threshold") >= 20 else b.select(b.less(threshold, scaled), x, y)
    )


def _softmax(method: str, b: Site, x: Value, dim: int, half_to_float: bool = False) -> Value:
    return b.shaped(getattr(b, method)(b.vector_if_scalar(b.typed(x)), axis=dim), x.shape)


lowers(aten.softmax.int, aten._softmax)(partial(_softmax, "softmax"))
lowers(aten.log_softmax.int, aten._log_softmax)(partial(_softmax, "log_softmax"))


@rewrites(aten.rrelu.default)
def rrelu(
    x: Any,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Any:
    if training:
        raise UnsupportedError(TRAINING)
    return aten.leaky_relu(x, (lower + upper) / 2)
