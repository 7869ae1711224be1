"""A command's input tensors: read from files, or drawn at random."""

import argparse
import io
import json
import os
import zipfile
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nnhal.cli import flags, media
from nnhal.cli.console import say
from nnhal.compiler.tuning.samples import draw
from nnhal.errors import InvalidArgumentError, InvalidModelError
from nnhal.files.inputs import track_input, unchanged_inputs
from nnhal.graph import dims
from nnhal.graph.sizing import solution_order
from nnhal.graph.types import Array, TensorType, from_npy, is_float
from nnhal.model.model import Model, network_of


def add_inputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("inputs", "Those that are not given are random.").add_argument
    add(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy, .npz, .json or .wav file, a picture, or NAME=JSON as in sr=16000; repeatable",
    )
    add(
        "--size",
        action="append",
        default=[],
        type=flags.pair,
        metavar="SYMBOL=N",
        help="a symbolic size of the random inputs; by default its example, or 1",
    )
    add("--seed", type=flags.count, default=0, help="for random inputs and random operators")
    media.add_media(parser)


def read_inputs(args: argparse.Namespace, model: Model) -> dict[str, Array]:
    """Sets `args.from_media` if one is a picture or a sound."""
    network = network_of(model)
    types = {
        name: v.type for name, v in zip(network.input_names, network.graph.inputs, strict=False)
    }
    # What has no name goes to the inputs that no flag names, in their order.
    entries = [(text, *entry) for text in args.input for entry in _read(text, list(types))]
    unnamed = [name for name in types if all(name != entry[1] for entry in entries)]
    given, args.from_media = {}, False
    for text, name, value in entries:
        if name is None and not unnamed:
            raise InvalidArgumentError(f"the model has no input left for {text}")
        name = unnamed.pop(0) if name is None else name
        if name not in types:
            known = ", ".join(map(repr, types)) or "nothing"
            raise InvalidArgumentError(f"unknown input {name!r}: the model takes {known}")
        if isinstance(value, media.Medium):
            fitted = value.fitted(model.inputs[list(types).index(name)], args)
            about = ", ".join(
                [f"{name} {list(fitted.array.shape)} is {value.source}", *fitted.changes]
            )
            say(f"{about}: {fitted.scaling}")
            value, args.from_media = fitted.array, True
        given[name] = value if isinstance(value, np.ndarray) else _array(name, value, types[name])
    missing = {name: tensor for name, tensor in types.items() if name not in given}
    sizes = _sizes(types, given, dict(args.size))
    generator = np.random.default_rng(args.seed)
    try:
        drawn = {name: draw(tensor.sized(sizes), generator) for name, tensor in missing.items()}
    except (InvalidModelError, ValueError) as error:
        raise InvalidArgumentError(f"cannot make inputs for the sizes {sizes}: {error}") from None
    if drawn:
        listed = ", ".join(f"{name} {list(array.shape)}" for name, array in drawn.items())
        say(f"random values for {listed}")
    return given | drawn


def _read(text: str, names: list[str]) -> list[tuple[str | None, Any]]:
    """The arrays or JSON values of one `--input`. Both a name and a path may hold "="."""
    name = max((name for name in names if text.startswith(f"{name}=")), key=len, default=None)
    source = text if name is None else text[len(name) + 1 :]
    if name is not None and os.path.exists(text):
        if os.path.exists(source):
            raise InvalidArgumentError(f"--input {text}: write ./{text}, or {name}=./{source}")
        name, source = None, text
    elif name is None and "=" in text.partition("/")[0] and not os.path.exists(text):
        return [(text.partition("=")[0], None)]
    if os.path.exists(source) and not (name and source.isdecimal()):
        content = load_file(source)
    else:
        content = _parse_json(source, f"cannot read {source:.200}: it is not a file, and")
    if not isinstance(content, dict):
        return [(name, content)]
    if name is None:
        # These are np.savez's names for arrays that have none.
        positional = {f"arr_{index}" for index in range(len(content))} - {*names}
        return [(None if key in positional else key, value) for key, value in content.items()]
    if name not in content and len(content) != 1:
        raise InvalidArgumentError(f"{source} has no '{name}', but {', '.join(content)}")
    return [(name, content[name] if name in content else content.popitem()[1])]


def read_file(source: str) -> bytes:
    try:
        with unchanged_inputs():
            track_input(source)
            return Path(source).read_bytes()
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {source}: {error.strerror}") from None


def load_file(source: str) -> Any:
    """Goes by the content, since a pipe has no suffix."""
    data = read_file(source)
    numpy = data.startswith((b"\x93NUMPY", b"PK")) or source.endswith((".npy", ".npz"))
    if not numpy and (medium := media.medium_in(source, data)):
        return medium
    if not numpy and (source.lower().endswith(".json") or b"\0" not in data[:8]):
        return _parse_json(data, source)
    with suppress(ValueError, EOFError, SyntaxError, RuntimeError, zipfile.BadZipFile, zlib.error):
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return from_npy(loaded)
        return {name: from_npy(array) for name, array in loaded.items()}
    raise InvalidArgumentError(
        f"{source} is not a whole .npy or .npz file of numbers, a picture or a .wav file"
    )


def _parse_json(data: str | bytes, source: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1:
                raise ValueError(f"'{name}' is there {count} times")
        return dict(pairs)

    try:
        return json.loads(data, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        found = repr(error.doc[error.pos :][:20]) if error.doc[error.pos :] else "the end"
        problem = f"{error}, at {found}"
        problem += ", after a comma" * error.doc[: error.pos].rstrip().endswith(",")
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise InvalidArgumentError(f"{source} is not valid JSON: {problem}")


def _array(name: str, value: Any, tensor: TensorType) -> Array:
    """JSON has one type of number, and writes those that are not finite as strings."""
    refusal = f"input '{name}': expected {tensor}, got"
    items, floating = np.array(value, object), is_float(tensor.dtype)
    array = np.empty(items.size, tensor.dtype)
    with np.errstate(over="raise"):
        for index, item in enumerate(items.reshape(-1)):
            if isinstance(item, list):
                raise InvalidArgumentError(f"{refusal} lists of different lengths")
            with suppress(ValueError, TypeError, ArithmeticError):
                number = json.loads(item) if isinstance(item, str) and not floating else item
                array[index] = float(number) if floating else int(number)
                if floating or array[index].item() == number:
                    continue
            raise InvalidArgumentError(f"{refusal} {json.dumps(item):.40} as element {index}")
    return array.reshape(items.shape)


def _sizes(
    types: dict[str, TensorType], given: dict[str, Array], chosen: dict[str, str]
) -> dict[str, int]:
    symbols = {symbol.name: symbol for tensor in types.values() for symbol in tensor.symbols}
    sizes = {
        name: max(1, symbol.min or 0) if symbol.example is None else symbol.example
        for name, symbol in symbols.items()
    }
    pairs = [
        pair
        for name, array in given.items()
        for pair in zip(types[name].shape, array.shape, strict=False)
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
