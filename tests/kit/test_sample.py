import json
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnhal
from nnhal.cli.main import main
from nnhal.driver import Execution, OpenDevice, Settings, Signal, graph_of
from tests.hal.graphs import as_built, assert_close, model_of, normal, on


def network(b, x):
    y = b.clamp(b.conv(x, normal(8, 3, 3, 8) / 8, normal(8), before=(1, 1), after=(1, 1)), low=0)
    y = b.max_pool(b.add(y, x), window=(2, 2), strides=(2, 2))
    return b.linear(b.reduce_mean(y, axes=(1, 2)), normal(5, 8))


MODEL, X = model_of(network, x=["batch", 6, 6, 8]), normal(1, 6, 6, 8)
STATIC = model_of(network, x=[1, 6, 6, 8])
DOUBLING = model_of(lambda b, x: b.add(x, x), x=("float16", [4]))


def relaxed(**own):
    return on("sample", precision="relaxed", driver_options={"sample": own})


def assert_runs_whole(compiled):
    assert [partition.device for partition in compiled.report.partitions] == ["sample"]
    expected = as_built(STATIC, X)
    assert expected[0].std() > 0.5
    assert_close([compiled(X)], expected, 5e-3)


def test_it_passes_conformance_on_what_it_claims(capsys, tmp_path):
    subjects = "Conv,Linear,MaxPool,AveragePool,ReduceMean,Add,Sub,Mul,Clamp,Reshape,residual"
    common = ["conform", "--device", "sample", "--json", "--failures", str(tmp_path)]
    checks = ["concurrency", "export", "context", "execution", "malformed", "leaks"]
    for chosen, least in [
        (["--quick", "--op", subjects, "--dtype", "qint8,float16"], 80),
        (["--case", ",".join(f"Conv/qint8/{i}/{c}" for c in checks for i in (1, 3))], 6),
    ]:
        assert main(common + chosen) == 0
        assert json.loads(capsys.readouterr().out)["passed"] >= least


def test_it_is_used_only_by_name():
    assert OpenDevice("sample").info.kind == "tool"
    large = model_of(lambda b, x: b.linear(x, normal(512, 512)), x=[256, 512])
    report = nnhal.compile(large, options=nnhal.Options(precision="relaxed")).report
    assert "sample" not in [partition.device for partition in report.partitions]


def test_float32_needs_relaxed():
    with pytest.raises(nnhal.UnsupportedError, match=r"float32 .* precision=relaxed"):
        nnhal.compile(MODEL, options=on("sample"))
    assert_runs_whole(nnhal.compile(MODEL, options=relaxed()))


@pytest.mark.parametrize("name", ["resnet8_int8", "wake_words_int8", "kws_int8", "resnet8_float"])
def test_it_runs_its_share_of_public_models(models, name):
    model = nnhal.convert(models / f"{name}.tflite")
    (x,) = model.inputs
    rng = np.random.default_rng(0)
    options = on("sample", fallback=True, precision="relaxed" if "float" in name else "exact")
    ours, theirs = (nnhal.compile(model, options=o) for o in (options, on("reference")))
    ran = {op for p in ours.report.partitions if p.device == "sample" for op in p.ops}
    assert {op.name for op in model.ops if op.type == "Conv"} <= ran != set()
    feeds = [rng.integers(0, 2**bits, (1, *x.shape[1:])).astype(x.dtype) for bits in (2, 4, 6, 7)]
    found, expected = (np.float32([run(data) for data in feeds]) for run in (ours, theirs))
    assert expected.std() > 0.01
    assert np.abs(found - expected).max() <= (0.02 if "float" in name else 3)


def test_it_compiles_without_the_card_and_ships(tmp_path, monkeypatch):
    monkeypatch.setenv("NNHAL_SAMPLE_UNPLUGGED", "1")
    compiled = nnhal.compile(MODEL, options=relaxed())
    compiled.save(tmp_path / "shipped.nnhal")
    with pytest.raises(nnhal.DeviceUnavailableError, match=r"'sample'.* unplugged"):
        compiled(X)
    monkeypatch.delenv("NNHAL_SAMPLE_UNPLUGGED")
    shipped = nnhal.compile(tmp_path / "shipped.nnhal", options=relaxed())
    assert_runs_whole(shipped)
    assert shipped.report.cache == "hit"


@given(st.data())
def test_a_changed_bit_or_another_graph_makes_a_program_unfit(data):
    graph, context = graph_of(DOUBLING), OpenDevice("sample").context()
    program = bytearray(context.prepare(graph).export())
    assert context.import_partition(graph, bytes(program))
    squaring = graph_of(model_of(lambda b, x: b.mul(x, x), x=("float16", [4])))
    assert context.import_partition(squaring, bytes(program)) is None
    program[data.draw(st.integers(0, len(program) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert context.import_partition(graph, bytes(program)) is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"speed": 1}, "no option 'speed'"),
        ({"memory_mb": 0}, "from 1"),
        ({"latency_us": "x"}, "whole"),
    ],
)
def test_a_wrong_option_is_refused(options, cause):
    with pytest.raises(nnhal.InvalidArgumentError, match=cause):
        nnhal.compile(MODEL, options=relaxed(**options))


def test_its_memory_is_limited_and_holds_weights_once_for_all_shapes():
    def layer(size):
        return model_of(lambda b, x: b.linear(x, normal(size, 512)), x=["rows", 512])

    compiled = nnhal.compile(layer(600), options=relaxed(memory_mb=1))
    for rows in range(1, 5):
        x = normal(rows, 512)
        assert_close([compiled(x)], [x @ normal(600, 512).T], 5e-3)
    with pytest.raises(nnhal.DriverError, match=r"'sample'.* 1 MB is full"):
        nnhal.compile(layer(1100), options=relaxed(memory_mb=1))(normal(1, 512))


@pytest.mark.parametrize("cause", ["deadline", "cancelled"])
def test_a_run_stops_within_an_instruction(cause):
    slow = OpenDevice("sample", Settings(options={"latency_us": 60_000_000}))
    partition, signal = slow.context().prepare(graph_of(DOUBLING)), np.zeros(1, np.int32)
    execution = Execution(deadline_ns=time.monotonic_ns() + 20_000_000)
    if cause == "cancelled":
        execution = Execution(signal=signal)
        threading.Timer(0.02, signal.fill, [Signal.CANCEL]).start()
    with pytest.raises(nnhal.DeadlineExceededError, match=cause):
        partition.run([np.ones(4, np.float16)], execution)


def test_yielding_pauses_a_run_but_not_for_good():
    partition, start = OpenDevice("sample").context().prepare(graph_of(DOUBLING)), time.monotonic()
    execution = Execution(signal=np.array([Signal.YIELD], np.int32))
    assert partition.run([np.ones(4, np.float16)], execution)[0].tolist() == [2] * 4
    assert time.monotonic() - start > 0.05
