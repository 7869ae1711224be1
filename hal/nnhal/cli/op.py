"""`nnhal op`."""

import argparse
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nnhal.cli import flags, op_list, op_test
from nnhal.cli.console import show
from nnhal.cli.projects.operator import new_operator
from nnhal.cli.projects.signature import parse_signature
from nnhal.cli.projects.wheel import Project
from nnhal.errors import InvalidArgumentError

help = "start, test, build and list custom operators"


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(
        name: str, run: Callable[[argparse.Namespace], int], about: str
    ) -> argparse.ArgumentParser:
        own = actions.add_parser(name, help=about, description=about)
        own.set_defaults(perform=run)
        return own

    new = action("new", _new, "write an installable project with a working operator")
    test = action("test", op_test.run, "build a project, and run its tests")
    build = action("build", _build, "make a project's wheel in its folder dist")
    listing = action("list", op_list.run, "show the installed operators and their devices")
    _configure_new(new)
    for own in (test, build):
        about = "the project (default: the current folder)"
        own.add_argument(
            "folder", nargs="?", type=Path, default=Path(), metavar="FOLDER", help=about
        )
    op_test.configure(test)
    listing.add_argument("names", nargs="*", metavar="NAME", help="only these operators")
    for own in (new, build, listing):
        flags.add_json(own)


def run(args: argparse.Namespace) -> int:
    return int(args.perform(args))


class _Words(argparse.Action):
    """Takes every word up to the next flag, and so NAME too if that comes after it."""

    def __call__(self, parser: Any, args: argparse.Namespace, words: Any, flag: Any = None) -> None:
        setattr(args, self.dest, [*getattr(args, self.dest), *words])
        if len(words) > 1:
            args.ending_in_name = self.dest


def _configure_new(parser: argparse.ArgumentParser) -> None:
    def listed(flag: str, metavar: str, about: str) -> None:
        parser.add_argument(flag, action=_Words, nargs="+", default=[], metavar=metavar, help=about)

    about = "the operator's name, and the new folder's"
    parser.add_argument("name", metavar="NAME", help=about).required = False
    parser.set_defaults(ending_in_name=None)
    parser.add_argument("--namespace", default="custom", help="(default: custom)")
    listed("--inputs", "NAME", "their names, or how many there are (default: x)")
    listed("--outputs", "NAME", "their names, or how many there are (default: y)")
    listed("--attribute", "NAME:TYPE[=DEFAULT]", "int, float, bool, str, ints, floats or bools")
    listed("--dtypes", "TYPE", "the element types (default: float32)")


def _new(args: argparse.Namespace) -> int:
    if args.name is None:
        if args.ending_in_name is None:
            raise InvalidArgumentError("give the operator a name: nnhal op new NAME")
        args.name = getattr(args, args.ending_in_name).pop()
    spec = parse_signature(args.inputs, args.outputs, args.attribute, args.dtypes)
    names, operator = new_operator(args.name, args.namespace, spec)
    lines = [
        f"wrote the operator {operator} in {names.folder}. Next:",
        f"  cd {shlex.quote(str(names.folder))}",
        "  nnhal op test",
        "  nnhal op build",
        "  pip install dist/*.whl",
    ]
    show(args, {"name": operator, "module": names.module, "path": names.folder}, lines)
    return 0


def _build(args: argparse.Namespace) -> int:
    wheel = Project.at(args.folder).build(args.folder / "dist")
    # A new build has the version of the old one, which pip would otherwise keep.
    install = f"pip install --force-reinstall --no-deps {shlex.quote(str(wheel))}"
    show(args, {"wheel": wheel}, [f"wrote {wheel}. To replace an installed build:", f"  {install}"])
    return 0
