"""Python's indexing, as TensorFlow and TFLite encode it."""

from collections.abc import Sequence

from nnhal.graph import dims
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Value
from nnhal.model.builder import Builder
from nnhal.ops.checks import require


def strided_slice(
    b: Builder,
    x: Value,
    begin: Sequence[Dim],
    end: Sequence[Dim],
    strides: Sequence[int],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """`x[begin[0]:end[0]:strides[0], ...]`, where bit `i` of a mask changes entry `i`.

    The entry loses its begin or its end, or becomes `...`, `None` or the single index `begin[i]`.
    """
    count = len(begin)
    require(count == len(end) == len(strides), "a slice needs as many begins as ends and strides")
    entries = range(count)
    require(sum(ellipsis_mask >> i & 1 for i in entries) <= 1, "a slice has two ellipses")
    skipped = x.rank - sum(not (ellipsis_mask | new_axis_mask) >> i & 1 for i in entries)
    require(skipped >= 0, f"a slice has more indices than {x.type} has axes")

    axis = 0
    shape: list[Dim] = []
    for i in entries:
        if ellipsis_mask >> i & 1:
            shape += x.shape[axis : axis + skipped]
            axis += skipped
        elif new_axis_mask >> i & 1:
            shape.append(1)
        elif shrink_axis_mask >> i & 1:
            x = b.narrow(x, axis, dims.if_negative(begin[i], begin[i] + x.shape[axis], begin[i]), 1)
            axis += 1
        else:
            start = None if begin_mask >> i & 1 else begin[i]
            stop = None if end_mask >> i & 1 else end[i]
            x = b.slice_axis(x, axis, start, stop, strides[i])
            shape.append(x.shape[axis])
            axis += 1
    shape += x.shape[axis:]
    return x if x.shape == tuple(shape) else b.reshape(x, shape=shape)
