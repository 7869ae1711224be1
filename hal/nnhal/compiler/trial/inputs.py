"""Made-up inputs for a trial."""

from collections.abc import Iterator

import numpy as np

from nnhal import ops
from nnhal.compiler.support import sample_sizes
from nnhal.compiler.tuning.samples import draw
from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.sizing import within_bounds
from nnhal.graph.types import Array, TensorType
from nnhal.model.network import Network

Inputs = dict[str, Array]


def sequences(network: Network) -> Iterator[list[Inputs]]:
    """The inputs of successive calls: the most varied first, then those that more models take.

    Two calls have the sample sizes. A symbolic model gets a third with other sizes.
    """
    graph, generator = network.graph, np.random.default_rng(0)
    sample, rows = sample_sizes(graph), _table_rows(graph)
    other = {s.name: within_bounds(s, sample[s.name] + 1) for s in graph.symbols}

    def inputs(sizes: Sizes, integer: int | None) -> Inputs:
        pairs = zip(network.input_names, graph.inputs, strict=False)
        return {
            name: _array(x.type.sized(sizes), generator, integer, rows.get(x)) for name, x in pairs
        }

    for integer in (None, 1, 0):
        yield [inputs(sizes, integer) for sizes in (sample, sample, *[other] * (other != sample))]


def _array(
    tensor: TensorType, generator: "np.random.Generator", integer: int | None, rows: int | None
) -> Array:
    """With an `integer`, all masks, counts and indices are that, and floats are positive."""
    shape, dtype = tensor.static_shape, tensor.dtype
    if tensor.quantization or (integer is None and not rows):
        return draw(tensor, generator)
    if integer is None:
        return np.asarray(generator.integers(0, rows, shape), dtype)
    if dtype.kind in "biu":
        return np.full(shape, integer, dtype)
    return np.asarray(generator.uniform(0.1, 0.9, shape), dtype)


def _table_rows(graph: Graph) -> dict[Value, int]:
    """For each input that picks rows of a table, such as tokens, how many there are."""
    rows: dict[Value, int] = {}
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Reshape | ops.Cast) and node.output in rows:
            rows[node.inputs[0]] = rows[node.output]
        elif isinstance(node.op, ops.Gather):
            table, indices = node.inputs
            if isinstance(size := table.shape[node.op.axis], int):
                rows[indices] = min(size, rows.get(indices, size))
    return {x: count for x, count in rows.items() if x.dtype.kind == "i"}
