"""The layers that Keras 2 made of TensorFlow's functions, as in `tf.nn.relu(x)` or `x + 1`."""

import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import tensorflow as tf
from google.protobuf import json_format

from nnhal import UnsupportedError
from nnhal_tensorflow.graph.protos import Node
from nnhal_tensorflow.lowerings.registry import LOWERINGS

# A file names the function to call, so only those that do nothing but add operators are allowed.
_PURE_NAMESPACE = re.compile(r"(__operators__|bitwise|image|linalg|math|nn|signal)\.[a-z]\w*")
_PURE_FUNCTIONS = """
    argmax argmin argsort batch_to_space batch_to_space_nd boolean_mask broadcast_to cast
    clip_by_norm clip_by_value concat convert_to_tensor depth_to_space einsum ensure_shape
    expand_dims extract_image_patches eye fill floor_div gather gather_nd identity linspace meshgrid
    norm one_hot ones ones_like pad range rank realdiv repeat reshape reverse reverse_sequence roll
    scatter_nd sequence_mask shape size slice sort space_to_batch space_to_batch_nd space_to_depth
    split squeeze stack stop_gradient strided_slice tensor_scatter_nd_add tensor_scatter_nd_update
    tensordot tile transpose truncatediv truncatemod unique unstack where zeros zeros_like
"""


def function_layer(config: Mapping[str, Any]) -> Callable[..., Any]:
    name = config["function"]
    bare = name.removeprefix("compat.v1.")
    raw = bare.startswith("raw_ops.") and bare.removeprefix("raw_ops.") in LOWERINGS
    if raw or _PURE_NAMESPACE.fullmatch(bare) or bare in _PURE_FUNCTIONS.split():
        function: Any = reduce(lambda x, part: getattr(x, part, None), name.split("."), tf)
        if callable(function):
            return partial(_call, function)
    raise UnsupportedError(f"the function tf.{name} is not supported")


def _call(function: Callable[..., Any], first: Any, /, name: Any = None, **kwargs: Any) -> Any:
    # In `2 / y`, the file has lost the constant's type.
    if not any(map(tf.is_tensor, tf.nest.flatten(first))) and tf.is_tensor(kwargs.get("y")):
        first = tf.constant(first, kwargs["y"].dtype)
    return function(first, **kwargs)


def slicing_layer(config: Mapping[str, Any]) -> Callable[..., Any]:
    function = function_layer(config)

    def restored(x: Any) -> Any:
        if isinstance(x, dict):
            return slice(x["start"], x["stop"], x["step"])
        return tuple(map(restored, x)) if isinstance(x, tuple | list) else x

    return lambda x, **kwargs: function(x, **{key: restored(v) for key, v in kwargs.items()})


def node_layer(config: Mapping[str, Any]) -> Callable[..., Any]:
    """Up to TensorFlow 2.3, such a layer holds one node of a graph."""
    message = json_format.ParseDict(config["node_def"], tf.compat.v1.NodeDef())
    node = Node(message)
    if node.operator not in LOWERINGS:
        raise UnsupportedError(f"its operator {node.operator} is not implemented")
    types = [kind for argument in node.definition.input_arg for kind in node.types(argument)]
    constants = sorted((int(at), value) for at, value in (config.get("constants") or {}).items())

    def call(inputs: Any) -> Any:
        inputs = tf.nest.flatten(inputs)
        for position, value in constants:
            inputs.insert(position, tf.constant(value, tf.as_dtype(types[position])))
        graph = tf.compat.v1.get_default_graph()
        outputs = graph.create_op(node.operator, inputs, attrs=dict(message.attr)).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    return call
