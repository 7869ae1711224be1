"""`nnhal inspect`."""

import argparse
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from nnhal import files
from nnhal.cli import flags
from nnhal.cli.console import number, show
from nnhal.cli.diagram import draw
from nnhal.compiler.compiled_model import compile, program_of
from nnhal.compiler.options import Options
from nnhal.compiler.report import table
from nnhal.model.model import TensorInfo, network_of
from nnhal.program.listing import listing
from nnhal.progress import progress

help = "show a model's inputs, outputs and operators; with options, also where they would run"


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--ops", action="store_true", help="list every operator")
    parser.add_argument("--program", action="store_true", help="compile it, and list the program")
    parser.add_argument("--html", type=Path, metavar="FILE", help="draw it, coloured by device")
    flags.add_options(parser)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    options, model = flags.read_options(args), flags.read_model(args)
    flags.check_outputs(args)
    result: dict[str, Any] = {
        "inputs": [asdict(tensor) for tensor in model.inputs],
        "outputs": [asdict(tensor) for tensor in model.outputs],
        "ops": [asdict(op) for op in model.ops],
        "constant_bytes": network_of(model).graph.constant_bytes(),
    }
    tensors = [_row("input", t) for t in model.inputs] + [_row("output", t) for t in model.outputs]
    lines = [*table(["", "name", "type", "shape", "quantization"], tensors), ""]
    lines.append(
        f"{len(model.ops)} operators, {result['constant_bytes'] / 1e6:.1f} MB of constants"
    )
    if args.ops:
        lines += table(["name", "type", "source"], [(o.name, o.type, o.source) for o in model.ops])
    else:
        lines += table(["type", "count"], Counter(op.type for op in model.ops).most_common())
    if args.html or args.program or options != Options():
        with progress("compiling"), compile(model, options=options) as compiled:
            result["report"] = compiled.report.model_dump()
            lines += ["", str(compiled.report)]
            if args.program:
                result["program"] = list(listing(program_of(compiled)))
                lines += ["", *result["program"]]
    if args.html:
        files.write(args.html, draw(Path(args.model).name, model, compiled.report))
    show(args, result, lines)
    return 0


def _row(role: str, tensor: TensorInfo) -> tuple[object, ...]:
    given, quantization = tensor.quantization, ""
    if given and given.axis is None:
        scale = number(np.float32(given.scales[0]))
        quantization = f"scale {scale}, zero point {given.zero_points[0]}"
    elif given:
        quantization = f"along axis {given.axis}"
    return role, tensor.name, tensor.dtype, f"[{', '.join(map(str, tensor.shape))}]", quantization
