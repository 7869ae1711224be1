"""TensorFlow's operators in nnhal's, one family to a module. Importing one registers it."""

from nnhal_tensorflow.lowerings import (  # noqa: F401
    blocks,
    control,
    ctc,
    elementwise,
    hashing,
    images,
    indexing,
    lists,
    matrices,
    normalization,
    quantization,
    rearranging,
    reduction,
    selection,
    shapes,
    spectra,
    tables,
    variables,
    warping,
    windows,
)
