"""The flags that several commands share, and what they stand for."""

import argparse
import json
from contextlib import suppress
from typing import Any

from nnhal.adapter.conversion import convert
from nnhal.compiler.options import Options
from nnhal.errors import InvalidArgumentError
from nnhal.model.model import Model
from nnhal.progress import progress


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


def add_options(parser: argparse.ArgumentParser, *, fallback: bool) -> None:
    about = {name: field.description for name, field in Options.model_fields.items()}
    group = parser.add_argument_group("options")
    add = group.add_argument
    add("--device", action="append", metavar="NAME", help=f"{about['devices']}; repeatable")
    add("--op-device", action="append", type=pair, metavar="OP=DEVICE", help=about["op_devices"])
    add(
        "--fallback",
        action=argparse.BooleanOptionalAction,
        default=fallback,
        help=f"{about['fallback']} (default: {'on' if fallback else 'off'})",
    )
    add("--precision", default="exact", metavar="exact|relaxed", help=about["precision"])
    add("--tuning-mode", default="off", metavar="off|auto|heterogeneous", help=about["tuning_mode"])
    add("--tuning-budget", type=float, default=60, metavar="SECONDS", help=about["tuning_budget"])
    add("--tuning-cache-dir", metavar="FOLDER", help=about["tuning_cache_dir"])
    add("--cache-dir", metavar="FOLDER", help=about["cache_dir"])
    add(
        "--driver-option",
        action="append",
        type=pair,
        metavar="[DRIVER.]NAME=VALUE",
        help="a driver's own option; the value is JSON, or else a string",
    )
    add("--certificate", action="append", metavar="FILE", help=about["certificates"])
    add("--priority", default="medium", metavar="low|medium|high", help=about["priority"])
    add(
        "--preference",
        default="latency",
        metavar="latency|throughput|low_power",
        help=about["preference"],
    )
    add("--threads", type=int, metavar="N", help=about["threads"])
    add("--isolation", default="none", metavar="none|process", help=about["isolation"])
    add(
        "--isolation-timeout",
        type=float,
        default=60,
        metavar="SECONDS",
        help=about["isolation_timeout"],
    )
    add("--profile", action="store_true", help=about["profile"])


def read_options(args: argparse.Namespace) -> Options:
    devices = args.device and [name for names in args.device for name in names.split(",")]
    drivers = list({name.partition(":")[0] for name in devices or ()})
    driver_options: dict[str, dict[str, Any]] = {}
    for key, value in args.driver_option or ():
        if "." not in key and len(drivers) != 1:
            raise InvalidArgumentError(
                f"--driver-option {key}={value}: say whose it is, as DRIVER.{key}={value}"
            )
        driver, name = key.split(".", 1) if "." in key else (drivers[0], key)
        with suppress(ValueError):
            value = json.loads(value)
        driver_options.setdefault(driver, {})[name] = value
    return Options(
        devices=devices,
        op_devices=dict(args.op_device or ()),
        fallback=args.fallback,
        precision=args.precision,
        certificates=args.certificate or (),
        priority=args.priority,
        preference=args.preference,
        threads=args.threads,
        isolation=args.isolation,
        isolation_timeout=args.isolation_timeout,
        tuning_mode=args.tuning_mode,
        tuning_budget=args.tuning_budget,
        tuning_cache_dir=args.tuning_cache_dir,
        cache_dir=args.cache_dir,
        driver_options=driver_options,
        profile=args.profile or bool(getattr(args, "trace", None)),
    )
