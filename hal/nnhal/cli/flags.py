"""The flags that several commands share, and what they stand for."""

import argparse
import json
import os
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from nnhal import files
from nnhal.adapter.conversion import convert
from nnhal.adapter.registry import adapters
from nnhal.compiler.options import Options
from nnhal.errors import InvalidArgumentError
from nnhal.model import file
from nnhal.model.model import Model
from nnhal.progress import progress

_METAVARS = {
    "devices": "NAME",
    "op_devices": "OP=DEVICE",
    "targets": "DEVICE=TARGET",
    "driver_options": "[DRIVER.]NAME=VALUE",
    "certificates": "FILE",
    "certifiers": "KEY",
}
_SCALARS = {int: "N", float: "SECONDS", Path: "FOLDER"}


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got '{text}'")
    return name, value


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got '{text}'")
    return int(text)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_trace(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trace", metavar="FILE", help="profile, and write a trace for Perfetto")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model's file, or a SavedModel's folder")
    group = parser.add_argument_group("conversion")
    group.add_argument("--signature", help="which of the model's signatures to use")
    for side in ("input", "output"):
        group.add_argument(
            f"--cut-{side}",
            action="append",
            metavar="TENSOR",
            help=f"a tensor of a frozen graph to make an {side}; repeatable",
        )


def read_model(args: argparse.Namespace) -> Model:
    with progress(f"reading {args.model}"):
        return convert(
            args.model, signature=args.signature, inputs=args.cut_input, outputs=args.cut_output
        )


def outputs(args: argparse.Namespace) -> list[Path]:
    return [Path(path) for flag in ("output", "trace", "html") if (path := vars(args).get(flag))]


def check_outputs(args: argparse.Namespace, model: bool = False) -> None:
    """Comes after the inputs are read. The writer knows a model only by its suffix."""
    files.check_outputs(*outputs(args), model=model)
    for path in outputs(args):
        if path.is_file() and path.stat().st_size and os.access(path, os.R_OK):
            with path.open("rb") as opened:
                ours = not model and file.recognizes(opened.read(64))
            if ours or any(adapter.accepts(path) for _, adapter in adapters()):
                raise InvalidArgumentError(f"cannot write {path}: it is a model; name another file")


def add_options(parser: argparse.ArgumentParser, *, fallback: bool = True) -> None:
    """A flag for each field of `Options`. A collection's is in the singular, and is repeated."""
    group = parser.add_argument_group("options")
    for name, field in Options.model_fields.items():
        if name == "seed":
            # It comes with the inputs, in the commands that run a model.
            continue
        kind: Any = field.annotation
        while get_origin(kind) in (Union, UnionType, Annotated):
            kind = get_args(kind)[0]
        flag, about = name.replace("_", "-"), field.description
        how: dict[str, Any]
        if collection := get_origin(kind):
            flag, about = flag.removesuffix("s"), f"{about}; repeatable"
            how = {"action": "append", "type": pair if collection is dict else str}
            how["metavar"] = _METAVARS.get(name)
        elif kind is bool:
            on = fallback if name == "fallback" else field.default
            how = {"action": argparse.BooleanOptionalAction, "default": on}
            about = f"{about} (default: {'on' if on else 'off'})"
        elif issubclass(kind, Enum):
            how = {"metavar": "|".join(member.value for member in kind)}
        else:
            how = {"type": kind, "metavar": _SCALARS.get(kind)}
        group.add_argument(f"--{flag}", dest=name, help=about, **how)


def read_options(args: argparse.Namespace) -> Options:
    files.track_input(*args.certificates or (), *args.certifiers or ())
    devices = args.devices and [name for names in args.devices for name in names.split(",")]
    drivers = list({name.partition(":")[0] for name in devices or ()})
    driver_options: dict[str, dict[str, Any]] = {}
    for key, value in args.driver_options or ():
        if "." not in key and len(drivers) != 1:
            raise InvalidArgumentError(
                f"--driver-option {key}={value}: say whose it is, as DRIVER.{key}={value}"
            )
        driver, name = key.split(".", 1) if "." in key else (drivers[0], key)
        with suppress(ValueError):
            value = json.loads(value)
        driver_options.setdefault(driver, {})[name] = value
    given: dict[str, Any] = {name: vars(args).get(name) for name in Options.model_fields} | {
        "devices": devices,
        "op_devices": dict(args.op_devices or ()),
        "targets": dict(args.targets or ()),
        "driver_options": driver_options,
        "profile": args.profile or bool(vars(args).get("trace")),
    }
    return Options(**{name: value for name, value in given.items() if value is not None})
