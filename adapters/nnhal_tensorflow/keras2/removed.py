"""The layer of Keras 2 that Keras 3 has no counterpart of."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from nnhal import UnsupportedError


class LocallyConnected(keras.layers.Layer):  # type: ignore[misc]
    """A convolution along one or two axes, with other weights at each place."""

    def __init__(
        self,
        filters: int,
        kernel_size: Sequence[int],
        strides: Sequence[int],
        padding: str,
        data_format: str,
        activation: Any,
        use_bias: bool,
        **kwargs: Any,
    ) -> None:
        if (padding, data_format) != ("valid", "channels_last"):
            raise UnsupportedError("only valid padding with channels last is supported")
        super().__init__(**kwargs)
        self.filters, self.window, self.strides = filters, tuple(kernel_size), tuple(strides)
        self.activation, self.use_bias = keras.activations.get(activation), use_bias

    def build(self, shape: Sequence[int]) -> None:
        axes = zip(shape[1:-1], self.window, self.strides, strict=True)
        self.places = tuple((size - taps) // stride + 1 for size, taps, stride in axes)
        depth = math.prod(self.window) * shape[-1]
        self.kernel = self.add_weight((math.prod(self.places), depth, self.filters), "zeros")
        self.bias = self.add_weight((*self.places, self.filters), "zeros") if self.use_bias else 0

    def call(self, x: Any) -> Any:
        height = [1] * (2 - len(self.window))
        window, strides = ([1, *height, *sizes, 1] for sizes in (self.window, self.strides))
        image = x[:, None] if height else x
        patches = tf.image.extract_patches(image, window, strides, [1] * 4, "VALID")
        y = tf.einsum(
            "npi,pio->npo", tf.reshape(patches, [-1, *self.kernel.shape[:2]]), self.kernel
        )
        return self.activation(tf.reshape(y, [-1, *self.places, self.filters]) + self.bias)
