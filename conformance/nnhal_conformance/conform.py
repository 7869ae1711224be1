"""What `nnhal conform` does."""

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import nnhal
from nnhal import files
from nnhal.driver import LINKED_IN, PrivateKey
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.config import SuiteConfig
from nnhal_conformance.reports import terminal
from nnhal_conformance.reports.junit import junit
from nnhal_conformance.reports.page import page
from nnhal_conformance.reports.report import Report
from nnhal_conformance.reports.summary import Summary
from nnhal_conformance.running import saving
from nnhal_conformance.running.results import Result
from nnhal_conformance.running.runner import Runner
from nnhal_conformance.running.session import Session


def conform(args: argparse.Namespace) -> int:
    config = SuiteConfig(vars(args))
    specs = config.specs()
    if args.list:
        print("\n".join(map(str, specs)))
        return 0
    devices = [name for names in args.device for name in names.split(",")]
    devices = devices or [""] * (args.remote is not None)
    _check(args, config, devices)
    key = PrivateKey(args.sign) if args.sign else None
    reports = []
    with ExitStack() as stack:
        # A device that is absent shows before another has taken minutes.
        targets = map(config.target, devices)
        runners = [stack.enter_context(Runner(t, args.timeout)) for t in targets]
        if args.certificate and runners[0].facts.digest == LINKED_IN:
            raise nnhal.InvalidArgumentError(
                "the agent's driver is linked in and has no build_id, so a certificate could not "
                "name it. Set that field of its table, or give the agent a library."
            )
        for runner in runners:
            start, target = time.monotonic(), runner.target
            if args.repeat:
                results = list(_repeat(runner, args.repeat))
            else:
                possible = [spec for spec in specs if spec.mode not in runner.facts.unchecked]
                search = not (args.quick or args.case)
                stream = Session(runner, args.failures).run(possible, search)
                results = list(terminal.with_progress(stream, len(possible), target.device))
            runner.close()
            seconds = time.monotonic() - start
            summary = Summary(results, config.narrowing)
            reports.append(Report(target, runner.facts, summary, config.profiles, seconds))
            if not args.json:
                terminal.show(reports[-1])
    _publish(args, reports, key)
    return int(any(report.shortfalls for report in reports))


def _check(args: argparse.Namespace, config: SuiteConfig, devices: list[str]) -> None:
    if not devices:
        raise nnhal.InvalidArgumentError("name a device with --device; `nnhal devices` lists them")
    if args.certificate and (config.narrowing or len(devices) > 1):
        raise nnhal.InvalidArgumentError(
            "only a full run on one device yields a certificate: "
            "leave out --quick, --op, --dtype, --case and --repeat"
        )
    if args.sign and not args.certificate:
        raise nnhal.InvalidArgumentError("--sign needs --certificate")
    files.track_input(
        args.sign or "", args.driver or "", *(args.repeat / n for n in saving.FILES if args.repeat)
    )
    files.check_outputs(args.junit, args.html, args.certificate)


def _repeat(runner: Runner, folder: Path) -> Iterator[tuple[Spec, Result]]:
    spec, case = saving.load(folder)
    result = runner.run_one(case)
    result.graph = case.describe()
    result.command = saving.command(runner.target, "--repeat", str(folder))
    yield spec, result


def _publish(args: argparse.Namespace, reports: list[Report], key: PrivateKey | None) -> None:
    if args.json:
        records = [report.as_json() for report in reports]
        totals = {name: sum(r[name] for r in records) for name in reports[0].summary.counts}
        several = {"ok": all(r["ok"] for r in records), **totals, "devices": records}
        print(json.dumps(records[0] if len(records) == 1 else several, indent=1))
    if args.certificate:
        certificate = reports[0].certificate()
        (certificate.signed(key) if key else certificate).save(args.certificate)
    for path, render in ((args.junit, junit), (args.html, page)):
        if path:
            files.write(path, render(reports))
