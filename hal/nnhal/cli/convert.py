"""`nnhal convert`."""

import argparse
import os
from pathlib import Path

from nnhal.cli import flags
from nnhal.cli.console import show
from nnhal.compiler.compiled_model import compile
from nnhal.compiler.options import Options
from nnhal.progress import progress

help = "convert a model to a .nnhal file, which runs with no framework; with options, compiled"


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("target", nargs="?", help="by default the model's name with .nnhal")
    where.add_argument("-o", "--output", metavar="TARGET", help="the same, as a flag")
    parser.add_argument(
        "--prepared",
        action=argparse.BooleanOptionalAction,
        help="compile it, with or without the prepared partitions; either form runs from C",
    )
    flags.add_options(parser)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    source = Path(os.path.abspath(args.model))
    args.output = target = Path(args.output or args.target or f"{source.stem}.nnhal")
    options, model = flags.read_options(args), flags.read_model(args)
    flags.check_outputs(args, model=True)
    with progress(f"writing {target}"):
        if options == Options() and args.prepared is None:
            model.save(target)
        else:
            compile(model, options=options).save(target, prepared=args.prepared is not False)
    size = target.stat().st_size if target.is_file() else None
    line = f"wrote {target}: {len(model.ops)} operators"
    result = {"path": target, "bytes": size, "operators": len(model.ops)}
    show(args, result, [f"{line}, {size / 1e6:.1f} MB" if size else line])
    return 0
