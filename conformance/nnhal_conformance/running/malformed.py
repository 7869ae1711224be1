"""Graphs that break the rules, which a driver must refuse to prepare."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

import nnhal
from nnhal.driver import Graph, Node, TensorType, Value, validate
from nnhal_conformance.running.trial import Trial
from nnhal_conformance.verification.comparison import Fault

_REFUSALS = (nnhal.InvalidModelError, nnhal.UnsupportedError)


def malformed(trial: Trial) -> None:
    for flaw, graph in _flawed(trial.case.graph):
        with suppress(nnhal.InvalidModelError):
            validate(graph)
            continue
        try:
            with suppress(*_REFUSALS):
                trial.device.support(graph)
            trial.device.context().prepare(graph)
        except _REFUSALS:
            continue
        except nnhal.Error as error:
            raise Fault(f"a graph with {flaw} was not refused as invalid: {error}") from None
        raise Fault(f"the driver prepared a graph with {flaw}")


def _flawed(graph: Graph) -> Iterator[tuple[str, Graph]]:
    """Some of these are valid for some operators."""
    *others, last = graph.nodes

    def with_last(node: Node) -> Graph:
        fresh = [x for x in node.inputs if x not in last.inputs and x.data is None]
        return Graph((*graph.inputs, *fresh), (*others, node), node.outputs)

    result = last.output.type
    if result.quantization and result.quantization.axis is not None:
        # Scales along an axis would not fit another shape.
        result = replace(result, quantization=nnhal.Quantization((1.0,), (0,)))
    wrong = {
        "an output of the wrong size": result.with_shape([n + 1 for n in result.shape]),
        "an output that is too small": result.with_shape([n // 2 for n in result.shape]),
        "an output of the wrong type": TensorType(np.dtype(np.uint16), result.shape),
    }
    for flaw, tensor in wrong.items():
        yield flaw, with_last(replace(last, outputs=(Value(tensor), *last.outputs[1:])))
    if last.inputs:
        *kept, final = last.inputs
        longer = Value(TensorType(final.type.real.dtype, tuple(n + 2 for n in final.shape)))
        yield "an input of the wrong size", with_last(replace(last, inputs=(*kept, longer)))
        yield "an input missing", with_last(replace(last, inputs=tuple(kept)))
        yield "inputs to spare", with_last(replace(last, inputs=last.inputs + (final,) * 3))
    if "axis" in last.op.attributes:
        yield "an axis out of range", with_last(replace(last, op=last.op.replace(axis=9)))
    yield "a tensor that nothing provides", replace(graph, inputs=graph.inputs[1:])
    yield "a tensor that is computed twice", replace(graph, nodes=(*graph.nodes, last))
    yield "an output that nothing computes", replace(graph, outputs=(Value(result),))
    yield "its nodes out of order", replace(graph, nodes=graph.nodes[::-1])
