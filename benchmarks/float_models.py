"""The float models, with their files for each runtime."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import nnhal
from benchmarks.keras_models import pictures
from benchmarks.runtimes import Inputs, eager
from benchmarks.unet import UNet

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """Tensors in order in, one tensor out: what every runtime can take."""

    def __init__(self, model: Any, names: list[str], **fixed: Any) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *tensors: Any) -> Any:
        return self.model(**dict(zip(self.names, tensors, strict=True)), **self.fixed)[0]


def _images(batch: int) -> Inputs:
    return {"pixel_values": np.ascontiguousarray(pictures(batch).transpose(0, 3, 1, 2))}


def _tokens(batch: int, count: int) -> Inputs:
    return {"input_ids": np.random.default_rng(0).integers(1000, 20000, (batch, count))}


def _sentences(batch: int) -> Inputs:
    lengths = 120 - np.arange(batch)[:, None]
    return {**_tokens(batch, 128), "attention_mask": (np.arange(128) < lengths).astype(np.int64)}


def _spectrograms(batch: int) -> Inputs:
    random = np.random.default_rng(0)
    return {"input_features": random.standard_normal((batch, 80, 3000), np.float32)}


def _calibrated(build: Callable[[], Any]) -> Any:
    """Random weights. Without calibrated batch norms, the output would not depend on the input."""
    torch.manual_seed(0)
    model = build().eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(layer.weight)
            layer.train().momentum = 1.0
    with torch.no_grad():
        model(torch.from_numpy(_images(4)["pixel_values"]))
    return model


def _mobilenet_v2() -> Any:
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return transformers.MobileNetV2ForImageClassification(config)


def _efficientnet_b0() -> Any:
    config = transformers.EfficientNetConfig(
        num_labels=1000, width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280
    )
    model = transformers.EfficientNetForImageClassification(config)
    # The library averages over a window far larger than the image, which means the same.
    model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    return model


def _pretrained(kind: str, name: str) -> Any:
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


# How to build each, and its inputs for a batch size.
MODELS: dict[str, tuple[Callable[[], Any], Callable[[int], Inputs]]] = {
    "resnet50": (
        lambda: _pretrained("AutoModelForImageClassification", "microsoft/resnet-50"),
        _images,
    ),
    "mobilenet_v2": (lambda: _calibrated(_mobilenet_v2), _images),
    "efficientnet_b0": (lambda: _calibrated(_efficientnet_b0), _images),
    "unet": (lambda: _calibrated(UNet), _images),
    "minilm": (
        lambda: _pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
        _sentences,
    ),
    "distilbert": (
        lambda: _pretrained("AutoModel", "distilbert/distilbert-base-uncased"),
        _sentences,
    ),
    "vit": (
        lambda: _pretrained("AutoModelForImageClassification", "google/vit-base-patch16-224"),
        _images,
    ),
    "distilgpt2": (
        lambda: _pretrained("AutoModelForCausalLM", "distilbert/distilgpt2"),
        lambda batch: _tokens(batch, 64),
    ),
    "whisper": (lambda: _pretrained("AutoModel", "openai/whisper-tiny").encoder, _spectrograms),
}


@dataclass(frozen=True)
class Subject:
    """One model in each form. The inputs have the same names in both files."""

    module: Any
    inputs: Inputs
    nnhal: Path
    onnx: Path

    @cached_property
    def expected(self) -> Any:
        return eager(self.module, torch.get_num_threads())(self.inputs)[0]


@cache
def _model(name: str) -> Any:
    return MODELS[name][0]()


def module_of(name: str, batch: int = 1) -> tuple[Any, Inputs]:
    inputs = MODELS[name][1](batch)
    fixed = {"use_cache": False} if name == "distilgpt2" else {}
    return FirstOutput(_model(name), list(inputs), **fixed).eval(), inputs


def export(
    module: Any, examples: tuple[Any, ...], stem: Path, dynamic_shapes: Any = None
) -> Subject:
    """Converts for nnhal in every run, and for the peers only once."""
    model = nnhal.convert(module, examples, dynamic_shapes=dynamic_shapes)
    names = [tensor.name for tensor in model.inputs]
    arrays = [leaf.numpy() for leaf in torch.utils._pytree.tree_leaves(examples)]
    inputs = dict(zip(names, arrays, strict=True))
    subject = Subject(module, inputs, stem.with_suffix(".nnhal"), stem.with_suffix(".onnx"))
    model.save(subject.nnhal)
    if not subject.onnx.exists():
        program = torch.onnx.export(
            module, examples, input_names=names, dynamic_shapes=dynamic_shapes, verbose=False
        )
        program.save(stem.with_suffix(".partial"), external_data=False)
        stem.with_suffix(".partial").replace(subject.onnx)
    return subject


@cache
def subject_of(name: str, folder: Path, batch: int = 1) -> Subject:
    module, inputs = module_of(name, batch)
    stem = folder / (name if batch == 1 else f"{name}_b{batch}")
    return export(module, tuple(map(torch.from_numpy, inputs.values())), stem)
