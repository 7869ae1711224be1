"""The float models, at batch 1, with their files for each runtime."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import nnhal
from benchmarks.keras_models import pictures
from benchmarks.runtimes import Inputs

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """Tensors in order in, one tensor out: what every runtime can take."""

    def __init__(self, model: Any, names: list[str], **fixed: Any) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *tensors: Any) -> Any:
        return self.model(**dict(zip(self.names, tensors, strict=True)), **self.fixed)[0]


def _images(count: int = 1) -> Inputs:
    return {"pixel_values": np.ascontiguousarray(pictures(count).transpose(0, 3, 1, 2))}


def _tokens(count: int) -> Inputs:
    return {"input_ids": np.random.default_rng(0).integers(1000, 20000, (1, count))}


def _mobilenet_v2() -> Any:
    """Random weights. Without calibrated batch norms, its output would not depend on its input."""
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = transformers.MobileNetV2ForImageClassification(config)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.from_numpy(_images(4)["pixel_values"]))
    return model


def _pretrained(kind: str, name: str) -> Any:
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


MODELS: dict[str, Callable[[], tuple[Any, Inputs]]] = {
    "resnet50": lambda: (
        _pretrained("AutoModelForImageClassification", "microsoft/resnet-50"),
        _images(),
    ),
    "mobilenet_v2": lambda: (_mobilenet_v2(), _images()),
    "minilm": lambda: (
        _pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
        {**_tokens(128), "attention_mask": (np.arange(128) < 120).astype(np.int64)[None]},
    ),
    "vit": lambda: (
        _pretrained("AutoModelForImageClassification", "google/vit-base-patch16-224"),
        _images(),
    ),
    "distilgpt2": lambda: (
        _pretrained("AutoModelForCausalLM", "distilbert/distilgpt2"),
        _tokens(64),
    ),
    "whisper": lambda: (
        _pretrained("AutoModel", "openai/whisper-tiny").encoder,
        {"input_features": np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32)},
    ),
}


@dataclass(frozen=True)
class Subject:
    """One model in each form. The inputs have the same names in both files."""

    module: Any
    inputs: Inputs
    nnhal: Path
    onnx: Path


def module_of(name: str) -> tuple[Any, Inputs]:
    model, inputs = MODELS[name]()
    fixed = {"use_cache": False} if name == "distilgpt2" else {}
    return FirstOutput(model, list(inputs), **fixed).eval(), inputs


def export(
    module: Any, examples: tuple[Any, ...], stem: Path, dynamic_shapes: Any = None
) -> Subject:
    """Converts for nnhal every time, and for the peers only once."""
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


def subject_of(name: str, folder: Path) -> Subject:
    module, inputs = module_of(name)
    return export(module, tuple(map(torch.from_numpy, inputs.values())), folder / name)
