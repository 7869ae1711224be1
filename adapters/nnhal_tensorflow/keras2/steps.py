"""One layer of a Keras 2 model, ready to be called on TensorFlow's tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import keras
import tensorflow as tf

from nnhal import UnsupportedError

_MERGING = ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract")
_ATTENDING = ("AdditiveAttention", "Attention", "MultiHeadAttention")
_BLIND_QUERY = (
    "a query with every key masked has another result in Keras 3 than in Keras 2; "
    "export the model as a SavedModel"
)
_MAKING_MASKS = ("Embedding", "Masking")
_PASSING_MASKS = """
    Activation ActivityRegularization BatchNormalization Dense ELU GroupNormalization
    LayerNormalization LeakyReLU PReLU ReLU Softmax UnitNormalization
"""


def _mask_of(x: Any) -> Any:
    return getattr(x, "_keras_mask", None)


def _with_mask(x: Any, mask: Any) -> Any:
    x = tf.identity(x)
    if mask is not None:
        x._keras_mask = mask
    return x


def _stand_in(x: Any) -> Any:
    return keras.KerasTensor(x.shape.as_list(), x.dtype.name) if tf.is_tensor(x) else x


class Step:
    """A plain function, and the base of the steps that have weights or parts."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, inputs: Any, training: bool, **kwargs: Any) -> Any:
        return self.function(inputs, **kwargs)

    def parts(self) -> Sequence[Step]:
        return ()

    def leaves(self) -> list[Any]:
        return [layer for part in self.parts() for layer in part.leaves()]

    def weights(self) -> tuple[list[Any], list[Any]]:
        """The trainable weights and the others. A file has them in this order."""
        pairs = [part.weights() for part in self.parts()]
        return [w for pair in pairs for w in pair[0]], [w for pair in pairs for w in pair[1]]


class Augmentation(Step):
    """A layer that only acts in training."""

    def __init__(self, dtype: str) -> None:
        super().__init__(lambda x: tf.cast(x, keras.DTypePolicy(dtype).compute_dtype))

    def __call__(self, inputs: Any, training: bool, **kwargs: Any) -> Any:
        if training:
            raise UnsupportedError("a random layer of this model is called with training=True")
        return _with_mask(self.function(inputs), _mask_of(inputs))


class LayerStep(Step):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._layer = layer

    def __call__(self, inputs: Any, training: bool, **kwargs: Any) -> Any:
        layer, kind = self._layer, type(self._layer).__name__
        parameters = inspect.signature(layer.call).parameters
        kwargs = {name: value for name, value in kwargs.items() if value is not None}
        if "training" in parameters:
            kwargs["training"] = training
        if "initial_state" in parameters and isinstance(inputs, list):
            inputs, *kwargs["initial_state"] = inputs
        if not layer.built:
            # What a layer makes as it is built must outlive the graph that is being traced.
            with tf.init_scope():
                first, others = tf.nest.map_structure(_stand_in, (inputs, kwargs))
                layer(first, **others)
        masks = [_mask_of(x) for x in tf.nest.flatten([inputs, kwargs])]
        if any(mask is not None for mask in masks):
            if kind in _ATTENDING:
                raise UnsupportedError(
                    f"{kind} ({layer.name}) gets a mask from an earlier layer, whose meaning "
                    "differs among the versions of Keras; export the model as a SavedModel"
                )
            if kind in _MERGING:
                return self._merge(inputs)
        if "attention_mask" in kwargs:
            attends = tf.reduce_any(tf.cast(kwargs["attention_mask"], tf.bool), -1)
            tf.Assert(tf.reduce_all(attends), [f"{layer.name}: {_BLIND_QUERY}"])
        outputs = layer(inputs, **kwargs)
        if kind in _MAKING_MASKS or type(layer) is not getattr(keras.layers, kind, None):
            return outputs
        # Which layers pass a mask on is not the same in Keras 3.
        first, *rest = tf.nest.flatten(outputs)
        passes = kind in _PASSING_MASKS.split() or getattr(layer, "return_sequences", False)
        first = _with_mask(first, masks[0] if passes else None)
        return [first, *(_with_mask(x, None) for x in rest)] if rest else first

    def _merge(self, inputs: list[Any]) -> Any:
        """Keras 2 merged the values whatever the masks, and kept what all masks keep."""
        y = self._layer([_with_mask(x, None) for x in inputs])
        masks = [
            tf.ones_like(x, tf.bool)
            if _mask_of(x) is None
            else tf.broadcast_to(tf.expand_dims(_mask_of(x), -1), tf.shape(x))
            for x in inputs
        ]
        joins = isinstance(self._layer, keras.layers.Concatenate)
        joined = tf.concat(masks, self._layer.axis) if joins else reduce(tf.logical_and, masks)
        return _with_mask(y, tf.reduce_all(joined, axis=-1))

    def leaves(self) -> list[Any]:
        return [self._layer]

    def weights(self) -> tuple[list[Any], list[Any]]:
        return self._layer.trainable_weights, self._layer.non_trainable_weights


