"""LSTM, GRU and plain recurrent layers.

PyTorch traces these by unrolling them, which fixes the sequence's length. An operator of our own
stands in for each, whose shapes need no unrolling.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils import rnn

from nnhal import UnsupportedError, Value
from nnhal.adapter.lowerings import gru_step, lstm_step, reverse_sequence
from nnhal_torch import internals
from nnhal_torch.internals import aten
from nnhal_torch.lowerings import dynamic_range, sequences
from nnhal_torch.lowerings.activations import TRAINING
from nnhal_torch.lowerings.registry import Site, lowers, rewrites

KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
# With a `scheme` of `DynamicLinear`, a matrix is three parameters: integers, scales, zero points.
torch.library.define(
    "nnhal::recurrent",
    "(str kind, Tensor x, Tensor? lengths, Tensor[] states, Tensor[] parameters, str scheme, "
    "bool biased, int layers, bool dropping, bool bidirectional) -> Tensor[]",
)
# A gate whose sum has this much added is exactly open or shut.
_SATURATING = 1e4


def _shapes(kind: str, x: Any, lengths: Any, states: Any, *attributes: Any) -> list[Any]:
    width = states[0].shape[2] * (2 if attributes[-1] else 1)
    return [x.new_empty(*x.shape[:2], width), *(state.new_empty(state.shape) for state in states)]


def _compute(kind: str, x: Any, lengths: Any, states: Any, parameters: Any, *rest: Any) -> Any:
    scheme, biased, count, _, bidirectional = rest
    layer = getattr(aten, f"quantized_{kind}" if scheme else kind)
    parameters = dynamic_range.packed_cells(parameters, scheme) if scheme else parameters
    start = states if kind == "lstm" else states[0]
    given = (start, parameters, biased, count, 0.0, False, bidirectional)
    if lengths is None:
        return list(layer(x, *given, False))
    packed = rnn.pack_padded_sequence(x, lengths)
    data, *last = layer(*packed[:2], *given)
    return [rnn.pad_packed_sequence(rnn.PackedSequence(data, packed[1]))[0], *last]


torch.library.register_fake("nnhal::recurrent", _shapes)
torch.library.impl("nnhal::recurrent", "cpu", _compute)


def is_packed(args: Sequence[Any]) -> bool:
    """The overload for packed sequences has the flag for biases one place later."""
    return not isinstance(args[3], bool)


def layers(kind: str, *args: Any, scheme: str = "") -> Any:
    """Takes the arguments of either of the operator's overloads."""
    if not is_packed(args):
        x, *rest, batch_first = args
        y, *last = _padded(kind, scheme, x.transpose(0, 1) if batch_first else x, None, *rest)
        return y.transpose(0, 1) if batch_first else y, *last
    data, batch_sizes, states, *rest = args
    batch = sequences.batch_of(batch_sizes)
    for state in states if kind == "lstm" else [states]:
        internals.check(state.shape[1] == batch)
    x, lengths = sequences.pad(data, batch_sizes, False, 0, batch_sizes.shape[0], batch)
    y, *last = _padded(kind, scheme, x, lengths, states, *rest)
    return y[sequences.places(batch_sizes, batch, data.shape[0])], *last


