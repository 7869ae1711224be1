"""The attention and the masks that a decoder is traced with, which become `CacheAttention`."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import torch
import transformers
from transformers import masking_utils

from nnhal import Value
from nnhal_transformers.tracing.step import Step

NAME = "nnhal"
# Layers hand these on to every attention function, and none that takes a mask reads them.
_UNREAD = {"position_ids", "cache_position", "position_embeddings"}


@dataclass
class _Mask:
    """What a dense mask stands for. It is kept so that its id stays its own."""

    dense: torch.Tensor | None
    causal: bool
    window: int = 0
    padding: torch.Tensor | None = None


@dataclass
class _Context:
    step: Step
    masks: dict[int, _Mask] = field(default_factory=dict)


_context = ContextVar[_Context]("attention")


@contextmanager
def attending(step: Step) -> Iterator[None]:
    token = _context.set(_Context(step))
    try:
        yield
    finally:
        _context.reset(token)


def _same(a: Any, b: Any) -> bool:
    """Whether two mask functions were put together from the same parts."""
    if isinstance(a, FunctionType) and isinstance(b, FunctionType):
        a, b = ((f.__code__, *(c.cell_contents for c in f.__closure__ or ())) for f in (a, b))
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return type(a) is type(b) and bool(a == b)


def _mask(**given: Any) -> torch.Tensor:
    """The dense mask, for whatever code reads it. If only `_attention` does, it is never made."""
    skips = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    dense = masking_utils.eager_mask(**given | skips)
    context, window = _context.get(), given.get("local_size") or 0
    step, offset = context.step, given.get("q_offset")
    known = [(masking_utils.bidirectional_mask_function, False, 0)]
    if torch.is_tensor(offset) and step.tracer.value(offset) is step.before:
        known.append((masking_utils.causal_mask_function, True, 0))
        known.append((masking_utils.sliding_window_causal_mask_function(window), True, window))
    for function, causal, width in known:
        if _same(function, given.get("mask_function")):
            context.masks[id(dense)] = _Mask(dense, causal, width, given.get("attention_mask"))
    return dense


def _attention(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **given: Any
) -> tuple[torch.Tensor, Any]:
    bias = given.get("position_bias")
    if any(torch.is_tensor(x) and x is not bias for n, x in given.items() if n not in _UNREAD):
        # Such as attention sinks, which only the model's own function knows what to do with.
        own = sys.modules[type(module).__module__].eager_attention_forward
        return own(module, query, key, value, attention_mask, **given)  # type: ignore[no-any-return]
    context = _context.get()
    step, tracer, b = context.step, context.step.tracer, context.step.tracer.b
    keys, values = (tracer.value(x) for x in (key, value))
    if b.stored(keys).dtype == b.stored(values).dtype:
        keys, values = b.stored(keys), b.stored(values)
    cached = keys.shape[2] == step.capacity
    rule = context.masks.get(id(attention_mask), _Mask(None, cached and attention_mask is None))
    mask = attention_mask
    if rule.dense is not None:
        mask = None if rule.padding is None else rule.padding[:, None, None, :]
    if bias is not None and mask is not None:
        bias = torch.where(mask, bias, -math.inf) if mask.dtype == torch.bool else bias + mask
    mask = mask if bias is None else bias
    scaling = given.get("scaling")
    result: Value = b.cache_attention(
        tracer.value(query),
        keys,
        values,
        step.after if cached else b.scalar(keys.shape[2], "int64"),
        b.scalar(0, "int64"),
        None if mask is None else tracer.value(mask),
        scale=query.shape[-1] ** -0.5 if scaling is None else scaling,
        causal=rule.causal,
        window=rule.window,
        soft_cap=given.get("softcap") or 0.0,
    )
    return tracer.tensor(b.transpose(result, perm=(0, 2, 1, 3))), None


transformers.AttentionInterface.register(NAME, _attention)
transformers.AttentionMaskInterface.register(NAME, _mask)
