"""Spells TFLite's operators in nnhal's. Importing a family registers its lowerings."""

from nnhal_tflite.lowering import (
    control,
    detection,
    elementwise,
    indexing,
    matrices,
    movement,
    random,
    recurrent,
    reduction,
    resizing,
    spectra,
    windows,
)

__all__ = [
    "control",
    "detection",
    "elementwise",
    "indexing",
    "matrices",
    "movement",
    "random",
    "recurrent",
    "reduction",
    "resizing",
    "spectra",
    "windows",
]
