"""Runs the parts for a call that has the arguments of the model's own `forward`."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from transformers import modeling_outputs

from nnhal import InvalidArgumentError, UnsupportedError
from nnhal.adapter import Array
from nnhal_torch.tracing import to_numpy
from nnhal_transformers.cache import Cache
from nnhal_transformers.parts import Parts

# Room for the tokens that a caller's own loop goes on to add.
DEFAULT_CAPACITY = 1024
# These change nothing that a stand-in gives.
_HARMLESS = {"return_dict", "use_cache", "cache_position", "is_first_iteration"}
_DEFAULTS = {"attention_mask": np.ones, "token_type_ids": np.zeros}
# The last run of the encoder in this call of `generate`: its model, its inputs and its results.
_encoded = ContextVar[list[tuple[Any, list[Array], Any]] | None]("encoded", default=None)


@contextmanager
def encoding_once() -> Iterator[None]:
    """A speech model's `generate` encodes its input to find the language, and then again."""
    token = _encoded.set([])
    try:
        yield
    finally:
        _encoded.reset(token)


def _run_encoder(model: Any, inputs: list[Array]) -> Any:
    if (last := _encoded.get()) is None:
        return model(*inputs)
    if not (last and last[0][0] is model and all(map(np.array_equal, last[0][1], inputs))):
        last[:] = [(model, [array.copy() for array in inputs], model(*inputs))]
    return last[0][2]


def _array(name: str, given: Any, dtype: Any = np.int64) -> Any:
    if given is None:
        return None
    array = to_numpy(given) if isinstance(given, torch.Tensor) else np.asarray(given)
    if not np.can_cast(array.dtype, dtype, "same_kind") and not name.endswith("mask"):
        raise InvalidArgumentError(f"{name} must be of type {np.dtype(dtype)}, not {array.dtype}")
    return array.astype(dtype, copy=False)


def _refuse_rest(given: dict[str, Any]) -> None:
    for name, value in given.items():
        parts = value.values() if type(value) is dict else [value]
        if name not in _HARMLESS and any(x is not None and x is not False for x in parts):
            raise UnsupportedError(
                f"a stand-in does not take `{name}`; leave it out, or call the original model"
            )


def _tensors(item: Any) -> Any:
    return torch.from_numpy(item) if isinstance(item, np.ndarray) else tuple(map(_tensors, item))


def encode(parts: Parts, given: dict[str, Any]) -> Any:
    model = parts.models["encoder"]
    main, *others = model.model.inputs
    first = _array(main.name, given.pop(main.name, None), main.dtype)
    if first is None:
        _refuse_rest(given)
        raise InvalidArgumentError(f"the model needs `{main.name}`")
    longest = parts.settings.longest_source
    if longest and first.ndim == 2 and first.shape[1] > longest:
        raise InvalidArgumentError(
            f"the text has {first.shape[1]} tokens, and the model takes at most {longest}; "
            "truncate it"
        )
    inputs = [first]
    for port in others:
        array = _array(port.name, given.pop(port.name, None))
        inputs.append(_DEFAULTS[port.name](first.shape, np.int64) if array is None else array)
    # Features come padded to a fixed length, and compiling has shown that their mask is not read.
    mask = _array("attention_mask", given.pop("attention_mask", None))
    if mask is not None and main.name != "input_features" and not mask.all():
        raise UnsupportedError(f"a stand-in takes no padded {main.name}; pass one at a time")
    fields = {name: _tensors(item) for name, item in _run_encoder(model, inputs).items()}
    _refuse_rest({k: v for k, v in given.items() if k.removeprefix("output_") not in fields})
    name = parts.settings.encoder_result
    kind = getattr(sys.modules[parts.architecture.__module__], name, None)
    kind = kind or getattr(modeling_outputs, name, None)
    if isinstance(kind, type) and issubclass(kind, modeling_outputs.ModelOutput):
        return kind(**fields)
    return modeling_outputs.ModelOutput(fields)


def decode(parts: Parts, given: dict[str, Any]) -> Any:
    seconds = given.pop("deadline", None)
    if not isinstance(seconds, int | float | None):
        raise InvalidArgumentError(f"`deadline` must be a number of seconds, not {seconds!r:.80}")
    deadline = None if seconds is None else time.monotonic() + seconds
    prefix = "decoder_" if "encoder" in parts.models else ""
    ids, mask, positions = (
        _array(prefix + name, given.pop(prefix + name, None))
        for name in ("input_ids", "attention_mask", "position_ids")
    )
    caches = [given.pop(name, None) for name in ("cache", "past_key_values", "cache_params")]
    cache = next((cache for cache in caches if cache is not None), None)
    keep, use_cache = given.pop("logits_to_keep", 0), given.get("use_cache") is not False
    encoded = given.pop("encoder_outputs", None)
    source_mask = given.pop("attention_mask", None) if prefix else None
    if prefix and encoded is None:
        encoded = encode(parts, given | {"attention_mask": source_mask})
    else:
        _refuse_rest({k: v for k, v in given.items() if not prefix or k not in _main(parts)})
    if ids is None or ids.ndim != 2 or not ids.size:
        raise InvalidArgumentError(f"the model needs `{prefix}input_ids`, as rows of 1 or more")
    if cache is None:
        cache = Cache(parts, DEFAULT_CAPACITY if use_cache else ids.shape[1])
    elif not isinstance(cache, Cache) or cache.parts is not parts:
        raise InvalidArgumentError("a stand-in takes only its own caches; use its `new_cache()`")
    if prefix and not cache.get_seq_length():
        source = _array("encoder_outputs", encoded[0], np.float32)
        source_mask = _array("attention_mask", source_mask)
        if source_mask is None or "input_ids" not in _main(parts):
            source_mask = np.ones(source.shape[:2], bool)
        cache.attend_to(source, source_mask)
    logits = torch.from_numpy(_logits(cache, ids, mask, positions, keep, deadline))
    cache = cache if use_cache else None
    if prefix:
        return modeling_outputs.Seq2SeqLMOutput(
            logits=logits, cache=cache, encoder_last_hidden_state=encoded[0]
        )
    return modeling_outputs.CausalLMOutputWithPast(logits=logits, cache=cache)


def _main(parts: Parts) -> tuple[str]:
    return (parts.models["encoder"].model.inputs[0].name,)


def _logits(cache: Cache, ids: Array, mask: Any, positions: Any, keep: Any, deadline: Any) -> Array:
    everywhere = np.arange(ids.shape[1])
    if isinstance(keep, int):
        return cache.extend(ids, mask, positions, everywhere[-keep:], deadline)
    try:
        kept, order = np.unique(everywhere[_array("logits_to_keep", keep)], return_inverse=True)
    except IndexError as error:
        raise InvalidArgumentError(f"logits_to_keep: {error}") from None
    return cache.extend(ids, mask, positions, kept, deadline)[:, order]
