"""The highest scores among a model's outputs, with the names of their classes."""

import argparse
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnhal.cli import flags
from nnhal.cli.inputs import read_file
from nnhal.compiler.report import table
from nnhal.errors import InvalidArgumentError
from nnhal.graph.types import Array, is_float
from nnhal.model.model import Model

SHOWN = 5


@dataclass(frozen=True)
class Score:
    index: int
    score: float
    label: str | None


def add_ranking(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("top results", "For outputs that are one row.").add_argument
    about = f"by default {SHOWN} with a picture, a sound or labels"
    add("--top", type=flags.count, metavar="N", help=about)
    add("--labels", metavar="FILE", help="one on each line, or JSON such as a config.json")


def read_labels(source: str) -> list[str]:
    data = read_file(source)
    try:
        text = data.decode(json.detect_encoding(data))
        if source.lower().endswith(".json"):
            return _in_order(json.loads(text))
    except UnicodeError:
        raise InvalidArgumentError(f"cannot read {source}: it is not text in UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"cannot read {source}: {error}") from None
    return [line.strip() for line in text.rstrip().splitlines()]


def _in_order(content: object) -> list[str]:
    content = content.get("id2label", content) if isinstance(content, dict) else content
    if isinstance(content, dict) and content.keys() == {*map(str, range(len(content)))}:
        content = [content[str(index)] for index in range(len(content))]
    if not isinstance(content, list):
        raise ValueError("it is neither a list of labels, nor an object that numbers them from 0")
    return [" ".join(map(str, x)) if isinstance(x, list) else str(x) for x in content]


def rank(
    model: Model, outputs: Mapping[str, Array], count: int, labels: Sequence[str] | None
) -> dict[str, list[Score]]:
    """With labels, only for the outputs that have a score for each."""
    rows = {}
    for tensor in model.outputs:
        array = outputs[tensor.name]
        # A row of a size that varies is a signal or a sequence, and wide integers are indices.
        scores = is_float(array.dtype) or tensor.quantization or array.dtype.name.endswith("int8")
        if scores and array.size > 1 and array.size in (array.shape if labels else tensor.shape):
            real = tensor.quantization.dequantize(array) if tensor.quantization else array
            rows[tensor.name] = real.reshape(-1).astype(np.float64)
    if labels is not None and len(labels) not in map(len, rows.values()):
        sizes = ", ".join(f"'{name}' has {len(row)} scores" for name, row in rows.items())
        raise InvalidArgumentError(
            f"--labels has {len(labels)} labels, but {sizes or 'no output is one row of scores'}"
        )
    return {
        name: [
            Score(index, float(row[index]), labels[index] if labels else None)
            for index in np.argsort(-row, kind="stable")[:count].tolist()
        ]
        for name, row in rows.items()
        if count and (labels is None or len(labels) == len(row))
    }


def lines_of(name: str, scores: Sequence[Score]) -> list[str]:
    rows = [(s.index, f"{s.score:.6g}", s.label or "") for s in scores]
    return ["", *table([f"top of {name}", "score", "label" * any(s.label for s in scores)], rows)]
