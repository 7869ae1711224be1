"""Traces a model's parts, checks them against PyTorch, and compiles them."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

import nnhal
from nnhal_torch.tracing import Weights
from nnhal_transformers.parts import Part, Parts, Settings
from nnhal_transformers.stand_in import StandIn, stand_in
from nnhal_transformers.tracing.decoder import Decoder
from nnhal_transformers.tracing.encoder import trace_encoder
from nnhal_transformers.verification import DecoderCheck, EncoderCheck

_LENGTHS = ("max_target_positions", "max_position_embeddings", "max_seq_len")


def compile_model(model: Any, weights: Any, options: nnhal.Options | None) -> Any:
    _check_arguments(model, weights, options)
    # Unless it is the same, the check's own compilation has the weights as they are, on `cpu`.
    again = bool(weights or (options and options.precision != nnhal.Precision.EXACT))
    checking = nnhal.Options(devices=["cpu"]) if again else options
    settings = Settings(architecture=type(model).__name__, source=model.name_or_path)
    parts = Parts(
        type(model), model.config, getattr(model, "generation_config", None), settings, {}
    )

    def add(name: Part, trace: Callable[[], nnhal.Model]) -> None:
        parts.models[name] = nnhal.compile(_explained(model, trace), options=checking)

    _trace_parts(model, parts, add, narrow=bool(weights) or model.dtype != torch.float32)
    for name, compiled in parts.models.items() if again else ():
        graph = compiled.model
        compiled.close()
        graph = nnhal.quantize(graph, weights=weights) if weights else graph
        parts.models[name] = nnhal.compile(graph, options=options)
    return stand_in(parts)


def _check_arguments(model: Any, weights: str | None, options: nnhal.Options | None) -> None:
    if not isinstance(model, transformers.PreTrainedModel) or isinstance(model, StandIn):
        what = "a stand-in" if isinstance(model, StandIn) else f"a {type(model).__name__}"
        raise nnhal.InvalidArgumentError(
            f"expected a model of transformers, as `from_pretrained` gives, not {what}"
        )
    if weights not in (None, "int8", "int4"):
        raise nnhal.InvalidArgumentError(f"`weights` must be 'int8' or 'int4', not {weights!r}")
    if not isinstance(options, nnhal.Options | None):
        raise nnhal.InvalidArgumentError(f"`options` must be nnhal.Options, not {options!r:.80}")
    if any(module.training for module in model.modules()):
        raise nnhal.UnsupportedError("the model is in training mode; call eval() first")


def _explained(model: Any, work: Callable[[], Any]) -> Any:
    try:
        return work()
    except nnhal.UnsupportedError as error:
        raise nnhal.UnsupportedError(
            f"nnhal cannot stand in for this {type(model).__name__}: {error}\nTry nnhal.compile "
            'with example inputs, or torch.compile(backend="nnhal").'
        ) from error.__cause__


def _trace_parts(model: Any, parts: Parts, add: Any, narrow: bool) -> None:
    """With `narrow`, the cache is float16."""
    settings, copies = parts.settings, Weights()
    encoded = None
    if model.config.is_encoder_decoder or not model.can_generate():
        encoder = model.get_encoder() if model.can_generate() else model
        if encoder.main_input_name == "input_ids":
            settings.longest_source = _longest(encoder.config)
        encoded = _explained(model, lambda: EncoderCheck(encoder, settings.longest_source))
        settings.encoder_result = type(encoded.result).__name__
        add("encoder", lambda: trace_encoder(encoder, settings.longest_source, copies))
        _explained(model, lambda: encoded.verify(parts))
    if not model.can_generate():
        return
    settings.longest = _longest(model.config.get_text_config(decoder=True))
    check = _explained(model, lambda: DecoderCheck(model, encoded, rounds=narrow))
    source, dtype = encoded and encoded.result[0], np.dtype("float16" if narrow else "float32")
    decoder = Decoder(model, check.cache, source, dtype, settings.longest, copies)
    settings.recurrent = decoder.is_recurrent
    if encoded:
        add("cross_attention", decoder.cross_attention)

    def add_decoder(exact: bool) -> None:
        settings.exact, settings.padding_has_no_position = exact, False
        add("decoder", lambda: decoder.step(exact))
        _explained(model, lambda: check.verify(parts))

    try:
        add_decoder(exact=False)
    except nnhal.UnsupportedError:
        add_decoder(exact=True)
        warnings.warn(
            f"{type(model).__name__} needs its cache's length as a size, so each token copies the "
            "cache and prepares anew",
            stacklevel=4,
        )


def _longest(config: Any) -> int | None:
    rope = getattr(config, "rope_parameters", None) or {}
    for scaling in (rope, *rope.values()):
        # Past this length it has other frequencies, for the earlier tokens too.
        if isinstance(scaling, dict) and scaling.get("rope_type") == "longrope":
            return int(scaling["original_max_position_embeddings"])
    lengths = (getattr(config, name, None) for name in _LENGTHS)
    return next((length for length in lengths if isinstance(length, int) and length > 0), None)
