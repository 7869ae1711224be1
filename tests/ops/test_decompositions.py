import pytest

import nnhal
from nnhal import ops
from nnhal.driver import Deviation, decompose, evaluate
from nnhal_conformance.verification.comparison import Fault, compare
from nnhal_conformance.verification.expectation import expect
from tests.ops.peers import NAMES, cases_of

COMPOSITES = [name for name in NAMES if issubclass(ops.OPERATORS[name], ops.Composite)]


def run_in_core_operators(graph, arrays):
    """Each node rounds to its own type, as on a device that has only the core."""
    for node in graph.nodes:
        inputs = [arrays[x] if x.data is None else x.data for x in node.inputs]
        if isinstance(node.op, ops.Composite):
            results = run_in_core_operators(decompose(node), arrays)
        elif isinstance(node.op, ops.While):
            results = loop(node, inputs, arrays)
        else:
            results = evaluate(node, inputs)
        arrays.update(zip(node.outputs, results, strict=True))
    return [arrays[y] if y.data is None else y.data for y in graph.outputs]


def loop(node, inputs, arrays):
    def call(graph):
        return run_in_core_operators(graph, arrays | dict(zip(graph.inputs, inputs, strict=True)))

    condition, body = node.op.subgraphs.values()
    while call(condition)[0]:
        inputs[: len(node.outputs)] = call(body)
    return inputs[: len(node.outputs)]


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_decomposition_stays_within_its_composites_bounds(name):
    faults, compared = [], 0
    for spec, case in cases_of(name):
        quantized = case.graph.nodes[0].quantized and not name.startswith("Dynamic")
        if quantized or (spec.theme == "long" and name in ("Lstm", "Gru")):
            continue
        try:
            expected = expect(case, Deviation.NONE)
        except nnhal.InvalidArgumentError:
            continue
        results = run_in_core_operators(
            case.graph, dict(zip(case.graph.inputs, case.inputs, strict=True))
        )
        compared += 1
        for got, wanted in zip(results, expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.rounded.dtype, wanted.rounded.shape)
            try:
                compare(got, wanted, "the output")
            except Fault as fault:
                faults.append(f"{spec}: {fault}\n{case.describe()}")
    assert not faults, f"{len(faults)} of {compared}\n" + "\n".join(faults[:2])
    assert compared >= 10