def _padded(
    kind: str,
    scheme: str,
    x: Any,
    lengths: Any,
    states: Any,
    parameters: Any,
    biased: bool,
    count: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> Any:
    dropping = bool(train and dropout and count > 1)
    states = list(states) if kind == "lstm" else [states]
    return torch.ops.nnhal.recurrent(
        kind, x, lengths, states, list(parameters), scheme, biased, count, dropping, bidirectional
    )


for _kind in KINDS:
    rewrites(getattr(aten, _kind))(partial(layers, _kind))


@lowers(torch.ops.nnhal.recurrent)
def recurrent(
    b: Site,
    kind: str,
    x: Value,
    lengths: Value | None,
    states: Sequence[Value],
    parameters: Sequence[Value],
    scheme: str,
    biased: bool,
    count: int,
    dropping: bool,
    bidirectional: bool,
) -> list[Value]:
    """`y` holds anything past the end of a sequence."""
    if dropping:
        raise UnsupportedError(TRAINING)
    directions = 1 + bidirectional
    each = len(parameters) // (count * directions)
    finals: list[Sequence[Value]] = []
    for _ in range(count):
        outputs = []
        for direction in range(directions):
            own = list(parameters[len(finals) * each :][:each])
            if scheme:
                own[:6] = (dynamic_range.matrix(b, *own[first : first + 3]) for first in (0, 3))
            if not biased:
                own[2:2] = [b.filled(own[0].shape[:1], 0)] * 2
            start = [b.pick(state, 0, len(finals)) for state in states]
            given = (b, kind, x, lengths, own, start, direction == 1)
            fused = kind in ("lstm", "gru") and len(own) == 4 and not scheme
            y, *last = _fused(*given) if fused else _stepwise(*given, scheme)
            outputs.append(y)
            finals.append(last)
        x = b.concat(*outputs, axis=2) if bidirectional else outputs[0]
    return [x, *(b.stack(stack, 0) for stack in zip(*finals, strict=True))]


def _active(b: Site, x: Value, lengths: Value) -> Value:
    return b.less(b.along(b.arange(x.shape[0]), 0, 3), b.along(lengths, 1, 3))


def _fused(
    b: Site,
    kind: str,
    x: Value,
    lengths: Value | None,
    parameters: list[Value],
    start: list[Value],
    reverse: bool,
) -> Sequence[Value]:
    weights, feedback, *biases = parameters
    biases = [b.add(*biases)] if kind == "lstm" else biases
    layer = b.lstm if kind == "lstm" else b.gru
    if lengths is None:
        return layer(x, weights, feedback, *biases, *start, reverse=reverse)

    def in_order(x: Value) -> Value:
        return reverse_sequence(b, x, lengths, seq_dim=0, batch_dim=1) if reverse else x

    x = in_order(x)
    if kind == "lstm":
        # One more feature, which is 1 past a sequence's end, makes the gates keep the cell there.
        ended = b.typed(b.bitwise_not(_active(b, x, lengths)), x.dtype)
        keeping = np.repeat([-_SATURATING, _SATURATING, 0, 0], feedback.type.static_shape[1])
        weights = b.concat(weights, b.constant(keeping[:, None], x.dtype), axis=1)
        x = b.concat(x, ended, axis=2)
    y, _, *cell = layer(x, weights, feedback, *biases, *start)
    ends = b.stack([b.sub(lengths, 1), b.arange(x.shape[1])], 1)
    return in_order(y), b.gather_nd(y, ends), *cell


def _stepwise(
    b: Site,
    kind: str,
    x: Value,
    lengths: Value | None,
    parameters: list[Value],
    start: list[Value],
    reverse: bool,
    scheme: Any,
) -> Sequence[Value]:
    """For the cells that have no operator. What has ended must not widen a quantizing range."""
    weights, feedback, bias, feedback_bias, *projection = parameters
    linear: Callable[..., Value] = b.linear
    if scheme:
        linear = partial(b.dynamic_linear, scheme=scheme, per_tensor=True)

    def advance(driven: Value, hidden: Value, cell: Value | None = None) -> list[Value]:
        fed = linear(hidden, feedback, feedback_bias)
        if kind == "gru":
            return [gru_step(b, driven, hidden, lambda _: fed)]
        sums = b.add(driven, fed)
        if cell is None:
            return [b.tanh(sums) if kind == "rnn_tanh" else b.clamp(sums, low=0)]
        hidden, cell = lstm_step(b, b.split(sums, 1, 4), cell)
        return [b.linear(hidden, projection[0]) if projection else hidden, cell]

    def step(driven: Value, active: Value, *old: Value) -> list[Value]:
        new = advance(driven, b.select(active, old[0], 0), *old[1:])
        return [b.select(active, *pair) for pair in zip(new, old, strict=True)]

    if lengths is None:
        return b.scan(advance, [linear(x, weights, bias)], start, reverse=reverse)
    active = _active(b, x, lengths)
    driven = linear(b.select(active, x, 0), weights, bias)
    return b.scan(step, [driven, active], start, reverse=reverse)
