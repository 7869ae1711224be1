"""Pictures and sound as a model's inputs."""

import argparse
import io
import math
import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnhal.cli import flags
from nnhal.errors import InvalidArgumentError, UnsupportedError
from nnhal.graph.types import Array, is_float
from nnhal.model.model import TensorInfo

_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
SUFFIXES = (*_PICTURES, ".wav")
_PICTURE = re.compile(rb"\xff\xd8\xff|\x89PNG|BM|GIF8|RIFF....WEBP|II\*\0|MM\0\*|P[1-6]\s", re.S)
_SOUND = re.compile(rb"(RIFF|RIFX|RF64)....WAVE", re.S)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MOST_HERTZ = 1_000_000


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def size(text: str) -> tuple[int, int]:
    width, height = map(int, text.lower().split("x"))
    if min(width, height) < 1:
        raise ValueError(text)
    return width, height


def add_media(parser: argparse.ArgumentParser) -> None:
    about = "A picture is scaled and cropped to the input. A pixel becomes (value - mean) / std."
    add = parser.add_argument_group("pictures and sound", about).add_argument
    add("--white", type=float, metavar="N", help="white's value: by default 1, or 255 for integers")
    add("--mean", type=numbers, metavar="N[,N,N]", help="by default 0")
    add("--std", type=numbers, metavar="N[,N,N]", help="by default 1")
    add("--bgr", action="store_true", help="blue comes first, also in --mean and --std")
    add("--resize", type=size, metavar="WIDTHxHEIGHT", help="where the input's size is symbolic")
    add("--rate", type=flags.count, metavar="HZ", help="resample sound to the model's rate")
    about = "the loudest sample's value: by default 1, or 32768 for integers"
    add("--full-scale", type=float, metavar="N", help=about)


@dataclass(frozen=True)
class Fitted:
    """`scaling` says what the array's numbers are, and `changes` what was done to this file."""

    array: Array
    changes: list[str]
    scaling: str


@dataclass(frozen=True)
class Medium:
    """A picture or a sound, as its file holds it."""

    source: str
    data: bytes
    is_sound: bool

    def fitted(self, tensor: TensorInfo, args: argparse.Namespace) -> Fitted:
        return (_sound if self.is_sound else _picture)(self, tensor, args)


def medium_in(source: str, data: bytes) -> Medium | None:
    """The content goes before the suffix, which only gets a damaged file the right message."""
    if _SOUND.match(data) or _PICTURE.match(data):
        return Medium(source, data, bool(_SOUND.match(data)))
    name = source.lower()
    return Medium(source, data, name.endswith(".wav")) if name.endswith(SUFFIXES) else None


def _stored(values: Array, tensor: TensorInfo) -> Array:
    if tensor.quantization:
        return tensor.quantization.quantize(values, tensor.dtype)
    if tensor.dtype.kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max)
    return values.astype(tensor.dtype)


def _picture(file: Medium, tensor: TensorInfo, args: argparse.Namespace) -> Fitted:
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise UnsupportedError("pictures need Pillow: pip install 'nnhal[pictures]'") from None
    shape = tensor.shape[-3:]
    last = len(shape) == 3 and shape[2] in _MODES
    if len(tensor.shape) not in (3, 4) or not (last or shape[0] in _MODES):
        raise InvalidArgumentError(
            f"{file.source} is a picture, but input '{tensor.name}' has the shape "
            f"{list(tensor.shape)}"
        )
    channels, height, width = (shape[2], *shape[:2]) if last else shape
    try:
        with Image.open(io.BytesIO(file.data)) as opened:
            image: Any = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            own, sizes = image.size, zip((width, height), args.resize or image.size, strict=True)
            wanted = [free if isinstance(fixed, str) else fixed for fixed, free in sizes]
            image = ImageOps.fit(image.convert(_MODES[int(channels)]), (wanted[0], wanted[1]))
    except UnidentifiedImageError:
        raise InvalidArgumentError(
            f"cannot read the picture {file.source}: it is damaged, or in an unknown format"
        ) from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InvalidArgumentError(f"cannot read the picture {file.source}: {error}") from None
    pixels, scaling = _normalized(np.atleast_3d(image), tensor, args)
    pixels = pixels if last else pixels.transpose(2, 0, 1)
    batch = [size if isinstance(size, int) else 1 for size in tensor.shape[:-3]]
    changes = ["scaled and cropped from {}x{} to {}x{}".format(*own, *wanted)] * (own != image.size)
    return Fitted(np.broadcast_to(pixels, (*batch, *pixels.shape)), changes, scaling)


