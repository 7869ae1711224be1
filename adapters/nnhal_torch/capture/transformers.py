"""PyTorch's transformer stacks, whose Python code asks about the content of their masks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import nn

from nnhal_torch.internals import without_causal_mask_detection

_forward = nn.TransformerEncoder.forward


@contextmanager
def traceable_transformers() -> Iterator[None]:
    with (
        without_causal_mask_detection(),
        mock.patch.object(nn.TransformerEncoder, "forward", _encoder_forward),
    ):
        yield


def _encoder_forward(
    self: Any,
    src: Any,
    mask: Any = None,
    src_key_padding_mask: Any = None,
    is_causal: bool | None = None,
) -> Any:
    """In inference the encoder drops the padding at the end of each sequence, and gives 0 for it.

    It does that with nested tensors, and not at all while it is traced.
    """
    padding = src_key_padding_mask
    if padding is None or mask is not None or not _drops_padding(self, src):
        return _forward(self, src, mask, padding, is_causal)
    kept = padding.logical_not()
    dropped = torch.arange(src.shape[1]) >= kept.sum(1, keepdim=True)
    if getattr(self, "mask_check", True):
        # One sequence with padding in its middle sends the whole batch the ordinary way.
        dropped = dropped & (dropped != kept).all()
        padding = kept.logical_not()
    else:
        padding = dropped
    x = src.masked_fill(dropped[..., None], 0)
    for layer in self.layers:
        x = layer(x, src_mask=None, is_causal=False, src_key_padding_mask=padding)
    x = x.masked_fill(dropped[..., None], 0)
    return x if self.norm is None else self.norm(x)


def _drops_padding(encoder: Any, src: Any) -> bool:
    return bool(
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not encoder.layers[0].training
        and src.ndim == 3
    )
