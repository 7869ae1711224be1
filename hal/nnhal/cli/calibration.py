"""Calibration samples from a folder of arrays or pictures, read one at a time."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnhal import files
from nnhal.cli import media
from nnhal.cli.console import say
from nnhal.cli.inputs import load_file
from nnhal.errors import InvalidArgumentError
from nnhal.graph.types import Array, is_float, kind_of
from nnhal.model.model import Model, TensorInfo
from nnhal.quantization.samples import Labelled

_ARRAYS = (".npy", ".npz")


def add_calibration(parser: argparse.ArgumentParser) -> None:
    about = "of .npy files, .npz files, pictures or .wav files"
    parser.add_argument("--calibration", type=Path, metavar="FOLDER", help=about)
    media.add_media(parser)


@dataclass(frozen=True)
class _Folder:
    args: argparse.Namespace
    inputs: Sequence[TensorInfo]
    paths: Sequence[Path]
    stated: set[str] = field(default_factory=set)

    def __iter__(self) -> Iterator[Labelled]:
        for path in self.paths:
            content = load_file(str(path))
            if isinstance(content, media.Medium):
                yield Labelled(str(path), self._fitted(content))
            else:
                yield from _samples_in(path, content, self.inputs)

    def _fitted(self, file: media.Medium) -> dict[str, Array]:
        if len(self.inputs) != 1:
            raise InvalidArgumentError(
                f"{file.source} is one {'sound' if file.is_sound else 'picture'}, but the model "
                f"has {len(self.inputs)} inputs: give a .npz file for each sample"
            )
        fitted = file.fitted(self.inputs[0], self.args)
        if fitted.scaling not in self.stated:
            self.stated.add(fitted.scaling)
            say(fitted.scaling)
        return {self.inputs[0].name: fitted.array}

    def __length_hint__(self) -> int:
        return len(self.paths)


def read_calibration(args: argparse.Namespace, model: Model) -> _Folder:
    """Subfolders count, as data sets have one for each class. Hidden files do not."""
    folder: Path = args.calibration
    if not folder.exists():
        raise InvalidArgumentError(f"--calibration {folder}: there is no such folder")
    below = (
        p for p in folder.rglob("*") if not any(n[0] == "." for n in p.parts[len(folder.parts) :])
    )
    found = [folder] if folder.is_file() else sorted(filter(Path.is_file, below))
    paths = [path for path in found if path.suffix.lower() in _ARRAYS + media.SUFFIXES]
    if not paths:
        raise InvalidArgumentError(
            f"--calibration {folder}: it has no .npy, .npz, .wav or picture files"
        )
    files.track_input(*paths)
    return _Folder(args, model.inputs, paths)


def _samples_in(
    path: Path, content: Array | Mapping[str, Array], inputs: Sequence[TensorInfo]
) -> Iterator[Labelled]:
    """A file may lack the batch axis, or hold several samples along its first axis."""
    arrays = content if isinstance(content, Mapping) else {"arr_0": content}
    # These are np.savez's names for arrays that have none.
    names = {f"arr_{index}": tensor.name for index, tensor in enumerate(inputs)}
    tensors = {tensor.name: tensor for tensor in inputs}
    named = {name if name in tensors else names.get(name, name): x for name, x in arrays.items()}
    if named.keys() != tensors.keys():
        yield Labelled(str(path), named)
        return
    stacks = {name: _stacked(array, tensors[name]) for name, array in named.items()}
    count = max(map(len, stacks.values()), default=0)
    for name, stack in stacks.items():
        if len(stack) not in (1, count):
            raise InvalidArgumentError(
                f"{path} has {len(stack)} samples of input '{name}', but {count} of another"
            )
    for index in range(count):
        sample = {name: stack[index % len(stack)] for name, stack in stacks.items()}
        yield Labelled(f"{path}[{index}]" if count > 1 else str(path), sample)


def _stacked(array: Array, tensor: TensorInfo) -> Array:
    """With a first axis of samples. What does not fit the input stays, for the run to refuse."""
    if kind_of(array.dtype) == kind_of(tensor.dtype):
        with np.errstate(over="ignore"):
            converted = array.astype(tensor.dtype, copy=False)
        array = converted if is_float(tensor.dtype) or (converted == array).all() else array
    rank, batch = len(tensor.shape), tensor.shape[0] if tensor.shape else None
    for stack in (
        array[None],
        array[None, None],
        *([array[:, None]] if array.ndim and batch == 1 else []),
        array,
    ):
        pairs = zip(stack.shape[1:], tensor.shape, strict=False)
        if (
            stack.ndim == rank + 1
            and len(stack)
            and all(isinstance(b, str) or a == b for a, b in pairs)
        ):
            return stack
    return array[None]
