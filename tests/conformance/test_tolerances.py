import re
from pathlib import Path

import numpy as np
import pytest

import nnhal
from nnhal import ops
from nnhal.driver import Deviation, graph_of, is_float
from nnhal_conformance.cases.blocks import BLOCKS
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.catalog import CHECKS, GRAPH, select
from nnhal_conformance.cases.graphs import driver_operators
from nnhal_conformance.verification.comparison import Fault, compare
from nnhal_conformance.verification.expectation import expect
from tests.conformance import drivers

ALL = [spec for spec in select() if spec.mode not in CHECKS and spec.theme != "huge"]


def chosen(subjects, type="float32", mode="", most=20):
    names = subjects.split()
    return [
        s
        for s in ALL
        if (s.type, s.mode) == (type, mode) and s.index < most and (s.subject in names or not names)
    ]


def faults(results):
    return [f"{spec}: {result.message}" for spec, result in results if result.faulty]


DEVIATING = {
    drivers.Winograd: chosen("Conv", most=120) + chosen("residual") + chosen("outlier", most=8),
    drivers.Float16: chosen("", mode="relaxed", most=4),
    drivers.Bfloat16: chosen("", mode="relaxed", most=4),
    drivers.Flushing: chosen("", most=3),
    drivers.OneZero: chosen("Neg Mul Sqrt Transpose Round"),
    drivers.Int32: chosen("", "int64", most=4),
    drivers.DropsNan: chosen("Clamp MaxPool ReduceMax ArgMax Exp"),
    drivers.Approximate: chosen("Exp Tanh Sigmoid Rsqrt Softmax Gelu epilogue", most=8),
}


@pytest.mark.parametrize("kind", DEVIATING, ids=lambda kind: kind.__name__)
def test_a_deviation_passes_only_if_it_is_declared(kind, examine):
    assert not faults(examine(kind(), DEVIATING[kind]))
    silent = kind()
    silent.traits = drivers.Sound().traits
    assert any(faults(examine(silent, DEVIATING[kind][i::8])) for i in range(8))


def test_winograd_excuses_nothing_from_another_sample(examine):
    specs = [spec for spec in chosen("Conv", most=120) if spec.theme == "special"]
    assert faults(examine(drivers.MixesSamples(), specs))


@pytest.mark.parametrize("kind", [drivers.Sound, drivers.KeepsFloat32])
def test_float16_graphs_may_round_between_operators_or_not(kind, examine):
    results = examine(kind(), chosen(" ".join([GRAPH, *BLOCKS]), "float16", most=20))
    assert len(results) > 20
    assert not faults(results)


def test_what_follows_a_float16_overflow_is_open():
    def expected(size):
        b = nnhal.Builder()
        x = b.input("x", "float16", [2])
        b.output("y", b.div(x, b.mul(x, x)))
        case = Case(graph_of(b.build()), (np.float16([size, 2]),))
        return expect(case, Deviation.NONE)[0]

    assert np.all(expected(300).open)
    assert not np.any(expected(30).open)


def test_plain_running_sums_pass(examine):
    results = examine(
        drivers.RunningSums(), chosen("MatMul ReduceSum ReduceMean Cumulative", most=40)
    )
    assert not faults(results)
    assert max(result.ratio for _, result in results) > 0.2


def nudged(output, type):
    """Wrong by a little: two steps, one unit, or a small share of a float."""
    if not is_float(output.dtype):
        return output ^ (True if output.dtype == bool else 2 if type.startswith("q") else 1)
    return output * output.dtype.type(
        {"float16": 1.02, "bfloat16": 1.1}.get(output.dtype.name, 1.001)
    )


@pytest.mark.parametrize("op", driver_operators(), ids=lambda op: op.name)
def test_a_small_error_fails_on_every_type(op):
    def rejects(spec):
        with np.errstate(all="ignore"):
            wanted = expect(spec.draw(0)[0], Deviation.NONE)[0]
            compare(wanted.rounded, wanted, "the output")
            try:
                compare(np.asarray(nudged(wanted.rounded, spec.type)), wanted, "the output")
            except Fault:
                return True
        return False

    for type in op.case_types():
        specs = [s for s in chosen(op.name, type) if s.theme in ("edge", "small", "sweep")]
        assert any(map(rejects, specs)), type


@pytest.mark.parametrize("subject", ["graph", "residual", "attention", "epilogue"])
def test_the_bounds_of_graphs_reject_a_thousandth(subject):
    rejected = 0
    for spec in chosen(subject):
        for wanted in expect(spec.draw(0)[0], Deviation.NONE):
            try:
                compare(np.asarray(nudged(wanted.rounded, spec.type)), wanted, "the output")
            except Fault:
                rejected += 1
                break
    assert rejected >= 18


def test_the_manual_lists_each_functions_bound():
    manual = (Path(__file__).parents[2] / "docs/conformance.md").read_text()
    rows = re.findall(r"^\| ([\d.]+) \|([^|]*)\| (.*) \|$", manual, re.MULTILINE)
    listed = {
        n: (float(ulps), bool(floor.strip())) for ulps, floor, ns in rows for n in ns.split(", ")
    }
    assert listed == {
        op.name: (op.accuracy.ulps, bool(op.accuracy.floor))
        for op in driver_operators()
        if "accuracy" in vars(op) and op.accuracy.ulps
    } | {"Dequantize": (ops.Dequantize.accuracy.ulps, False)}
