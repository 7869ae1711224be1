"""The lowerings, by family. Importing one registers its own."""

from nnhal_mindspore.lowerings import (
    activations,
    arithmetic,
    creation,
    indexing,
    matrices,
    normalization,
    pooling,
    random,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
)
from nnhal_mindspore.lowerings.registry import LOWERINGS

__all__ = [
    "LOWERINGS",
    "activations",
    "arithmetic",
    "creation",
    "indexing",
    "matrices",
    "normalization",
    "pooling",
    "random",
    "recurrent",
    "reductions",
    "resizing",
    "sequences",
    "shapes",
]
