"""The recurrent primitives. MindSpore spells its other recurrent layers step by step."""

from __future__ import annotations

from nnhal import Value
from nnhal.adapter import Dim, product
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site, only


@lowers("LSTM", implied="input_size dropout num_directions")
def lstm(
    b: Site,
    x: Value,
    hidden: Value,
    cell: Value,
    packed: Value,
    *,
    hidden_size: int,
    num_layers: int,
    has_bias: bool,
    bidirectional: bool,
    proj_size: int = 0,
) -> tuple[Value, ...]:
    """`packed` has the weights, the recurrent weights, and one bias, or on a GPU two."""
    only("proj_size", proj_size, 0)
    only("num_layers", num_layers, 1)
    only("bidirectional", bidirectional, False)
    rows, width = 4 * hidden_size, x.shape[2]
    matrix = b.as_shape(packed, [product(packed.shape)])
    sizes: list[Dim] = [rows * width, rows * hidden_size]
    weights, recurrent, rest = b.split(matrix, 0, [*sizes, matrix.shape[0] - sum(sizes)])
    biases = b.as_shape(rest, [rest.shape[0] // rows, rows])
    y, *last = b.lstm(
        x,
        b.as_shape(weights, [rows, width]),
        b.as_shape(recurrent, [rows, hidden_size]),
        b.reduce_sum(biases, axes=[0]) if has_bias else b.full([rows], 0, x.dtype),
        b.squeeze(hidden, 0),
        b.squeeze(cell, 0),
    )
    return y, *(b.unsqueeze(state, 0) for state in last)
