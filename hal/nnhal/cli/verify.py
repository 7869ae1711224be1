"""`nnhal verify`."""

import argparse
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from nnhal.adapter.conversion import run_source
from nnhal.adapter.hooks import Request, SourceResults
from nnhal.cli import flags
from nnhal.cli.conditioning import explained, sensitivities
from nnhal.cli.console import show
from nnhal.cli.inputs import add_inputs, read_inputs
from nnhal.cli.remote import Subject, add_remote, subject_of
from nnhal.compiler.compiled_model import compile
from nnhal.compiler.options import Options, Precision
from nnhal.compiler.report import table
from nnhal.compiler.selection import Selection
from nnhal.graph.difference import EXACT, RELAXED, Difference, compare, float_tolerance
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import Array, TensorType
from nnhal.model.model import Model, network_of
from nnhal.model.passes.pipeline import simplify
from nnhal.progress import progress

_REFERENCE = Options(devices=["reference"], fallback=False)
_Run: TypeAlias = Callable[[Options], Sequence[Array]]

help = "compare a device with `reference` or the source's runtime, and name what diverges first"


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "--against",
        choices=("reference", "source"),
        default="reference",
        help="source runs the file in its framework's own runtime, which checks the conversion too",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        help=f"for floats, over the largest magnitude: {EXACT:g}, or {RELAXED:g} for relaxed "
        "precision and for models that round to float16 or quantize, beside what rounding explains",
    )
    add_inputs(parser)
    flags.add_options(parser, fallback=False)
    add_remote(parser)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    options, model = flags.read_options(args), flags.read_model(args)
    inputs = read_inputs(args, model)
    source = None
    if args.against == "source":
        request = Request(
            Path(args.model),
            signature=args.signature,
            inputs=args.cut_input,
            outputs=args.cut_output,
        )
        with progress("running in the source's runtime"):
            source = run_source(request, model, inputs)
    with subject_of(args, options) as subject:
        return _verify(args, subject, model, inputs, source)


def _verify(
    args: argparse.Namespace,
    subject: Subject,
    model: Model,
    inputs: Mapping[str, Array],
    source: SourceResults | None,
) -> int:
    with progress("running on the device"), subject.in_use():
        with compile(model, options=subject.options) as compiled:
            found = compiled.run(inputs)
        report, search = compiled.report, _Search(model, subject, inputs, args.tolerance)
    judge = search.judge(partial(search.outputs, model))

    def compared(wanted: Sequence[Array]) -> dict[str, Difference]:
        outputs = zip(found.items(), wanted, network_of(model).graph.outputs, strict=False)
        return {name: judge(i, x, y, v.type) for i, ((name, x), y, v) in enumerate(outputs)}

    with progress("comparing"):
        expected = dict(zip(found, source.outputs if source else judge.expected, strict=True))
        differences = compared([*expected.values()])
    sensitive = {name: judge.excused[i] for i, name in enumerate(found) if judge.excused.get(i)}
    passed = all(difference.passed for difference in differences.values())
    rows = [
        (name, f"{d.error:.3g}", f"{d.allowed:g}", "ok" if d.passed else "DIVERGES")
        for name, d in differences.items()
    ]
    devices = list(dict.fromkeys(entry.device for entry in report.partitions))
    places = ", ".join(name + " (remote)" * subject.is_remote(name) for name in devices)
    lines = [*table(["output", "error", "allowed", ""], rows), f"ran on {places}"]
    lines += [f"compared with {source.runtime}"] if source else []
    for name, count in sensitive.items():
        share = f"{count:,} of {found[name].size:,} elements of {name}"
        lines.append(f"{share} are further off, but rounding alone moves them as far")
    if flat := [name for name, a in expected.items() if a.size > 1 and np.unique(a).size == 1]:
        lines.append(f"constant for these inputs, which shows little: {', '.join(flat)}")
    result: dict[str, Any] = {
        "passed": passed,
        "devices": devices,
        "against": source.runtime if source else "reference",
        "outputs": {name: asdict(difference) for name, difference in differences.items()},
        "constant_outputs": flat,
        "ill_conditioned": sensitive,
        "first_divergence": None,
    }
    with progress("looking for the first operator that diverges"):
        device_passed = passed or all(d.passed for d in compared(judge.expected).values())
        culprit = None if device_passed else search.first()
    if source and not passed:
        result["agrees_with_reference"] = device_passed
        cause = f"the device agrees with reference: the conversion differs from {source.runtime}"
        lines.append(cause if device_passed else "the device differs from reference too")
    if culprit:
        node, difference = culprit
        result["first_divergence"] = {"ops": node.origins, "type": node.op.name}
        result["first_divergence"] |= asdict(difference)
        where = network_of(model).describe(node.origins)
        lines.append(f"first to diverge: {where}, with an error of {difference.error:.3g}")
    show(args, result, lines)
    return 0 if passed else 1


