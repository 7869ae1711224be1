"""What all elementwise operators share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from nnhal.graph.operator import Operator
from nnhal.graph.types import (
    FLOATS,
    NUMBERS,
    Array,
    TensorType,
)
from nnhal.ops.checks import (
    broadcast_shapes,
    require_same_dtype,
)

if TYPE_CHECKING:
    pass


class Elementwise(Operator):
    """Each output element depends on the matching element of each input, after broadcasting."""

    # The operator on symbolic sizes; it gives None where they leave the result open.
    size_rule: ClassVar[Callable[..., Any] | None] = None

    def on_sizes(self, *inputs: Array) -> Array | None:
        rule = type(self).size_rule
        if rule is None:
            return None
        result = np.asarray(np.frompyfunc(rule, len(inputs), 1)(*inputs), object)
        return None if any(item is None for item in result.flat) else result


class Unary(Elementwise):
    dtypes = FLOATS
    function: ClassVar[Callable[..., Array]]

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return type(self).function(x)


class Binary(Elementwise):
    dtypes = NUMBERS
    function: ClassVar[Callable[..., Array]]

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        require_same_dtype(x, y)
        return x.with_shape(broadcast_shapes(x.shape, y.shape))

    def reference(self, x: Array, y: Array) -> Array:
        return type(self).function(x, y)
