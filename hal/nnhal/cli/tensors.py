"""A command's input tensors: read from files, or drawn at random."""

import argparse
import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from nnhal.cli import flags
from nnhal.compiler.tuning.samples import draw
from nnhal.errors import InvalidArgumentError, InvalidModelError
from nnhal.graph import dims
from nnhal.graph.sizing import solution_order
from nnhal.graph.types import TensorType
from nnhal.model.model import Model, network_of


def add_inputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("inputs", "Those that are not given are random.").add_argument
    add(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy file, a .npz file of several, or NAME=JSON such as rate=16000; repeatable",
    )
    add(
        "--size",
        action="append",
        default=[],
        type=flags.pair,
        metavar="SYMBOL=N",
        help="a symbolic size of the random inputs; by default its example, or 1",
    )
    add("--seed", type=flags.count, default=0, help="for the random inputs")


def read_inputs(args: argparse.Namespace, model: Model) -> dict[str, Any]:
    program = network_of(model)
    types = {
        name: v.type for name, v in zip(program.input_names, program.graph.inputs, strict=False)
    }
    given: dict[str, Any] = {}
    for text in args.input:
        given.update(_read(text, [name for name in types if name not in given]))
    missing = {name: tensor for name, tensor in types.items() if name not in given}
    sizes = _sizes(types, given, dict(args.size))
    generator = np.random.default_rng(args.seed)
    try:
        drawn = {name: draw(tensor.sized(sizes), generator) for name, tensor in missing.items()}
    except (InvalidModelError, ValueError) as error:
        raise InvalidArgumentError(f"cannot make inputs for the sizes {sizes}: {error}") from None
    if drawn and given.keys() <= types.keys():
        listed = ", ".join(f"{name} {list(array.shape)}" for name, array in drawn.items())
        print(f"nnhal: random values for {listed}", file=sys.stderr)
    return given | drawn


def _read(text: str, unfilled: list[str]) -> dict[str, Any]:
    name, _, source = (
        ("", "", text) if Path(text).suffix and "=" not in text else text.rpartition("=")
    )
    if name and not source.endswith((".npy", ".npz")) and not Path(source).is_file():
        try:
            return {name: json.loads(source)}
        except ValueError:
            raise InvalidArgumentError(f"--input {text}: neither a file nor JSON") from None
    try:
        loaded = np.load(source, allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            with loaded:
                return {name: loaded[name]} if name else dict(loaded)
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {source}: {error.strerror or error}") from None
    except KeyError:
        raise InvalidArgumentError(f"{source} has no array named '{name}'") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InvalidArgumentError(
            f"{source} is not a whole .npy or .npz file of numbers"
        ) from None
    if not (name or unfilled):
        raise InvalidArgumentError(f"the model has no input left for {source}")
    return {name or unfilled[0]: loaded}


def _sizes(
    types: dict[str, TensorType], given: dict[str, Any], chosen: dict[str, str]
) -> dict[str, int]:
    symbols = {symbol.name: symbol for tensor in types.values() for symbol in tensor.symbols}
    sizes = {
        name: max(1, symbol.min or 0) if symbol.example is None else symbol.example
        for name, symbol in symbols.items()
    }
    pairs = [
        pair
        for name in types.keys() & given.keys()
        for pair in zip(types[name].shape, getattr(given[name], "shape", ()), strict=False)
    ]
    for symbol, position, factor, rest in solution_order(dim for dim, _ in pairs):
        sizes[symbol.name] = (pairs[position][1] - dims.evaluate(rest, sizes)) // factor
    for name, size in chosen.items():
        if name not in symbols or not size.isdecimal():
            known = ", ".join(sorted(symbols)) or "none"
            raise InvalidArgumentError(
                f"--size {name}={size}: expected a whole number for one of the symbols ({known})"
            )
        sizes[name] = int(size)
    return sizes
