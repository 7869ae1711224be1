"""What a device that declares deviations gets, if it is named and if it is not."""

from contextlib import suppress

import numpy as np
import pytest

import nnhal
from nnhal.compiler.deviations import harmful
from nnhal.driver import Deviation, Traits
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.cases.graphs import driver_operators
from nnhal_conformance.verification.bounds import assess
from tests.hal.graphs import normal


@pytest.fixture(autouse=True)
def no_trials(monkeypatch):
    """The device here is far slower than `cpu`."""
    monkeypatch.setattr("nnhal.compiler.compilation.hold_trials", lambda *_: {})


def build():
    """Large enough to leave the CPU by default. Each operator has a name of its own."""
    b = nnhal.Builder()
    x, image = b.input("x", "float32", [400, 400]), b.input("image", "float32", [1, 5, 5, 2])
    counts, indices = b.input("counts", "int64", [3]), b.input("indices", "int64", [3])
    small, wide = b.input("small", "int32", [3]), b.input("wide", "float64", [3])
    results = {
        "mat_mul": b.mat_mul(x, x),
        "exp": b.exp(x),
        "clamp": b.clamp(x, low=0),
        "conv": b.conv(image, b.constant(normal(2, 3, 3, 2))),
        "mul": b.mul(counts, counts),
        "maximum": b.maximum(counts, 5),
        "gather": b.gather(small, indices, axis=0),
        "neg": b.neg(wide),
    }
    for name, value in results.items():
        b.output(name, value)
    return b.build()


@pytest.fixture
def withheld(device):
    """The operators that a GPU with the deviations does not get."""

    def compile(deviations, **options):
        device(kind="gpu", traits=lambda *_: Traits("", deviations))
        report = nnhal.compile(build(), options=nnhal.Options(**options)).report
        elsewhere = {op for part in report.partitions if part.device != "picky" for op in part.ops}
        assert {refusal.op for refusal in report.refusals if refusal.device == "picky"} == elsewhere
        return {op.removesuffix("_0") for op in elsewhere}

    return compile


@pytest.mark.parametrize(
    ("deviation", "exact", "relaxed"),
    [
        (Deviation.HALF_FLOATS, {"mat_mul", "exp", "clamp", "conv", "neg"}, {"neg"}),
        (Deviation.INT64_AS_INT32, {"mul", "maximum"}, {"mul", "maximum"}),
        (Deviation.WINOGRAD, {"conv"}, set()),
        (Deviation.APPROXIMATE_FUNCTIONS, {"exp"}, set()),
        (Deviation.NAN_NOT_PROPAGATED, {"exp", "clamp"}, set()),
        (Deviation.SIGNED_ZEROS | Deviation.DENORMALS_FLUSHED, set(), set()),
    ],
)
def test_an_unnamed_device_gets_nothing_that_it_would_spoil(withheld, deviation, exact, relaxed):
    assert withheld(deviation) == exact
    assert withheld(deviation, precision="relaxed") == relaxed


def test_a_named_device_gets_all_but_the_integers_that_could_overflow(withheld):
    assert withheld(~Deviation.NONE, devices=["picky"]) == {"mul"}


def test_a_pin_names_the_device_for_that_operator_alone(withheld):
    found = withheld(Deviation.NAN_NOT_PROPAGATED, op_devices={"exp_0": "picky"})
    assert found == {"clamp"}


def test_a_cached_placement_does_not_pass_for_that_of_an_unnamed_device(withheld, tmp_path):
    assert withheld(Deviation.WINOGRAD, devices=["picky"], cache_dir=tmp_path) == set()
    assert withheld(Deviation.WINOGRAD, cache_dir=tmp_path) == {"conv"}
    assert withheld(Deviation.NONE, cache_dir=tmp_path) == set()


def test_the_report_names_the_deviation_and_the_way_out(device):
    device(kind="gpu", traits=lambda *_: Traits("", Deviation.WINOGRAD | Deviation.SIGNED_ZEROS))
    (refusal,) = nnhal.compile(build()).report.refusals
    assert refusal.reason == "it declares winograd; name the device in `devices` to accept that"


def test_every_operator_that_conformance_lets_a_device_approximate_is_withheld():
    approximated, harmed = set(), set()
    for op in driver_operators():
        if "float32" in op.case_types():
            case, _ = Spec(op.name, "float32", 4).draw(0)
            (node,), given = (
                case.graph.nodes,
                dict(zip(case.graph.inputs, case.inputs, strict=True)),
            )
            with np.errstate(all="ignore"), suppress(nnhal.InvalidArgumentError):
                _, tolerance = assess(node, [given.get(x, x.data) for x in node.inputs])
                approximated |= {op.name} if tolerance.functions is not None else set()
            if Deviation.APPROXIMATE_FUNCTIONS in harmful(node, exact=True):
                harmed.add(op.name)
    assert len(approximated) > 30
    assert harmed == approximated
