"""Calibration samples from a folder of arrays or pictures, read one at a time."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnhal import files
from nnhal.cli.console import say
from nnhal.cli.inputs import load_file
from nnhal.errors import InvalidArgumentError, UnsupportedError
from nnhal.graph.types import Array, is_float, kind_of
from nnhal.model.model import Model, TensorInfo
from nnhal.quantization.samples import Labelled

_ARRAYS = (".npy", ".npz")
_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def size(text: str) -> tuple[int, int]:
    width, height = map(int, text.lower().split("x"))
    if min(width, height) < 1:
        raise ValueError(text)
    return width, height


def add_calibration(parser: argparse.ArgumentParser) -> None:
    about = "A picture is scaled and cropped to the input. A pixel becomes (value - mean) / std."
    add = parser.add_argument_group("calibration", about).add_argument
    add("--calibration", type=Path, metavar="FOLDER", help="of .npy files, .npz files or pictures")
    add("--white", type=float, metavar="N", help="white's value: by default 1, or 255 for integers")
    add("--mean", type=numbers, metavar="N[,N,N]", help="by default 0")
    add("--std", type=numbers, metavar="N[,N,N]", help="by default 1")
    add("--bgr", action="store_true", help="blue comes first, also in --mean and --std")
    add("--resize", type=size, metavar="WIDTHxHEIGHT", help="where the input's size is symbolic")


@dataclass(frozen=True)
class _Folder:
    args: argparse.Namespace
    inputs: Sequence[TensorInfo]
    paths: Sequence[Path]

    def __iter__(self) -> Iterator[Labelled]:
        for path in self.paths:
            if path.suffix.lower() in _PICTURES:
                (tensor,) = self.inputs
                yield Labelled(str(path), {tensor.name: _picture(path, tensor, self.args)})
            else:
                yield from _samples_in(path, self.inputs)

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
    paths = [path for path in found if path.suffix.lower() in _ARRAYS + _PICTURES]
    if not paths:
        raise InvalidArgumentError(f"--calibration {folder}: it has no .npy, .npz or picture files")
    files.track_input(*paths)
    if picture := next((path for path in paths if path.suffix.lower() in _PICTURES), None):
        if len(model.inputs) != 1:
            raise InvalidArgumentError(
                f"{picture} is one picture, but the model has {len(model.inputs)} inputs: "
                "give a .npz file for each sample"
            )
        if is_float(model.inputs[0].dtype) and args.white is args.mean is args.std is None:
            say(
                "pixels run from 0 to 1; if the model expects others, give --white, --mean or --std"
            )
    return _Folder(args, model.inputs, paths)


def _samples_in(path: Path, inputs: Sequence[TensorInfo]) -> Iterator[Labelled]:
    """A file may lack the batch axis, or hold several samples along its first axis."""
    content = load_file(str(path))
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


def _picture(path: Path, tensor: TensorInfo, args: argparse.Namespace) -> Array:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UnsupportedError("pictures need Pillow: pip install 'nnhal[pictures]'") from None
    shape = tensor.shape[-3:]
    last = len(shape) == 3 and shape[2] in _MODES
    if len(tensor.shape) not in (3, 4) or not (last or shape[0] in _MODES):
        raise InvalidArgumentError(
            f"{path} is a picture, but input '{tensor.name}' has the shape {list(tensor.shape)}"
        )
    channels, height, width = (shape[2], *shape[:2]) if last else shape
    try:
        with Image.open(path) as opened:
            image: Any = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            sizes = zip((width, height), args.resize or image.size, strict=True)
            wanted = [own if isinstance(fixed, str) else fixed for fixed, own in sizes]
            image = ImageOps.fit(image.convert(_MODES[int(channels)]), (wanted[0], wanted[1]))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InvalidArgumentError(f"cannot read the picture {path}: {error}") from None
    pixels = _normalized(np.atleast_3d(image), tensor, args)
    pixels = pixels if last else pixels.transpose(2, 0, 1)
    batch = [size if isinstance(size, int) else 1 for size in tensor.shape[:-3]]
    return np.broadcast_to(pixels, (*batch, *pixels.shape))


def _normalized(pixels: Array, tensor: TensorInfo, args: argparse.Namespace) -> Array:
    for flag, given in (("mean", args.mean), ("std", args.std)):
        if given and len(given) not in (1, pixels.shape[2]):
            raise InvalidArgumentError(f"--{flag} takes 1 number, or {pixels.shape[2]}")
    if args.bgr:
        pixels = np.concatenate([pixels[..., :3][..., ::-1], pixels[..., 3:]], 2)
    real = is_float(tensor.dtype) or tensor.quantization is not None
    white = args.white or (1 if real else 255)
    with np.errstate(all="ignore"):
        values = (pixels * (white / 255) - (args.mean or 0)) / (args.std or 1)
        if tensor.quantization:
            return tensor.quantization.quantize(values, tensor.dtype)
        return np.asarray(values if real else np.rint(values)).astype(tensor.dtype)
