"""Holds a framework's operators to nnhal's reference, on the operators' own cases and bounds."""

import numpy as np

import nnhal
from nnhal.driver import OpenDevice, graph_of
from nnhal_conformance.cases.catalog import select
from nnhal_conformance.cases.graphs import driver_operators
from nnhal_conformance.cases.narrowing import narrowed
from nnhal_conformance.verification.comparison import Fault, compare
from nnhal_conformance.verification.expectation import expect

NAMES = [op.name for op in driver_operators()]
# The frameworks have no operators quite like these. The adapters' tests hold the dynamic ones to
# LiteRT and ONNX Runtime.
LANGUAGE = [
    "BlockGather",
    "BlockLinear",
    "CacheAttention",
    "CacheWrite",
    "MixedLinear",
    "RotaryEmbedding",
]
_OWN = {"Quantize", "Dequantize", "DynamicConv", "DynamicLinear", "RandomBits", *LANGUAGE}
SHARED = sorted(set(NAMES) - _OWN)
_SPECS = [s for s in select(types=["float32", "float64", "int32", "bool"]) if not s.mode]
_SPECS += [s for s in select(subjects=["BlockGather", "RandomBits"]) if not s.mode]


class Inexpressible(Exception):
    """The framework has nothing for these attributes, or defines these inputs otherwise."""


def only_if(condition):
    if not condition:
        raise Inexpressible


def cases_of(name, specs=_SPECS, most=24):
    for spec in specs:
        if spec.subject == name and spec.index < most and spec.theme not in ("large", "huge"):
            yield spec, spec.draw(0)[0]


def operands(case):
    (node,) = case.graph.nodes
    given = dict(zip(case.graph.inputs, case.inputs, strict=True))
    return [given.get(value, value.data) for value in node.inputs]


def check_peer(name, run, deviations, themes=None):
    """`run(node, arrays)` gives the framework's outputs."""
    compared, varied, faults = 0, 0, []
    for spec, drawn in cases_of(name, most=60):
        if themes is not None and spec.theme not in themes:
            continue
        case = narrowed(drawn, deviations)
        try:
            expected = expect(case, deviations)
        except nnhal.InvalidArgumentError:
            continue
        try:
            results = run(case.graph.nodes[0], operands(case))
        except Inexpressible:
            continue
        places = map(case.graph.nodes[0].outputs.index, case.graph.outputs)
        for got, wanted in zip([results[i] for i in places], expected, strict=True):
            assert got.shape == wanted.rounded.shape, spec
            try:
                compare(got.astype(wanted.rounded.dtype), wanted, "the output")
            except Fault as fault:
                faults.append(f"{spec}: {fault}\n{case.describe()}")
        compared += 1
        varied += np.unique(results[0]).size > 1
    assert not faults, f"{len(faults)} of {compared}\n" + "\n".join(faults[:2])
    assert varied >= 4


def round_trip(x, dtype, scale, zero_point):
    """Quantize, then Dequantize, by the reference."""
    b = nnhal.Builder()
    stored = b.quantize(
        b.input("x", x.dtype, x.shape), dtype, nnhal.Quantization([scale], [zero_point])
    )
    b.output("y", b.dequantize(stored))
    return OpenDevice("reference").context().prepare(graph_of(b.build())).run([x])[0]
