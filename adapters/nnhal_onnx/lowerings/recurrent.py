"""LSTM, GRU and RNN: directions, layouts and sequences of different lengths."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnhal import Value
from nnhal.adapter import Dim, differ
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.lowerings import cells
from nnhal_onnx.lowerings.cells import Layer
from nnhal_onnx.lowerings.shapes import reverse_sequence
from nnhal_onnx.registry import lowers

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def run_layer(
    b: Builder,
    cell: Callable[[Builder, Layer, Value, Sequence[Value]], Sequence[Value]],
    defaults: list[str],
    x: Value,
    parameters: Sequence[Value | None],
    lengths: Value | None,
    states: Sequence[Value | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    """`parameters` are the weights, the recurrent weights, the biases and the peepholes."""
    directions = choose("direction", direction, _DIRECTIONS)
    batch_axis = choose("layout", layout, {0: 1, 1: 0})
    weights, recurrent, *_ = parameters
    assert weights is not None and recurrent is not None
    require(x.rank == weights.rank == recurrent.rank == 3, "its input and weights must have rank 3")
    require(not differ(weights.shape[0], len(directions)), f"its weights are not {direction}")
    units: Dim = recurrent.shape[2]
    require(not differ(hidden_size or units, units), f"hidden_size={hidden_size} is not {units}")
    names = [name.lower() for name in activations] or defaults * len(directions)
    require(len(names) >= len(defaults) * len(directions), "it lists too few activations")
    functions = cells.activations(b, names, activation_alpha, activation_beta)
    x = b.move_axis(x, batch_axis, 1)
    known = None if lengths is None else b.known(lengths)
    if known is not None and all(length == x.shape[0] for length in known.flat):
        lengths = None
    results = []
    for i, reverse in enumerate(directions):
        own = slice(i * len(defaults), (i + 1) * len(defaults))
        layer = Layer(
            [p and b.pick(p, 0, i) for p in parameters],
            functions[own],
            names[own] == defaults and clip == math.inf,
            clip,
            reverse and lengths is None,
            lengths
            and b.less(b.along(b.arange(x.shape[0], lengths.dtype), 0, 3), b.along(lengths, 1, 3)),
        )
        zeros = b.full((x.shape[1], units), 0, x.dtype)
        start = [zeros if state is None else b.pick(state, 1 - batch_axis, i) for state in states]
        if lengths is None:
            results.append(cell(b, layer, x, start))
        else:
            results.append(_padded(b, partial(cell, b, layer), layer, x, start, lengths, reverse))
    y, *finals = zip(*results, strict=True)
    joined = b.move_axis(b.stack(y, 1), 2, 0) if layout else b.stack(y, 1)
    return [joined, *(b.stack(final, 1 - batch_axis) for final in finals)]


def _padded(
    b: Builder,
    run: Callable[[Value, Sequence[Value]], Sequence[Value]],
    layer: Layer,
    x: Value,
    start: Sequence[Value],
    lengths: Value,
    reverse: bool,
) -> Sequence[Value]:
    """Runs forward over all steps, and discards what comes after each sequence's end."""
    assert layer.active is not None
    b.check(b.within(lengths, 0, x.shape[0]), message="a sequence length is out of range")
    x = reverse_sequence(b, x, lengths) if reverse else x
    y, _, *others = run(b.select(layer.active, x, 0), start)
    y = b.select(layer.active, y, 0)
    last = b.broadcast(b.along(b.maximum(b.sub(lengths, 1), 0), 1, 3), shape=(1, *y.shape[1:]))
    hidden = b.squeeze(b.gather_elements(y, last, axis=0), 0)
    others = [b.select(b.along(b.less(0, lengths), 0, 2), state, 0) for state in others]
    return [reverse_sequence(b, y, lengths) if reverse else y, hidden, *others]


def lstm(
    dynamic: bool,
    b: Builder,
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **shared: Any,
) -> list[Value]:
    step = partial(cells.lstm, coupled=bool(input_forget), dynamic=dynamic)
    parameters, defaults = [weights, recurrent, bias, peepholes], ["sigmoid", "tanh", "tanh"]
    return run_layer(b, step, defaults, x, parameters, lengths, [hidden, cell], **shared)


lowers("LSTM", forwards=run_layer)(partial(lstm, False))


@lowers("GRU", forwards=run_layer)
def gru(
    b: Builder,
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **shared: Any,
) -> list[Value]:
    step = partial(cells.gru, reset_after=bool(linear_before_reset))
    parameters = [weights, recurrent, bias]
    return run_layer(b, step, ["sigmoid", "tanh"], x, parameters, lengths, [hidden], **shared)


@lowers("RNN", forwards=run_layer)
def rnn(
    b: Builder,
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    **shared: Any,
) -> list[Value]:
    return run_layer(
        b, cells.rnn, ["tanh"], x, [weights, recurrent, bias], lengths, [hidden], **shared
    )
