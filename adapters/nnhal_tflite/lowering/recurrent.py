"""The fused recurrent layers. Their states are variable tensors, which last between runs."""

from collections.abc import Callable, Sequence

from nnhal import UnsupportedError, Value
from nnhal_tflite.lowering.integer_lstm import IntegerLstm
from nnhal_tflite.lowering.lstm import FloatLstm, Layout
from nnhal_tflite.lowering.operation import Operation, lowers, require
from nnhal_tflite.lowering.sequences import multiplier, real_weights, scan

_ONE_WAY = Layout(weights=1, states=18, norms=20)


def _time_first(op: Operation, x: Value) -> Value:
    """Also the way back."""
    require(x.rank == 3, f"its input is {x.type}, but must have rank 3")
    return x if op.options.time_major else op.b.transpose(x, perm=[1, 0, 2])


def _one_way(op: Operation) -> Callable[[Value], Value]:
    return (IntegerLstm if op.stored(0).quantization else FloatLstm)(op, _ONE_WAY).run


def _require_float(op: Operation) -> None:
    if op.stored(0).quantization:
        raise UnsupportedError("a quantized input is not supported")


def _both_ways(
    op: Operation, auxiliary: int, run: Callable[[Value, bool], Value]
) -> Sequence[Value]:
    _require_float(op)
    if any(item is not None for item in op.inputs[auxiliary + 1 :]):
        raise UnsupportedError("weights for an auxiliary input are not supported")
    # An auxiliary input without weights is the backward direction's own input.
    second = auxiliary if any(item is not None for item in op.inputs[auxiliary:]) else 0
    outputs = [
        _time_first(op, run(_time_first(op, op.stored(position)), reverse))
        for position, reverse in ((0, False), (second, True))
    ]
    return [op.b.concat(*outputs, axis=-1)] if op.options.merge_outputs else outputs


@lowers("LSTM", options="LSTM", stored=True)
def lstm(op: Operation, x: Value, *_: Value | None) -> Value:
    if op.options.kernel_type:
        raise UnsupportedError("only the FULL kernel type is supported")
    return op.b.squeeze(_one_way(op)(op.b.unsqueeze(op.raw(0), 0)), 0)


@lowers("UNIDIRECTIONAL_SEQUENCE_LSTM", options="UnidirectionalSequenceLSTM", stored=True)
def sequence_lstm(op: Operation, x: Value, *_: Value | None) -> Value:
    if op.options.diagonal_recurrent_tensors:
        raise UnsupportedError("diagonal_recurrent_tensors is not supported")
    return _time_first(op, _one_way(op)(_time_first(op, op.raw(0))))


@lowers("BIDIRECTIONAL_SEQUENCE_LSTM", options="BidirectionalSequenceLSTM", stored=True)
def bidirectional_lstm(op: Operation, *_: Value | None) -> Sequence[Value]:
    layouts = {False: Layout(weights=1, states=35), True: Layout(weights=18, states=37)}
    return _both_ways(op, 39, lambda x, back: FloatLstm(op, layouts[back]).run(x, reverse=back))


def _simple(op: Operation, x: Value, first: int, reverse: bool = False) -> Value:
    """A plain RNN over `x[T, B, I]`, whose four other operands start at `first`."""
    _require_float(op)
    b = op.b
    weights, recurrent, bias, hidden = (op.stored(first + offset) for offset in range(4))
    feed_back = multiplier(op, recurrent)

    def step(driven: Value, hidden: Value) -> Sequence[Value]:
        return [op.activated(b.add(driven, feed_back(hidden)), tanh=True)]

    driven = multiplier(op, weights)(x, bias)
    y, last = scan(b, step, driven, [hidden], reverse)
    op.assign(first + 3, last)
    return y


@lowers("RNN", options="RNN", stored=True)
def rnn(op: Operation, x: Value, *_: Value) -> Value:
    return op.b.squeeze(_simple(op, op.b.unsqueeze(x, 0), 1), 0)


@lowers("UNIDIRECTIONAL_SEQUENCE_RNN", options="SequenceRNN", stored=True)
def sequence_rnn(op: Operation, x: Value, *_: Value) -> Value:
    return _time_first(op, _simple(op, _time_first(op, x), 1))


@lowers("BIDIRECTIONAL_SEQUENCE_RNN", options="BidirectionalSequenceRNN", stored=True)
def bidirectional_rnn(op: Operation, *_: Value | None) -> Sequence[Value]:
    return _both_ways(op, 9, lambda x, back: _simple(op, x, 5 if back else 1, back))


@lowers("SVDF", options="SVDF", stored=True)
def svdf(op: Operation, x: Value, features: Value, in_time: Value, *_: Value | None) -> Value:
    """The state holds each filter's latest responses, oldest first, and `in_time` weighs them."""
    b, state, batch = op.b, op.stored(4), x.shape[0]
    filters, memory = in_time.shape
    newest = multiplier(op, features)(op.real(x))
    earlier = b.narrow(b.reshape(op.real(state), shape=[batch, filters, memory]), 2, 1, memory - 1)
    responses = op.assign(4, b.concat(earlier, b.unsqueeze(newest, 2), axis=2))
    weighed = b.mul(b.reshape(responses, shape=[batch, filters, memory]), real_weights(op, in_time))
    y = b.reduce_sum(b.reshape(weighed, shape=[batch, -1, op.options.rank * memory]), axes=[2])
    if bias := op.bias(3, state, in_time):
        y = b.add(y, bias)
    # LiteRT's integer kernel leaves the activation to the range of its output.
    return y if x.quantization else op.activated(y, tanh=True)
