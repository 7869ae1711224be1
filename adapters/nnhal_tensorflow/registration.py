"""Makes a custom operator a TensorFlow function that says which operator it implements."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import tensorflow as tf

import nnhal
from nnhal import ops
from nnhal.adapter import Array, model_of
from nnhal_tensorflow.graph.protos import numpy_dtype

_FIELDS = {"bool": "b", "int": "i", "float": "f"}


def function_for(definition: type[ops.Operator]) -> Callable[..., Any]:
    plain = [m.name for m in definition.mappings if m.framework == "tensorflow" and not m.lower]
    if not plain:
        raise nnhal.InvalidArgumentError(
            f"{definition.name} needs a mapping from 'tensorflow' that has no `lower`"
        )

    def call(*inputs: Any, **attributes: Any) -> Any:
        tensors = [tf.convert_to_tensor(x) for x in inputs]
        results = _function(plain[0], definition(**attributes))(*tensors)
        return results[0] if len(results) == 1 else tuple(results)

    return call


def _annotation(name: str, op: ops.Operator) -> Any:
    message = tf.compat.v1.NameAttrList(name=name)
    # With this, TFLite's converter keeps the call whole, and stores the others as its options.
    message.attr["tfl_fusable_op"].b = True
    for attribute in op.schema():
        value, stored = getattr(op, attribute.name), message.attr[attribute.name]
        if attribute.kind in _FIELDS and not attribute.many:
            setattr(stored, _FIELDS[attribute.kind], value)
        else:
            stored.s = (json.dumps(value, default=str) if attribute.many else str(value)).encode()
    return message


@lru_cache(maxsize=256)
def _function(name: str, op: ops.Operator) -> Any:
    def run(*arrays: Array) -> list[Array]:
        compiled = _ready(op, tuple((array.dtype, array.shape) for array in arrays))
        return list(compiled.run({f"x{i}": array for i, array in enumerate(arrays)}).values())

    def custom_operator(*tensors: Any) -> list[Any]:
        types = [
            (numpy_dtype(x.dtype), [f"s{i}_{j}" if n is None else n for j, n in enumerate(x.shape)])
            for i, x in enumerate(tensors)
        ]
        outputs = model_of(op, types).outputs
        results = tf.numpy_function(run, tensors, [y.dtype for y in outputs], stateful=False)
        results = tf.nest.flatten(results)
        for result, output in zip(results, outputs, strict=True):
            result.set_shape([size if isinstance(size, int) else None for size in output.shape])
        return list(results)

    return tf.function(
        custom_operator, autograph=False, experimental_implements=str(_annotation(name, op))
    )


@lru_cache(maxsize=32)
def _ready(op: ops.Operator, types: tuple[Any, ...]) -> nnhal.CompiledModel:
    return nnhal.compile(model_of(op, types), options=nnhal.Options(devices=["cpu"]))
