"""`nnhal bench`."""

import argparse
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nnhal.cli import flags
from nnhal.cli.console import show
from nnhal.cli.inputs import add_inputs, read_inputs
from nnhal.cli.remote import Subject, add_remote, subject_of
from nnhal.compiler.compiled_model import compile
from nnhal.compiler.options import TuningMode
from nnhal.compiler.report import Report, table
from nnhal.errors import Error, InvalidArgumentError, UnsupportedError
from nnhal.graph.types import Array
from nnhal.model.model import Model
from nnhal.progress import progress

_WARM_UP_RUNS = 2
_FIGURES = ("runs", "compile_ms", "p10_ms", "median_ms", "p90_ms")
_HEADER = [name.replace("_", " ") for name in _FIGURES]

help = "time a model's compilation and its runs, on each device side by side"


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
    with subject_of(args, options) as subject, progress("timing"):
        measure = partial(_measure, args, model, inputs)
        together = measure(subject)
        alone = _each_alone(subject, together, measure)
    report = together.report
    if args.trace:
        report.save_trace(args.trace)
    whole: dict[str, Any] = {**together.figures, "report": report.model_dump()}
    if alone:
        whole["devices"] = {
            name: {"error": x} if isinstance(x, str) else x.figures for name, x in alone.items()
        }
        split = {} if together in alone.values() else {" + ".join(alone): together}
        lines = _side_by_side(alone | split)
    else:
        lines = table(_HEADER, [together.cells()])
    if subject.remote:
        local = {p.device for p in report.partitions if not subject.is_remote(p.device)}
        whole |= {"remote": args.remote, "untimed_devices": sorted(local)}
        lines.append("runs are timed on the remote device, and compiling with the connection")
        lines += [f"not timed: what ran here, on {', '.join(sorted(local))}"] * bool(local)
    show(args, whole, [*lines, "", str(report)])
    return 0


@dataclass(frozen=True, eq=False)
class _Measurement:
    figures: dict[str, float]
    report: Report

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(partition.device for partition in self.report.partitions))

    def cells(self) -> list[str]:
        runs, *times = self.figures.values()
        return [str(runs), *(f"{value:.3f}" for value in times)]


def _measure(
    args: argparse.Namespace, model: Model, inputs: Mapping[str, Array], subject: Subject
) -> _Measurement:
    with subject.in_use():
        start = time.perf_counter()
        with compile(model, options=subject.options) as compiled:
            compiling = time.perf_counter() - start
            seconds = _time(args, subject, partial(compiled.run, inputs))
    times = [compiling * 1e3, *np.percentile(seconds * 1e3, [10, 50, 90]).tolist()]
    return _Measurement(dict(zip(_FIGURES, [len(seconds), *times], strict=True)), compiled.report)


def _each_alone(
    subject: Subject, together: _Measurement, measure: Callable[[Subject], _Measurement]
) -> dict[str, _Measurement | str]:
    """For each of several devices, its times, or why it cannot run the model."""
    options, found = subject.options, dict[str, _Measurement | str]()
    names = list(dict.fromkeys(options.devices or ()))
    # There is nothing to place on one device.
    tuning = TuningMode.OFF if options.tuning_mode is TuningMode.OFF else TuningMode.AUTO
    for name in names if len(names) > 1 else ():
        own = options.model_copy(
            update={"devices": [name], "op_devices": {}, "tuning_mode": tuning}
        )
        remote = subject.remote if subject.is_remote(name) else None
        try:
            found[name] = together if together.devices == [name] else measure(Subject(own, remote))
        except Error as error:
            found[name] = str(error)
    return found


def _side_by_side(rows: Mapping[str, _Measurement | str]) -> list[str]:
    timed = {name: x for name, x in rows.items() if isinstance(x, _Measurement)}
    fastest = min(x.figures["median_ms"] for x in timed.values())
    cells = [
        (name, *x.cells(), f"{x.figures['median_ms'] / fastest:.2f}", ", ".join(x.devices))
        for name, x in timed.items()
    ]
    refusals = [f"not timed alone, {name}: {x}" for name, x in rows.items() if isinstance(x, str)]
    return [*table(["device", *_HEADER, "over the fastest", "ran on"], cells), *refusals]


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
