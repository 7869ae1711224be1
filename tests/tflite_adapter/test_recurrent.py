"""The fused recurrent layers, over several runs so that their states count."""

import numpy as np
import pytest

from tests.tflite_adapter.oracle import (
    assert_heavy_operators_on,
    assert_matches,
    compiled_on,
    litert,
    mean_errors,
    results_of,
)
from tests.tflite_adapter.writing import (
    Tensor,
    floats,
    given,
    integers,
    quantized,
    reseed,
    result,
    single,
    variable,
)

reseed()

BATCH, FEATURES, CELLS, RELU, TANH = 2, 5, 6, 1, 4
SEQUENCE = {"options": "UnidirectionalSequenceLSTM", "fusedActivationFunction": TANH}


def plain(*shape):
    return floats(*shape, low=-0.7, high=0.7)


def narrow(*shape):
    return quantized(*shape, scale=0.005)


def lstm_weights(matrix, *, coupled=False, peephole=False, projected=False):
    width = 4 if projected else CELLS
    first = [not coupled, True, True, True]
    return [
        *(matrix(CELLS, FEATURES) if there else None for there in first),
        *(matrix(CELLS, width) if there else None for there in first),
        *(matrix(CELLS) if peephole and there else None for there in first[:3]),
        *(plain(CELLS) if there else None for there in first),
        *((matrix(width, CELLS), plain(width)) if projected else (None, None)),
    ]


def lstm_operands(matrix=plain, *, normed=False, **form):
    states = variable((BATCH, 4 if form.get("projected") else CELLS)), variable((BATCH, CELLS))
    return [
        *lstm_weights(matrix, **form),
        *states,
        *(plain(CELLS) if normed else None for _ in range(4)),
    ]


def rnn_operands(matrix):
    return [matrix(CELLS, FEATURES), matrix(CELLS, CELLS), plain(CELLS), variable((BATCH, CELLS))]


def batch_first(steps=4):
    return given(floats(BATCH, steps, FEATURES))


def cases_of(matrix, **rounding):
    step, time_first = given(floats(BATCH, FEATURES)), given(floats(3, BATCH, FEATURES))
    name, tanh = "UNIDIRECTIONAL_SEQUENCE_LSTM", {"fusedActivationFunction": TANH, **rounding}
    for form in ({}, {"coupled": True}, {"peephole": True, "projected": True}, {"normed": True}):
        operands = lstm_operands(matrix, **form)
        yield single(
            name, batch_first(), *operands, cellClip=0.8, projClip=0.5, **SEQUENCE, **rounding
        )
    yield single(
        name,
        time_first,
        *lstm_operands(matrix),
        options=SEQUENCE["options"],
        timeMajor=True,
        fusedActivationFunction=RELU,
        **rounding,
    )
    yield single("LSTM", step, *lstm_operands(matrix), options="LSTM", **tanh)
    states = [variable((BATCH, CELLS))] * 4
    both = [*lstm_weights(matrix), *lstm_weights(matrix), *states, *[None] * 9]
    yield single(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        time_first,
        *both,
        out=[result()] * 2,
        options="BidirectionalSequenceLSTM",
        **tanh,
    )
    yield single("RNN", step, *rnn_operands(matrix), options="RNN", **tanh)
    for steps in (4, 33):
        yield single(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            batch_first(steps),
            *rnn_operands(matrix),
            options="SequenceRNN",
            **tanh,
        )
        both = [*rnn_operands(matrix), *rnn_operands(matrix), None, None, None]
        yield single(
            "BIDIRECTIONAL_SEQUENCE_RNN",
            batch_first(steps),
            *both,
            options="BidirectionalSequenceRNN",
            mergeOutputs=True,
            **tanh,
        )
    yield single(
        "SVDF",
        step,
        matrix(6, FEATURES),
        matrix(6, 3),
        plain(3),
        variable((BATCH, 18)),
        options="SVDF",
        rank=2,
        fusedActivationFunction=RELU,
        **rounding,
    )


def runs_like(feeds, count=3):
    return [[np.roll(feed, shift) for feed in feeds] for shift in range(count)]


