"""LSTM, GRU and plain recurrent layers.

PyTorch traces these by unrolling them, which fixes the sequence's length. An operator of our own
stands in for each, whose shapes need no unrolling.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from nnhal import UnsupportedError, Value
from nnhal.adapter.lowerings import lstm_step
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.activations import TRAINING
from nnhal_torch.lowerings.registry import Site, lowers, rewrites

KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
torch.library.define(
    "nnhal::recurrent",
    "(str kind, Tensor x, Tensor[] states, Tensor[] parameters, bool biased, int layers, "
    "bool dropping, bool bidirectional) -> Tensor[]",
)


def _shapes(kind: str, x: Any, states: Any, *attributes: Any) -> list[Any]:
    width = states[0].shape[2] * (2 if attributes[-1] else 1)
    return [x.new_empty(*x.shape[:2], width), *(state.new_empty(state.shape) for state in states)]


def _compute(kind: str, x: Any, states: Any, parameters: Any, *attributes: Any) -> list[Any]:
    biased, layers, _, bidirectional = attributes
    start = states if kind == "lstm" else states[0]
    layer = getattr(torch, kind)
    return list(layer(x, start, parameters, biased, layers, 0.0, False, bidirectional, False))


torch.library.register_fake("nnhal::recurrent", _shapes)
torch.library.impl("nnhal::recurrent", "cpu", _compute)


def whole_sequence(
    kind: str,
    x: Any,
    states: Any,
    parameters: Any,
    biased: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    y, *last = torch.ops.nnhal.recurrent(
        kind,
        x.transpose(0, 1) if batch_first else x,
        list(states) if kind == "lstm" else [states],
        list(parameters),
        biased,
        layers,
        bool(train and dropout and layers > 1),
        bidirectional,
    )
    return y.transpose(0, 1) if batch_first else y, *last


for _kind in KINDS:
    rewrites(getattr(aten, _kind).input)(partial(whole_sequence, _kind))


@lowers(torch.ops.nnhal.recurrent)
def recurrent(
    b: Site,
    kind: str,
    x: Value,
    states: Sequence[Value],
    parameters: Sequence[Value],
    biased: bool,
    layers: int,
    dropping: bool,
    bidirectional: bool,
) -> list[Value]:
    if dropping:
        raise UnsupportedError(TRAINING)
    directions = 1 + bidirectional
    each = len(parameters) // (layers * directions)
    finals: list[Sequence[Value]] = []
    for _ in range(layers):
        outputs = []
        for direction in range(directions):
            own = list(parameters[len(finals) * each :][:each])
            if not biased:
                own[2:2] = [b.filled(own[0].shape[:1], 0)] * 2
            start = [b.squeeze(b.narrow(state, 0, len(finals), 1), 0) for state in states]
            y, *last = _layer(b, kind, x, own, start, reverse=direction == 1)
            outputs.append(y)
            finals.append(last)
        x = b.concat(*outputs, axis=2) if bidirectional else outputs[0]
    stacks = zip(*finals, strict=True)
    return [x, *(b.concat(*(b.unsqueeze(s, 0) for s in stack), axis=0) for stack in stacks)]


def _layer(
    b: Site, kind: str, x: Value, parameters: list[Value], start: list[Value], reverse: bool
) -> Sequence[Value]:
    weights, feedback, bias, feedback_bias, *projection = parameters
    if kind == "gru":
        return b.gru(x, weights, feedback, bias, feedback_bias, start[0], reverse=reverse)
    bias = b.add(bias, feedback_bias)
    if kind == "lstm" and not projection:
        return b.lstm(x, weights, feedback, bias, start[0], start[1], reverse=reverse)

    def step(driven: Value, hidden: Value, cell: Value | None = None) -> list[Value]:
        gates = b.add(driven, b.linear(hidden, feedback))
        if cell is None:
            return [b.tanh(gates) if kind == "rnn_tanh" else b.clamp(gates, low=0)]
        hidden, cell = lstm_step(b, b.split(gates, 1, 4), cell)
        return [b.linear(hidden, projection[0]), cell]

    return b.scan(step, [b.linear(x, weights, bias)], start, reverse=reverse)
