"""The float operators that quantization-aware training leaves in a graph."""

from nnhal import Value
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


@lowers("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(
    b: GraphBuilder, x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool
) -> Value:
    """The range is moved so that 0 is a step. Halves round up, unlike in nnhal's Quantize."""
    first, last = int(narrow_range), 2**num_bits - 1
    span = b.sub(high, low)
    step, per_unit = b.div(span, last - first), b.div(last - first, span)
    zero = b.floor(b.add(b.clamp(b.sub(first, b.div(low, step)), low=first, high=last), 0.5))
    low, high = (b.mul(b.sub(end, zero), step) for end in (first, last))
    steps = b.mul(b.sub(b.maximum(b.minimum(x, high), low), low), per_unit)
    y = b.add(b.mul(b.floor(b.add(steps, 0.5)), step), low)
    known = b.known(span)
    return y if known is not None and known.all() else b.select(b.equal(span, 0), 0, y)


@lowers("FakeQuantWithMinMaxArgs")
def fake_quant_of_attributes(
    b: GraphBuilder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Value:
    low, high = b.constant(min), b.constant(max)
    return fake_quant(b, x, low, high, num_bits=num_bits, narrow_range=narrow_range)
