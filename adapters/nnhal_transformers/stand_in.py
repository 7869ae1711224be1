"""The stand-in: an instance of the model's own class, with no weights, whose `forward` is nnhal's.

So `generate` and `pipeline` are transformers' own, with whatever a family adds to them.
"""

import copy
import functools
import inspect
import os
from pathlib import Path
from typing import Any, Self

import torch
import transformers

import nnhal
from nnhal_transformers import calls
from nnhal_transformers.cache import Cache
from nnhal_transformers.parts import Parts
from nnhal_transformers.sampling import Search

# Past this, `generate` lets a cache grow as it goes, since most texts end long before their limit.
_MOST_RESERVED = 8192


class StandIn:
    """Comes before the model's class in the bases of a stand-in's."""

    device, dtype = torch.device("cpu"), torch.float32
    _parts: Parts

    @property
    def reports(self) -> dict[str, nnhal.Report]:
        """For each of "encoder", "cross_attention" and "decoder" that the model has."""
        return {name: model.report for name, model in self._parts.models.items()}

    @property
    def report(self) -> nnhal.Report:
        """The decoder's, or else the encoder's."""
        models = self._parts.models
        return models["decoder" if "decoder" in models else "encoder"].report

    def save(self, folder: str | os.PathLike[str], prepared: bool = False) -> None:
        """Writes a folder for `nnhal_transformers.load`. `prepared` is as in `compiled.save`."""
        self._present().save(Path(folder), prepared)

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        raise nnhal.UnsupportedError("a stand-in has no weights for transformers; use `save`")

    def close(self) -> None:
        for model in self._parts.models.values():
            model.close()

    def to(self, *args: Any, **kwargs: Any) -> Self:
        if torch.empty(0).to(*args, **kwargs).device != self.device:
            raise nnhal.InvalidArgumentError("choose a stand-in's devices with `options`")
        return self

    def _present(self: Any) -> Parts:
        """The parts, with the settings that the caller may have changed."""
        parts: Parts = copy.copy(self._parts)
        parts.config = self.config
        parts.generation_config = getattr(self, "generation_config", None)
        return parts

    def __reduce__(self) -> tuple[Any, ...]:
        return stand_in, (self._present(),)

    def _forward(self, given: dict[str, Any]) -> Any:
        return calls.encode(self._parts, given)


class Generator(StandIn):
    def new_cache(self, capacity: int = calls.DEFAULT_CAPACITY) -> Cache:
        """An empty cache for `generate` or a call. It grows past `capacity` tokens by a copy."""
        return Cache(self._parts, capacity)

    def _forward(self: Any, given: dict[str, Any]) -> Any:
        labels = None if self.config.is_encoder_decoder else given.pop("labels", None)
        result = calls.decode(self._parts, given)
        if labels is None:
            return result
        loss = self.loss_function(result.logits, labels, vocab_size=result.logits.shape[-1])
        return type(result)(loss=loss, **result)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        with calls.encoding_once():
            return super().generate(*args, **kwargs)  # type: ignore[misc]

    def _sample(
        self: Any,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        synced_gpus: bool = False,
        streamer: Any = None,
        **given: Any,
    ) -> Any:
        config, inherited = generation_config, super()._sample  # type: ignore[misc]
        plain = inherited.__func__ is transformers.GenerationMixin._sample and not synced_gpus
        if not plain or config.return_dict_in_generate or not config.use_cache:
            settings = logits_processor, stopping_criteria, config, synced_gpus, streamer
            return inherited(input_ids, *settings, **given)
        first = self._prefill(input_ids, config, given, is_first_iteration=not config.is_assistant)
        prefix = "decoder_" if self.config.is_encoder_decoder else ""
        mask, positions = (
            None if (tensor := given.get(prefix + name)) is None else tensor.long().numpy()
            for name in ("attention_mask", "position_ids")
        )
        search = Search(config, logits_processor, stopping_criteria, streamer)
        logits = first.logits[:, -1].numpy()
        return torch.from_numpy(search.run(first.cache, input_ids.numpy(), logits, mask, positions))

    def _supports_logits_to_keep(self) -> bool:
        return True

    def _prepare_cache_for_generation(
        self, config: Any, model_kwargs: Any, mode: Any, batch_size: int, max_cache_length: int
    ) -> None:
        if model_kwargs.get("cache") is None and config.use_cache is not False:
            # Beams copy the whole capacity as they trade places.
            capacity = min(max_cache_length, _MOST_RESERVED) if config.num_beams == 1 else 1
            model_kwargs["cache"] = self.new_cache(capacity)


@functools.cache
def _class_for(original: Any, base: type[StandIn]) -> type:
    """It has the name and the signature of `original`, both of which transformers goes by."""
    names = list(inspect.signature(original.forward).parameters)[1:]

    @functools.wraps(original.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        # Tokenizers give these to models that never read them.
        if "token_type_ids" in kwargs and (
            "token_type_ids" not in names or getattr(self.config, "type_vocab_size", None) == 0
        ):
            del kwargs["token_type_ids"]
        result = self._forward(dict(zip(names, args, strict=False)) | kwargs)
        return result.to_tuple() if kwargs.get("return_dict") is False else result

    members = {"forward": forward, "__module__": original.__module__}
    return type(original.__name__, (base, original), members)


def _take_over(module: Any, base: Any, parts: Parts) -> None:
    module.__class__ = _class_for(module.__class__, base)
    module._parts = parts


def stand_in(parts: Parts) -> Any:
    with torch.device("meta"):
        model = parts.architecture(copy.deepcopy(parts.config)).eval()
    if "decoder" not in parts.models:
        _take_over(model, StandIn, parts)
        return model
    if "encoder" in parts.models:
        _take_over(model.get_encoder(), StandIn, parts)
    _take_over(model, Generator, parts)
    model.generation_config = copy.deepcopy(parts.generation_config)
    return model


def load_stand_in(folder: str | os.PathLike[str], options: nnhal.Options | None) -> Any:
    return stand_in(Parts.load(folder, options))
