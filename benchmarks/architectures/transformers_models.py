"""The families of `transformers`, by task: their default configurations, made small."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.auto import modeling_auto

from benchmarks.architectures import samples
from benchmarks.architectures.configurations import VOCABULARY, shrunk
from benchmarks.architectures.samples import Candidate, Random, Scale

# A family counts under the first of these tasks that it has.
_TASKS = {
    "SPEECH_SEQ_2_SEQ": "SpeechSeq2Seq",
    "CTC": "CTC",
    "AUDIO_CLASSIFICATION": "AudioClassification",
    "ZERO_SHOT_IMAGE_CLASSIFICATION": "ZeroShotImageClassification",
    "OBJECT_DETECTION": "ObjectDetection",
    "DEPTH_ESTIMATION": "DepthEstimation",
    "IMAGE_CLASSIFICATION": "ImageClassification",
    "SEMANTIC_SEGMENTATION": "SemanticSegmentation",
    "VIDEO_CLASSIFICATION": "VideoClassification",
    "SEQ_TO_SEQ_CAUSAL_LM": "Seq2SeqLM",
    "MASKED_LM": "MaskedLM",
    "CAUSAL_LM": "CausalLM",
}
_SAMPLES_PER_TOKEN = 320


class Tensors(torch.nn.Module):  # type: ignore[misc]
    """Takes the inputs in order, and gives the tensors of floats among the outputs."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        outputs = self.model(**dict(zip(self.names, tensors, strict=True))).values()
        return tuple(x for x in outputs if torch.is_tensor(x) and x.is_floating_point())


def _tasks() -> dict[str, str]:
    return {
        family: task
        for key, task in reversed(_TASKS.items())
        for family in getattr(modeling_auto, f"MODEL_FOR_{key}_MAPPING_NAMES")
    }


def families(random: Random) -> list[str]:
    """A task is drawn by the root of its number of families, or half would be Llama's kin."""
    tasks = _tasks()
    names = sorted(tasks)
    weights = np.array([list(tasks.values()).count(tasks[name]) for name in names]) ** -0.5
    return list(map(str, random.choice(names, len(names), False, weights / weights.sum())))


def candidates(family: str, random: Random, scale: Scale) -> Iterator[Candidate]:
    task = _tasks()[family]
    default = transformers.AutoConfig.for_model(family)
    sizes, length = samples.picture_sizes(random, scale), int(random.choice(scale.tokens))
    error = None
    for layers, narrow in ((2 * scale.repeats, True), (2 * scale.repeats, False), (12, True)):
        try:
            settings = shrunk(_without_timm(default.to_dict()), layers, narrow)
            config = type(default).from_dict(settings)
            build = partial(getattr(transformers, f"AutoModelFor{task}").from_config, config)
            if (count := samples.parameter_count(build)) > 2 * samples.MOST_PARAMETERS:
                raise ValueError(f"it still has {count:,} parameters")
            model = build(dtype=torch.float32).eval()
        except Exception as failure:
            error = error or failure
            continue
        names = _input_names(model, task)
        module = Tensors(model, names).eval()
        own = getattr(getattr(config, "vision_config", config), "image_size", 224) or 224
        native = (own, own) if isinstance(own, int) else tuple(own)[-2:]
        for size in [*sizes, native] if "pixel_values" in names else sizes[:1]:
            inputs = partial(_inputs, config, task, names, size, length)
            yield Candidate(family, module, inputs, detects=task == "ObjectDetection")
    if error:
        raise error


def _without_timm(settings: dict[str, Any]) -> dict[str, Any]:
    """Detectors take their ResNet from timm by default, and the library has one of its own."""
    backbone = settings.get("backbone_config") or {}
    if backbone.get("model_type") != "timm_backbone":
        return settings
    own = transformers.ResNetConfig(out_indices=list(backbone.get("out_indices") or [4]))
    return settings | {"backbone_config": own.to_dict()}


def _input_names(model: Any, task: str) -> list[str]:
    if task == "ZeroShotImageClassification":
        return ["input_ids", "pixel_values", "attention_mask"]
    main = model.main_input_name
    names = [main if isinstance(main, str) else main[0]]
    if names == ["input_ids"] and "attention_mask" in inspect.signature(model.forward).parameters:
        names.append("attention_mask")
    return names + ["decoder_input_ids"] * ("Seq2Seq" in task and model.config.is_encoder_decoder)


def _inputs(
    config: Any,
    task: str,
    names: list[str],
    size: tuple[int, int],
    length: int,
    random: Random,
    batch: int,
) -> tuple[Any, ...]:
    text = config.get_text_config()
    length = min(length, max(getattr(text, "max_position_embeddings", None) or 0, 0) or length)

    def tokens(count: int) -> Any:
        words = min(getattr(text, "vocab_size", VOCABULARY), VOCABULARY)
        return torch.from_numpy(random.integers(3, words, (batch, count)))

    def pixels() -> Any:
        frames = config.num_frames if task == "VideoClassification" else 1
        images = samples.images(random, batch * frames, size, getattr(config, "num_channels", 3))
        return images.unflatten(0, (batch, frames)) if frames > 1 else images

    makers: dict[str, Callable[[], Any]] = {
        "input_ids": lambda: tokens(length),
        "decoder_input_ids": lambda: tokens(length // 2),
        "attention_mask": lambda: (
            (torch.arange(length) < length - torch.arange(batch)[:, None]) * 1
        ),
        "pixel_values": pixels,
        "pixel_values_videos": pixels,
        "input_values": lambda: samples.noise(random, batch, *_sound_shape(config, length)),
        "input_features": lambda: samples.noise(random, batch, *_features_shape(config, length)),
    }
    return tuple(makers[name]() for name in names)


def _sound_shape(config: Any, length: int) -> tuple[int, ...]:
    if hasattr(config, "num_mel_bins"):
        return config.max_length, config.num_mel_bins
    return ((length + 8) * _SAMPLES_PER_TOKEN,)


def _features_shape(config: Any, length: int) -> tuple[int, ...]:
    encoder = getattr(config, "encoder_config", config)
    if hasattr(encoder, "num_mel_bins") and hasattr(encoder, "max_source_positions"):
        return encoder.num_mel_bins, 2 * encoder.max_source_positions
    keys = ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel", "input_dim")
    return 4 * length, next((getattr(encoder, key) for key in keys if hasattr(encoder, key)), 80)