def _normalized(pixels: Array, tensor: TensorInfo, args: argparse.Namespace) -> tuple[Array, str]:
    for flag, given in (("mean", args.mean), ("std", args.std)):
        if given and len(given) not in (1, pixels.shape[2]):
            raise InvalidArgumentError(f"--{flag} takes 1 number, or {pixels.shape[2]}")
    if 0 in (args.white, *(args.std or ())):
        raise InvalidArgumentError("--white and --std must not be 0")
    if args.bgr:
        pixels = np.concatenate([pixels[..., :3][..., ::-1], pixels[..., 3:]], 2)
    colours = "grey" if pixels.shape[2] == 1 else "BGR" if args.bgr else "RGB"
    by_default = args.white is args.mean is args.std is None
    hint = "; if the model expects others, give --white, --mean or --std" * by_default
    if by_default and tensor.dtype.name in ("int8", "uint8"):
        # A quantized input's range was measured on pictures, so it is that from black to white.
        span = np.iinfo(tensor.dtype)
        scaling = f"{colours} pixels are stored from {span.min} to {span.max}{hint}"
        return (pixels.astype(np.int16) + span.min).astype(tensor.dtype), scaling
    white = args.white or (1 if is_float(tensor.dtype) or tensor.quantization else 255)
    steps = [f"{colours} pixels run from 0 to {white:g}"]
    for word, given in (("less", args.mean), ("over", args.std)):
        steps += [f"{word} {' '.join(f'{number:g}' for number in given)}"] if given else []
    with np.errstate(all="ignore"):
        values = (pixels * (white / 255) - (args.mean or 0)) / (args.std or 1)
        return _stored(values, tensor), ", ".join(steps) + hint


def _samples(file: Medium) -> tuple[int, Array]:
    """The rate, and the samples `[time, channels]` from -1 to 1."""
    try:
        from scipy.io import wavfile
    except ImportError:
        raise UnsupportedError("sound needs SciPy: pip install 'nnhal[sound]'") from None
    try:
        with warnings.catch_warnings():
            # Editors add chunks of their own, and what writes to a pipe cannot state a length.
            warnings.simplefilter("ignore", wavfile.WavFileWarning)
            rate, stored = wavfile.read(io.BytesIO(file.data))
    except Exception as error:
        # A damaged header raises errors of any kind.
        raise InvalidArgumentError(f"cannot read the sound {file.source}: {error}") from None
    if not (stored.size and 0 < rate <= _MOST_HERTZ):
        raise InvalidArgumentError(f"{file.source} has {len(stored)} samples, at {rate} Hz")
    samples = stored.reshape(len(stored), -1).astype(np.float64)
    if stored.dtype.kind != "f":
        samples = samples / 2 ** (8 * stored.itemsize - 1) - (stored.dtype.kind == "u")
    return rate, samples


def _sound(file: Medium, tensor: TensorInfo, args: argparse.Namespace) -> Fitted:
    """Time runs along the last axis that is symbolic or long. One of size 2 is for stereo."""
    fixed = [axis for axis, size in enumerate(tensor.shape) if isinstance(size, int) and size > 2]
    free = [axis for axis, size in enumerate(tensor.shape) if isinstance(size, str)]
    # A long axis after a free one that is not the batch's holds the features of each frame.
    framed = fixed and any(axis > 0 for axis in free)
    if len(fixed) > 1 or framed or not (fixed or free) or tensor.shape.count(2) > 1:
        raise InvalidArgumentError(
            f"{file.source} is a sound, but input '{tensor.name}' has the shape "
            f"{list(tensor.shape)}. If the model takes features, give those as a .npy file."
        )
    time, channels, changes = (fixed or free)[-1], 2 if 2 in tensor.shape else 1, []
    rate, samples = _samples(file)
    if samples.shape[1] != channels:
        changes.append(
            f"mixed from {samples.shape[1]} to {channels} channel" + "s" * (channels > 1)
        )
        samples = samples.mean(1, keepdims=True).repeat(channels, 1)
    if args.rate not in (None, rate):
        from scipy.signal import resample_poly

        if not 0 < args.rate <= _MOST_HERTZ:
            raise InvalidArgumentError(f"--rate must be from 1 to {_MOST_HERTZ}")
        changes.append(f"resampled from {rate} Hz")
        samples = resample_poly(samples, args.rate, rate)
    if isinstance(length := tensor.shape[time], int) and length != len(samples):
        how = "cut" if length < len(samples) else "padded with silence"
        changes.append(f"{how} from {len(samples)} to {length} samples")
        samples = np.pad(samples[:length], ((0, max(length - len(samples), 0)), (0, 0)))
    real = is_float(tensor.dtype) or tensor.quantization
    full = args.full_scale or (1 if real else 2 ** min(8 * tensor.dtype.itemsize - 1, 15))
    if not math.isfinite(full):
        raise InvalidArgumentError("--full-scale must be finite")
    shape = [len(samples) if i == time else 2 if n == 2 else 1 for i, n in enumerate(tensor.shape)]
    ordered = samples.T if 2 in tensor.shape[:time] else samples
    scaling = f"samples at {args.rate or rate} Hz run from {-full:g} to {full:g}"
    if args.rate is args.full_scale is None:
        scaling += "; if the model expects others, give --rate or --full-scale"
    return Fitted(_stored(ordered.reshape(shape) * full, tensor), changes, scaling)
