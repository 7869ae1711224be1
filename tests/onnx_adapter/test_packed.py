"""`DequantizePacked`, against ONNX's evaluator and llama.cpp's own package."""

import gguf
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import nnhal
from nnhal_onnx.lowerings.block_formats import FORMATS
from tests.onnx_adapter.oracle import OPTIONS, assert_close, normal, parse, single, types_in

pytestmark = [
    pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="it came with onnx 1.24"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
SHAPE = [4, 256]


def decoded(name, data, shape):
    model, feed = single("DequantizePacked", [data.ravel()], opset=29, format=name, shape=shape)
    return ReferenceEvaluator(model).run(None, feed)[0]


def blocks_of(name):
    """Random bytes, but for those that give numbers too large to compare."""
    layout = FORMATS[name]
    count = 1024 // layout.elements
    blocks = np.random.default_rng(0).integers(0, 256, (8 * count, layout.size), np.uint8)
    peaks = np.abs(decoded(name, blocks, [len(blocks), layout.elements])).max(1)
    return blocks[peaks < 1e6][:count]


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_each_format(name):
    data = blocks_of(name).ravel()
    wanted = decoded(name, data, SHAPE)
    kind = gguf.GGMLQuantizationType.__members__.get(name[5:].upper())
    if name[5:] not in ("q8_1", "q8_k", "q1_0", "q2_0"):
        assert_close(gguf.dequantize(data.reshape(4, -1), kind), wanted, 1e-6)
    assert np.ptp(wanted) > 0
    model, _ = single("DequantizePacked", [data], opset=29, format=name, shape=SHAPE, stored=[0])
    assert_close(nnhal.compile(model, options=OPTIONS)(), wanted, 1e-6)
    model, _ = single("DequantizePacked", [data], opset=29, format=name, shape=SHAPE)
    if FORMATS[name].decode is None:
        with pytest.raises(nnhal.UnsupportedError, match="must be a constant"):
            nnhal.convert(model)
        return
    compiled = nnhal.compile(model, options=OPTIONS)
    np.testing.assert_allclose(compiled(data), wanted, rtol=1e-6)
    assert {partition.device for partition in compiled.report.partitions} == {"cpu"}


@pytest.mark.parametrize("name", ["gguf:q4_0", "gguf:q4_1", "gguf:q8_0", "gguf:q4_k", "gguf:q6_k"])
def test_stored_weights_stay_packed(name):
    blocks = blocks_of(name)
    # In the first formats this is a scale of 0, beside an offset that is not.
    blocks[0, :2] = 0
    text = f"""g (float[n, 256] x, int64[2] i) => (y, z) {{
        w = DequantizePacked<format="{name}", shape={SHAPE}>(data)
        y = Gemm<transB=1>(x, w)
        z = Gather(w, i)
    }}"""
    compiled = nnhal.compile(parse(text, opset=29, data=blocks.ravel()), options=OPTIONS)
    weights, x = decoded(name, blocks, SHAPE), normal(3, 256)
    product, rows = compiled(x, np.int64([0, 3]))
    assert_close(product, x @ weights.T)
    assert_close(rows, weights[[0, 3]], 1e-6)
    assert {"BlockLinear", "BlockGather"} <= types_in(compiled)
    assert "Linear" not in types_in(compiled)
    assert {partition.device for partition in compiled.report.partitions} == {"cpu"}


@pytest.mark.parametrize(("size", "shape"), [(35, [2, 32]), (36, [4, 16]), (36, [-2, -32])])
def test_bytes_that_do_not_fit_the_shape_are_invalid(size, shape):
    attributes = {"opset": 29, "format": "gguf:q4_0", "shape": shape}
    with pytest.raises(nnhal.InvalidModelError, match="DequantizePacked"):
        nnhal.convert(single("DequantizePacked", [np.zeros(size, np.uint8)], **attributes)[0])
