"""What the compiler tells a driver beyond the graph: bounds, a deadline and a target."""

import math
import pickle
import time

import pytest
from pydantic import ValidationError

import nnhal
from nnhal.cli.main import main
from nnhal.driver import NativeDriver, current_execution, size_bounds
from nnhal.program.declarations import ffi
from nnhal_reference import ReferenceDriver
from tests.hal.graphs import as_built, assert_close, model_of, normal, on

X, ROWS = normal(3, 16), nnhal.Symbol("rows", min=2, max=40)


def doubled(rows):
    return model_of(lambda b, x, y: [b.concat(x, x, axis=0), b.sin(y)], x=[rows, 5], y=[3])


@pytest.mark.parametrize("isolation", ["none", pytest.param("process", marks=pytest.mark.slow)])
def test_a_python_driver_can_refuse_by_the_bounds_of_a_size(device, isolation):
    def support(self, index, settings, graph):
        found = (size_bounds(graph, node.output) for node in graph.nodes)
        return [bounds and f"sizes {bounds}" for bounds in found]

    device(support=support)
    options = on("picky", fallback=True, isolation=isolation)
    (refusal,) = nnhal.compile(doubled(ROWS), options=options).report.refusals
    assert refusal.reason == "sizes ([4, 5], [80, 5])"
    (refusal,) = nnhal.compile(doubled("n"), options=options).report.refusals
    assert refusal.reason == f"sizes {[0, 5], [math.inf, 5]}"


def test_a_c_driver_gets_the_bounds_of_symbolic_tensors_only(monkeypatch):
    seen, call = set(), NativeDriver._call

    def spy(self, entry, *arguments, **keywords):
        for t in arguments[2].tensors[0 : arguments[2].tensor_count] if "support" in entry else ():
            sides = (t.min_shape, t.max_shape)
            seen.add(tuple(tuple(x[0 : t.rank]) if x != ffi.NULL else None for x in sides))
        return call(self, entry, *arguments, **keywords)

    monkeypatch.setattr(NativeDriver, "_call", spy)
    nnhal.compile(doubled(ROWS), options=on("cpu"))
    assert seen == {((2, 5), (40, 5)), ((4, 5), (80, 5)), (None, None)}
    nnhal.compile(doubled("n"), options=on("cpu"))
    assert ((0, 5), (2**63 - 1, 5)) in seen


def test_a_calls_deadline_reaches_prepare(device):
    deadlines = []

    def prepare(self, context, graph):
        deadlines.append(current_execution().deadline_ns)
        return ReferenceDriver.prepare(self, context, graph)

    device(prepare=prepare)
    compiled = nnhal.compile(model_of(lambda b, x: b.sin(x), x=["n"]), options=on("picky"))
    before = time.monotonic_ns()
    compiled.run({"x": normal(3)}, deadline=50)
    assert before <= deadlines[-1] - 50 * 10**9 <= time.monotonic_ns()


def layer():
    return model_of(lambda b, x: b.linear(x, normal(4, 16) / 4), x=[3, 16])


def for_target(target, **options):
    return nnhal.Options(targets={"sample": target}, precision="relaxed", **options)


@pytest.mark.parametrize(("target", "cache"), [("r1", "hit"), ("r2", "miss")])
def test_a_file_is_prepared_for_its_target_and_right_on_any_other(tmp_path, target, cache):
    source, path = tmp_path / "source.nnhal", tmp_path / "m.nnhal"
    layer().save(source)
    flags = f"--target sample={target} --precision relaxed".split()
    assert main(["convert", str(source), "-o", str(path), *flags]) == 0
    compiled = nnhal.compile(path, options=on("sample", fallback=True, precision="relaxed"))
    assert {partition.device for partition in compiled.report.partitions} == {"sample"}
    assert compiled.report.cache == cache
    assert_close([compiled(X)], as_built(layer(), X), 1e-2)
    assert nnhal.compile(path, options=for_target("r2")).report.cache != cache


def test_a_model_for_a_target_never_runs():
    compiled = nnhal.compile(layer(), options=for_target("r2"))
    for model in (compiled, compiled.instance(), pickle.loads(pickle.dumps(compiled))):
        for run, inputs in ((model, X), (model.run, {"x": X}), (model.submit, {"x": X})):
            with pytest.raises(nnhal.DeviceUnavailableError, match="target 'r2' of 'sample'"):
                run(inputs)


def test_a_cache_keeps_targets_apart(tmp_path):
    found = [
        nnhal.compile(layer(), options=for_target(target, cache_dir=tmp_path)).report.cache
        for target in ("r1", "r2", "r1")
    ]
    assert found == ["miss", "miss", "hit"]


def test_a_wrong_target_is_refused_with_the_cause():
    with pytest.raises(nnhal.InvalidArgumentError, match="no target 'r9'; it has r1 to r2"):
        nnhal.compile(layer(), options=for_target("r9"))
    with pytest.raises(nnhal.InvalidArgumentError, match="sample is none of the model's devices"):
        nnhal.compile(layer(), options=for_target("r2", devices=["cpu"]))
    with pytest.raises(nnhal.UnsupportedError, match="'cpu' can prepare only for this machine"):
        nnhal.compile(layer(), options=nnhal.Options(targets={"cpu": "arm"}))
    with pytest.raises(nnhal.DeviceUnavailableError, match="no driver 'npu'"):
        nnhal.compile(layer(), options=nnhal.Options(targets={"npu": "r1"}))
    with pytest.raises(ValidationError, match="tuning times this machine"):
        for_target("r2", tuning_mode="auto")
