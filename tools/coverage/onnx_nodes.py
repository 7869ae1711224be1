"""Runs ONNX's node tests through `nnhal_onnx.backend`, and writes `docs/coverage-onnx.md`."""

import argparse
import sys
import textwrap
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import nnhal
from nnhal.driver import is_float
from nnhal_onnx import backend
from nnhal_onnx.tensors import DTYPES

PAGE = Path(__file__).parents[2] / "docs" / "coverage-onnx.md"
LEAST_PASSED = 1850
# Four steps of each type.
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
# How far rounding in float32 may move a stored result, relative to its largest magnitude.
_NOISE = 1e-6

_RANDOM = ("Bernoulli", "Multinomial", "Random")
_OTHER_DOMAINS = {
    "ai.onnx.ml": "are of `ai.onnx.ml`, which has no neural networks",
    "ai.onnx.preview.training": "are for training",
}


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Literal["passed", "refused", "inexact", "failed"]
    detail: str = ""
    on_cpu: bool = False


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _is_random(case: Any) -> bool:
    given = dict(
        zip((info.name for info in case.model.graph.input), case.data_sets[0][0], strict=False)
    )
    return any(
        node.op_type.startswith(_RANDOM)
        or (
            node.op_type == "Dropout"
            and len(node.input) > 2
            and all(given[x] for x in node.input[1:])
        )
        for node in _nodes(case.model.graph)
    )


@cache
def _all_cases() -> list[Any]:
    with warnings.catch_warnings():
        # Generating the cases overflows and divides by zero on purpose.
        warnings.simplefilter("ignore")
        return list(load_model_tests(kind="node"))


def _types(case: Any) -> set[int]:
    """Of the inputs and outputs, with 0 for what is not a tensor."""
    graph = case.model.graph
    return {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}


def _why_left_out(case: Any) -> str | None:
    if TensorProto.STRING in _types(case):
        return "take or give strings"
    domains = (_OTHER_DOMAINS.get(opset.domain) for opset in case.model.opset_import)
    return next(filter(None, domains), "expect NumPy's random numbers" * _is_random(case) or None)


def eligible_cases() -> list[Any]:
    return [case for case in _all_cases() if not _why_left_out(case)]


def is_plain(case: Any) -> bool:
    """Whether it takes and gives only tensors of nnhal's types, and so needs no backend."""
    return _types(case) <= DTYPES.keys()


def _array(tensor: Any) -> Any:
    return numpy_helper.to_array(tensor) if isinstance(tensor, TensorProto) else np.asarray(tensor)


def _compare(actual: Any, expected: Any, case: Any) -> None:
    if isinstance(expected, list):
        _agrees(actual, expected, case)
        return
    expected = _array(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"gives {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    )
    if expected.dtype not in DTYPES.values():
        np.testing.assert_array_equal(actual.astype("f"), expected.astype("f"))
    elif not is_float(expected.dtype):
        np.testing.assert_array_equal(actual, expected)
    elif allowed := TOLERANCES.get(expected.dtype.name):
        np.testing.assert_allclose(actual.astype("f"), expected.astype("f"), allowed, allowed)
    else:
        np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)


def _agrees(actual: Sequence[Any], expected: Sequence[Any], case: Any) -> None:
    for ours, theirs in zip(actual, expected, strict=True):
        _compare(ours, theirs, case)


def _in_float64(case: Any, inputs: Sequence[Any]) -> list[Any]:
    """What ONNX's own evaluator gives when it does not round to float32 on the way."""
    wide = (x.astype(np.float64) if x.dtype == np.float32 else x for x in map(_array, inputs))
    feed = dict(zip((info.name for info in case.model.graph.input), wide, strict=False))
    results: Any = ReferenceEvaluator(case.model).run(None, feed)
    return [y.astype(np.float32) if y.dtype == np.float64 else y for y in results]


