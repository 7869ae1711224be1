"""A Keras 2 model: its layers, called in the order that its configuration wires them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import tensorflow as tf

from nnhal import InvalidModelError, UnsupportedError
from nnhal.adapter import Refusals
from nnhal_tensorflow.keras2 import layers, operations
from nnhal_tensorflow.keras2.steps import (
    Augmentation,
    Bidirectional,
    LayerStep,
    Step,
    TimeDistributed,
)

NETWORKS = ("Functional", "Model", "Sequential")

_FUNCTIONS = {
    "SlicingOpLambda": operations.slicing_layer,
    "TFOpLambda": operations.function_layer,
    "TensorFlowOpLayer": operations.node_layer,
}
_AUGMENTATIONS = re.compile(
    r"(Alpha|Gaussian|Spatial)?Dropout(\dD)?|GaussianNoise"
    r"|Random(Brightness|Contrast|Flip|Height|Rotation|Translation|Width|Zoom)"
)
# Stands for a layer's name where a call's first argument is not a tensor.
_CONSTANT = "_CONSTANT_VALUE"


def _is_reference(x: Any) -> bool:
    """`[layer, call, output]`, with the call's keyword arguments after it in a first argument."""
    shaped = isinstance(x, list | tuple) and len(x) in (3, 4)
    return shaped and isinstance(x[0], str) and isinstance(x[1], int)


def _references(tree: Any) -> Iterator[Any]:
    if _is_reference(tree):
        yield tree
        tree = tree[3:]
    if isinstance(tree, list | tuple | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _references(item)


def _map_references(function: Callable[[Any], Any], tree: Any) -> Any:
    if _is_reference(tree):
        return function(tree)
    if isinstance(tree, dict):
        return {key: _map_references(function, item) for key, item in tree.items()}
    return [_map_references(function, x) for x in tree] if isinstance(tree, list | tuple) else tree


def _unwrapped(tree: Any) -> Any:
    return tree[0] if isinstance(tree, list) and len(tree) == 1 else tree


def _step(description: Mapping[str, Any], refusals: Refusals) -> Step:
    kind, config = description["class_name"], description["config"]
    if kind in NETWORKS:
        return Network(description, refusals)
    if kind == "TimeDistributed":
        return TimeDistributed(_step(config["layer"], refusals))
    if kind == "Bidirectional":
        return _bidirectional(config, refusals)
    if _AUGMENTATIONS.fullmatch(kind):
        return Augmentation(layers.dtype_name(config.get("dtype")) or "float32")
    try:
        if kind in _FUNCTIONS:
            return Step(_FUNCTIONS[kind](config))
        return LayerStep(layers.make(description))
    except UnsupportedError as error:
        refusals.add(kind, config.get("name", ""), str(error))
        return Step(tf.identity)


def _bidirectional(config: Mapping[str, Any], refusals: Refusals) -> Step:
    def direction(layer: Mapping[str, Any], **changes: Any) -> Step:
        settings = {**layer["config"], "zero_output_for_mask": whole, **changes}
        return _step({**layer, "config": settings}, refusals)

    forward = config["layer"]
    whole = forward["config"]["return_sequences"]
    if config.get("backward_layer"):
        backward = direction(config["backward_layer"])
    else:
        backward = direction(forward, go_backwards=not forward["config"]["go_backwards"])
    return Bidirectional(direction(forward), backward, config["merge_mode"], whole)


class Network(Step):
    def __init__(self, description: Mapping[str, Any], refusals: Refusals) -> None:
        config = description["config"]
        self._config = {"layers": config} if isinstance(config, list) else config
        self._sequential = description["class_name"] == "Sequential"
        self._layers = {x.get("name", x["config"]["name"]): x for x in self._config["layers"]}
        self.steps = {
            name: _step(layer, refusals)
            for name, layer in self._layers.items()
            if layer["class_name"] != "InputLayer"
        }

    def input_specs(self) -> Any:
        """`tf.TensorSpec`s, nested as the inputs are; None if the model does not tell."""

        def spec(name: str) -> Any:
            config = self._layers[name]["config"]
            if config.get("sparse") or config.get("ragged"):
                raise UnsupportedError(f"input '{name}': only dense tensors are supported")
            shape = config.get("batch_input_shape") or self._config.get("build_input_shape")
            label = name + "_input" * (name in self.steps)
            return shape and tf.TensorSpec(
                shape, layers.dtype_name(config.get("dtype")) or "float32", label
            )

        if self._sequential:
            return spec(next(iter(self._layers)))
        return _unwrapped(_map_references(lambda x: spec(x[0]), self._config["input_layers"]))

    def output_names(self) -> list[str]:
        if self._sequential:
            return [*self._layers][-1:]
        return [name for name, *_ in _references(self._config["output_layers"])]

    def __call__(self, inputs: Any, training: bool = False, **kwargs: Any) -> Any:
        if not self._sequential:
            return self._run_graph(inputs, training)
        for name in self.steps:
            inputs = self._run(name, inputs, training)
        return inputs

    def _run(self, name: str, inputs: Any, training: bool, /, **kwargs: Any) -> Any:
        given, step = kwargs.pop("training", None), self.steps[name]
        # A layer of Keras 3 opens a scope itself.
        scope = "" if isinstance(step, LayerStep) else re.sub(r"^[\W_]+|[^\w.]", "", name)
        with tf.name_scope(scope) if scope else nullcontext():
            return step(inputs, training if given is None else given, **kwargs)

    def _run_graph(self, inputs: Any, training: bool) -> Any:
        ends = self._config["input_layers"]
        if isinstance(ends, dict):
            ends = dict(sorted(ends.items()))
        results: dict[tuple[str, int], list[Any]] = {
            (end[0], 0): [tf.cast(x, self._layers[end[0]]["config"].get("dtype") or x.dtype)]
            for end, x in zip(_references(ends), tf.nest.flatten(inputs), strict=True)
        }
        pending = [
            (name, index, call)
            for name, layer in self._layers.items()
            for index, call in enumerate(layer["inbound_nodes"])
        ]
        # A nested model may count the call that built it, and so start at 1.
        first: dict[str, int] = {}
        calls = [call for *_, call in pending]
        for name, index, *_ in _references([calls, self._config["output_layers"]]):
            first[name] = min(first.get(name, index), index)

        def fetch(reference: Any) -> Any:
            name, index, output, *_ = reference
            return output if name == _CONSTANT else results[name, index - first[name]][output]

        def ready(call: Any) -> bool:
            used = (x for x in _references(call) if x[0] != _CONSTANT)
            return all((name, index - first[name]) in results for name, index, *_ in used)

        while pending:
            waiting = []
            for name, index, call in pending:
                if not ready(call):
                    waiting.append((name, index, call))
                    continue
                kwargs = _map_references(fetch, [*next(_references(call))[3:], {}][0])
                argument = _map_references(fetch, call)
                if type(self.steps[name]) is not Step:
                    argument = _unwrapped(argument)
                results[name, index] = tf.nest.flatten(
                    self._run(name, argument, training, **kwargs)
                )
            if len(waiting) == len(pending):
                raise InvalidModelError(f"the inputs of the layer '{waiting[0][0]}' are missing")
            pending = waiting
        return _unwrapped(_map_references(fetch, self._config["output_layers"]))

    def parts(self) -> Sequence[Step]:
        return [*self.steps.values()]

    def weights(self) -> tuple[list[Any], list[Any]]:
        trainable, others = super().weights()
        frozen = not self._config.get("trainable", True)
        return ([], trainable + others) if frozen else (trainable, others)
