import sys
from pathlib import Path

import numpy as np
import pytest

import nnhal
from nnhal import ops
from nnhal.driver import FlatGraph, graph_of
from nnhal.model import container
from nnhal.program.declarations import ffi
from tests.custom.definitions import Blend, blended, uninstall
from tests.hal.graphs import on
from tests.hal.test_model_file import FIXTURES, rewritten

X = np.array([[1, -2, 8], [4, 0, 2]], np.float32)
MIXED, COUNT = [[1.5, 0, 4], [3, 1, 2]], [2, 2]


def run(model, device="cpu", **options):
    compiled = nnhal.compile(model, options=on(device, **options))
    assert {partition.device for partition in compiled.report.partitions} == {device}
    return [y.tolist() for y in compiled(X)]


def saved(folder: Path, model):
    model.save(folder / "model.nnhal")
    return folder / "model.nnhal"


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("installed", [True, False])
def test_a_file_of_format_version_2_opens_whole(monkeypatch, device, installed):
    if not installed:
        uninstall(monkeypatch, "tests.Blend")
    model = nnhal.load(FIXTURES / "version_2.nnhal")
    assert model.ops == blended().ops
    assert ("blend_0", "tests.Blend", "blend") in [(o.name, o.type, o.source) for o in model.ops]
    assert run(model, device) == [MIXED, COUNT]


def test_only_a_model_with_custom_operators_needs_version_2(tmp_path):
    old = nnhal.load(FIXTURES / "version_1.nnhal")
    assert saved(tmp_path, old).read_bytes() == (FIXTURES / "version_1.nnhal").read_bytes()
    assert container.read(saved(tmp_path, blended()).read_bytes())[0]["nnhal.format"] == "2"


def test_saving_without_the_package_loses_nothing(tmp_path, monkeypatch):
    before = saved(tmp_path, blended()).read_bytes()
    uninstall(monkeypatch, "tests.Blend")
    assert saved(tmp_path, nnhal.convert(before)).read_bytes() == before


def test_without_a_decomposition_the_missing_package_is_named(tmp_path, monkeypatch):
    path = saved(tmp_path, blended(mode="keep"))
    assert nnhal.compile(path)(X)[0].tolist() == MIXED
    uninstall(monkeypatch, "tests.Blend")
    with pytest.raises(nnhal.UnsupportedError, match=r"blend_0 .*tests\.Blend.* package acme-ops"):
        nnhal.load(rewritten(path, "2", '"package":""', '"package":"acme-ops"'))


def test_another_version_is_not_taken_for_the_stored_one(tmp_path):
    path = rewritten(saved(tmp_path, blended(mode="keep")), "2", '"version":3', '"version":2')
    with pytest.raises(nnhal.UnsupportedError, match=r"version 2 of tests\.Blend.*has version 3"):
        nnhal.load(path)


def test_a_definition_that_changed_under_one_version_is_refused(tmp_path):
    path = rewritten(saved(tmp_path, blended()), "2", '"weight"', '"share"')
    with pytest.raises(nnhal.UnsupportedError, match=r"differs from the model's in .* share"):
        nnhal.load(path)


def test_loading_imports_nothing_that_the_file_names(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("Blend = None\n")
    monkeypatch.syspath_prepend(tmp_path)
    path = rewritten(saved(tmp_path, blended()), "2", "tests.Blend", "planted.Blend")
    assert run(rewritten(path, "2", '"package":""', '"package":"planted"')) == [MIXED, COUNT]
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"weight"', '"kernels"'),
        ('"weight":"float"', '"weight":"graph"'),
        ("tests.Blend", "os:system"),
        ('"Less"', '"Add"'),
        ('"dtype":"int32"}', '"dtype":"int64"}'),
        ('"version":3', '"version":-1'),
    ],
)
def test_a_malformed_custom_node_is_refused(tmp_path, monkeypatch, old, new):
    path = saved(tmp_path, blended())
    uninstall(monkeypatch, "tests.Blend")
    with pytest.raises(nnhal.InvalidModelError):
        nnhal.load(rewritten(path, "2", old, new))


def test_parts_with_control_flow_and_other_custom_operators_run_without_packages(
    tmp_path, monkeypatch
):
    @ops.custom("tests")
    class Guarded(ops.Composite):
        def infer(self, x):
            return x

        def reference(self, x):
            return Blend().reference(x, -x)[0] if x.sum() > 0 else x

        def decompose(self, b, x):
            positive = b.less(0, b.reduce_sum(x, axes=[0, 1], keep_dims=False))
            return b.cond(positive, lambda: b.apply(Blend(), x, b.neg(x))[:1], lambda: [x])

    b = nnhal.Builder()
    b.output("y", b.add(b.apply(Guarded(), b.input("x", "float32", ["n", 3]))[0], 1))
    path = saved(tmp_path, b.build())
    uninstall(monkeypatch, "tests.Blend", "tests.Guarded")
    for device in ("cpu", "reference"):
        compiled = nnhal.compile(path, options=on(device))
        assert (compiled(X).tolist(), compiled(-X).tolist()) == (MIXED, (1 - X).tolist())


@pytest.mark.parametrize("installed", [True, False])
def test_it_crosses_the_c_abi_by_name(tmp_path, monkeypatch, installed):
    path = saved(tmp_path, blended(2, weight=0.5))
    if not installed:
        uninstall(monkeypatch, "tests.Blend")
    flat = FlatGraph(graph_of(nnhal.load(path)))
    op = flat.pointer.operations[1]
    found = op.number, ffi.string(op.domain), ffi.string(op.name), op.version, op.kernel
    assert found == (0, b"tests", b"Blend", 3, ffi.NULL)
    weight, limits, mode = (op.attributes[i] for i in range(op.attribute_count))
    assert (weight.floats[0], limits.floats[0], ffi.string(mode.string)) == (0.5, -np.inf, b"mix")


def test_installing_the_package_is_a_cache_miss(tmp_path, monkeypatch):
    path = saved(tmp_path, blended())
    options = on("cpu", cache_dir=tmp_path / "cache")
    with monkeypatch.context() as patch:
        uninstall(patch, "tests.Blend")
        states = [nnhal.compile(path, options=options).report.cache for _ in range(2)]
    states += [nnhal.compile(path, options=options).report.cache for _ in range(2)]
    assert states == ["miss", "hit", "miss", "hit"]
