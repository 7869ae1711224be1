"""What the recurrent layers share: stepping through time, and products with quantized weights."""

from collections.abc import Callable, Sequence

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
    """As `b.scan` over one sequence, which is unrolled if it is short."""
    length = x.shape[0]
    if not (isinstance(length, int) and 0 < length <= _MOST_UNROLLED):
        return b.scan(step, [x], states, reverse=reverse)
    outputs = {}
    for time in range(length)[:: -1 if reverse else 1]:
        states = step(b.pick(x, 0, time), *states)
        outputs[time] = states[0]
    return b.stack([outputs[time] for time in range(length)], 0), *states
