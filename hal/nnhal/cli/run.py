"""`nnhal run`."""

import argparse
import io
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from nnhal import files
from nnhal.cli import flags, ranking
from nnhal.cli.console import number, say, show, to_json
from nnhal.cli.inputs import add_inputs, read_inputs
from nnhal.compiler.compiled_model import compile
from nnhal.compiler.report import table
from nnhal.errors import InvalidArgumentError
from nnhal.graph.types import Array
from nnhal.progress import progress

_SHOWN_ELEMENTS = 6


help = "run a model once, and show or save its outputs"


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help=".npz, .json, or .npy for one output"
    )
    add_inputs(parser)
    ranking.add_ranking(parser)
    flags.add_options(parser)
    flags.add_trace(parser)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    options, model = flags.read_options(args), flags.read_model(args)
    inputs = read_inputs(args, model)
    labels = ranking.read_labels(args.labels) if args.labels else None
    flags.check_outputs(args)
    encode = _FORMATS.get(args.output.suffix.lower() if args.output else "")
    if encode is None:
        raise InvalidArgumentError(f"cannot write {args.output}: name a .npz, .npy or .json file")
    if encode is _npy and len(model.outputs) != 1:
        raise InvalidArgumentError(f"the model has {len(model.outputs)} outputs; save them as .npz")
    with progress("running"), compile(model, options=options) as compiled:
        outputs = compiled.run(inputs)
    count = ranking.SHOWN * bool(args.from_media or labels) if args.top is None else args.top
    tops = ranking.rank(model, outputs, count, labels)
    if args.top and not tops:
        say("--top shows nothing, since no output is one row of scores")
    if args.trace:
        compiled.report.save_trace(args.trace)
    if args.output:
        files.write(args.output, encode(outputs))
    result: dict[str, Any] = {"outputs": {}, "report": compiled.report.model_dump()}
    rows = []
    for name, array in outputs.items():
        result["outputs"][name] = {"dtype": array.dtype, "shape": array.shape}
        if args.json and not args.output:
            result["outputs"][name]["values"] = array.tolist()
        first = " ".join(map(number, array.flat[:_SHOWN_ELEMENTS]))
        more = " ..." * (array.size > _SHOWN_ELEMENTS)
        rows.append((name, array.dtype, list(array.shape), first + more))
    lines = table(["output", "type", "shape", "values"], rows)
    for name, scores in tops.items():
        result["outputs"][name]["top"] = list(map(asdict, scores))
        lines += ranking.lines_of(name, scores)
    show(args, result, [*lines, "", str(compiled.report)])
    return 0


def _npy(outputs: Mapping[str, Array]) -> bytes:
    # NumPy's own writing to a file can miss a full disk.
    np.save(buffer := io.BytesIO(), next(iter(outputs.values())))
    return buffer.getvalue()


def _npz(outputs: Mapping[str, Array]) -> bytes:
    # np.savez would take an output named "file" for its own argument.
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return buffer.getvalue()


def _json(outputs: Mapping[str, Array]) -> bytes:
    return f"{to_json({name: array.tolist() for name, array in outputs.items()})}\n".encode()


# A pipe has no suffix.
_FORMATS = {".npz": _npz, ".npy": _npy, ".json": _json, "": _npz}
