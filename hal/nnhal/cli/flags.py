"""The flags that several commands share, and what they stand for."""

import argparse

from nnhal.adapter.conversion import convert
from nnhal.cli.terminal import progress
from nnhal.compilation.options import Options
from nnhal.model.model import Model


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
    add("--certificate", action="append", metavar="FILE", help=about["certificates"])
    add("--threads", type=int, metavar="N", help=about["threads"])
    add("--profile", action="store_true", help=about["profile"])


def read_options(args: argparse.Namespace) -> Options:
    return Options(
        devices=args.device and [name for names in args.device for name in names.split(",")],
        op_devices=dict(args.op_device or ()),
        fallback=args.fallback,
        precision=args.precision,
        certificates=args.certificate or (),
        threads=args.threads,
        profile=args.profile,
    )
