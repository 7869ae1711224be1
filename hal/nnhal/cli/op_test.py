"""`nnhal op test`: the project's own tests, then the conformance suite on its operators."""

import argparse
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nnhal import files
from nnhal.cli import flags
from nnhal.cli.console import show
from nnhal.cli.projects.wheel import Project, Stage
from nnhal.errors import InvalidArgumentError, UnsupportedError

_NO_TESTS = 5
_STDERR = 2


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "repeatable (default: each that has a kernel, or claims the operator)"
    add("--device", action="append", default=[], metavar="NAME", help=about)
    add("--quick", action="store_true", help="fewer generated cases")
    add("--seed", type=int, help="another seed gives other cases")
    add("--case", metavar="NAME", help="run only this generated case")
    add("--repeat", type=Path, metavar="FOLDER", help="run only this saved case")
    add("--junit", type=Path, metavar="FILE", help="write the system tests' results as JUnit XML")
    add("--html", type=Path, metavar="FILE", help="write the system tests' results as a page")
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    project = Project.at(args.folder)
    files.check_outputs(args.junit, args.html)
    if missing := [name for name in ("jinja2", "pytest", "rich") if not find_spec(name)]:
        raise UnsupportedError(
            f"`nnhal op test` needs more packages: pip install {' '.join(missing)}"
        )

    def say(text: str) -> None:
        print(text, file=sys.stderr if args.json else sys.stdout, flush=True)

    say(f"building {project.folder}")
    with project.staged() as stage:
        records = _records(stage, project)
        unit = "not run"
        if not (args.case or args.repeat):
            say("\nunit tests")
            status = stage.run("pytest", ["-q", "--tb=short"], _STDERR if args.json else None)
            unit = {0: "passed", _NO_TESTS: "not run"}.get(status.returncode, "failed")
        say("\nsystem tests")
        for kernel in (kernel for record in records for kernel in record["kernels"]):
            if kernel["unavailable"] and not args.device:
                say(f"not testing the kernel for {kernel['driver']}: {kernel['unavailable']}")
        arguments = _conform(args, project, args.device or _devices(records))
        system = stage.run("nnhal", arguments, subprocess.PIPE if args.json else None)
    if system.returncode not in (0, 1):
        return 2
    ok = unit != "failed" and system.returncode == 0
    lines = [f"\nunit tests {unit}, system tests {'failed' if system.returncode else 'passed'}"]
    if system.returncode:
        lines.append("To repeat a case on a new build, give its flags to `nnhal op test`.")
    report = json.loads(system.stdout or "{}")
    show(args, report | {"ok": ok, "unit_tests": unit}, lines)
    return int(not ok)


def _records(stage: Stage, project: Project) -> list[dict[str, Any]]:
    listed = stage.run("nnhal", ["op", "list", "--json", *project.operators], subprocess.PIPE, True)
    if listed.returncode:
        problem = listed.stderr.strip().removeprefix("nnhal: ")
        raise InvalidArgumentError(
            problem or f"loading the operator ended with {listed.returncode}"
        )
    # What the operator's own code prints comes before the result.
    start = f"\n{listed.stdout}".rindex("\n{\n")
    records: list[dict[str, Any]] = json.JSONDecoder().raw_decode(listed.stdout, start)[0][
        "operators"
    ]
    for record in records:
        if not Path(record["path"]).resolve().is_relative_to(stage.site):
            raise InvalidArgumentError(
                f"{record['path']} hides the new build of {record['name']}. "
                f"Uninstall {record['package']} first."
            )
    return records


def _devices(records: list[dict[str, Any]]) -> list[str]:
    """A kernel that claims nothing is tested too, and fails. With no kernel, the reference runs."""
    claiming = [name for record in records for name in record["devices"] if name != "reference"]
    drivers = {name.partition(":")[0] for name in claiming}
    kernels = (kernel for record in records for kernel in record["kernels"])
    idle = [k["driver"] for k in kernels if not k["unavailable"] and k["driver"] not in drivers]
    return list(dict.fromkeys([*claiming, *idle])) or ["reference"]


def _conform(args: argparse.Namespace, project: Project, devices: list[str]) -> list[str]:
    arguments = ["conform", f"--op={','.join(project.operators)}", f"--device={','.join(devices)}"]
    for name in ("seed", "case", "repeat", "junit", "html"):
        if (value := getattr(args, name)) is not None:
            arguments.append(f"--{name}={value.absolute() if isinstance(value, Path) else value}")
    return arguments + ["--quick"] * args.quick + ["--json"] * args.json
