"""nnhal's adapter for TensorFlow and Keras. Importing it imports neither."""

from collections.abc import Callable
from typing import Any

from nnhal import ops
from nnhal_tensorflow.adapter import TensorFlowAdapter

__all__ = ["TensorFlowAdapter", "custom_function"]


def custom_function(definition: type[ops.Operator]) -> Callable[..., Any]:
    """A function of tensors, and of attributes by keyword, that calls a custom operator.

    It runs in TensorFlow. nnhal converts it to the operator, and TFLite's converter to a custom
    code, both under the name of the definition's mapping from `tensorflow`.
    """
    from nnhal_tensorflow.registration import function_for

    return function_for(definition)
