"""`nnhal quantize`."""

import argparse
import os
from pathlib import Path

from nnhal.cli import flags
from nnhal.cli.calibration import add_calibration, read_calibration
from nnhal.cli.console import show
from nnhal.progress import progress
from nnhal.quantization.api import quantize

help = "write a model with fewer bits; with calibration samples, one that computes in integers"


def share(text: str) -> float:
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="by default the model's name with -int8.nnhal")
    add("--weights", choices=("int8", "int4"), default="int8", help="by default int8")
    add(
        "--activations",
        choices=("int8", "int16", "float"),
        help="by default int8 with --calibration, and else float",
    )
    add("--max-error", type=share, metavar="SHARE", help="of the outputs, such as 0.02 or 2%%")
    add("--device", metavar="NAME", help="take the forms that this device runs")
    add("--html", type=Path, metavar="FILE", help="draw the report, with every layer")
    add_calibration(parser)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    stem = Path(os.path.abspath(args.model)).stem
    args.output = target = Path(args.output or f"{stem}-{args.weights}.nnhal")
    model = flags.read_model(args)
    samples = read_calibration(args, model) if args.calibration else None
    flags.check_outputs(args, model=True)
    activations = args.activations or ("int8" if samples else "float")
    quantized = quantize(
        model,
        weights=args.weights,
        activations=None if activations == "float" else activations,  # type: ignore[arg-type]
        calibration=samples,
        max_error=args.max_error,
        device=args.device,
    )
    with progress(f"writing {target}"):
        quantized.save(target)
    if args.html:
        quantized.report.save_html(args.html)
    result = {"path": target, **quantized.report.model_dump()}
    show(args, result, [str(quantized.report), "", f"wrote {target}"])
    return 0
