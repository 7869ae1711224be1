"""What it takes to run a public model file: its inputs, where to cut it, and its own runtime."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

import nnhal
from benchmarks import runtimes
from benchmarks.runtimes import Inputs, Runner

# What a file does not say about itself. A free size that is not listed is 1.
_SHAPES: dict[str, dict[str, tuple[int, ...]]] = {
    "silero_vad.onnx": {"input": (1, 576)},
    "yunet_dynamic.onnx": {"input": (1, 3, 256, 256)},
}
_VALUES = {"silero_vad.onnx": {"sr": 16000}}
_CUTS = {"kws_ds_cnn.pb": (["Mfcc:0"], ["labels_softmax:0"])}
# Float pictures run from -1 to 1, unless they are listed here as running from 0 to 255.
_RAW_PIXELS = ("resnet8.h5", "resnet8_float.tflite", "yunet_dynamic.onnx")

_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
_RUNTIMES = {".tflite": "litert", ".onnx": "onnxruntime"} | dict.fromkeys(
    (".pb", ".h5", ".keras"), "tensorflow"
)


def folder() -> Path:
    default = Path(__file__).parents[2] / "shared" / "models"
    return Path(os.environ.get("NNHAL_TEST_MODELS", default))


def runtime_of(path: Path) -> str | None:
    """The name of the runtime that reads `path`, if it is a model."""
    return "tensorflow" if (path / "saved_model.pb").exists() else _RUNTIMES.get(path.suffix)


def converted(path: Path) -> nnhal.Model:
    inputs, outputs = _CUTS.get(path.name, (None, None))
    return nnhal.convert(path, inputs=inputs, outputs=outputs)


def feeds(path: Path, model: nnhal.Model) -> list[Inputs]:
    """Several sets of inputs: photographs for what takes a picture, else seeded noise."""
    random = np.random.default_rng(0)
    return [
        {tensor.name: _feed(path.name, tensor, photograph, random) for tensor in model.inputs}
        for photograph in _PHOTOGRAPHS
    ]


def _feed(file: str, tensor: Any, photograph: str, random: np.random.Generator) -> npt.NDArray[Any]:
    declared = tuple(size if isinstance(size, int) else 1 for size in tensor.shape)
    shape, dtype = _SHAPES.get(file, {}).get(tensor.name, declared), tensor.dtype
    if tensor.name in _VALUES.get(file, {}):
        return np.full(shape, _VALUES[file][tensor.name], dtype)
    if len(shape) == 4 and 3 in (shape[1], shape[3]):
        pixels = _picture(photograph, shape)
        if dtype.kind == "f":
            return np.ascontiguousarray(
                pixels if file in _RAW_PIXELS else pixels / 127.5 - 1, dtype
            )
        return np.ascontiguousarray(pixels - 128 * (dtype == np.int8), dtype)
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    if tensor.quantization is None:
        return np.asarray(random.integers(2, size=shape), dtype)
    limits = np.iinfo(dtype)
    noise = random.normal(tensor.quantization.zero_points[0], (limits.max - limits.min) / 8, shape)
    return np.asarray(np.clip(noise, limits.min, limits.max), dtype)


def _picture(name: str, shape: tuple[int, ...]) -> npt.NDArray[np.int64]:
    from PIL import Image

    channels_last = shape[3] == 3
    height, width = shape[1:3] if channels_last else shape[2:]
    pixels = np.asarray(Image.fromarray(_photograph(name)).resize((width, height)), np.int64)
    return np.broadcast_to(pixels if channels_last else pixels.transpose(2, 0, 1), shape)


@cache
def _photograph(name: str) -> Any:
    import skimage.data

    return getattr(skimage.data, name)()


def own_runtime(path: Path, model: nnhal.Model, threads: int, scratch: Path) -> Runner:
    """It takes and gives tensors in the order of `model`. Mended copies go to `scratch`."""
    if path.suffix in (".h5", ".keras"):
        return _keras(path, threads, scratch)
    if runtime_of(path) == "tensorflow":
        return _session(path, model, threads)
    return (runtimes.litert if path.suffix == ".tflite" else runtimes.onnxruntime)(path, threads)


def _session(path: Path, model: nnhal.Model, threads: int) -> Runner:
    """TensorFlow's first interface reads the oldest files, and has the cheapest call."""
    import tensorflow as tf

    v1 = tf.compat.v1
    sources, results = ([t.name for t in tensors] for tensors in (model.inputs, model.outputs))
    with tf.Graph().as_default():
        session = v1.Session(config=v1.ConfigProto(intra_op_parallelism_threads=threads))
        if path.is_dir():
            stored = v1.saved_model.load(session, ["serve"], str(path))
            signature = stored.signature_def["serving_default"]
            sources = [signature.inputs[name].name for name in sources]
            results = [signature.outputs[name].name for name in results]
        else:
            tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
            sources, results = _CUTS.get(path.name, (sources, results))
        call = session.make_callable(results, sources)
    return lambda inputs: call(*inputs.values())


def _keras(path: Path, threads: int, scratch: Path) -> Runner:
    """As a traced function, which is many times faster than calling the model."""
    import h5py
    import keras
    import tensorflow as tf

    # It can be set only before TensorFlow first computes, and by default follows the cores.
    with suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    if path.suffix == ".h5":
        # Keras 3 rejects an entry that Keras 2 wrote for depthwise layers.
        path = Path(shutil.copyfile(path, scratch / path.name))
        with h5py.File(path, "r+") as file:
            file.attrs["model_config"] = file.attrs["model_config"].replace('"groups": 1, ', "")
    network = keras.saving.load_model(path, compile=False)
    traced = tf.function(lambda *x: network(x if len(x) > 1 else x[0], training=False))

    def run(inputs: Inputs) -> Sequence[npt.NDArray[Any]]:
        return [result.numpy() for result in tf.nest.flatten(traced(*inputs.values()))]

    return run
