"""Convolutions and linear layers with constant weights, seen as one kind of layer."""

import numpy as np

from nnhal import ops
from nnhal.graph.nodes import Node, Value
from nnhal.graph.types import FLOAT32, Array

PRODUCTS = (ops.Conv, ops.ConvTranspose, ops.Linear)


def is_product(node: Node) -> bool:
    if not isinstance(node.op, PRODUCTS) or node.quantized or node.output.dtype != FLOAT32:
        return False
    x, *parameters = node.inputs
    return x.data is None and all(p.data is not None and p.data.size for p in parameters)


def data_of(constant: Value) -> Array:
    assert constant.data is not None
    return constant.data


def grouped(node: Node) -> Array:
    """The weights as `[groups, outputs of a group, taps, inputs of a group]`."""
    weights, groups = data_of(node.inputs[1]), getattr(node.op, "groups", 1)
    return weights.reshape(groups, len(weights) // groups, -1, weights.shape[-1])


def bias_of(node: Node) -> Array:
    """In float64, and zeros if there is none."""
    given = data_of(node.inputs[2]) if len(node.inputs) > 2 else 0
    return np.zeros(len(data_of(node.inputs[1]))) + given


def gains(weights: Array) -> Array:
    """For grouped weights: how much noise in each input channel adds to the outputs' energy."""
    return np.asarray(np.einsum("gotc,gotc->gc", weights, weights), np.float64).ravel()


def response(weights: Array, x: Array) -> Array:
    """For grouped weights: the outputs where each input channel is constant."""
    columns = x.astype(FLOAT32).reshape(len(weights), -1)
    return np.asarray(np.einsum("gotc,gc->go", weights, columns)).ravel()