@pytest.mark.parametrize(
    "case",
    [*cases_of(plain), *cases_of(narrow), *cases_of(narrow, asymmetricQuantizeInputs=True)],
    ids=str,
)
def test_recurrent_layer_matches_litert(case, device):
    content, feeds = case.build()
    assert_heavy_operators_on(device, assert_matches(content, runs_like(feeds), device))


def test_a_plain_lstm_is_one_operator_whose_state_can_be_reset(device):
    content, feeds = next(cases_of(plain)).build()
    compiled = compiled_on(device, content)
    assert [op.type for op in compiled.model.ops].count("Lstm") == 1
    first, second = compiled(*feeds), compiled(*feeds)
    compiled.reset_state()
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(compiled(*feeds), first)


def integer_lstm(steps, *, normed=False, projected=False, peephole=False):
    # With peepholes and a narrower projection, LiteRT reads the cell with the wrong width.
    width = 4 if projected and not peephole else CELLS
    hidden = {"scale": 1 / 127, "zero_point": -3}

    def offsets(count, scale):
        return Tensor(integers(count, low=-int(0.5 / scale), high=int(0.5 / scale)), scale)

    def wide():
        return quantized(CELLS, scale=2.0**-15, dtype=np.int16)

    # Inputs this large saturate the gates' sums.
    operands = [
        quantized(BATCH, steps, FEATURES, scale=0.05, zero_point=9, role="input"),
        *(quantized(CELLS, FEATURES, scale=0.01) for _ in range(4)),
        *(quantized(CELLS, width, scale=0.004) for _ in range(4)),
        *(wide() if peephole else None for _ in range(3)),
        *(offsets(CELLS, 2.0**-25 if normed else 5e-4) for _ in range(4)),
        *((narrow(width, CELLS), offsets(width, 0.005 / 127)) if projected else (None, None)),
        variable((BATCH, width), np.int8, **hidden),
        variable((BATCH, CELLS), np.int16, 2.0**-11),
        *(wide() if normed else None for _ in range(4)),
    ]
    gate = result(np.int16, 2.0**-11, shape=(0,)) if normed else result(shape=(0,))
    between = [gate] * 4 + [result(np.int8, shape=(0,), **hidden)]
    output = result(np.int8, **hidden)
    return single(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        *operands,
        out=output,
        between=between,
        cellClip=10.0,
        **SEQUENCE,
    )


def integer_svdf(dtype):
    state_step = 0.1 if dtype == np.int8 else 4e-4
    time_step = 0.005 if dtype == np.int8 else 2e-4
    return single(
        "SVDF",
        quantized(BATCH, FEATURES, scale=0.05, zero_point=9, role="input"),
        narrow(6, FEATURES),
        Tensor(
            integers(6, 3, low=-int(0.6 / time_step), high=int(0.6 / time_step), dtype=dtype),
            time_step,
        ),
        Tensor(integers(3), state_step * time_step),
        variable((BATCH, 18), dtype, state_step),
        out=result(np.int8, 0.05, -4),
        options="SVDF",
        rank=2,
        fusedActivationFunction=RELU,
    )


@pytest.mark.parametrize("steps", [8, 40])
def test_integer_lstm_equals_litert_exactly(steps, device):
    content, feeds = integer_lstm(steps).build()
    assert_heavy_operators_on(device, assert_matches(content, runs_like(feeds), device))


@pytest.mark.parametrize(
    "case",
    [
        integer_lstm(8, peephole=True, projected=True),
        integer_lstm(8, projected=True),
        integer_lstm(8, normed=True),
        integer_svdf(np.int16),
    ],
    ids=str,
)
def test_integer_layer_is_within_half_a_step_on_average(case, device):
    content, feeds = case.build()
    runs = runs_like(feeds)
    expected, compiled = litert(content, runs), compiled_on(device, content)
    assert np.unique(expected[-1][0]).size > 4
    assert mean_errors(results_of(compiled, runs), expected)[0] <= 0.5
    assert_heavy_operators_on(device, compiled)
