"""Stand-ins for Hugging Face models. Importing this package does not import transformers."""

import os
from typing import Any

from nnhal import Options
from nnhal_transformers.folder import is_saved

__all__ = ["compile", "load"]


def compile(model: Any, *, weights: str | None = None, options: Options | None = None) -> Any:
    """A stand-in for `model`, with its `generate` and `__call__`, and `report` and `save(folder)`.

    `weights` is "int8" or "int4", as in `nnhal.quantize`. Without it they stay as they are.
    `model` may also be a folder from `save`, as for `load`.
    """
    if isinstance(model, str | os.PathLike) and weights is None and is_saved(model):
        return load(model, options=options)
    from nnhal_transformers.compilation import compile_model

    return compile_model(model, weights, options)


def load(folder: str | os.PathLike[str], *, options: Options | None = None) -> Any:
    """The stand-in that `save` wrote. Nothing is traced, and no code from the folder is run."""
    from nnhal_transformers.stand_in import load_stand_in

    return load_stand_in(folder, options)
