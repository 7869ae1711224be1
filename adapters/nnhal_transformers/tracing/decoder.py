"""Traces a decoder's step, and what its cross-attention makes of the encoder's result."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers import cache_utils
from transformers.modeling_outputs import BaseModelOutput

from nnhal import Model, Symbol
from nnhal.adapter import DType
from nnhal_torch.tracing import Tracer, Weights, trace
from nnhal_transformers.tracing import attention
from nnhal_transformers.tracing.step import Step, attends, is_recurrent, layer_like
from nnhal_transformers.tracing.twin import twin_of

_BATCH, _KEPT = (Symbol(name, min=1, example=1) for name in ("batch", "kept"))
# Tuning draws 0 or 1 for `logits_to_keep`.
_COUNT = Symbol("count", min=1, example=2)
_SOURCE = Symbol("source", min=1, example=16)
# The sizes whose path the model's code takes. They differ, so that none is taken for another.
_ROWS, _TOKENS, _ROOM, _LOGITS, _SOURCES = 3, 5, 11, 2, 7


@dataclass
class Decoder:
    """`example` is the cache of a run in PyTorch, and `source` the encoder's result in that."""

    model: Any
    example: Any
    source: torch.Tensor | None
    cache_dtype: DType
    longest: int | None
    weights: Weights

    @property
    def _layers(self) -> list[Any]:
        return list(getattr(self.example, "self_attention_cache", self.example).layers)

    @property
    def is_recurrent(self) -> bool:
        return any(map(is_recurrent, self._layers))

    def step(self, exact: bool) -> Model:
        with trace(self.weights, narrow=True) as tracer:
            count, tokens = (1, 1) if self.is_recurrent else (_COUNT, _TOKENS)
            capacity = Symbol("capacity", 1, self.longest, min(256, self.longest or 256))
            ids, positions = (
                tracer.input(name, torch.int64, (_BATCH, count), (_ROWS, tokens))
                for name in ("input_ids", "position_ids")
            )
            mask = tracer.input("attention_mask", torch.bool, (_BATCH, capacity), (_ROWS, _ROOM))
            kept = tracer.input("logits_to_keep", torch.int64, (_KEPT,), (_LOGITS,))
            step = Step(tracer, ids, mask, self.cache_dtype, exact)
            cache = _cache([layer_like(x, step, i) for i, x in enumerate(self._layers)])
            given = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
            if not attends(cache):
                del given["attention_mask"]
            if exact:
                # Asking makes these known to PyTorch's rules for slices.
                bool(0 <= step.length(False) < step.length(True) <= (self.longest or 2**31))
            if self.source is not None:
                given, cache = self._with_source(tracer, given, cache)
            twin = twin_of(tracer, self.model, "eager" if exact else attention.NAME)
            with attention.attending(step):
                logits = _kept_logits(twin, accepted(self.model, given), cache, kept)
            step.finish()
            tracer.b.output("logits", tracer.value(logits))
        return tracer.b.build()

    def _with_source(
        self, tracer: Tracer, given: dict[str, Any], cache: Any
    ) -> tuple[dict[str, Any], Any]:
        """The keys and values of cross-attention are inputs, so nothing reads the source itself."""
        assert self.source is not None
        mask = tracer.input("source_mask", torch.bool, (_BATCH, _SOURCE), (_ROWS, _SOURCES))
        source = torch.zeros(*mask.shape, self.source.shape[2])
        given = {f"decoder_{name}": tensor for name, tensor in given.items()}
        given["encoder_outputs"] = BaseModelOutput(last_hidden_state=source)
        if self.model.main_input_name == "input_ids":
            given["attention_mask"] = mask

        def as_input(name: str, x: torch.Tensor) -> torch.Tensor:
            heads, depth = x.shape[1], x.shape[3]
            shape = (_BATCH, heads, _SOURCE, depth)
            return tracer.input(name, torch.float32, shape, (_ROWS, heads, _SOURCES, depth))

        return given, self._with_cross_attention(cache, as_input)

    def cross_attention(self) -> Model:
        assert self.source is not None
        width = self.source.shape[2]
        with trace(self.weights) as tracer:

            def as_output(name: str, x: torch.Tensor) -> torch.Tensor:
                tracer.b.output(name, tracer.value(x))
                return x

            shape, example = (_BATCH, _SOURCE, width), (_ROWS, _SOURCES, width)
            source = tracer.input("source", torch.float32, shape, example)
            cache = _cache([cache_utils.DynamicLayer() for _ in self._layers])
            twin_of(tracer, self.model, "eager")(
                decoder_input_ids=torch.zeros(source.shape[0], 1, dtype=torch.int64),
                encoder_outputs=BaseModelOutput(last_hidden_state=source),
                cache=self._with_cross_attention(cache, as_output),
                use_cache=True,
            )
        return tracer.b.build()

    def _with_cross_attention(self, cache: Any, replace: Callable[[str, Any], Any]) -> Any:
        layers = [_CrossLayer(index, replace) for index in range(len(self._layers))]
        return transformers.EncoderDecoderCache(cache, _cache(layers))


class _CrossLayer(cache_utils.DynamicLayer):  # type: ignore[misc]
    def __init__(self, index: int, replace: Callable[[str, Any], Any]) -> None:
        super().__init__()
        self._index, self._replace = index, replace

    def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        keys = self._replace(f"source_keys.{self._index}", keys)
        return keys, self._replace(f"source_values.{self._index}", values)


def _cache(layers: list[Any]) -> Any:
    cache = transformers.DynamicCache()
    cache.layers = layers
    return cache


def accepted(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Those of the arguments that `forward` names."""
    names = inspect.signature(model.forward).parameters
    return {name: value for name, value in given.items() if name in names}


def _kept_logits(twin: Any, given: dict[str, Any], cache: Any, kept: torch.Tensor) -> Any:
    """Picks the positions before the output layer, where that is a module which gets called."""
    picked = []

    def pick(module: Any, args: Any) -> Any:
        picked.append(module)
        return args[0].index_select(1, kept), *args[1:]

    if (head := twin.get_output_embeddings()) is not None:
        head.register_forward_pre_hook(pick)
    logits = twin(**given, cache=cache, use_cache=True, return_dict=True).logits
    return logits if picked else logits.index_select(1, kept)
