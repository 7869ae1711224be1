"""Puts weights in blocks, and leaves the tensors between layers in floats."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from _nnhal import usable_cores
from nnhal.graph.nodes import Node, Value
from nnhal.model.packed import PackedMatrix
from nnhal.ops import Gather
from nnhal.ops.builder import GraphBuilder
from nnhal.quantization.blocks import packed
from nnhal.quantization.editing import Edit
from nnhal.quantization.layers import Layer, Matrix

_MINOR_TABLE = 1 / 8


def packing(layers: Mapping[Node, Layer], bits: int) -> Edit:
    tables = {m for layer in layers.values() if layer.role == "table" for m in layer.matrices}
    formats = _formats(layers.values(), tables, bits)
    with ThreadPoolExecutor(usable_cores()) as pool:
        results = pool.map(lambda matrix: packed(matrix.data, *formats[matrix]), formats)
        done = dict(zip(formats, results, strict=True))

    def edit(b: GraphBuilder, node: Node) -> Value | None:
        layer = layers.get(node)
        matrices = [found for matrix in layer.matrices if (found := done[matrix])] if layer else []
        if not layer or len(matrices) < len(layer.matrices):
            return None
        if isinstance(node.op, Gather):
            y = matrices[0].rows(b, node.inputs[1], node.output.dtype, node.op.wrap_negative)
        elif (
            layer.role == "right"
            and bits == 8
            and len(matrices) == 1
            and layer.matrices[0] in tables
        ):
            # Rounding the input of a language model's last layer costs as much accuracy as all the
            # weights do. A second row reads no more of the matrix.
            y = matrices[0].fine_linear(b, node.inputs[0], *node.inputs[2:])
        elif layer.role == "right":
            y = _product(b, matrices, node.inputs[0], *node.inputs[2:])
        else:
            y = b.move_axis(_product(b, matrices, b.move_axis(node.inputs[1], -1, -2)), -1, -2)
        return b.as_shape(y, node.output.shape)

    return edit


def _formats(
    layers: Collection[Layer], tables: set[Matrix], bits: int
) -> dict[Matrix, tuple[int, int]]:
    """The bits and the block size of each matrix. Two kinds of table keep 8 bits.

    One that also gives a language model's logits then takes fewer bytes than two matrices at 4. One
    that is small beside another, as that of positions is, costs little and touches every token.
    """
    factors = {m for layer in layers if layer.role != "table" for m in layer.matrices}
    least = _MINOR_TABLE * max((table.data.size for table in tables), default=0)
    formats = {matrix: (bits, 32) for layer in layers for matrix in layer.matrices}
    formats |= {table: (8, 32) for table in tables if table.data.size < least}
    return formats | dict.fromkeys(tables & factors, (8, 64))


def _product(
    b: GraphBuilder, matrices: Sequence[PackedMatrix], x: Value, bias: Value | None = None
) -> Value:
    if len(matrices) == 1:
        return matrices[0].linear(b, x, bias)
    x = b.unsqueeze(x, 0) if x.rank == 2 else x
    parts = [
        matrix.linear(b, x if x.shape[-3] == 1 else b.narrow(x, -3, index, 1))
        for index, matrix in enumerate(matrices)
    ]
    return b.concat(*parts, axis=-3)