def run(case: Any, options: nnhal.Options) -> Outcome:
    try:
        prepared = backend.prepare(case.model, options=options)
        for inputs, outputs in case.data_sets:
            actual = prepared.run(inputs)
            try:
                _agrees(actual, outputs, case)
            except AssertionError:
                exact = _in_float64(case, inputs)
                for stored, truth in zip(map(_array, outputs), exact, strict=True):
                    np.testing.assert_allclose(stored, truth, atol=_NOISE * np.abs(truth).max())
                _agrees(actual, exact, case)
                return Outcome(case.name, "inexact")
        with prepared.compiled as compiled:
            devices = {partition.device for partition in compiled.report.partitions}
    except nnhal.UnsupportedError as error:
        lines = str(error).splitlines()
        return Outcome(case.name, "refused", lines[min(1, len(lines) - 1)].rpartition("): ")[2])
    except Exception as error:
        return Outcome(case.name, "failed", f"{type(error).__name__}: {error}")
    return Outcome(case.name, "passed", on_cpu=all(name.startswith("cpu") for name in devices))


def _operators(cases: Sequence[Any]) -> list[str]:
    """The operator under test. An expanded case has the name of its original, and a suffix."""
    first = {case.name: case.model.graph.node[-1].op_type for case in cases}
    return [first.get(case.name.partition("_expanded")[0], first[case.name]) for case in cases]


def page(cases: Sequence[Any], outcomes: Sequence[Outcome]) -> str:
    groups = defaultdict[str, list[Outcome]](list)
    for operator, outcome in zip(_operators(cases), outcomes, strict=True):
        groups[operator].append(outcome)

    def row(title: str, group: Sequence[Outcome], reasons: str = "") -> str:
        counts = Counter(outcome.status for outcome in group)
        on_cpu = sum(outcome.on_cpu for outcome in group)
        others = (counts[status] for status in ("refused", "inexact", "failed"))
        cells = [title, len(group), counts["passed"], on_cpu, *others]
        return f"| {' | '.join(map(str, cells))} | {reasons} |"

    def why(group: Sequence[Outcome]) -> str:
        return "; ".join(sorted({o.detail for o in group if o.status == "refused"}))

    left_out = Counter(filter(None, map(_why_left_out, _all_cases())))
    method = (
        f"These are the node tests of onnx {onnx.__version__}, but for "
        + "; ".join(f"{count} that {reason}" for reason, count in left_out.most_common())
        + ". Each runs through [the backend](onnx.md#the-backend), with default options, and is "
        "compared at its own tolerance; float16 gets {float16}, bfloat16 {bfloat16}, and narrower "
        "types none. An operator's row includes the tests of its expanded form.".format(
            **TOLERANCES
        )
    )
    return "\n".join(
        [
            "# ONNX coverage",
            "",
            "Generated by `python -m tools.coverage.onnx_nodes`. Do not edit.",
            "",
            *textwrap.wrap(method, 100),
            "",
            "- *On `cpu`*: passed, with nothing left to `reference`.",
            "- *Inexact*: the test's stored values carry more float32 rounding than its tolerance",
            "  allows. nnhal meets that tolerance against ONNX's own evaluator run in float64.",
            "- *Failed*: a wrong answer, or any error other than a refusal.",
            "",
            "| operator | tests | passed | on `cpu` | refused | inexact | failed | why refused |",
            "|---|--:|--:|--:|--:|--:|--:|---|",
            row("**all**", outcomes),
            *(row(name, group, why(group)) for name, group in sorted(groups.items())),
            "",
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only tests whose names hold one of these")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    cases = [c for c in eligible_cases() if any(part in c.name for part in arguments.names or [""])]
    options = nnhal.Options(devices=[arguments.device])
    outcomes = [run(case, options) for case in cases]
    for outcome in outcomes:
        if outcome.status == "failed" or (arguments.names and outcome.status == "refused"):
            print(f"{outcome.name}: {' '.join(outcome.detail.split())[:300]}")
    counts = Counter(outcome.status for outcome in outcomes)
    print(f"{len(cases)} tests: {dict(counts)}, {sum(o.on_cpu for o in outcomes)} wholly on cpu")
    if arguments.names or arguments.device != "cpu":
        return int(counts["failed"] > 0)
    PAGE.write_text(page(cases, outcomes))
    return int(counts["failed"] > 0 or counts["passed"] < LEAST_PASSED)


if __name__ == "__main__":
    sys.exit(main())
