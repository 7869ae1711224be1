"""A few calls of the model in PyTorch, which its traces must then repeat."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers

from nnhal import InvalidArgumentError, UnsupportedError
from nnhal_transformers import calls
from nnhal_transformers.cache import Cache
from nnhal_transformers.parts import Parts
from nnhal_transformers.tracing.decoder import accepted
from nnhal_transformers.tracing.encoder import example_shape, input_types
from nnhal_transformers.tracing.step import attends

# Of the largest magnitude. Far above rounding, and below what a wrong mask or position does.
_TOLERANCE = 2e-3
_ROWS, _PROMPT, _PADDING = 2, 5, 2


class _InFloat32(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Widens 16-bit weights one use at a time, so that there is never a copy of all."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if function == torch.Tensor.dtype.__get__:
            return torch.float32 if _is_half(args[0]) else args[0].dtype
        if function.__name__ in ("__get__", "size", "dim"):
            return function(*args, **kwargs or {})
        named = {name: _wide(x) for name, x in (kwargs or {}).items()}
        return function(*map(_wide, args), **named)


def _is_half(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype in (torch.float16, torch.bfloat16)


def _wide(x: Any) -> Any:
    return x.float() if _is_half(x) else x


class _RoundingCache(transformers.DynamicCache):  # type: ignore[misc]
    def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
        return super().update(keys.half().float(), values.half().float(), *args, **kwargs)


def _call(model: Any, **given: Any) -> Any:
    try:
        with torch.no_grad(), _InFloat32():
            return model(**given, return_dict=True)
    except Exception as error:
        raise UnsupportedError(f"it fails in PyTorch on a short example: {error!r:.300}") from error


def _compare(what: str, found: Any, expected: Any) -> None:
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            _compare(what, *pair)
        return
    reach = expected.float().nan_to_num(0, 0, 0).abs().max().item()
    if found.shape != expected.shape or not torch.allclose(
        found.float(), expected.float(), 0, _TOLERANCE * reach, equal_nan=True
    ):
        raise UnsupportedError(f"its trace gives other {what} than PyTorch does")


def _tokens(model: Any, shape: list[int]) -> torch.Tensor:
    """Different ones, from the middle of the vocabulary, where special tokens are rare."""
    size = model.config.get_text_config(decoder=True).vocab_size
    return (torch.arange(shape[0] * shape[1]).view(shape) * 7 + size // 3) % size


class EncoderCheck:
    def __init__(self, model: Any, longest: int | None) -> None:
        self.inputs = {}
        for name, (dtype, sizes) in input_types(model, longest).items():
            shape = example_shape(sizes, _ROWS)
            if dtype.is_floating_point:
                self.inputs[name] = torch.randn(shape, generator=torch.Generator().manual_seed(0))
            else:
                self.inputs[name] = torch.full(shape, int(name == "attention_mask"))
        if "input_ids" in self.inputs:
            ids = self.inputs["input_ids"] = _tokens(model, shape)
            # Some classifiers look for the end of the text.
            if isinstance(end := getattr(model.config, "eos_token_id", None), int):
                ids[ids == end], ids[:, -_PADDING - 1] = end - 1, end
        if "input_features" in self.inputs:
            self.inputs |= accepted(model, {"attention_mask": torch.ones(_ROWS, shape[-1])})
        if "attention_mask" in self.inputs:
            self.inputs["attention_mask"][0, -_PADDING:] = 0
        self.result = _call(model, **self.inputs, **accepted(model, {"use_cache": False}))

    def verify(self, parts: Parts) -> None:
        try:
            found = calls.encode(parts, dict(self.inputs))
        except InvalidArgumentError as error:
            raise UnsupportedError(f"its trace does not hold for other sizes: {error}") from error
        for name in found:
            _compare(name, found[name], self.result[name])


class DecoderCheck:
    """A prompt with left padding in one row, then one more token."""

    def __init__(self, model: Any, encoder: EncoderCheck | None, rounds: bool) -> None:
        ids = _tokens(model, [_ROWS, _PROMPT + 1])
        mask = torch.ones_like(ids)
        mask[0, :_PADDING] = 0
        config = model.config.get_text_config(decoder=True)
        self.cache = (_RoundingCache if rounds else transformers.DynamicCache)(config=config)
        prefix, source = "", {}
        if encoder:
            cross = transformers.DynamicCache(config=config)
            self.cache = transformers.EncoderDecoderCache(self.cache, cross)
            prefix, source = "decoder_", {"encoder_outputs": encoder.result}
            if "input_ids" in encoder.inputs:
                source["attention_mask"] = encoder.inputs["attention_mask"]
        self._calls = []
        for first, last in ((0, _PROMPT), (_PROMPT, _PROMPT + 1)):
            given = {"input_ids": ids[:, first:last], "attention_mask": mask[:, :last]}
            if first:
                given["position_ids"] = torch.full((_ROWS, 1), first)
            if first and not attends(self.cache):
                del given["attention_mask"]
            given = accepted(model, {prefix + name: x for name, x in given.items()} | source)
            logits = _call(model, **given, cache=self.cache, use_cache=True).logits
            self._calls.append((given, mask[:, first:last].bool(), logits))
        if not self.cache.get_seq_length():
            raise UnsupportedError("it keeps its past in no cache of transformers'")

    def verify(self, parts: Parts) -> None:
        """Also finds out which positions the model gives tokens after padding."""
        try:
            self._repeat(parts)
        except UnsupportedError:
            parts.settings.padding_has_no_position = True
            self._repeat(parts)

    def _repeat(self, parts: Parts) -> None:
        cache = Cache(parts, 1)
        for given, real, logits in self._calls:
            try:
                found = calls.decode(parts, given | {"cache": cache}).logits
            except InvalidArgumentError as error:
                raise UnsupportedError(
                    f"its trace does not hold for other sizes: {error}"
                ) from error
            _compare("logits", found[real], logits[real])
