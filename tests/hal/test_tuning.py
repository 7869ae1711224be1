"""The devices here have known costs, which they charge to a simulated clock."""

import itertools
import json
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnhal
from nnhal.compiler.tuning import segments
from nnhal_reference import ReferenceDriver
from tests.hal.graphs import as_built, assert_close, model_of, normal, on


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0)
    clock.monotonic = clock.perf_counter = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr("nnhal.compiler.tuning.stopwatch.time", clock)
    return clock


@pytest.fixture
def priced(device, clock):
    def install(name, copy, **milliseconds):
        def execute(self, graph, inputs, outputs, execution):
            work = sum(milliseconds[node.op.name] for node in graph.nodes)
            clock.sleep((work + copy * (len(inputs) + len(outputs))) / 1e3)
            ReferenceDriver.execute(self, graph, inputs, outputs, execution)

        device(name, lambda node: node.op.name in milliseconds, "accelerator", execute=execute)

    return install


def chain(letters):
    def network(b, x):
        for letter in letters:
            x = b.sin(x) if letter == "s" else b.tanh(x)
        return x

    return model_of(network, x=["n", 4])


def tuned(model, **options):
    options = on("npu", "host", **{"tuning_mode": "heterogeneous", **options})
    compiled = nnhal.compile(model, options=options)
    assert_close([compiled(normal(1, 4))], as_built(model, normal(1, 4)))
    return compiled.report


def layout(report):
    return [(partition.device, len(partition.ops)) for partition in report.partitions]


def test_the_split_that_beats_each_device_is_found(priced):
    priced("npu", copy=2, Sin=1, Tanh=9)
    priced("host", copy=0, Sin=4, Tanh=1)
    # The lone sine is not worth its copies.
    report = tuned(chain("ssssttsttsss"))
    assert layout(report) == [("npu", 4), ("host", 5), ("npu", 3)]
    assert report.measured_ms == pytest.approx({"npu": 48, "host": 36, "split": 23})
    assert "split 23 ms" in str(report)


def test_a_large_graph_is_split_by_segments(priced):
    priced("npu", copy=1, Sin=1, Tanh=5)
    priced("host", copy=0, Sin=5, Tanh=1)
    report = tuned(chain("s" * 100 + "t" * 100), tuning_budget=600)
    assert [device for device, _ in layout(report)] == ["npu", "host"]
    assert report.measured_ms["split"] < 250


def test_an_accelerator_that_is_slower_with_its_copies_is_left_out(priced):
    priced("npu", copy=10, Sin=1)
    priced("host", copy=0, Sin=2, Tanh=1)
    assert layout(tuned(chain("sstss"), tuning_mode="off"))[0] == ("npu", 2)
    assert layout(tuned(chain("sstss"))) == [("host", 5)]


def test_pins_hold_against_measurements(priced):
    priced("npu", copy=10, Sin=5)
    priced("host", copy=0, Sin=2)
    report = tuned(chain("ssss"), op_devices={"sin_[23]": "npu"})
    assert layout(report) == [("host", 2), ("npu", 2)]


def test_tuning_stops_at_its_budget(priced, clock):
    priced("npu", copy=0, Sin=20, Tanh=9)
    priced("host", copy=0, Sin=4, Tanh=10)
    report = tuned(chain("st" * 10), tuning_budget=2)
    assert clock.now < 2.6
    assert layout(report) == [("host", 20)]
    assert "stopped at its budget" in str(report)


def test_a_second_compilation_measures_nothing(priced, clock, tmp_path):
    priced("npu", copy=1, Sin=1, Tanh=9)
    priced("host", copy=0, Sin=4, Tanh=1)
    first = tuned(chain("sstt"), tuning_cache_dir=tmp_path, cache_dir=tmp_path)
    for cache_dir in (tmp_path, None):
        clock.now = 0
        again = tuned(chain("sstt"), tuning_cache_dir=tmp_path, cache_dir=cache_dir)
        assert clock.now == pytest.approx(0.006)
        assert (first.tuning, again.tuning) == ("measured", "hit")
        assert (again.partitions, again.measured_ms) == (first.partitions, first.measured_ms)
    assert tuned(chain("sstts"), tuning_cache_dir=tmp_path).tuning == "measured"


def test_drivers_time_their_choices_once_and_never_in_the_real_context(device, tmp_path):
    contexts = []
    device(
        create_context=lambda self, _, settings: contexts.append(settings),
        export_tuning=lambda self, context: b"tile=8",
    )
    options = on("picky", tuning_mode="AUTO", tuning_cache_dir=tmp_path)
    reports = [
        nnhal.compile(model_of(lambda b, x: b.sin(x), x=[3]), options=options).report for _ in "ab"
    ]
    assert [report.tuning for report in reports] == ["measured", "hit"]
    found = [(settings.tuning_seconds > 0, settings.tuning) for settings in contexts]
    assert found == [(True, b""), (False, b"tile=8"), (False, b"tile=8")]


def test_a_driver_that_cannot_tune_is_reported():
    report = nnhal.compile(chain("s"), options=on("reference", tuning_mode="auto")).report
    assert report.ignored_options == {"reference": ["tuning_mode"]}


@given(st.data(), st.integers(1, 5))
def test_the_cheapest_path_matches_exhaustive_search(data, count):
    work = [
        data.draw(st.lists(st.integers(1, 9), min_size=count, max_size=count)) for _ in range(3)
    ]
    copies = [data.draw(st.integers(0, 9)) for _ in work]

    def cost(path):
        entries = sum(copies[device] for device, _ in itertools.groupby(path))
        return entries + sum(work[device][segment] for segment, device in enumerate(path))

    alone = [[time + copy for time in times] for times, copy in zip(work, copies, strict=True)]
    paired = [
        [a + b + c for a, b in itertools.pairwise(t)] for t, c in zip(work, copies, strict=True)
    ]
    best = min(map(cost, itertools.product(range(3), repeat=count)))
    assert cost(segments.cheapest(alone, paired)) == best


def test_a_trace_nests_operators_in_their_partitions(tmp_path):
    options = on("cpu", op_devices={"Tanh": "reference"}, profile=True)
    compiled = nnhal.compile(chain("stt"), options=options)
    with pytest.raises(nnhal.InvalidArgumentError, match="no profile"):
        compiled.report.save_trace(tmp_path / "trace.json")
    compiled(normal(500, 4))
    compiled.report.save_trace(tmp_path / "trace.json")
    events = [
        e
        for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        if e["ph"] == "X"
    ]
    assert [event["name"] for event in events] == [
        "partition 0",
        "Sin",
        "partition 1",
        "Tanh",
        "Tanh",
    ]
    outer, last = events[2], events[4]
    assert outer["ts"] < last["ts"] < last["ts"] + last["dur"] <= outer["ts"] + outer["dur"]
