"""The delegate, against LiteRT alone."""

import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, load_delegate

import nnhal_tflite
from tests.tflite_adapter import test_operators, test_quantization, test_recurrent
from tests.tflite_adapter.oracle import (
    PLAIN,
    assert_same,
    assert_within_quantized_tolerance,
    drive,
    litert,
)
from tests.tflite_adapter.test_public_models import detections, overlap, runs_of
from tests.tflite_adapter.writing import Writer, floats, given, i32, result, single

DENSE = {"options": "FullyConnected"}


def delegated(content, **options):
    delegate = load_delegate(nnhal_tflite.delegate_path(), {"devices": "cpu", **options})
    return Interpreter(
        model_content=content,
        experimental_delegates=[delegate],
        experimental_op_resolver_type=PLAIN,
    )


def pieces(interpreter):
    """By LiteRT's own list of nodes. Its default delegate is off."""
    return sum(node["op_name"] == "DELEGATE" for node in interpreter._get_ops_details())


def assert_as_alone(interpreter, content, runs, **tolerance):
    wanted = litert(content, runs)
    assert np.unique(np.concatenate([np.ravel(x) for run in wanted for x in run])).size > 1
    assert_same(drive(interpreter, runs), wanted, **tolerance)


QUANTIZED = [
    "conv_16x8",
    "deeplab_uint8",
    "denoiser_dynamic_range",
    "kws_dynamic_range",
    "kws_int8",
    "lstm_int8",
    "micro_speech_int8",
    "mobilenet_v1_uint8",
    "resnet8_int8",
    "wake_words_int8",
]
IN_CI = ("kws_int8", "lstm_float", "denoiser_dynamic_range")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in IN_CI))
        for name in (*QUANTIZED, "lstm_float", "resnet8_float", "traffic_detector")
    ],
)
def test_a_public_model_runs_wholly_on_nnhal(models, tmp_path, name):
    content = (models / f"{name}.tflite").read_bytes()
    interpreter = delegated(content, report=tmp_path / "report")
    runs = runs_of(content, 2 if name == "deeplab_uint8" else 6)
    if name in QUANTIZED:
        assert_within_quantized_tolerance(content, runs, drive(interpreter, runs))
    elif name == "traffic_detector":
        pairs = list(zip(drive(interpreter, runs), litert(content, runs), strict=True))
        assert sum(len(detections(theirs, 0.1)) for _, theirs in pairs) > 3
        for ours, theirs in pairs:
            for box, label, _ in detections(theirs, 0.1):
                assert any(
                    label == found and overlap(box, near) > 0.6
                    for near, found, _ in detections(ours, 0.05)
                )
    else:
        assert_as_alone(interpreter, content, runs)
    assert pieces(interpreter) == 1 and "left to" not in (tmp_path / "report").read_text()


CASES = [
    *test_operators.ELEMENTWISE,
    *test_operators.WINDOWS,
    *test_operators.MOVEMENT,
    *test_operators.INDEXING,
    *test_recurrent.cases_of(test_recurrent.plain),
    *test_recurrent.cases_of(test_recurrent.narrow, asymmetricQuantizeInputs=True),
]
WITH_OPTIONS = {case.name: case for case in CASES if "options" in case.keywords}


@pytest.mark.parametrize(
    ("case", "steps"),
    [
        pytest.param(
            case, steps, marks=[pytest.mark.slow] * (WITH_OPTIONS.get(case.name) is not case)
        )
        for steps, cases in enumerate([CASES, test_quantization.cases_of(np.int8)])
        for case in cases
    ],
    ids=str,
)
def test_an_operator_gets_its_options(case, steps):
    content, feeds = case.build()
    assert_as_alone(interpreter := delegated(content), content, [feeds, feeds], steps=steps)
    assert pieces(interpreter) == (
        case.name not in ("BUCKETIZE", "STABLEHLO_GATHER", "STABLEHLO_PAD")
    )


def with_an_operator_that_nnhal_lacks(signature=None):
    """Two layers, and between them a hash of the first one's results."""
    writer, fields = Writer(), {"shapeSignature": signature} if signature else {}
    g = writer.subgraph()
    x = given(floats(8, 128), **fields)
    y = g.op(
        "FULLY_CONNECTED",
        x,
        floats(128, 128) / 8,
        None,
        out=result(shape=(8, 128), **fields),
        **DENSE,
    )
    key = g.op("CAST", y, out=result(np.int32, shape=(8, 128)))
    bits = g.op(
        "LSH_PROJECTION",
        floats(16, 8),
        key,
        out=result(np.int32, shape=(128,)),
        options="LSHProjection",
        type=2,
    )
    mixed = g.op("ADD", y, g.op("CAST", bits, out=result(shape=(128,))), out=result(shape=(8, 128)))
    g.gives(
        g.op("FULLY_CONNECTED", mixed, floats(128, 128), None, out=result(shape=(8, 128)), **DENSE)
    )
    return writer.content()


@pytest.mark.parametrize("signature", [None, [-1, 128]])
def test_litert_keeps_what_nnhal_lacks_and_inputs_can_be_resized(tmp_path, signature):
    content = with_an_operator_that_nnhal_lacks(signature)
    interpreter = delegated(content, report=tmp_path / "report", min_operations=1000)
    assert_as_alone(interpreter, content, [[floats(n, 128)] for n in (8, 3, 20, 8)])
    assert pieces(interpreter) == 2
    assert "LSH_PROJECTION (t" in (tmp_path / "report").read_text()


def test_litert_resets_the_state(models):
    content = (models / "lstm_float.tflite").read_bytes()
    interpreter, runs = delegated(content), runs_of(content, 1)
    first, second = drive(interpreter, runs * 2)
    interpreter.reset_all_variables()
    assert not np.array_equal(first[0], second[0])
    np.testing.assert_array_equal(drive(interpreter, runs)[0][0], first[0])


def test_an_error_is_litert_s_own_and_the_interpreter_goes_on():
    content, _ = single("GATHER", floats(5, 3), given(i32([0, 1])), options="Gather").build()
    interpreter = delegated(content)
    with pytest.raises(RuntimeError, match="nnhal: gather_0"):
        drive(interpreter, [[i32([0, 5])]])
    assert_as_alone(interpreter, content, [[i32([4, 2])]])
    with pytest.raises(ValueError, match="the option 'thread'"):
        delegated(content, thread=2)
    with pytest.raises((ValueError, RuntimeError), match="no driver 'nothing'"):
        delegated(content, devices="nothing", fallback=False)


def test_without_python_it_runs_what_the_cache_has(tmp_path, monkeypatch):
    content, options = (
        with_an_operator_that_nnhal_lacks(),
        {"cache_dir": tmp_path, "min_operations": 1000},
    )
    known, new = [[floats(n, 128)] for n in (8, 3)], [[floats(5, 128)]]
    drive(delegated(content, **options), known)
    monkeypatch.setitem(sys.modules, "nnhal_tflite.delegate.requests", None)
    interpreter = delegated(content, **options)
    for runs, count in ((known[:1], 2), (known[1:], 2), (new, 0)):
        assert_as_alone(interpreter, content, runs)
        assert pieces(interpreter) == count
    other = with_an_operator_that_nnhal_lacks()
    assert_as_alone(interpreter := delegated(other, **options), other, known)
    assert other != content and pieces(interpreter) == 0
    for entry in (tmp_path / "litert").glob("*.nnhal"):
        entry.write_bytes(entry.read_bytes()[:-100])
    assert_as_alone(interpreter := delegated(content, **options), content, known)
    assert pieces(interpreter) == 0
