"""`nnhal devices`, `nnhal convert` and `nnhal inspect`."""

import argparse
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nnhal.cli import flags
from nnhal.cli.drawing import draw
from nnhal.cli.printing import show
from nnhal.compiler.options import Options
from nnhal.compiler.report import table
from nnhal.driver.registry import survey
from nnhal.errors import InvalidArgumentError
from nnhal.model.model import Model, TensorInfo, network_of
from nnhal.progress import progress
from nnhal.runtime.compiled import compile


class Devices:
    help = "list the usable devices, and say why other drivers have none"

    def configure(self, parser: argparse.ArgumentParser) -> None:
        flags.add_json(parser)

    def run(self, args: argparse.Namespace) -> int:
        usable, absent = survey()
        rows = [(d.name, d.kind, d.version, d.feature_level, d.description) for d in usable]
        lines = table(["device", "kind", "version", "feature level", "description"], rows)
        result = {"devices": [asdict(device) for device in usable], "unavailable": absent}
        show(args.json, result, [*lines, *absent.values()])
        return 0


class Convert:
    help = "convert a model to a .nnhal file, which runs with no framework; with options, prepared"

    def configure(self, parser: argparse.ArgumentParser) -> None:
        flags.add_model(parser)
        where = parser.add_mutually_exclusive_group()
        where.add_argument("target", nargs="?", help="by default the model's name with .nnhal")
        where.add_argument("-o", "--output", metavar="TARGET", help="the same, as a flag")
        flags.add_options(parser, fallback=True)
        flags.add_json(parser)

    def run(self, args: argparse.Namespace) -> int:
        options = flags.read_options(args)
        model, source = flags.read_model(args), Path(args.model).resolve()
        target = Path(args.output or args.target or f"{source.stem}.nnhal")
        if target.resolve() == source and source.suffix != ".nnhal":
            raise InvalidArgumentError(f"{target} is the source itself; choose another target")
        with progress(f"writing {target}"):
            (model if options == Options() else compile(model, options=options)).save(target)
        size = target.stat().st_size
        line = f"wrote {target}: {len(model.ops)} operators, {size / 1e6:.1f} MB"
        show(args.json, {"path": target, "bytes": size, "operators": len(model.ops)}, [line])
        return 0


class Inspect:
    help = "show a model's inputs, outputs and operators; with options, also where they would run"

    def configure(self, parser: argparse.ArgumentParser) -> None:
        flags.add_model(parser)
        parser.add_argument("--ops", action="store_true", help="list every operator")
        parser.add_argument("--html", type=Path, metavar="FILE", help="draw it, coloured by device")
        flags.add_options(parser, fallback=True)
        flags.add_json(parser)

    def run(self, args: argparse.Namespace) -> int:
        options, model = flags.read_options(args), flags.read_model(args)
        result: dict[str, Any] = {
            "inputs": [asdict(tensor) for tensor in model.inputs],
            "outputs": [asdict(tensor) for tensor in model.outputs],
            "ops": [asdict(op) for op in model.ops],
            "constant_bytes": _constant_bytes(model),
        }
        tensors = [_row("input", t) for t in model.inputs] + [
            _row("output", t) for t in model.outputs
        ]
        lines = [*table(["", "name", "type", "shape", "quantization"], tensors), ""]
        lines.append(
            f"{len(model.ops)} operators, {result['constant_bytes'] / 1e6:.1f} MB of constants"
        )
        if args.ops:
            lines += table(
                ["name", "type", "source"], [(o.name, o.type, o.source) for o in model.ops]
            )
        else:
            lines += table(["type", "count"], Counter(op.type for op in model.ops).most_common())
        if args.html or options != Options():
            with progress("compiling"), compile(model, options=options) as compiled:
                result["report"] = compiled.report.model_dump()
                lines += ["", str(compiled.report)]
        if args.html:
            try:
                args.html.write_text(draw(Path(args.model).name, model, compiled.report), "utf-8")
            except OSError as error:
                raise InvalidArgumentError(f"cannot write {args.html}: {error.strerror}") from None
        show(args.json, result, lines)
        return 0


def _row(role: str, tensor: TensorInfo) -> tuple[object, ...]:
    given, quantization = tensor.quantization, ""
    if given and given.axis is None:
        quantization = f"scale {given.scales[0]:g}, zero point {given.zero_points[0]}"
    elif given:
        quantization = f"along axis {given.axis}"
    return role, tensor.name, tensor.dtype, f"[{', '.join(map(str, tensor.shape))}]", quantization


def _constant_bytes(model: Model) -> int:
    values = {value for node in network_of(model).graph.walk() for value in node.inputs}
    return sum(value.data.nbytes for value in values if value.data is not None)
