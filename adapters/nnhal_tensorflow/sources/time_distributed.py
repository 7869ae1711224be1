"""Keras's `TimeDistributed` takes the batch size for the number of steps, if that is not known."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import tensorflow as tf

_patching = threading.RLock()


@contextmanager
def counting_steps() -> Iterator[None]:
    """Mends the class, since a function that is traced does not tell which layers it calls."""
    if "keras" not in sys.modules:
        yield
        return
    kind = sys.modules["keras"].layers.TimeDistributed

    def call(self: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if inputs.shape[1] is not None:
            return original(self, inputs, training, mask)
        options = {"training": training} if self.layer._call_has_training_arg else {}
        steps = {"inputs": inputs}
        if mask is not None and self.layer._call_has_mask_arg:
            steps["mask"] = mask
        results = tf.vectorized_map(
            lambda step: self.layer.call(step.pop("inputs"), **step, **options),
            tf.nest.map_structure(_swapped, steps),
        )
        return _swapped(results)

    with _patching:
        original = kind.call
        with mock.patch.object(kind, "call", call):
            yield


def _swapped(x: Any) -> Any:
    return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])
