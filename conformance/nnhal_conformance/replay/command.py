"""The `nnhal replay` command."""

import argparse
import json
import sys
from pathlib import Path

import nnhal
from nnhal.driver import element_type
from nnhal_conformance.arguments import FLAGS, options_for
from nnhal_conformance.cases.catalog import GRAPH, Spec
from nnhal_conformance.replay.config import ReplayConfig
from nnhal_conformance.replay.locating import Finding
from nnhal_conformance.replay.recording import Recording
from nnhal_conformance.replay.report import Divergence, Report
from nnhal_conformance.replay.session import Session
from nnhal_conformance.running import saving
from nnhal_conformance.running.results import Target
from nnhal_conformance.running.runner import Runner


def _threads(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= 2**16):
        raise argparse.ArgumentTypeError(f"expected a count of threads, got '{text}'")
    return int(text)


def _show(activity: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{ascii(activity)[1:-1]:.78}\x1b[K", end="", file=sys.stderr, flush=True)


class ReplayCommand:
    help = "make the calls that the saver recorded on a device, and find the operator at fault"

    def configure(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("folder", type=Path, help="the saver's output_dir")
        add("--device", required=True, metavar="NAME", help="the device that gets the calls")
        add(
            "--compare",
            choices=["reference"],
            help="find the first operator that diverges, and save it as a conformance case",
        )
        for name in ("driver", "driver-option", "failures"):
            add(f"--{name}", **FLAGS[name])
        hung = "after which a call counts as hung (default: 600)"
        add("--timeout", type=FLAGS["timeout"]["type"], default=600.0, metavar="SECONDS", help=hung)
        add(
            "--fallback",
            action=argparse.BooleanOptionalAction,
            default=True,
            help="give cpu what the device refuses even decomposed (default: on)",
        )
        add("--precision", type=str.lower, choices=["exact", "relaxed"], help="default: recorded")
        add("--threads", type=_threads, metavar="N", help="default: recorded")
        add("--json", action="store_true", help="print the result as JSON")

    def run(self, args: argparse.Namespace) -> int:
        recording, options = Recording(args.folder), options_for(args.device, args.driver_option)
        for key, value in args.driver_option:
            if not options_for(args.device, [(key, value)]):
                raise nnhal.InvalidArgumentError(
                    f"--driver-option {key} is not for the driver of '{args.device}'"
                )
        config = ReplayConfig(
            args.folder, args.device, options, args.precision, args.threads, args.fallback
        )
        _spare_the_recording(config)
        setup = next((c.settings for c in recording.calls.values() if c.settings), None)
        target = Target(args.device, args.driver, config.driver_options(setup))
        with Runner(target, args.timeout) as runner:
            session = Session(recording, config, runner, _show)
            played = list(session.replay(bool(args.compare)))
            located = session.locate(played) if args.compare else None
        _show("")
        divergence = located and _save(located[0].call, located[1], target, args)
        device, withheld = runner.facts.device.name, config.withheld(setup)
        report = Report(recording, device, played, bool(args.compare), withheld, divergence)
        refused = [pair for entry in played for pair in entry.outcome.refused.items()]
        if refused and not any(entry.outcome.used or entry.outcome.faulty for entry in played):
            raise nnhal.UnsupportedError(
                f"device '{device}' can run no operator of {args.folder}, not even decomposed. "
                f"The first is {refused[0][0]!r}: {refused[0][1]}"
            )
        print(json.dumps(report.as_json(), indent=1) if args.json else report)
        return 0 if report.passed else 1


def _spare_the_recording(config: ReplayConfig) -> None:
    output = Path(str(config.options.get("output_dir", "saver_output"))).expanduser().resolve()
    within = output == config.folder.resolve()
    if config.driver == "saver" and within and not config.options.get("append_timestamp"):
        raise nnhal.InvalidArgumentError(
            f"the saver would move the recording in {config.folder} while it is read; "
            "give it another folder with --driver-option output_dir=FOLDER"
        )


def _save(call: int, finding: Finding, target: Target, args: argparse.Namespace) -> Divergence:
    nodes, message = finding.case.graph.nodes, finding.result.message
    names = [name for node in finding.nodes for name in node.origins]
    found = (call, names, ", ".join(node.op.name for node in nodes), message)
    if not finding.stands_alone:
        given = {"precision": args.precision, "threads": args.threads, "compare": args.compare}
        flags = [f"--{name}={value}" for name, value in given.items() if value]
        flags += ["--no-fallback"] * (not args.fallback)
        command = saving.command(target, *flags, str(args.folder), verb="replay")
        return Divergence(*found, finding.case.describe(), "", command)
    spec = Spec(nodes[0].op.name if len(nodes) == 1 else GRAPH, element_type(nodes[0]), 0)
    folder = saving.folder_for(args.failures, target.device, f"replay-{spec.subject}-{spec.type}")
    command = saving.command(target, "--repeat", str(folder))
    saving.save(finding.case, folder, {"name": str(spec), "message": message, "command": command})
    return Divergence(*found, finding.case.describe(), str(folder), command)
