"""Finding definitions, and mistakes in them."""

import re
from pathlib import Path

import numpy as np
import pytest

import nnhal
from nnhal import ops
from nnhal.adapter import custom_lowering, model_of
from nnhal.cli.main import main
from nnhal_conformance import operators
from tests.custom.definitions import Blend, blended, uninstall
from tests.custom.packages import fake_package, visible
from tests.hal.conftest import device as vendor_device  # noqa: F401
from tests.hal.graphs import on

SOURCE = """
from nnhal import ops

@ops.custom("acme", version={version})
class {name}(ops.Operator):
    mappings = (ops.Mapping("onnx", "acme::Twice"),)
    def infer(self, x): return x
    def reference(self, x): return {version} * x
"""


def source(name="Twice", version=2):
    return SOURCE.format(name=name, version=version)


def define(base=ops.Operator, **members):
    usual = {"infer": lambda self, x: x, "reference": lambda self, x: -x}
    return ops.custom("tests")(type("Flawed", (base,), usual | members))


def run(definition, device="reference"):
    model = model_of(definition(), [("float32", [2])])
    return nnhal.compile(model, options=on(device))(np.array([1, 2], np.float32)).tolist()


def test_two_packages_that_claim_one_name_are_both_named(tmp_path, capsys):
    for name in ("acme-one", "acme-two"):
        fake_package(tmp_path, name, {"acme.Twice": "Twice"}, source())
    clash = r"acme-one and acme-two both define the operator acme\.Twice"
    with visible(tmp_path):
        with pytest.raises(nnhal.UnsupportedError, match=clash):
            ops.find("acme.Twice")
        with pytest.raises(nnhal.UnsupportedError, match=clash):
            custom_lowering("onnx", "acme::Twice")
        assert main(["op", "list", "acme.Twice", "tests.Blend"]) == 2
    printed = capsys.readouterr()
    assert re.search(clash, printed.err) and "tests.Blend(x, y" in printed.out


def test_two_packages_that_map_one_operator_are_both_named(tmp_path):
    for name in ("One", "Two"):
        fake_package(tmp_path, f"acme-{name}", {f"acme.{name}": name}, source(name))
    with visible(tmp_path), pytest.raises(nnhal.UnsupportedError, match=r"acme-One.*acme-Two"):
        custom_lowering("onnx", "acme::Twice")


@pytest.mark.parametrize(
    ("text", "message"), [("import absent", "absent"), (source("Twice") + "Other = Twice", "named")]
)
def test_a_broken_package_does_not_stop_the_others(tmp_path, text, message):
    fake_package(tmp_path, "acme-broken", {"acme.Other": "Other"}, text.replace('"acme"', '"z"'))
    fake_package(tmp_path, "acme-good", {"acme.Twice": "Twice"}, source().replace("::", "::G"))
    with visible(tmp_path):
        with pytest.raises(nnhal.UnsupportedError, match=f"package acme-broken.*{message}"):
            ops.find("acme.Other")
        with pytest.warns(UserWarning, match="acme-broken"):
            assert run(custom_lowering("onnx", "acme::GTwice").definition) == [2, 4]


def test_a_package_may_keep_older_versions(tmp_path):
    text = source() + "Old = Twice" + source(version=3) + "BOTH = Old, Twice"
    fake_package(tmp_path, "acme-ops", {"acme.Twice": "BOTH"}, text)
    with visible(tmp_path):
        model_of(ops.find("acme.Twice", 2)(), [("float32", [1])]).save(tmp_path / "old.nnhal")
        assert nnhal.compile(tmp_path / "old.nnhal")([1.0]).tolist() == [2]
        assert run(ops.find("acme.Twice")) == [3, 6]
        assert [custom_lowering("onnx", "acme::Twice", v).definition.version for v in (1, 2)] == [
            3,
            2,
        ]
    with pytest.raises(nnhal.UnsupportedError, match="package acme-ops, which is not installed"):
        nnhal.load(tmp_path / "old.nnhal")


@pytest.mark.parametrize("installed", [True, False])
def test_a_vendors_driver_claims_it_by_name(vendor_device, tmp_path, monkeypatch, installed):  # noqa: F811
    blended().save(tmp_path / "model.nnhal")
    if not installed:
        uninstall(monkeypatch, "tests.Blend")
    vendor = vendor_device(takes=lambda node: (node.op.name, node.op.version) == ("tests.Blend", 3))
    compiled = nnhal.compile(tmp_path / "model.nnhal", options=on("picky", fallback=True))
    assert compiled([[1, -2, 8]])[0].tolist() == [[1.5, 0, 4]]
    assert [node.op.attributes for node in vendor.prepared[-1].nodes] == [Blend().attributes]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"__annotations__": {"version": int}}, "cannot be called version"),
        ({"__annotations__": {"words": tuple[str, ...]}}, "the attribute words must be"),
        ({"infer": lambda self: None}, "at least one input"),
        ({"decompose": lambda self, b, x: x}, "derive it from Composite"),
        ({"base": ops.Composite}, "lacks the method decompose"),
        ({"base": ops.Exp}, "derive it from Operator"),
        ({"dtypes": ["int8"], "kernels": [ops.Kernel("cpu", "k", dtypes=["int16"])]}, "int16"),
        ({"kernels": [ops.Kernel("cpu", "k", dtypes="int8", layouts={"w": "rows"})]}, "'w'"),
        ({"kernels": [ops.Kernel("cpu", "k", dtypes="int8", layouts={"x": "NCHW"})]}, "'NCHW'"),
    ],
)
def test_a_malformed_definition_is_refused_at_once(members, message):
    with pytest.raises(TypeError, match=rf"tests\.Flawed: .*{message}"):
        define(**members)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"infer": lambda self, x: x.shape[5]}, r"`infer` of tests\.Flawed failed: IndexError"),
        ({"infer": lambda self, x: x.shape}, "must give tensor types"),
        ({"reference": lambda self, x: x.sum()}, r"shapes \[\[\]\], but `infer` says \[\[2\]\]"),
        ({"reference": lambda self, x: np.negative(x, out=x)}, "`reference`.*read-only"),
    ],
)
def test_a_mistake_in_a_method_is_named(members, message):
    with pytest.raises(nnhal.Error, match=message):
        run(define(**members))


def test_a_decomposition_is_held_to_the_prototype_and_the_reference():
    with pytest.raises(nnhal.InvalidModelError, match=r"gives bool\[2\], but its prototype says"):
        run(define(ops.Composite, decompose=lambda self, b, x: b.less(x, 0)), "cpu")
    wrong = define(ops.Composite, dtypes=["float32"], decompose=lambda self, b, x: b.abs(x))
    with pytest.raises(AssertionError, match="of the decomposition"):
        operators.check_decomposition(wrong)


def test_with_no_kernel_and_no_decomposition_only_the_reference_runs_it():
    definition = define(dtypes=["float16", "float32"])
    with pytest.raises(nnhal.UnsupportedError, match="no installed package has a kernel"):
        run(definition, "cpu")
    compiled = nnhal.compile(model_of(definition(), [("float16", [1])]))
    assert compiled([2]).tolist() == [-2] and compiled.report.partitions[0].device == "reference"


def test_an_operator_with_no_valid_case_is_still_listed(capsys):
    define(dtypes=["float32"], infer=lambda self, x: ops.require(x.shape == (999, 7), "odd") or x)
    assert main(["op", "list", "tests.Flawed"]) == 0
    assert "devices   reference" in capsys.readouterr().out


def test_the_documented_definition_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/custom-operators.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {"__name__": __name__})
    assert "0.8807" in capsys.readouterr().out
