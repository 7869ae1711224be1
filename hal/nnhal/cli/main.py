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
from nnhal.cli import (
    bench,
    certificate,
    convert,
    devices,
    driver,
    inspect,
    op,
    quantize,
    run,
    verify,
)
from nnhal.cli.console import say
from nnhal.files.inputs import tracking

BAD_INPUT = 2
_INTERRUPTED = 130


class Command(Protocol):
    """A module here, or an instance of a class in `nnhal.commands`. `run` gives the exit status."""

    help: str

    def configure(self, parser: argparse.ArgumentParser) -> None: ...

    def run(self, args: argparse.Namespace) -> int: ...


_BUILT_IN: dict[str, Command] = {
    module.__name__.rpartition(".")[2]: module
    for module in (devices, convert, quantize, inspect, run, bench, verify, certificate, driver, op)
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


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with warnings.catch_warnings(), tracking():
            warnings.showwarning = lambda message, *rest, **more: say(f"warning: {message}")
            status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return status
    except nnhal.Error as error:
        say(error)
    except pydantic.ValidationError as error:
        say("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()))
    except MemoryError as error:
        say(f"out of memory: {error}")
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:
            # Else Python fails again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 0
        say(error)
    return BAD_INPUT
