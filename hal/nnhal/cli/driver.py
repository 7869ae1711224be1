"""`nnhal driver`."""

import argparse
import os
import shlex

from nnhal.cli import flags
from nnhal.cli.console import show
from nnhal.cli.projects.driver import LANGUAGES, new_driver

help = "start a driver of your own"


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    about = "write an installable project with a working driver and its tests"
    new = actions.add_parser("new", help=about, description=about)
    new.add_argument("name", metavar="NAME", help="the driver's name, and the new folder's")
    new.add_argument(
        "--language", type=str.lower, choices=LANGUAGES, default="c", help="(default: c)"
    )
    flags.add_json(new)


def run(args: argparse.Namespace) -> int:
    names = new_driver(args.name, args.language)
    # pip takes a word with no slash for a package to fetch.
    local = os.path.join(os.curdir, names.folder)
    lines = [
        f"wrote the driver '{names.name}' in {names.folder}. Next:",
        f"  pip install {shlex.quote(f'{local}[test]')}",
        "  nnhal devices",
        f"  nnhal conform --device {names.name} --quick",
    ]
    result = {"name": names.name, "language": args.language, "path": names.folder}
    show(args, result, lines)
    return 0
