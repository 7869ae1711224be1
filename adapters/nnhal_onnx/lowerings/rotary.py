"""Rotary embeddings, of the default domain and of `com.microsoft`."""

from nnhal import UnsupportedError, Value
from nnhal_onnx.builder import Builder, fixed, require
from nnhal_onnx.lowerings.attention import join_heads, split_heads
from nnhal_onnx.registry import MICROSOFT, lowers


def rotated(
    b: Builder, x: Value, cos: Value, sin: Value, positions: Value | None, interleaved: int
) -> Value:
    """`x` is `[batch, heads, length, depth]`. The tables have one column for each pair."""

    def factors(table: Value) -> Value:
        rows = b.gather(table, positions, axis=0, wrap_negative=False) if positions else table
        batch, length, pairs = rows.shape
        twice = b.stack([b.to(rows, x.dtype)] * 2, -1 if interleaved else -2)
        return b.shaped(twice, batch, 1, length, 2 * fixed(pairs, "the rotated width"))

    return b.rotary_embedding(x, factors(cos), factors(sin), interleaved=bool(interleaved))


def counted_from(b: Builder, first: Value, x: Value) -> Value:
    """Positions for `x`, from `first` on: one number, or one for each batch."""
    return b.add(b.along(first, 0, 2), b.arange(x.shape[2], first.dtype))


@lowers("RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(b, x, num_heads) if x.rank == 3 else x
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    if not isinstance(pairs, int):
        pairs = fixed(cos.shape[-1], "the rotated width")
    cos, sin = (b.shaped(table, *table.shape[:-1], pairs) for table in (cos, sin))
    y = rotated(b, heads, cos, sin, positions, interleaved)
    return join_heads(b, y) if x.rank == 3 else y


# ONNX Runtime reads `scale`, and does nothing with it.
@lowers("RotaryEmbedding", domain=MICROSOFT)
def microsoft_rotary_embedding(
    b: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    if is_packed_batching:
        raise UnsupportedError("ragged batches are not supported")
    width = 2 * fixed(cos.shape[-1], "the rotated width")
    require(rotary_embedding_dim in (0, width), f"its tables rotate {width} elements")
    heads = x
    if x.rank == 3:
        heads = split_heads(b, x, num_heads or fixed(x.shape[2], "the number of heads") // width)
    if positions.rank < 2:
        positions = counted_from(b, b.single(positions), heads)
    y = rotated(b, heads, cos, sin, positions, interleaved)
    return join_heads(b, y) if x.rank == 3 else y
