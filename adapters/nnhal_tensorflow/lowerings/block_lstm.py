"""The fused LSTM operators, which speech models of TensorFlow 1 are made of."""

import math
from collections.abc import Callable, Sequence

from nnhal import Value
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


def _step(
    b: GraphBuilder,
    sums: Sequence[Value],
    cell: Value,
    peepholes: Sequence[Value],
    forget_bias: float,
    cell_clip: float,
) -> list[Value]:
    """The input gate, cell, forget gate, output gate, candidate, squashed cell and hidden state."""
    seen: dict[int, Value] = {}

    def noting(index: int, function: Callable[[Value], Value]) -> Callable[[Value], Value]:
        return lambda x: seen.setdefault(index, function(x))

    functions = b.sigmoid, lambda x: b.sigmoid(b.add(x, forget_bias)), b.tanh, b.sigmoid, b.tanh
    hidden, cell = shared.lstm_step(
        b,
        sums,
        cell,
        [noting(*pair) for pair in enumerate(functions)],
        (*peepholes[:2], None, peepholes[2]) if peepholes else (None,) * 4,
        cell_clip if cell_clip > 0 else math.inf,
    )
    return [seen[0], cell, seen[1], seen[3], seen[2], seen[4], hidden]


@lowers("LSTMBlockCell")
def one_step(
    b: GraphBuilder,
    x: Value,
    cell: Value,
    hidden: Value,
    weights: Value,
    *vectors: Value,
    forget_bias: float,
    cell_clip: float,
    use_peephole: bool,
) -> list[Value]:
    *peepholes, bias = vectors
    i, g, f, o = b.split(b.add(b.mat_mul(b.concat(x, hidden, axis=1), weights), bias), 1, 4)
    return _step(b, [i, f, g, o], cell, peepholes * use_peephole, forget_bias, cell_clip)


def _whole_sequence(order: Sequence[int]) -> Callable[..., list[Value]]:
    """`order` says where the weights have the gates of `lstm_step`."""

    def lower(
        b: GraphBuilder,
        length: Value,
        x: Value,
        cell: Value,
        hidden: Value,
        weights: Value,
        *vectors: Value,
        cell_clip: float,
        use_peephole: bool,
        forget_bias: float = 0,
    ) -> list[Value]:
        *peepholes, bias = vectors
        of_input, of_state = b.split(weights, 0, [x.shape[2], hidden.shape[1]])
        (steps,) = b.dims(length, min=0)
        driven = b.add(b.mat_mul(b.narrow(x, 0, 0, steps), of_input), bias)

        def step(index: Value, cell: Value, hidden: Value) -> list[Value]:
            sums = b.split(
                b.add(b.gather(driven, index, axis=0), b.mat_mul(hidden, of_state)), 1, 4
            )
            gates = [sums[place] for place in order]
            results = _step(b, gates, cell, peepholes * use_peephole, forget_bias, cell_clip)
            results = [b.as_shape(result, cell.shape) for result in results]
            return [results[1], results[6], *results]

        _, _, *histories = b.repeat(steps, step, [cell, b.as_shape(hidden, cell.shape)], [cell] * 7)
        return [b.pad_axis(history, 0, 0, x.shape[0] - steps) for history in histories]

    return lower


lowers("BlockLSTM")(_whole_sequence((0, 2, 1, 3)))
lowers("BlockLSTMV2")(_whole_sequence((0, 1, 2, 3)))
