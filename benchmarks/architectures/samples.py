"""What a library offers for a draw, and the inputs that its models get."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from benchmarks.keras_models import pictures

Random = np.random.Generator
MOST_PARAMETERS = 60e6
_PICTURES = 16


@dataclass(frozen=True)
class Scale:
    """How large the drawn models and their inputs are. Widths are the same at every scale.

    A kind of block occurs `repeats` times in `every_stage`, or else in the whole model.
    """

    repeats: int
    every_stage: bool
    sides: range
    tokens: range
    batches: tuple[int, ...]


SMALL = Scale(repeats=1, every_stage=False, sides=range(64, 112), tokens=range(9, 40), batches=(2,))
REALISTIC = Scale(
    repeats=2, every_stage=True, sides=range(128, 256), tokens=range(24, 200), batches=(1, 1, 2, 3)
)


@dataclass(frozen=True)
class Candidate:
    """`inputs` gives the module's arguments for a batch size. The module may reject them."""

    name: str
    module: Any
    inputs: Callable[[Random, int], tuple[Any, ...]]
    detects: bool = False


def parameter_count(build: Callable[[], Any]) -> int:
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in build().parameters())


def picture_sizes(random: Random, scale: Scale) -> list[tuple[int, int]]:
    """Any height and width, and then rounder ones for the models that need them."""
    height, width = map(int, random.choice(scale.sides, 2))
    return [(height, width), *((max(height // n, 1) * n, max(width // n, 1) * n) for n in (32, 64))]


@cache
def _photographs() -> Any:
    return torch.from_numpy(pictures(_PICTURES)).permute(0, 3, 1, 2)


def images(random: Random, batch: int, size: tuple[int, int], channels: int = 3) -> Any:
    chosen = _photographs()[random.choice(_PICTURES, batch)][:, np.arange(channels) % 3]
    resized = torch.nn.functional.interpolate(chosen, size, mode="bilinear").contiguous()
    return resized + 0.1 * noise(random, *resized.shape)


def noise(random: Random, *shape: int) -> Any:
    return torch.from_numpy(random.standard_normal(shape, np.float32))
