"""The float models with their trained weights, as files that are made once."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import nnhal
from benchmarks import runtimes
from benchmarks.quantizing import samples
from benchmarks.runtimes import Inputs, Runner

# For calibration and for testing. A few doubtful words make up the keyword spotter's error.
_COUNTS, _SPEECH_COUNTS = (32, 16), (100, 1000)
_IMAGENET = partial(samples.pictures, mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225))
SAMPLES: dict[str, Callable[[bool], Iterator[list[Any]]]] = {
    "kws": samples.speech,
    "resnet18": _IMAGENET,
    "minilm": samples.sentences,
    "resnet50": _IMAGENET,
    "vit": partial(samples.pictures, mean=0.5, deviation=0.5),
}


@dataclass(frozen=True)
class Subject:
    """`expected` is what ONNX Runtime gives for `tests` in float32."""

    name: str
    folder: Path
    calibration: Sequence[Inputs]
    tests: Sequence[Inputs]
    expected: Sequence[Any]

    def error(self, run: Runner) -> float:
        """The root mean square of the error, over that of the output."""
        found = np.concatenate([run(inputs)[0].ravel() for inputs in self.tests], dtype=float)
        expected = np.concatenate([y.ravel() for y in self.expected], dtype=float)
        return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def subject_of(name: str, parent: Path) -> Subject:
    folder = parent / "quantizing" / name
    if not (folder / "samples.pickle").exists():
        folder.mkdir(parents=True, exist_ok=True)
        counts = _SPEECH_COUNTS if name == "kws" else _COUNTS
        calibration, tests = (list(islice(SAMPLES[name](t), counts[t])) for t in (False, True))
        _export_kws(folder) if name == "kws" else _export(name, folder, calibration[0])
        names = [tensor.name for tensor in nnhal.load(folder / "float.nnhal").inputs]
        named = [[dict(zip(names, x, strict=True)) for x in part] for part in (calibration, tests)]
        run = runtimes.onnxruntime(folder / "float.onnx", 1)
        expected = [run(inputs)[0] for inputs in named[1]]
        (folder / "samples.pickle").write_bytes(pickle.dumps([*named, expected]))
    return Subject(name, folder, *pickle.loads((folder / "samples.pickle").read_bytes()))


def _export(name: str, folder: Path, example: Sequence[Any]) -> None:
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    from benchmarks.float_models import export, module_of
    from benchmarks.quantizing.resnet18 import resnet18

    if name == "resnet18":
        module = resnet18()
        weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        module.load_state_dict(load_file(weights))
    else:
        module = module_of(name)[0]
    length = {1: torch.export.Dim("length", max=512)}
    shapes = ((length, length),) if name == "minilm" else None
    export(module, tuple(map(torch.from_numpy, example)), folder / "float", shapes)


def _export_kws(folder: Path) -> None:
    import tensorflow as tf
    import tf2onnx

    path = Path(os.environ["NNHAL_TEST_MODELS"]) / "kws_ds_cnn.pb"
    inputs, outputs = ["Mfcc:0"], ["labels_softmax:0"]
    model = nnhal.convert(path, inputs=inputs, outputs=outputs)
    model.save(folder / "float.nnhal")
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    (cut,) = (node for node in graph.node if node.name == "Mfcc")
    with tf.Graph().as_default():
        cut.CopyFrom(tf.compat.v1.placeholder(tf.float32, (1, 49, 10), "Mfcc").op.node_def)
    tf2onnx.convert.from_graph_def(
        graph,
        input_names=inputs,
        output_names=outputs,
        tensors_to_rename={inputs[0]: model.inputs[0].name},
        opset=17,
        output_path=folder / "float.onnx",
    )
