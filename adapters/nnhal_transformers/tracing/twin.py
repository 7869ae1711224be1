"""The copy of a model that is traced, with general code in the place of what depends on data."""

from functools import partial
from typing import Any

import torch
import transformers
from torch.nn import functional
from transformers.integrations.moe import ExpertsInterface

from nnhal import UnsupportedError
from nnhal_torch.tracing import Tracer

_EXPERTS = "nnhal"


def twin_of(tracer: Tracer, model: Any, attention: str | None = None) -> Any:
    """Parts that have no attention interface get eager attention in the place of `attention`."""
    twin = tracer.twin(model)
    for part in twin.modules():
        if isinstance(part, transformers.PreTrainedModel):
            part.config._experts_implementation = _EXPERTS
            if attention:
                own = attention if part._can_set_attn_implementation() else "eager"
                part.config._attn_implementation = own
        elif rope_types(part) & {"dynamic", "longrope"}:
            # Their frequencies change only past the length that the stand-in stops at.
            part.forward = partial(type(part).forward.__wrapped__, part)
    return twin


def rope_types(module: Any) -> set[str]:
    kinds = getattr(module, "rope_type", {})
    return set(kinds.values()) if isinstance(kinds, dict) else {kinds}


def _experts(self: Any, x: Any, chosen: Any, shares: Any) -> Any:
    """All experts as two linear layers, so that no size depends on the router's choice."""
    if self.has_post_expert_norm:
        raise UnsupportedError("experts with a norm of their own are not supported")
    name = "gate_up_proj" if self.has_gate else "up_proj"
    up, down = getattr(self, name), self.down_proj
    if self.is_transposed:
        up, down = up.transpose(1, 2), down.transpose(1, 2)
    bias = getattr(self, f"{name}_bias").flatten() if self.has_bias else None
    hidden = functional.linear(x, up.flatten(0, 1), bias).reshape(-1, up.shape[1])
    hidden = self._apply_gate(hidden) if self.has_gate else self.act_fn(hidden)
    hits = chosen[:, :, None] == torch.arange(len(up))
    share = torch.where(hits, shares[:, :, None], 0).sum(1)
    hidden = hidden.reshape(x.shape[0], len(up), -1) * share[:, :, None]
    y = functional.linear(hidden.flatten(1), down.transpose(0, 1).flatten(1))
    return y + share @ self.down_proj_bias if self.has_bias else y


ExpertsInterface.register(_EXPERTS, _experts)
