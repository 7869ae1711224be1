"""Traces a model that keeps no cache, for any batch and length."""

from typing import Any

import torch

from nnhal import Model, Symbol, UnsupportedError
from nnhal.adapter import Dim, Slot
from nnhal_torch.tracing import Weights, trace
from nnhal_transformers.tracing.decoder import accepted
from nnhal_transformers.tracing.twin import twin_of

_BATCH = Symbol("batch", min=1, example=1)


def input_types(model: Any, longest: int | None) -> dict[str, tuple[torch.dtype, tuple[Dim, ...]]]:
    """By the kind of its main input. A symbolic size has an example that suits the model."""
    config, main = model.config, model.main_input_name
    if main == "input_ids":
        shape = (_BATCH, Symbol("length", min=1, example=min(9, longest or 9)))
        names = ["input_ids", "attention_mask"]
        names += ["token_type_ids"] * bool(getattr(config, "type_vocab_size", 0))
        return accepted(model, dict.fromkeys(names, (torch.int64, shape)))
    sizes: tuple[Dim, ...] = ()
    if main == "input_values":
        sizes = (Symbol("samples", min=1, example=4000),)
    elif main == "input_features" and hasattr(config, "num_mel_bins"):
        # The encoder halves the number of frames, and has a position for each of those.
        frames = 2 * getattr(config, "max_source_positions", 0)
        sizes = (config.num_mel_bins, frames) if frames else ()
    elif main == "pixel_values" and (side := getattr(config, "image_size", None)):
        sides = (side, side) if isinstance(side, int) else side
        sizes = (getattr(config, "num_channels", 3), *sides)
    if not sizes:
        raise UnsupportedError(f"its configuration does not tell the shape of {main}")
    return {main: (torch.float32, (_BATCH, *sizes))}


def example_shape(shape: tuple[Dim, ...], rows: int) -> list[int]:
    sizes: list[Any] = [getattr(size, "example", size) for size in shape[1:]]
    return [rows, *sizes]


def trace_encoder(model: Any, longest: int | None, weights: Weights) -> Model:
    """A call of it gives a dict with the fields of the model's own result."""
    types = input_types(model, longest)
    with trace(weights) as tracer:
        given = {
            name: tracer.input(name, dtype, shape, example_shape(shape, 3))
            for name, (dtype, shape) in types.items()
        }
        given |= accepted(model, {"use_cache": False})
        outputs = []

        def slots(name: str, item: Any) -> Any:
            if isinstance(item, tuple | list):
                return tuple(slots(f"{name}.{index}", x) for index, x in enumerate(item))
            if not torch.is_tensor(item):
                raise UnsupportedError(f"its result '{name}' is not a tensor")
            tracer.b.output(name, tracer.value(item))
            outputs.append(name)
            return Slot(len(outputs) - 1)

        results = twin_of(tracer, model)(**given, return_dict=True)
        structure = {name: slots(name, item) for name, item in results.items() if name != "cache"}
    return tracer.b.build(structure)
