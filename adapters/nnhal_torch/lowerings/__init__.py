"""How each ATen operator is spelled in nnhal's. Importing a family registers its members."""

from nnhal_torch.lowerings import (
    activations,
    arithmetic,
    creation,
    fused_layers,
    indexing,
    matrices,
    normalization,
    ordering,
    pooling,
    quantized,
    recurrent,
    reductions,
    resizing,
    shapes,
    special,
    strided,
)
from nnhal_torch.lowerings.registry import Site, inverse_of, lowering_of, rewrite_of

__all__ = [
    "Site",
    "activations",
    "arithmetic",
    "creation",
    "fused_layers",
    "indexing",
    "inverse_of",
    "lowering_of",
    "matrices",
    "normalization",
    "ordering",
    "pooling",
    "quantized",
    "recurrent",
    "reductions",
    "resizing",
    "rewrite_of",
    "shapes",
    "special",
    "strided",
]
