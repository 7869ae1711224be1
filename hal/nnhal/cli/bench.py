"""`nnhal bench`."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from nnhal.cli import flags
from nnhal.cli.console import show
from nnhal.cli.inputs import add_inputs, read_inputs
from nnhal.cli.remote import Subject, add_remote, subject_of
from nnhal.compiler.compiled_model import compile
from nnhal.compiler.report import table
from nnhal.errors import InvalidArgumentError, UnsupportedError
from nnhal.graph.types import Array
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
    add_remote(parser)
    flags.add_trace(parser)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if args.runs == 0 or not 0 < args.seconds < np.inf:
        raise InvalidArgumentError("--runs and --seconds must be positive")
    options, model = flags.read_options(args), flags.read_model(args)
    if args.remote and options.profile:
        raise InvalidArgumentError(
            "a profile would time the connection; leave it out with --remote"
        )
    inputs = read_inputs(args, model)
    flags.check_outputs(args)
    with subject_of(args, options) as subject, subject.in_use(), progress("timing"):
        start = time.perf_counter()
        with compile(model, options=subject.options) as compiled:
            result = {"compile_ms": (time.perf_counter() - start) * 1e3}
            seconds = _time(args, subject, partial(compiled.run, inputs))
        report = compiled.report
    if args.trace:
        report.save_trace(args.trace)
    times = np.percentile(seconds * 1e3, [10, 50, 90]).tolist()
    result |= dict(zip(("p10_ms", "median_ms", "p90_ms"), times, strict=True))
    row = [len(seconds), *(f"{value:.3f}" for value in result.values())]
    lines = table(["runs", *(name.replace("_", " ") for name in result)], [row])
    whole = {"runs": len(seconds), **result, "report": report.model_dump()}
    if subject.remote:
        local = {p.device for p in report.partitions if not subject.is_remote(p.device)}
        whole |= {"remote": args.remote, "untimed_devices": sorted(local)}
        lines.append("runs are timed on the remote device, and compiling with the connection")
        lines += [f"not timed: what ran here, on {', '.join(sorted(local))}"] * bool(local)
    show(args, whole, [*lines, "", str(report)])
    return 0


def _time(args: argparse.Namespace, subject: Subject, call: Callable[[], object]) -> Array:
    """The seconds of each call."""
    if remote := subject.remote:
        # The first wakes the device, which has waited for the connection.
        remote.repeats = 2
    clock: Callable[[], float] = (lambda: remote.busy_seconds) if remote else time.perf_counter
    for _ in range(_WARM_UP_RUNS):
        call()
    end, marks = time.perf_counter() + args.seconds, [clock()]
    while len(marks) <= args.runs if args.runs else len(marks) < 2 or time.perf_counter() < end:
        call()
        marks.append(clock())
    if remote and not remote.busy_seconds:
        raise UnsupportedError(f"the remote device '{remote.name}' runs no part of the model")
    return np.diff(marks)
