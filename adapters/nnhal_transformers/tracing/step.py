"""One step of a decoder as it is traced: the cache's states, and the layers that write them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import cache_utils

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, DType
from nnhal_torch.tracing import Tracer


class Step:
    """`before` and `after` are the cache's length without and with the step's tokens.

    In an `exact` step the capacity equals `after`, so the model's code can read sizes as it does
    with a `DynamicCache`.
    """

    def __init__(
        self, tracer: Tracer, tokens: torch.Tensor, mask: torch.Tensor, dtype: DType, exact: bool
    ) -> None:
        self.tracer, self.tokens, self.mask = tracer, tokens, mask
        self.dtype, self.exact = dtype, exact
        self.batch, self.capacity = tracer.value(mask).shape
        b = tracer.b
        self.before = b.state("length", np.zeros((), np.int64))
        self.after = b.add(self.before, tracer.value(tokens).shape[1])
        b.update(self.before, self.after)
        self._recurrent: list[tuple[Value, dict[int, Any], int]] = []

    def length(self, written: bool) -> Any:
        if self.exact:
            return self.mask.shape[1] - (0 if written else self.tokens.shape[1])
        return self.tracer.tensor(self.after if written else self.before)

    def state(self, name: str, dtype: DType, shape: Sequence[Dim]) -> Value:
        empty = np.zeros([size if isinstance(size, int) else 0 for size in shape], dtype)
        return self.tracer.b.state(name, empty, shape=shape)

    def append(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        b, new = self.tracer.b, self.tracer.value(rows)
        shape = (self.batch, *new.shape[1:-2], self.capacity, new.shape[-1])
        cache = self.state(name, self.dtype, shape)
        b.update(cache, written := b.cache_write(cache, new, self.before, axis=-2))
        return self.tracer.tensor(written)

    def carry(self, name: str, tensors: dict[int, Any], examples: dict[int, Any]) -> None:
        """Fills `tensors` with states like `examples`, for the model to change in place."""
        for index, example in examples.items():
            if example is not None:
                shape = (self.batch, *example.shape[1:])
                state = self.state(f"{name}.{index}", np.dtype(np.float32), shape)
                tensors[index] = self.tracer.tensor(state)
                self._recurrent.append((state, tensors, index))

    def finish(self) -> None:
        """Padding leaves a recurrent state as it was."""
        b = self.tracer.b
        for state, tensors, index in self._recurrent:
            real = b.gather(self.tracer.value(self.mask), self.before, axis=1)
            real = b.reshape(real, shape=(self.batch, *[1] * (state.rank - 1)))
            b.update(state, b.select(real, self.tracer.value(tensors[index]), state))


class KeyValueLayer(cache_utils.DynamicLayer):  # type: ignore[misc]
    """A sliding window is the mask's affair, so all layers keep all of their keys."""

    def __init__(self, step: Step, index: int) -> None:
        cache_utils.DynamicLayer.__init__(self)
        self._step, self._index = step, index

    def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        self.keys: Any = self._step.append(f"keys.{self._index}", keys)
        self.values: Any = self._step.append(f"values.{self._index}", values)
        self.is_initialized: bool = True
        return self.keys, self.values

    def get_mask_sizes(self, query_length: Any) -> tuple[Any, int]:
        return self._step.mask.shape[1], 0

    def get_seq_length(self) -> Any:
        return self._step.length(self.is_initialized)


class RecurrentLayer(cache_utils.LinearAttentionLayer):  # type: ignore[misc]
    """It has a past from the start, of zeros. `example` is the layer after a run in PyTorch."""

    def __init__(self, step: Step, index: int, example: Any) -> None:
        cache_utils.LinearAttentionLayer.__init__(self, example.number_of_states)
        self._step = step
        for flags in ("is_conv_states_initialized", "is_recurrent_states_initialized"):
            setattr(self, flags, dict(getattr(example, flags)))
        self.has_previous_state = dict(example.has_previous_state)
        self.conv_kernel_size = dict(example.conv_kernel_size)
        self.dtype, self.device = example.dtype, example.device
        step.carry(f"convolution.{index}", self.conv_states, example.conv_states)
        step.carry(f"recurrence.{index}", self.recurrent_states, example.recurrent_states)

    def get_seq_length(self) -> Any:
        return self._step.length(False)


class HybridLayer(KeyValueLayer, RecurrentLayer):
    def __init__(self, step: Step, index: int, example: Any) -> None:
        KeyValueLayer.__init__(self, step, index)
        RecurrentLayer.__init__(self, step, index, example)


def is_recurrent(layer: Any) -> bool:
    return isinstance(layer, cache_utils.LinearAttentionCacheLayerMixin)


def attends(cache: Any) -> bool:
    """Whether any layer keeps keys. Else a mask is about the new tokens alone."""
    layers = getattr(cache, "self_attention_cache", cache).layers
    return any(isinstance(layer, cache_utils.CacheLayerMixin) for layer in layers)


def layer_like(example: Any, step: Step, index: int) -> Any:
    match type(example):
        case cache_utils.DynamicLayer | cache_utils.DynamicSlidingWindowLayer:
            return KeyValueLayer(step, index)
        case cache_utils.LinearAttentionLayer:
            return RecurrentLayer(step, index, example)
        case (
            cache_utils.LinearAttentionAndFullAttentionLayer
            | cache_utils.LinearAttentionAndSlidingWindowAttentionLayer
        ):
            return HybridLayer(step, index, example)
        case cache_utils.DummyLayer:
            return example
    raise UnsupportedError(f"its cache has a {type(example).__name__}, which is not supported")
