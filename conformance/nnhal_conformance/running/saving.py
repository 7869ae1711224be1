"""A failing case as files: the model, its inputs, and how it was run."""

import dataclasses
import io
import json
import re
import shlex
import zipfile
from pathlib import Path
from typing import Any, get_args

import numpy as np

import nnhal
from nnhal import files
from nnhal.driver import Graph, Value, from_npy, graph_of
from nnhal_conformance.cases.case import Case, Decoy, Neighbours, Precision, Preference, RunSettings
from nnhal_conformance.cases.catalog import CHECKS, Spec
from nnhal_conformance.running.results import Target

FILES = _MODEL, _INPUTS, _RECORD = "model.nnhal", "inputs.npz", "case.json"


def command(target: Target, *selection: str, verb: str = "conform") -> str:
    """The command that runs `selection` on the target."""
    words = ["nnhal", verb, "--device", target.device]
    words += ["--driver", target.driver] if target.driver else []
    words += ["--remote", target.remote.command] if target.remote else []
    for name, value in target.options.items():
        words += ["--driver-option", f"{name}={json.dumps(value)}"]
    return shlex.join([*words, *selection])


def folder_for(failures: Path, device: str, name: str) -> Path:
    return failures / re.sub(r"[^\w.]+", "-", f"{device}-{name}")


def model_of(graph: Graph) -> nnhal.Model:
    """Its inputs are x0, x1 and so on. An operator's source is the node's names."""
    b = nnhal.Builder()
    values: dict[Value, Value] = {
        value: b.input(f"x{i}", value.dtype, value.shape, value.quantization)
        for i, value in enumerate(graph.inputs)
    }
    for node in graph.nodes:
        for value in node.inputs:
            if value.data is not None and value not in values:
                values[value] = b.constant(value.data, quantization=value.quantization, copy=False)
        quantized = node.output.type if node.output.quantization else None
        with b.source(", ".join(node.origins)):
            results = b.apply(node.op, *(values[x] for x in node.inputs), quantized=quantized)
        values.update(zip(node.outputs, results, strict=True))
    for i, value in enumerate(graph.outputs):
        b.output(f"y{i}", values[value])
    return b.build()


def save(case: Case, folder: Path, notes: dict[str, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise nnhal.InvalidArgumentError(f"cannot write {folder}: {error.strerror}") from None
    model_of(case.graph).save(folder / _MODEL)
    named: dict[str, Any] = {f"x{i}": data for i, data in enumerate(case.inputs)}
    np.savez(archive := io.BytesIO(), **named)
    files.write(folder / _INPUTS, archive.getvalue())
    record = {**notes, "manner": dataclasses.asdict(case.settings)}
    files.write(folder / _RECORD, json.dumps(record, indent=1) + "\n")


def load(folder: Path) -> tuple[Spec, Case]:
    """The case that this one was shrunk from, and this one."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        spec, settings = Spec.parse(str(record["name"])), RunSettings(**record["manner"])
        graph = graph_of(nnhal.load(folder / _MODEL))
        with np.load(folder / _INPUTS) as arrays:
            inputs = tuple(from_npy(arrays[f"x{i}"]) for i in range(len(graph.inputs)))
        if [(x.dtype, x.shape) for x in inputs] != [(x.dtype, x.shape) for x in graph.inputs]:
            raise ValueError("the inputs do not fit the model")
        named = {"precision": Precision, "decoy": Decoy, "neighbours": Neighbours}
        known = settings.check in (None, *CHECKS) and all(
            getattr(settings, name) in get_args(kind)
            for name, kind in (named | {"preference": Preference}).items()
        )
        if not known or type(settings.threads) is not int or settings.threads < 1:
            raise ValueError(f"{settings} is not a way to run a case")
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise nnhal.InvalidArgumentError(f"{folder} does not hold a saved case: {error}") from None
    return spec, Case(graph, inputs, settings)
