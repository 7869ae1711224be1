"""Parses the command line, and turns errors into one message and an exit status."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Protocol

import pydantic

import nnhal
from nnhal.cli import describing, drivers, operators, running, verifying

BAD_INPUT = 2
_INTERRUPTED = 130


class Command(Protocol):
    """What an entry point in `nnhal.commands` is a class of. `run` gives the exit status."""

    help: str

    def configure(self, parser: argparse.ArgumentParser) -> None: ...

    def run(self, args: argparse.Namespace) -> int: ...


_BUILT_IN: dict[str, Command] = {
    "devices": describing.Devices(),
    "convert": describing.Convert(),
    "inspect": describing.Inspect(),
    "run": running.Run(),
    "bench": running.Bench(),
    "verify": verifying.Verify(),
    "driver": drivers.DriverKit(),
    "op": operators.OperatorKit(),
}


def _commands(wanted: str) -> dict[str, Command]:
    """Loads other packages' commands only to run one, or to list them."""
    commands = dict(_BUILT_IN)
    for entry in () if wanted in commands else entry_points(group="nnhal.commands"):
        try:
            commands.setdefault(entry.name, entry.load()())
        except Exception as error:
            if entry.name == wanted:
                raise nnhal.UnsupportedError(f"cannot load `nnhal {wanted}`: {error}") from error
    return commands


def _run(argv: Sequence[str]) -> int:
    commands = _commands(argv[0] if argv else "")
    parser = argparse.ArgumentParser(prog="nnhal", description=nnhal.__doc__)
    parser.add_argument("--version", action="version", version=f"nnhal {nnhal.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in commands.items():
        command.configure(subparsers.add_parser(name, help=command.help, description=command.help))
    args = parser.parse_args(argv)
    return commands[args.command].run(args)


def _say(message: object) -> None:
    print(f"nnhal: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *rest, **more: _say(f"warning: {message}")
            status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return status
    except nnhal.Error as error:
        _say(error)
    except pydantic.ValidationError as error:
        _say("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()))
    except MemoryError as error:
        _say(f"out of memory: {error}")
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Else Python fails again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return BAD_INPUT
