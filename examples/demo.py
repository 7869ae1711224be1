"""Compiles a PyTorch and a Keras network, checks each against its framework, and times both."""

import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import nnhal

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
RANDOM = np.random.default_rng(0)


def milliseconds(run: Callable[[], object]) -> float:
    """The best of several calls, after a pause in which the other runtime's threads fall asleep."""
    time.sleep(0.2)
    marks = [time.perf_counter()]
    for _ in range(20):
        run()
        marks.append(time.perf_counter())
    return float(np.diff(marks).min() * 1e3)


def compare(
    title: str, compiled: nnhal.CompiledModel, framework: Callable[[Any], Any], x: Any
) -> None:
    found, expected = np.asarray(compiled(x)), np.asarray(framework(x))
    error = np.abs(found - expected).max() / np.abs(expected).max()
    theirs, ours = milliseconds(lambda: framework(x)), milliseconds(lambda: compiled(x))
    print(f"\n{title}\n\n{compiled.report}\n")
    print(f"largest error: {error:.1e} of the largest output")
    print(f"framework {theirs:.2f} ms, nnhal {ours:.2f} ms: a speed-up of {theirs / ours:.1f}x")
    if not (error <= 1e-4 and expected.std(axis=0).any()):
        raise SystemExit("the outputs differ from the framework's, or do not follow the input")


def pytorch_transformer() -> None:
    import torch

    torch.manual_seed(0)
    layers = [
        torch.nn.TransformerEncoderLayer(256, 4, 1024, activation="gelu", batch_first=True)
        for _ in range(4)
    ]
    module = torch.nn.Sequential(*layers).eval().requires_grad_(False)
    x = torch.randn(2, 64, 256)
    compiled = nnhal.compile(module, (x,))
    compare("A transformer encoder from PyTorch, against eager mode", compiled, module, x)


def keras_mobilenet() -> None:
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2((160, 160, 3), weights=None, classifier_activation=None)
    x = RANDOM.standard_normal((2, 160, 160, 3), np.float32)
    # With random weights, the signal survives only if the batch norms know its statistics.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(RANDOM.standard_normal((8, 160, 160, 3), np.float32), training=True)
    compiled = nnhal.compile(model)
    compare("MobileNetV2 from Keras, against tf.function", compiled, tf.function(model), x)


if __name__ == "__main__":
    pytorch_transformer()
    keras_mobilenet()
