"""The ways in which devices keep quantized tensors."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import product

import numpy as np

from nnhal.graph.types import DType


class Level(IntEnum):
    """How a layer computes. The first two have weights in blocks, and floats between layers."""

    INT4_WEIGHTS = 0
    INT8_WEIGHTS = 1
    INT8 = 2
    INT16 = 3
    FLOAT = 4

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class Scheme:
    """Signed weights are symmetric. Biases are int32, in steps of an input's times a weight's."""

    level: Level
    signed: bool = True
    symmetric: bool = False
    per_channel: bool = True
    signed_weights: bool = True

    @property
    def dtype(self) -> DType:
        return np.dtype(f"{'u' * (not self.signed)}{self.level}")

    def __str__(self) -> str:
        return (
            f"{'symmetric ' * self.symmetric}{self.dtype} activations, "
            f"{'u' * (not self.signed_weights)}int8 weights "
            f"per {'channel' if self.per_channel else 'tensor'}"
        )


_WEIGHTS = ((True, True), (True, False), (False, True), (False, False))
_ACTIVATIONS = {
    Level.INT8: ((True, False), (False, False), (True, True)),
    Level.INT16: ((True, True), (False, False)),
}
# The best first.
SCHEMES = {
    level: [
        Scheme(level, *activations, *weights) for weights, activations in product(_WEIGHTS, own)
    ]
    for level, own in _ACTIVATIONS.items()
}
