"""Makes Keras 3 layers from Keras 2 configurations, with the meaning that those had."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from nnhal import UnsupportedError
from nnhal_tensorflow.keras2.removed import LocallyConnected

CODE_REFUSED = "it holds Python code, which nnhal never runs"

_TRAINING_ONLY_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
# Entries that change nothing in what a trained layer computes.
_IDLE_ENTRIES = """
    adjustment batch_input_shape fused implementation input_length key_shape query_shape
    renorm_clipping renorm_momentum synchronized value_shape virtual_batch_size
"""
# Entries that Keras 3 has dropped, with the one value that needs no code.
_NEUTRAL_ENTRIES = {
    "causal": False,
    "groups": 1,
    "renorm": False,
    "robust_masking": False,
    "softmax_robust_masking": False,
    "time_major": False,
    "unroll": False,
}
_RENAMED_ENTRIES = {
    "LeakyReLU": {"alpha": "negative_slope"},
    "ThresholdedReLU": {"theta": "threshold"},
}
_RENAMED_CLASSES = {"SyncBatchNormalization": "BatchNormalization", "ThresholdedReLU": "ReLU"}
_ACTIVATIONS: dict[str, Any] = {
    # Keras 3 gave this name to a line of another slope.
    "hard_sigmoid": lambda x: tf.clip_by_value(x * 0.2 + 0.5, 0, 1),
    "log_softmax_v2": "log_softmax",
    "softmax_v2": "softmax",
}
# Keras 3's layers that run or load whatever their configuration names.
_UNSAFE_CLASSES = ("FlaxLayer", "JaxLayer", "Lambda", "TFSMLayer", "TorchModuleWrapper")
# These read files, or mean something else in Keras 3.
_REFUSED_CLASSES = ("IntegerLookup", "RandomCrop", "StringLookup", "TextVectorization")


def make(description: Mapping[str, Any]) -> Any:
    kind, config = description["class_name"], dict(description["config"])
    if custom := keras.saving.get_registered_object(kind):
        config.pop("batch_input_shape", None)
        return custom.from_config(config)
    if kind in _UNSAFE_CLASSES:
        raise UnsupportedError(CODE_REFUSED)
    layer_class: Any = getattr(keras.layers, _RENAMED_CLASSES.get(kind, kind), None)
    if kind in ("LocallyConnected1D", "LocallyConnected2D") and config["implementation"] == 1:
        layer_class = LocallyConnected
    if not inspect.isclass(layer_class) or kind in _REFUSED_CLASSES:
        raise UnsupportedError("this layer is not supported")

    accepted = inspect.signature(layer_class).parameters.keys() | {"dtype", "name", "trainable"}
    if issubclass(layer_class, keras.layers.RNN):
        accepted |= {"zero_output_for_mask"}
    arguments = {}
    for key, value in config.items():
        key = _RENAMED_ENTRIES.get(kind, {}).get(key, key)
        if key.endswith(_TRAINING_ONLY_SUFFIXES) or key in _IDLE_ENTRIES.split():
            continue
        if key in accepted:
            arguments[key] = _DECODERS.get(key, _unchanged)(value)
        elif key not in _NEUTRAL_ENTRIES or _NEUTRAL_ENTRIES[key] != value:
            raise UnsupportedError(f"its setting {key}={value!r:.40} is not supported")
    if kind == "BatchNormalization" and isinstance(arguments.get("axis"), list):
        if len(arguments["axis"]) != 1:
            raise UnsupportedError("normalising along several axes is not supported")
        arguments["axis"] = arguments["axis"][0]
    if "name" in arguments:
        # Keras 3 keeps the slash for itself.
        arguments["name"] = arguments["name"].replace("/", "_")
    trainable = arguments.pop("trainable", True)
    layer: Any = layer_class(**arguments)
    if not trainable:
        layer.trainable = False
    return layer


def _unchanged(value: Any) -> Any:
    return value


def _activation(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _activation(value["config"]) if value["class_name"] == "function" else make(value)
    if value is None or value in _ACTIVATIONS:
        return _ACTIVATIONS.get(value)
    found = keras.saving.get_registered_object(value)
    if found is None and value not in ("deserialize", "get", "serialize"):
        found = getattr(keras.activations, value, None)
    if not callable(found):
        raise UnsupportedError(f"its activation '{value}' is not supported")
    return found


def dtype_name(value: Any) -> Any:
    return value["config"]["name"] if isinstance(value, Mapping) else value


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "activation": _activation,
    "cell": make,
    "cells": lambda cells: list(map(make, cells)),
    "dtype": dtype_name,
    "recurrent_activation": _activation,
}
