"""`nnhal bench`."""

import argparse
import time

import numpy as np

from nnhal.cli import flags
from nnhal.cli.console import show
from nnhal.cli.inputs import add_inputs, read_inputs
from nnhal.compiler.compiled_model import compile
from nnhal.compiler.report import table
from nnhal.errors import InvalidArgumentError
from nnhal.progress import progress

_WARM_UP_RUNS = 2

help = "time a model's compilation and its runs"


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--runs", type=flags.count, help="how many runs to time")
    length.add_argument("--seconds", type=float, default=2.0, help="or for how long (default 2)")
    add_inputs(parser)
    flags.add_options(parser, fallback=False)
    flags.add_trace(parser)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if args.runs == 0 or not 0 < args.seconds < np.inf:
        raise InvalidArgumentError("--runs and --seconds must be positive")
    options, model = flags.read_options(args), flags.read_model(args)
    inputs = read_inputs(args, model)
    flags.check_outputs(args)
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
    show(args, whole, [*lines, "", str(compiled.report)])
    return 0
