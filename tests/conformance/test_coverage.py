"""The cases reach each kind of fault, whatever a driver claims."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

from nnhal.driver import Deviation
from nnhal_conformance.cases import pairs
from nnhal_conformance.cases.architectures import ARCHITECTURES
from nnhal_conformance.cases.catalog import Spec, select
from nnhal_conformance.running.results import Target
from nnhal_conformance.running.runner import Runner
from nnhal_conformance.running.session import Session
from nnhal_conformance.verification.comparison import Fault, compare
from nnhal_conformance.verification.expectation import expect
from tests.mutants.limits import _Narrow


def first_limits(name, count):
    return [Spec(name, "float32", i, "limits").draw(0)[0].graph.nodes[0] for i in range(count)]


def long_axes(nodes, position):
    """Counted from the end."""
    shapes = [node.inputs[position].shape for node in nodes]
    return {axis - len(s) for s in shapes for axis, size in enumerate(s) if size > 2**16}


def test_every_axis_of_a_convolution_passes_16_bits():
    nodes = [node for node in first_limits("Conv", 18) if node.output.rank == 4]
    assert long_axes(nodes, 0) == {-1, -2, -3, -4}
    assert -4 in long_axes(nodes, 1)


def test_every_axis_of_products_and_attention_passes_16_bits():
    products, attention = first_limits("MatMul", 6), first_limits("Attention", 6)
    assert long_axes(products, 0) >= {-1, -2, -3} and -1 in long_axes(products, 1)
    assert long_axes(attention, 0) == {-1, -2, -3, -4} and -2 in long_axes(attention, 1)


@pytest.mark.parametrize("name", ["Softmax", "ArgMax", "Cumulative", "TopK"])
def test_rows_their_length_and_what_lies_inside_each_pass_16_bits(name):
    spans = set()
    for node in first_limits(name, 6):
        shape, axis = node.inputs[0].shape, node.op.axis
        counts = np.prod(shape[:axis]), shape[axis], np.prod(shape[axis + 1 :])
        spans |= {place for place, count in enumerate(counts) if count > 2**16}
    assert spans == {0, 1, 2}


def test_each_transpose_meets_each_side_of_a_product_on_equal_sizes():
    wanted = set(itertools.product(list(itertools.permutations(range(4)))[1:], (0, 1)))
    for index in range(pairs.count("float32")):
        if not any(
            p.perm and p.right is not None and p.equal for p in pairs.in_case("float32", index)
        ):
            continue
        nodes = Spec("pairs", "float32", index).draw(0)[0].graph.nodes
        for first, second in itertools.pairwise(nodes):
            names = first.op.name, second.op.name
            if names == ("Transpose", "MatMul") and len(set(first.output.shape)) == 1:
                wanted -= {(first.op.perm, i) for i in (0, 1) if second.inputs[i] is first.output}
    assert not wanted


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_whole_network_is_judged_closely_enough_to_show_another_input(name):
    case = Spec(name, "float32", 1).draw(0)[0]
    assert len(case.graph.nodes) > 40
    last = case.graph.nodes[-1].output
    wanted = expect(case, Deviation.NONE)[case.graph.outputs.index(last)]
    first = [x for x in case.graph.nodes[name == "llama"].inputs if x.data is None and x.rank > 1]
    changed = case.mapped(lambda x, data: data[:, ::-1] if x in first else data)
    with pytest.raises(Fault):
        compare(changed.evaluated()[changed.graph.nodes[-1].output], wanted, "the output")


@pytest.mark.parametrize(
    ("names", "types"),
    [
        (["Add", "ConvTranspose"], ["qint8"]),
        pytest.param(_Narrow.claimed, ["float32", "qint8"], marks=pytest.mark.slow),
    ],
)
def test_a_narrow_driver_gets_a_hundred_cases_of_each_operator(names, types, tmp_path):
    specs = [spec for spec in select(subjects=names, types=types) if not spec.mode]
    with Runner(Target("mutant", "tests.mutants.limits:_Narrow"), 120) as runner:
        results = list(Session(runner, tmp_path).run(specs, search=True))
    assert not [(spec, result.message) for spec, result in results if result.faulty]
    passed = defaultdict(set)
    for spec, result in results:
        passed[spec.subject, spec.type] |= {result.digest} if result.outcome == "passed" else set()
    assert len(passed) == len(names) * len(types)
    assert not {cell: len(found) for cell, found in passed.items() if len(found) < 100}


@pytest.mark.slow
def test_a_searched_case_that_fails_is_shrunk_and_repeats_by_its_name(conform):
    flags = "limits.WrongAtItsOwnLimit", "--dtype", "float32"
    _, report = conform(*flags, "--case", ",".join(f"Add/float32/+{i}" for i in range(3, 40, 4)))
    assert "2048" in report["failures"][0]["graph"]
