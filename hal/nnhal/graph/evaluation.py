"""Runs one node through its operator's NumPy reference."""

from collections.abc import Sequence

import numpy as np

from nnhal.errors import InvalidArgumentError, InvalidModelError
from nnhal.graph.nodes import Node, Operator, own_faults
from nnhal.graph.types import BFLOAT16, FLOAT32, Array, TensorType, is_float


def evaluate_unrounded(
    node: Node, inputs: Sequence[Array], op: Operator | None = None
) -> list[Array]:
    """The node's real results before they are rounded to its output types.

    `op` stands in for the node's operator where that has symbolic attributes.
    """
    op = op or node.op
    arguments = []
    for value, array in zip(node.inputs, inputs, strict=True):
        if value.type.quantization:
            array = value.type.quantization.dequantize(array)
        elif is_float(array.dtype) and not (op.moves_data or op.reads_bits):
            array = array.astype(np.float64, copy=False)
        arguments.append(array)
    with np.errstate(all="ignore"):
        results = _custom_results(node, op, arguments) if op.namespace else op.reference(*arguments)
    return [np.asarray(r) for r in (results if isinstance(results, tuple) else (results,))]


def _custom_results(node: Node, op: Operator, arguments: Sequence[Array]) -> tuple[Array, ...]:
    """A reference must neither change its inputs nor give other shapes than `infer` does."""
    views = [np.broadcast_to(array, array.shape) for array in arguments]
    with own_faults(op, "reference"):
        given = op.reference(*views)
        results = tuple(map(np.asarray, given if isinstance(given, tuple | list) else [given]))
    types = [
        TensorType(v.type.real.dtype, x.shape) for v, x in zip(node.inputs, views, strict=True)
    ]
    found, expected = ([list(x.shape) for x in side] for side in (results, op.output_types(types)))
    if found != expected:
        raise InvalidModelError(
            f"the reference of {op.name} gives the shapes {found}, but `infer` says {expected}"
        )
    return results


def round_to(result: Array, tensor: TensorType) -> Array:
    if result.dtype == tensor.dtype and not tensor.quantization:
        return result
    with np.errstate(all="ignore"):
        if tensor.quantization:
            return tensor.quantization.quantize(result, tensor.dtype)
        if tensor.dtype == BFLOAT16 and not np.can_cast(result.dtype, FLOAT32):
            result = _rounded_to_odd(result)
        return result.astype(tensor.dtype, copy=False)


def _rounded_to_odd(x: Array) -> Array:
    """The float32 toward zero, with its last bit set if any were lost.

    `ml_dtypes` reaches bfloat16 through float32, and the nearest float32 could be a false tie.
    """
    exact = x if is_float(x.dtype) else x.astype(np.longdouble)
    near = x.astype(FLOAT32)
    bits = (near.view(np.uint32) - (np.abs(near) > np.abs(exact))) | (near != exact)
    return np.asarray(bits, np.uint32).view(FLOAT32)


def evaluate(node: Node, inputs: Sequence[Array], op: Operator | None = None) -> list[Array]:
    """The node's outputs, computed in float64 and rounded once. They may be views of `inputs`."""
    try:
        results = evaluate_unrounded(node, inputs, op)
        return [round_to(r, value.type) for r, value in zip(results, node.outputs, strict=True)]
    except MemoryError as error:
        raise InvalidArgumentError(f"there is not enough memory for its sizes: {error}") from error
