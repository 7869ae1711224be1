"""Moving blocks of pixels into the channels or the batch, and back."""

from collections.abc import Callable

from nnhal import UnsupportedError, Value
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


def _in_any_layout(move: Callable[..., Value]) -> Callable[..., Value]:
    def lower(b: GraphBuilder, x: Value, *, block_size: int, data_format: str) -> Value:
        if data_format not in ("NHWC", "NCHW"):
            raise UnsupportedError(f"data_format={data_format} is not supported")
        channels = data_format.index("C")
        y = move(b, b.move_axis(x, channels, -1), block_size=block_size)
        return b.move_axis(y, -1, channels)

    return lower


lowers("SpaceToDepth")(_in_any_layout(shared.space_to_depth))
lowers("DepthToSpace")(_in_any_layout(shared.depth_to_space))
lowers("SpaceToBatchND")(shared.space_to_batch)
lowers("BatchToSpaceND")(shared.batch_to_space)
