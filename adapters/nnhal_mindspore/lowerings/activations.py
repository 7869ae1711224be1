"""Activation functions and dropout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import lowerings
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import TRAINING, Site, named, only


def _plain(function: Callable[..., Value], b: Site, x: Value) -> Value:
    return function(b, b.typed(x))


_PLAIN: dict[str, Callable[..., Value]] = {
    "ReLU ReLUV3": partial(lowerings.limited, low=0),
    "ReLU6": partial(lowerings.limited, low=0, high=6),
    "Sigmoid": Site.sigmoid,
    "Tanh": Site.tanh,
    "SiLU": Site.silu,
    "GeLU": partial(Site.gelu, approximate=True),
    "FastGeLU": lambda b, x: b.mul(x, b.sigmoid(b.mul(x, 1.702))),
    "HSigmoid": Site.hard_sigmoid,
    "HSwish": Site.hard_swish,
    "Mish MishExt": lambda b, x: b.mul(x, b.tanh(b.softplus(x))),
    "SeLU SeLUExt": lambda b, x: b.mul(b.elu(x, alpha=1.6732632423543772), 1.0507009873554805),
    "Softplus": Site.softplus,
    "Softsign": lambda b, x: b.div(x, b.add(b.abs(x), 1)),
}
for _names, _function in _PLAIN.items():
    lowers(_names)(partial(_plain, _function))
for _name in ("Sigmoid", "Tanh", "SiLU"):
    lowers("", in_place=f"Inplace{_name}")(partial(_plain, _PLAIN[_name]))
lowers("", in_place="InplaceReLU")(partial(_plain, _PLAIN["ReLU ReLUV3"]))


@lowers("LogSigmoid")
def log_sigmoid(b: Site, x: Value) -> tuple[Value]:
    """Its second output serves training."""
    return (b.neg(b.softplus(b.neg(b.typed(x)))),)


@lowers("GeluExt")
def gelu(b: Site, x: Value, approximate: Any = 0) -> Value:
    return b.gelu(x, approximate=named(approximate, "none", "tanh") == "tanh")


@lowers("LeakyReLUExt")
def leaky_relu(b: Site, x: Value, negative_slope: float = 0.01) -> Value:
    return b.leaky_relu(x, alpha=negative_slope)


@lowers("PReLU")
def prelu(b: Site, x: Value, slopes: Value) -> Value:
    return b.prelu(x, b.along(b.typed(slopes), 1, x.rank) if x.rank > 1 else b.as_shape(slopes, ()))


@lowers("Elu EluExt", in_place="InplaceElu")
def elu(b: Site, x: Value, alpha: float = 1.0) -> Value:
    return b.elu(x, alpha=alpha)


@lowers("CeLU")
def celu(b: Site, x: Value, alpha: float = 1.0) -> Value:
    return b.select(b.less(0, x), x, b.mul(b.expm1(b.div(x, alpha)), alpha))


@lowers("SoftplusExt")
def softplus(b: Site, x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    scaled = b.mul(x, beta)
    return b.select(b.less(threshold, scaled), x, b.div(b.softplus(scaled), beta))


@lowers("Hardtanh", in_place="InplaceHardtanh")
def hard_tanh(b: Site, x: Value, low: float = -1.0, high: float = 1.0) -> Value:
    return b.clamp(x, low=low, high=high)


@lowers("Threshold", in_place="InplaceThreshold")
def threshold(b: Site, x: Value, limit: float, value: float) -> Value:
    return b.select(b.less_equal(x, limit), value, x)


@lowers("HShrink")
def hard_shrink(b: Site, x: Value, lambd: float = 0.5) -> Value:
    return b.select(b.less_equal(b.abs(x), lambd), 0, x)


@lowers("SoftShrink")
def soft_shrink(b: Site, x: Value, lambd: float = 0.5) -> Value:
    return b.sub(x, b.clamp(x, low=-lambd, high=lambd))


@lowers("GLU")
def glu(b: Site, x: Value, axis: int = -1) -> Value:
    values, gates = b.split(x, axis, 2)
    return b.mul(values, b.sigmoid(gates))


@lowers("Swiglu")
def swiglu(b: Site, x: Value, dim: int = -1) -> Value:
    gates, values = b.split(x, dim, 2)
    return b.mul(b.silu(gates), values)


@lowers("Softmax")
def softmax(b: Site, x: Value, axis: Sequence[int] = (-1,)) -> Value:
    only("the number of axes", len(axis), 1)
    return b.softmax(x, axis=axis[0])


@lowers("LogSoftmax LogSoftmaxExt")
def log_softmax(b: Site, x: Value, axis: int | None = -1, dtype: Any = None) -> Value:
    implicit = 0 if x.rank in (0, 1, 3) else 1
    return b.log_softmax(b.typed(x), axis=implicit if axis is None else axis)


@lowers("Dropout Dropout2D Dropout3D")
def dropout(b: Site, x: Value, keep_prob: float = 0.5, Seed0: Any = 0, Seed1: Any = 0) -> Any:
    return (_without_dropout(x, keep_prob != 1),)


@lowers("DropoutExt")
def dropout_with_mask(b: Site, x: Value, p: float, seed: Any, offset: Any) -> Any:
    return (_without_dropout(x, p != 0),)


@lowers("FuncDropoutExt Dropout2dExt")
def optional_dropout(
    b: Site, x: Value, p: float, training: bool, inplace: bool, seed: Any, offset: Any
) -> Value:
    return _without_dropout(x, training and p != 0)


@lowers("Generator", implied="manual_seed")
def generator(b: Site, command: Any, inputs: Any) -> tuple[()]:
    """Gives `mint`'s operators their seeds, which no lowering reads."""
    return ()


def _without_dropout(x: Value, drops: bool) -> Value:
    if drops:
        raise UnsupportedError(TRAINING)
    return x