class _Judge:
    """Compares tensors that `run` gives. `expected` are those that it gives on `reference`.

    If one is too far off and `relaxed` is not None, it leaves out the elements that rounding
    explains. `excused` counts, by index, those of them that needed it.
    """

    def __init__(self, run: _Run, tolerance: float, relaxed: bool | None) -> None:
        self._run, self._tolerance, self._relaxed = run, tolerance, relaxed
        self.excused = dict[int, int]()

    @cached_property
    def expected(self) -> Sequence[Array]:
        return self._run(_REFERENCE)

    @cached_property
    def _sensitivities(self) -> list[Array]:
        return sensitivities(self._run, self.expected, bool(self._relaxed))

    def __call__(self, index: int, found: Array, expected: Array, tensor: TensorType) -> Difference:
        plain = compare(found, expected, tensor, self._tolerance)
        # A quantized tensor's own allowance is for just that.
        if plain.passed or self._relaxed is None or tensor.quantization:
            return plain
        if not found.shape == expected.shape == self.expected[index].shape:
            return plain
        sound = explained(found, expected, self._sensitivities[index])
        wanted = expected.astype(np.float64)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        near = np.isclose(found.astype(np.float64), wanted, 0, plain.allowed * scale, True)
        self.excused[index] = int(np.count_nonzero(sound & ~near))
        return compare(np.where(sound & ~near, expected, found), expected, tensor, self._tolerance)


class _Search:
    """Looks inside the simplified graph, since that is what the device was given."""

    def __init__(
        self, model: Model, subject: Subject, inputs: Mapping[str, Any], tolerance: float | None
    ) -> None:
        self._subject, options = subject, subject.options
        self._network, self._inputs = network_of(model), inputs
        self._options = options.model_copy(update={"cache_dir": None, "tuning_cache_dir": None})
        self._graph = simplify(self._network.graph, Selection(options, model).pins)
        self._relaxed, self._tolerance = options.precision is Precision.RELAXED, tolerance
        self._model_ops = model.ops

    def judge(self, run: _Run) -> _Judge:
        """A tolerance that is given is all that is allowed."""
        if self._tolerance is not None:
            return _Judge(run, self._tolerance, None)
        return _Judge(run, float_tolerance(self._graph, self._relaxed), self._relaxed)

    def _run(self, values: Sequence[Value], options: Options) -> list[Array]:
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
        return self.outputs(exposed, options)

    def outputs(self, model: Model, options: Options) -> list[Array]:
        """With the random numbers that the device had."""
        seeded = options.model_copy(update={"seed": self._options.seed})
        return list(compile(model, options=seeded).run(self._inputs).values())

    def first(self) -> tuple[Node, Difference] | None:
        nodes = self._graph.nodes
        everything = [value for node in nodes for value in node.outputs]
        judge = self.judge(partial(self._run, everything))
        indices = {value: index for index, value in enumerate(everything)}

        def divergent(values: Sequence[Value]) -> tuple[Value, Difference] | None:
            with self._subject.in_use():
                arrays = self._run(values, self._options)
            for value, array in zip(values, arrays, strict=True):
                index = indices[value]
                difference = judge(index, array, judge.expected[index], value.type)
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
