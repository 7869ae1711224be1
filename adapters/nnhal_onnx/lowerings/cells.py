"""One direction of a recurrent layer: the composite where there is one, else a host loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from nnhal import Value
from nnhal.adapter.lowerings import gru_step, lstm_step
from nnhal_onnx.builder import Builder, choose

# Each activation, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "affine": (lambda b, alpha, beta, x: b.add(b.mul(x, alpha), beta), (1.0, 0.0)),
    "elu": (lambda b, alpha, x: b.elu(x, alpha=alpha), (1.0,)),
    "hardsigmoid": (
        lambda b, alpha, beta, x: b.hard_sigmoid(x, alpha=alpha, beta=beta),
        (0.2, 0.5),
    ),
    "leakyrelu": (lambda b, alpha, x: b.leaky_relu(x, alpha=alpha), (0.01,)),
    "relu": (lambda b, x: b.clamp(x, low=0), ()),
    "scaledtanh": (lambda b, alpha, beta, x: b.mul(b.tanh(b.mul(x, beta)), alpha), (1.0, 1.0)),
    "sigmoid": (Builder.sigmoid, ()),
    "softplus": (Builder.softplus, ()),
    "softsign": (lambda b, x: b.div(x, b.add(b.abs(x), 1)), ()),
    "tanh": (Builder.tanh, ()),
    "thresholdedrelu": (lambda b, alpha, x: b.select(b.less(alpha, x), x, 0), (1.0,)),
}
# A gate with this input is exactly open or shut, in every float type.
_SATURATING = 1e4


def activations(
    b: Builder, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Callable[[Value], Value]]:
    """Only the activations that take an alpha or a beta use one up."""
    supplies = iter(alphas), iter(betas)
    return [
        partial(function, b, *(next(s, d) for s, d in zip(supplies, defaults, strict=False)))
        for function, defaults in (choose("activations", name, _ACTIVATIONS) for name in names)
    ]


@dataclass(frozen=True)
class Layer:
    # The weights, the recurrent weights, both biases in one, and an LSTM's peepholes.
    parameters: Sequence[Value | None]
    functions: Sequence[Callable[[Value], Value]]
    # Whether it has the default activations and no clipping.
    standard: bool
    clip: float
    reverse: bool
    # Which of `[steps, batch, 1]` lie within their sequence, if not all do.
    active: Value | None

    def unpack(self, b: Builder, order: Sequence[int]) -> list[Value]:
        """The two weights and the two biases, with their gates in `order`."""
        weights, recurrent, bias, *_ = self.parameters
        assert weights is not None and recurrent is not None
        biases = b.split(bias or b.full([2 * weights.shape[0]], 0, weights.dtype), 0, 2)
        gates = (b.split(part, 0, len(order)) for part in (weights, recurrent, *biases))
        return [b.concat(*(parts[i] for i in order), axis=0) for parts in gates]

    def gate(self, b: Builder, function: int, x: Value) -> Value:
        clipped = x if self.clip == math.inf else b.clamp(x, low=-self.clip, high=self.clip)
        return self.functions[function](clipped)

    def scan(
        self, b: Builder, x: Value, start: Sequence[Value], step: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]:
        """Every first state, then the last of each state. States rest past a sequence's end."""
        if self.active is None:
            return b.scan(step, [x], start, reverse=self.reverse)

        def resting(given: Value, active: Value, *states: Value) -> list[Value]:
            return [
                b.select(active, *pair) for pair in zip(step(given, *states), states, strict=True)
            ]

        return b.scan(resting, [x, self.active], start, reverse=self.reverse)


def lstm(
    b: Builder, layer: Layer, x: Value, start: Sequence[Value], *, coupled: bool, dynamic: bool
) -> Sequence[Value]:
    """With `dynamic`, the whole input and each step's state are rounded to 8 bits for products."""
    # ONNX orders the gates input, output, forget, candidate.
    weights, recurrent, *biases = layer.unpack(b, (0, 2, 3, 1))
    bias, peepholes = b.add(*biases), layer.parameters[3]
    if layer.standard and peepholes is None and not (coupled or dynamic):
        if layer.active is not None:
            # One more feature marks the padding, where it shuts the input gate and opens the
            # forget gate: the cell state then lasts to the end.
            units = recurrent.shape[1]
            column = [b.full((units, 1), sign * _SATURATING, x.dtype) for sign in (-1, 1, 0, 0)]
            weights = b.concat(weights, b.concat(*column, axis=0), axis=1)
            x = b.concat(x, b.to(b.bitwise_not(layer.active), x.dtype), axis=2)
        return b.lstm(x, weights, recurrent, bias, *start, reverse=layer.reverse)
    linear: Callable[..., Value] = (
        partial(b.dynamic_linear, per_tensor=True) if dynamic else b.linear
    )
    gate, candidate = (partial(layer.gate, b, function) for function in range(2))
    functions = gate, gate, candidate, gate, layer.functions[2]
    at_input, at_output, at_forget = b.split(peepholes, 0, 3) if peepholes else (None,) * 3

    def step(given: Value, hidden: Value, cell: Value) -> Sequence[Value]:
        i, f, g, o = b.split(b.add(given, linear(hidden, recurrent)), 1, 4)
        sums = i, None if coupled else f, g, o
        return lstm_step(b, sums, cell, functions, (at_input, at_forget, None, at_output))

    return layer.scan(b, linear(x, weights, bias), start, step)


def gru(
    b: Builder, layer: Layer, x: Value, start: Sequence[Value], *, reset_after: bool
) -> Sequence[Value]:
    # ONNX orders the gates update, reset, candidate.
    parameters = weights, recurrent, bias, recurrent_bias = layer.unpack(b, (1, 0, 2))
    if layer.standard:
        return b.gru(x, *parameters, *start, reverse=layer.reverse, reset_after=reset_after)
    functions = [partial(layer.gate, b, function) for function in range(2)]

    def feed_back(state: Value) -> Value:
        return b.linear(state, recurrent, recurrent_bias)

    def step(given: Value, hidden: Value) -> list[Value]:
        return [gru_step(b, given, hidden, feed_back, reset_after, functions)]

    return layer.scan(b, b.linear(x, weights, bias), start, step)


def rnn(b: Builder, layer: Layer, x: Value, start: Sequence[Value]) -> Sequence[Value]:
    weights, recurrent, *biases = layer.unpack(b, (0,))

    def step(given: Value, hidden: Value) -> list[Value]:
        return [layer.gate(b, 0, b.add(given, b.linear(hidden, recurrent)))]

    return layer.scan(b, b.linear(x, weights, b.add(*biases)), start, step)
