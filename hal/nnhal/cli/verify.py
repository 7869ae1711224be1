"""`nnhal verify`."""

import argparse
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nnhal.cli import flags
from nnhal.cli.console import show
from nnhal.cli.inputs import add_inputs, read_inputs
from nnhal.compiler.compiled_model import compile
from nnhal.compiler.options import Options, Precision
from nnhal.compiler.report import table
from nnhal.compiler.selection import Selection
from nnhal.graph.difference import EXACT, RELAXED, Difference, compare, float_tolerance
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import Array
from nnhal.model.model import Model, network_of
from nnhal.model.passes.pipeline import simplify
from nnhal.progress import progress

_REFERENCE = Options(devices=["reference"], fallback=False)


help = "compare a device with `reference` on a model, and name the first operator that diverges"


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        help=f"for floats, over the largest magnitude: {EXACT:g}, or {RELAXED:g} for relaxed "
        "precision and for models that round to float16 or quantize",
    )
    add_inputs(parser)
    flags.add_options(parser, fallback=False)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    options, model = flags.read_options(args), flags.read_model(args)
    inputs = read_inputs(args, model)
    with progress("running on the device"), compile(model, options=options) as compiled:
        found = compiled.run(inputs)
    with progress("running on reference"):
        expected = compile(model, options=_REFERENCE).run(inputs)
    search = _Search(model, options, inputs, args.tolerance)
    differences = {
        name: compare(found[name], expected[name], value.type, search.tolerance)
        for name, value in zip(found, network_of(model).graph.outputs, strict=False)
    }
    passed = all(difference.passed for difference in differences.values())
    rows = [
        (name, f"{d.error:.3g}", f"{d.allowed:g}", "ok" if d.passed else "DIVERGES")
        for name, d in differences.items()
    ]
    devices = list(dict.fromkeys(entry.device for entry in compiled.report.partitions))
    lines = [*table(["output", "error", "allowed", ""], rows), f"ran on {', '.join(devices)}"]
    if flat := [name for name, a in expected.items() if a.size > 1 and np.unique(a).size == 1]:
        lines.append(f"constant for these inputs, which shows little: {', '.join(flat)}")
    result: dict[str, Any] = {
        "passed": passed,
        "devices": devices,
        "outputs": {name: asdict(difference) for name, difference in differences.items()},
        "constant_outputs": flat,
        "first_divergence": None,
    }
    with progress("looking for the first operator that diverges"):
        culprit = None if passed else search.first()
    if culprit:
        node, difference = culprit
        result["first_divergence"] = {"ops": node.origins, "type": node.op.name}
        result["first_divergence"] |= asdict(difference)
        where = network_of(model).describe(node.origins)
        lines.append(f"first to diverge: {where}, with an error of {difference.error:.3g}")
    show(args, result, lines)
    return 0 if passed else 1


class _Search:
    """Looks inside the simplified graph, since that is what the device was given."""

    def __init__(
        self, model: Model, options: Options, inputs: Mapping[str, Any], tolerance: float | None
    ) -> None:
        self._network, self._inputs = network_of(model), inputs
        self._options = options.model_copy(update={"cache_dir": None, "tuning_cache_dir": None})
        self._graph = simplify(self._network.graph, Selection(options, model).pins)
        default = float_tolerance(self._graph, options.precision is Precision.RELAXED)
        self.tolerance = default if tolerance is None else tolerance
        self._model_ops = model.ops

    def _run(self, values: Sequence[Value], options: Options) -> dict[Value, Array]:
        graph, network = self._graph, self._network
        states = graph.outputs[len(network.output_names) :]
        exposed = Model(
            replace(
                network,
                graph=Graph(graph.inputs, graph.nodes, (*values, *states)),
                output_names=tuple(map(str, range(len(values)))),
            )
        )
        # Pins may name operators that the passes have removed.
        exposed.ops = self._model_ops
        return dict(
            zip(values, compile(exposed, options=options).run(self._inputs).values(), strict=True)
        )

    def first(self) -> tuple[Node, Difference] | None:
        nodes = self._graph.nodes
        everything = [value for node in nodes for value in node.outputs]
        expected = self._run(everything, _REFERENCE)

        def divergent(values: Sequence[Value]) -> tuple[Value, Difference] | None:
            for value, array in self._run(values, self._options).items():
                difference = compare(array, expected[value], value.type, self.tolerance)
                if not difference.passed:
                    return value, difference
            return None

        def alive_after(index: int) -> list[Value]:
            read = {x for node in nodes[index + 1 :] for x in node.inputs} | {*self._graph.outputs}
            return [y for node in nodes[: index + 1] for y in node.outputs if y in read]

        found = divergent(everything)
        if found is None:
            # Making every tensor an output stops a driver from fusing, which may hide its fault.
            index = bisect_left(
                range(len(nodes)), True, key=lambda i: bool(divergent(alive_after(i)))
            )
            found = divergent(alive_after(index))
        return found and (next(node for node in nodes if found[0] in node.outputs), found[1])