class TimeDistributed(Step):
    """Takes the steps for more of the batch, where Keras 3 would call the layer for each."""

    def __init__(self, inner: Step) -> None:
        self._inner = inner

    def __call__(self, inputs: Any, training: bool, **kwargs: Any) -> Any:
        def sizes(x: Any) -> list[Any]:
            return [tf.shape(x)[i] if size is None else size for i, size in enumerate(x.shape)]

        def merged(x: Any) -> Any:
            return None if x is None else tf.reshape(x, [batch * steps, *sizes(x)[2:]])

        def parted(y: Any) -> Any:
            return None if y is None else tf.reshape(y, [batch, steps, *sizes(y)[1:]])

        if not tf.is_tensor(inputs):
            raise UnsupportedError("TimeDistributed over several inputs is not supported")
        batch, steps = sizes(inputs)[:2]
        mask = _mask_of(inputs)
        inner_mask = merged(mask) if mask is not None and mask.shape.rank > 2 else None
        if mask is not None and inner_mask is not None:
            mask = tf.reduce_any(mask, axis=list(range(2, mask.shape.rank)))
        results = self._inner(_with_mask(merged(inputs), inner_mask), training)
        return tf.nest.map_structure(
            lambda y: _with_mask(parted(y), mask if _mask_of(y) is None else parted(_mask_of(y))),
            results,
        )

    def parts(self) -> Sequence[Step]:
        return [self._inner]


_JOINS: dict[str | None, Callable[[Any, Any], list[Any]]] = {
    None: lambda x, y: [x, y],
    "ave": lambda x, y: [(x + y) / 2],
    "concat": lambda x, y: [tf.concat([x, y], -1)],
    "mul": lambda x, y: [x * y],
    "sum": lambda x, y: [x + y],
}


class Bidirectional(Step):
    def __init__(self, forward: Step, backward: Step, merge_mode: str | None, whole: bool) -> None:
        """With `whole`, the directions give whole sequences."""
        self._directions, self._join, self._whole = (forward, backward), _JOINS[merge_mode], whole

    def __call__(self, inputs: Any, training: bool, **kwargs: Any) -> Any:
        x, *states = tf.nest.flatten([inputs, kwargs.pop("initial_state", None) or []])
        halves = states[: len(states) // 2], states[len(states) // 2 :]
        (ahead, *ahead_states), (back, *back_states) = (
            tf.nest.flatten(direction([x, *half] if half else x, training, **kwargs))
            for direction, half in zip(self._directions, halves, strict=True)
        )
        joined = self._join(ahead, tf.reverse(back, [1]) if self._whole else back)
        results = [_with_mask(y, _mask_of(ahead)) for y in joined] + ahead_states + back_states
        return results if len(results) > 1 else results[0]

    def parts(self) -> Sequence[Step]:
        return self._directions
