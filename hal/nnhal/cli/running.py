"""`nnhal run` and `nnhal bench`."""

import argparse
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnhal.cli import flags, tensors
from nnhal.cli.printing import show
from nnhal.compiler.report import table
from nnhal.errors import InvalidArgumentError
from nnhal.graph.types import Array
from nnhal.progress import progress
from nnhal.runtime.compiled import compile

_SHOWN_ELEMENTS = 6
_WARM_UP_RUNS = 2


class Run:
    help = "run a model once, and show or save its outputs"

    def configure(self, parser: argparse.ArgumentParser) -> None:
        flags.add_model(parser)
        parser.add_argument(
            "-o", "--output", type=Path, metavar="FILE", help="a .npz file, or .npy for one output"
        )
        tensors.add_inputs(parser)
        flags.add_options(parser, fallback=True)
        flags.add_trace(parser)
        flags.add_json(parser)

    def run(self, args: argparse.Namespace) -> int:
        options, model = flags.read_options(args), flags.read_model(args)
        inputs = tensors.read_inputs(args, model)
        with progress("running"), compile(model, options=options) as compiled:
            outputs = compiled.run(inputs)
        if args.trace:
            compiled.report.save_trace(args.trace)
        if args.output:
            _save(args.output, outputs)
        result: dict[str, Any] = {"outputs": {}, "report": compiled.report.model_dump()}
        rows = []
        for name, array in outputs.items():
            result["outputs"][name] = {"dtype": array.dtype, "shape": array.shape}
            if args.json and not args.output:
                result["outputs"][name]["values"] = array.tolist()
            first = " ".join(f"{item:.6g}" for item in array.flat[:_SHOWN_ELEMENTS].tolist())
            more = " ..." * (array.size > _SHOWN_ELEMENTS)
            rows.append((name, array.dtype, list(array.shape), first + more))
        lines = [*table(["output", "type", "shape", "values"], rows), "", str(compiled.report)]
        show(args.json, result, lines)
        return 0


def _save(path: Path, outputs: Mapping[str, Array]) -> None:
    if path.suffix == ".npy" and len(outputs) != 1:
        raise InvalidArgumentError(f"the model has {len(outputs)} outputs; save them as .npz")
    try:
        if path.suffix == ".npy":
            np.save(path, next(iter(outputs.values())))
            return
        # np.savez would take an output named "file" for its own argument.
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    except OSError as error:
        raise InvalidArgumentError(f"cannot write {path}: {error.strerror}") from None


class Bench:
    help = "time a model's compilation and its runs"

    def configure(self, parser: argparse.ArgumentParser) -> None:
        flags.add_model(parser)
        length = parser.add_mutually_exclusive_group()
        length.add_argument("--runs", type=flags.count, help="how many runs to time")
        length.add_argument(
            "--seconds", type=float, default=2.0, help="or for how long (default 2)"
        )
        tensors.add_inputs(parser)
        flags.add_options(parser, fallback=False)
        flags.add_trace(parser)
        flags.add_json(parser)

    def run(self, args: argparse.Namespace) -> int:
        if args.runs == 0 or not 0 < args.seconds < np.inf:
            raise InvalidArgumentError("--runs and --seconds must be positive")
        options, model = flags.read_options(args), flags.read_model(args)
        inputs = tensors.read_inputs(args, model)
        start = time.perf_counter()
        with progress("timing"), compile(model, options=options) as compiled:
            result = {"compile_ms": (time.perf_counter() - start) * 1e3}
            for _ in range(_WARM_UP_RUNS):
                compiled.run(inputs)
            marks = [time.perf_counter()]
            while len(marks) <= args.runs if args.runs else marks[-1] - marks[0] < args.seconds:
                compiled.run(inputs)
                marks.append(time.perf_counter())
        if args.trace:
            compiled.report.save_trace(args.trace)
        times = np.percentile(np.diff(marks) * 1e3, [10, 50, 90]).tolist()
        result |= dict(zip(("p10_ms", "median_ms", "p90_ms"), times, strict=True))
        row = [len(marks) - 1, *(f"{value:.3f}" for value in result.values())]
        lines = table(["runs", *(name.replace("_", " ") for name in result)], [row])
        whole = {"runs": len(marks) - 1, **result, "report": compiled.report.model_dump()}
        show(args.json, whole, [*lines, "", str(compiled.report)])
        return 0
