"""What the recurrent layers share: stepping through time, and products with quantized weights."""

from collections.abc import Callable, Sequence

import numpy as np

from nnhal import Builder, Value
from nnhal_tflite.lowering import hybrid
from nnhal_tflite.lowering.operation import Operation

# Up to here the steps are laid out one after the other, and a driver runs them all in one call.
_MOST_UNROLLED = 32


def real_weights(op: Operation, weights: Value) -> Value:
    return op.real(hybrid.signed(op.b, weights))


def multiplier(op: Operation, *matrices: Value) -> Callable[..., Value]:
    """A function of `x` and an optional bias: the product with the stored `matrices`, one below the
    other, as LiteRT computes it."""
    b = op.b
    weights = hybrid.stacked(b, matrices)
    if not hybrid.is_hybrid(op.stored(0), matrices[0]):
        real = op.real(weights)
        return lambda x, bias=None: b.linear(x, real, bias)
    scheme = hybrid.scheme_for(asymmetric=op.options.asymmetric_quantize_inputs)
    return lambda x, bias=None: b.dynamic_linear(x, weights, bias, scheme=scheme)


def scan(
    b: Builder,
    step: Callable[..., Sequence[Value]],
    x: Value,
    states: Sequence[Value],
    reverse: bool,
) -> Sequence[Value]:
    """`states = step(x[t], *states)`. Gives the first state at each `t`, then the last ones."""
    length = x.shape[0]
    if isinstance(length, int) and 0 < length <= _MOST_UNROLLED:
        outputs = {}
        for time in range(length)[:: -1 if reverse else 1]:
            states = step(b.squeeze(b.narrow(x, 0, time, 1), 0), *states)
            outputs[time] = b.unsqueeze(states[0], 0)
        return b.concat(*(outputs[time] for time in range(length)), axis=0), *states

    def body(count: Value, history: Value, *states: Value) -> Sequence[Value]:
        time = b.sub(length - 1, count) if reverse else count
        states = tuple(step(b.gather(x, time, axis=0), *states))
        history = b.scatter_nd(history, b.reshape(time, shape=[1]), states[0])
        return b.add(count, 1), history, *states

    empty = b.broadcast(b.scalar(0, states[0].dtype), shape=[length, *states[0].shape])
    start = [b.scalar(0, np.int64), empty, *states]
    return b.while_loop(lambda count, *_: b.less(count, length), body, start)[1:]
