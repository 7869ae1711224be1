"""Keras's `.h5` files. Keras 3 is not given those of Keras 2: it misreads or rejects many."""

import inspect
import io
import json
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf

from nnhal import InvalidModelError, Model
from nnhal.adapter import Refusals, Request
from nnhal_tensorflow.formats import label
from nnhal_tensorflow.keras2.network import NETWORKS, Network
from nnhal_tensorflow.sources import keras_archive, tracing
from nnhal_tensorflow.sources.tracing import Traceable


def convert(request: Request) -> Model:
    request.forbid("a Keras file", "signature", "inputs", "outputs")
    source = request.source
    with keras_archive.reading(source):
        keras_archive.require_sound_hdf5(source, source)
        file = h5py.File(source if isinstance(source, Path) else io.BytesIO(source), "r")
    with file:
        with keras_archive.reading(source):
            if "model_config" not in file.attrs:
                raise InvalidModelError(
                    f"{label(source)} does not describe a model; it may hold only weights. "
                    "Build the model in Keras, load them into it, and convert that."
                )
            config = json.loads(file.attrs["model_config"], object_hook=_decode)
            version = _text(file.attrs.get("keras_version", "2"))
        if not version.startswith("2"):
            return keras_archive.convert_file(request, config, ".h5")
        with keras_archive.reading(source):
            traceable = _keras2(config, file["model_weights"], source)
        return tracing.convert(traceable, request)


def _decode(entry: dict[str, Any]) -> Any:
    if entry.get("class_name") == "__ellipsis__":
        return ...
    return entry["items"] if entry.get("class_name") in ("__tuple__", "TensorShape") else entry


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _keras2(config: Any, weights: Any, source: Path | bytes) -> Traceable:
    refusals = Refusals()
    if config["class_name"] not in NETWORKS:
        refusals.add(config["class_name"], "the model", "its class is not in the file")
        refusals.check(keras_archive.WAY_OUT)
    network = Network(config, refusals)
    refusals.check(keras_archive.WAY_OUT)
    loaded = False

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def call(inputs: Any, training: bool = False) -> Any:
        nonlocal loaded
        if not loaded:
            # Layers make their variables when they are first called.
            specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs)
            with tf.init_scope():
                tf.function(lambda x: network(x), autograph=False).get_concrete_function(specs)
                with keras_archive.reading(source):
                    _load(network, weights)
            loaded = True
        return network(inputs, training)

    specs = network.input_specs()
    return Traceable(
        call,
        inspect.signature(call),
        None if specs is None else {"inputs": specs},
        casts=True,
        named_specs=True,
        stock=True,
        output_names=network.output_names(),
    )


def _load(network: Network, weights: Any) -> None:
    for name, step in network.steps.items():
        trainable, others = step.weights()
        variables = trainable + others
        stored = [weights[f"{name}/{entry}"] for entry in _weight_names(weights, name)]
        expected, found = ([tuple(x.shape) for x in side] for side in (variables, stored))
        if expected != found:
            raise InvalidModelError(
                f"the layer '{name}' needs weights of the shapes {expected}, "
                f"but the file has {found}"
            )
        for variable, dataset in zip(variables, stored, strict=True):
            variable.assign(np.asarray(dataset))
    for layer in network.leaves():
        # Normalization computes with copies of its weights.
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()


def _weight_names(weights: Any, layer: str) -> list[str]:
    """A list that is too long for one attribute is spread over numbered ones."""
    attributes = weights[layer].attrs if layer in weights else {}
    numbered = takewhile(attributes.__contains__, (f"weight_names{i}" for i in count()))
    return [_text(name) for key in ("weight_names", *numbered) for name in attributes.get(key, ())]
