"""Finds the smallest part of a recorded graph that fails as a conformance case."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Array, Graph, Node, Value, decompose, evaluate, is_float, validate
from nnhal_conformance.cases.case import Case, RunSettings, constant
from nnhal_conformance.running.results import Result
from nnhal_conformance.running.runner import Runner
from nnhal_conformance.running.shrinking import Shrinker


class Finding(NamedTuple):
    """`nodes` are the recorded ones at fault, and `case` shows it, if the fault `stands_alone`."""

    nodes: Sequence[Node]
    case: Case
    result: Result
    stands_alone: bool = True


def synthetic_inputs(value: Value) -> Array:
    """Data for an input of a graph that never ran. Ones are both divisors and, mostly, indices."""
    shape = value.type.static_shape
    if is_float(value.dtype):
        return np.asarray(np.random.default_rng(0).standard_normal(shape), value.dtype)
    return np.ones(shape, value.dtype)


def _in_float16(case: Case) -> Case | None:
    """What the host makes of one float32 node, under `relaxed`, for a device that refuses it."""
    (node,) = case.graph.nodes
    wide = [value for value in case.values if value.dtype == np.float32]
    if case.settings.precision != "relaxed" or node.quantized or not wide:
        return None

    def narrow(data: Array) -> Array:
        with np.errstate(over="ignore"):
            return data.astype(np.float16) if data.dtype == np.float32 else data

    twins = {}
    for value in wide:
        tensor = replace(value.type, dtype=np.dtype("float16"))
        twins[value] = Value(tensor) if value.data is None else constant(tensor, narrow(value.data))
    given, operands, results = (
        tuple(twins.get(value, value) for value in side)
        for side in (case.graph.inputs, node.inputs, node.outputs)
    )
    graph = Graph(given, (replace(node, inputs=operands, outputs=results),), results)
    try:
        validate(graph)
    except nnhal.InvalidModelError:
        return None
    return replace(case, graph=graph, inputs=tuple(map(narrow, case.inputs)))


class Locator:
    def __init__(self, runner: Runner, show: Callable[[str], None]) -> None:
        self._runner, self._show = runner, show

    def first_operator(self, case: Case) -> Finding | None:
        """Gives each operator the reference's own inputs, so that no earlier error counts."""
        # Where the reference rejects the data, the operator has been asked to do so too.
        with suppress(nnhal.InvalidArgumentError):
            return self._among(case.graph, case.inputs, case.settings)
        return None

    def _among(
        self, graph: Graph, inputs: Sequence[Array], settings: RunSettings
    ) -> Finding | None:
        arrays = dict(zip(graph.inputs, inputs, strict=True))
        last_reader = {value: node for node in graph.nodes for value in node.inputs}
        for node in graph.nodes:
            operands = [arrays[x] if x.data is None else x.data for x in node.inputs]
            if node.op.subgraphs or node.symbols:
                # A decomposition's loop: its first round stands for the others.
                body = node.op.subgraphs.get("body")
                return self._among(body, operands, settings) if body and not body.symbols else None
            if not isinstance(node.op, ops.HostOperator):
                self._show(", ".join(node.origins))
                if finding := self._alone(node, arrays, settings):
                    return finding
            arrays.update(zip(node.outputs, evaluate(node, operands), strict=True))
            for value in node.inputs:
                if last_reader[value] is node:
                    arrays.pop(value, None)
        return None

    def _alone(
        self, node: Node, arrays: dict[Value, Array], settings: RunSettings
    ) -> Finding | None:
        inputs = tuple(dict.fromkeys(x for x in node.inputs if x.data is None))
        data = tuple(np.array(arrays[x], order="C") for x in inputs)
        case = Case(Graph(inputs, (node,), node.outputs), data, settings, usual=False)
        result = self._runner.run_one(case)
        if result.outcome == "refused" and (halved := _in_float16(case)):
            case, result = halved, self._runner.run_one(halved)
        if result.outcome != "refused":
            return Finding([node], case, result) if result.faulty else None
        try:
            decomposition = decompose(node)
        except nnhal.InvalidArgumentError:
            return None
        finding = self._among(decomposition, [arrays[x] for x in decomposition.inputs], settings)
        return finding and finding._replace(nodes=[node])

    def group(self, case: Case) -> Finding | None:
        """The shortest run of operators that fails, for a fault of fusion or of shared memory."""
        nodes = case.graph.nodes
        found: dict[tuple[int, int], Finding] = {}

        def fails(start: int, end: int) -> bool:
            self._show(f"operators {start} to {end - 1} together")
            try:
                part = case.only(nodes[start:end])
            except nnhal.InvalidArgumentError:
                return False
            if (result := self._runner.run_one(part)).faulty:
                found[start, end] = Finding(nodes[start:end], part, result)
            return result.faulty

        # Bounds widen with every operator, so a short prefix may fail where the whole passes.
        lengths = [min(2**n, len(nodes)) for n in range(1, len(nodes).bit_length() + 1)]
        if not (end := next((length for length in lengths if fails(0, length)), 0)):
            windows = ((start, min(start + 8, len(nodes))) for start in range(4, len(nodes), 4))
            return next((found[window] for window in windows if fails(*window)), None)
        end = bisect_left(range(end), True, end // 2, key=lambda last: fails(0, last))
        bisect_left(range(end), True, 1, key=lambda start: not fails(start, end))
        return min(found.values(), key=lambda finding: len(finding.nodes))

    def shrunk(self, finding: Finding) -> Finding:
        self._show("shrinking")
        shrinker = Shrinker(self._runner, finding.case, finding.result)
        shrinker.simplify_manner()
        shrinker.drop_nodes()
        kept = [node for node in finding.nodes if node in shrinker.case.graph.nodes]
        shrinker.crop()
        return Finding(kept or finding.nodes, replace(shrinker.case, usual=True), shrinker.result)
