"""Quantized, dynamic-range and compressed operators against LiteRT's reference kernels."""

import itertools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.tflite_adapter.oracle import (
    PLAIN,
    assert_heavy_operators_on,
    assert_matches,
    compiled_on,
    litert,
    results_of,
)
from tests.tflite_adapter.writing import (
    Tensor,
    Writer,
    floats,
    given,
    i32,
    integers,
    quantized,
    reseed,
    result,
    single,
)

reseed()

UNIT = {"strideH": 1, "strideW": 1}
CONV, DEPTHWISE = {"options": "Conv2D", **UNIT}, {"options": "DepthwiseConv2D", **UNIT}
DENSE = {"options": "FullyConnected"}
SCALES = np.float32([0.004, 0.001, 0.002, 0.003])


def bias(scales, dtype=np.int32, reach=3000):
    return Tensor(integers(4, low=-reach, high=reach, dtype=dtype), scales)


def cases_of(dtype):
    """The same real ranges in each of the three types."""
    step = 1 / 256 if dtype == np.int16 else 1
    middle = 128 if dtype == np.uint8 else 0
    shift = 0 if dtype == np.int16 else 1

    def x(*shape, scale=0.05, offset=-20):
        point = middle + offset * shift
        return quantized(*shape, scale=scale * step, zero_point=point, dtype=dtype, role="input")

    def y(scale=0.05, offset=-20):
        return result(dtype, scale * step, middle + offset * shift)

    def weights(*shape, axis=0):
        if dtype == np.uint8:
            return quantized(*shape, scale=0.002, zero_point=140, dtype=dtype), bias(1e-4)
        wide = np.int64 if dtype == np.int16 else np.int32
        return quantized(*shape, scale=SCALES, axis=axis), bias(SCALES * 0.05 * step, wide)

    pool = {"options": "Pool2D", "filterHeight": 3, "filterWidth": 3, "strideH": 2, "strideW": 2}
    yield single(
        "CONV_2D",
        x(1, 6, 6, 5),
        *weights(4, 3, 3, 5),
        out=y(0.1, 9),
        fusedActivationFunction=3,
        **CONV,
    )
    yield single(
        "DEPTHWISE_CONV_2D",
        x(1, 6, 6, 2),
        *weights(1, 3, 3, 4, axis=3),
        out=y(),
        depthMultiplier=2,
        **DEPTHWISE,
    )
    yield single("FULLY_CONNECTED", x(3, 2, 10), *weights(4, 20), out=y(0.1, 3), **DENSE)
    kernel, offsets = weights(4, 3, 3, 2)
    yield single(
        "TRANSPOSE_CONV",
        i32([1, 6, 6, 4]),
        kernel,
        x(1, 3, 3, 2),
        offsets,
        out=y(),
        options="TransposeConv",
        strideH=2,
        strideW=2,
    )
    for name in ("Add", "Sub", "Mul"):
        yield single(
            name.upper(),
            x(9, 8),
            x(8, scale=0.02, offset=30),
            out=y(0.09, 5),
            options=name,
            **({} if name == "Mul" else {"potScaleInt16": False}),
        )
    yield single("AVERAGE_POOL_2D", x(1, 6, 6, 3), out=y(), **pool)
    yield single("MAX_POOL_2D", x(1, 6, 6, 3), out=y(), **pool)
    yield single("MEAN", x(2, 32, 32, 9), i32([1, 2]), out=y(0.01, 0), options="Reducer")
    yield single("PAD", x(3, 3), i32([[1, 1], [0, 2]]), out=y())
    yield single("RESHAPE", x(3, 4), i32([12]), out=y(0.2, 7))
    yield single(
        "RESIZE_NEAREST_NEIGHBOR",
        x(1, 3, 4, 2),
        i32([5, 9]),
        out=y(),
        options="ResizeNearestNeighbor",
    )
    yield single("LEAKY_RELU", x(60), out=y(0.04, -9), options="LeakyRelu", alpha=0.2)
    yield single("RELU", x(60), out=y(0.03, -128))
    yield single("QUANTIZE", x(60), out=y(0.08, 11))
    yield single("QUANTIZE", given(floats(60) * 4), out=y())
    yield single("DEQUANTIZE", x(60))
    yield single("GATHER", x(5, 3), given(i32([4, 0])), out=y(), options="Gather")
    for flags in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
        for size in ([5, 9], [6, 1], [100, 70]):
            image = x(1, 3, 4, 2)
            yield single(
                "RESIZE_BILINEAR", image, i32(size), out=y(), options="ResizeBilinear", **flags
            )
        size = given(i32([100, 70]))
        yield single("RESIZE_BILINEAR", image, size, out=y(), options="ResizeBilinear", **flags)
    for name in ("MAXIMUM", "MINIMUM"):
        yield single(name, x(60), x(60), out=y())
        yield single(name, x(60), x(60, scale=0.02, offset=5), out=y(0.1, 3))
    yield single("SELECT_V2", given(floats(60) > 0), x(60), x(60, scale=0.02), out=y())
    if dtype != np.uint8:
        for name in ("EXP", "GELU", "LOG"):
            yield single(name, x(3000), out=y(0.04, 9))
        yield single("GELU", x(3000), out=y(0.03, -90), options="Gelu", approximate=True)
        positive = x(3000, offset=0)
        positive.data &= np.iinfo(dtype).max
        yield single("RSQRT", positive, out=y(0.04, -128))
    if dtype == np.int16:
        for length, beta in ((9, 1.0), (9, 0.3), (700, 2.0)):
            yield single("SOFTMAX", x(40, length), out=y(1 / 128), options="Softmax", beta=beta)
    else:
        yield single("SOFTMAX", x(6, 9), out=y(1 / 256, -128), options="Softmax", beta=1.0)
        yield single("LOGISTIC", x(60), out=y(1 / 256, -128))
        yield single("TANH", x(60), out=y(1 / 128, 0))
        yield single("HARD_SWISH", x(60), out=y(0.04, -90))
        yield single(
            "ARG_MAX", x(9, 5), i32(1), out=result(np.int32), options="ArgMax", outputType=2
        )
        yield single("LESS", x(60), x(60, scale=0.031), out=result(bool))
    if dtype == np.uint8:
        yield single(
            "CONCATENATION",
            x(2, 9),
            x(2, 4, scale=0.02),
            out=y(0.04, 0),
            options="Concatenation",
            axis=1,
        )
    else:
        yield single(
            "BATCH_MATMUL", x(2, 3, 8), x(2, 4, 8), out=y(0.9, 0), options="BatchMatMul", adjY=True
        )


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=f"{case}-{np.dtype(dtype)}")
        for dtype in (np.int8, np.uint8, np.int16)
        for case in cases_of(dtype)
    ],
)
def test_quantized_operator_is_within_one_step(case, device):
    content, feeds = case.build()
    assert_matches(content, [feeds], device, steps=int(case.name not in ("LESS", "ARG_MAX")))


@pytest.mark.parametrize("scale", [2**-12, 3e-5, 2e-4, 1e-3])
@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
def test_every_int16_is_squashed_to_within_one_step(name, scale, device):
    x = given(np.arange(-(2**15), 2**15).astype(np.int16), scale)
    content, feeds = single(name, x, out=result(np.int16, 2**-15)).build()
    assert_matches(content, [feeds], device, steps=1)


REQUANTIZED = [
    *itertools.product([np.float16, np.float32], [np.int8, np.uint8, np.int16]),
    *itertools.product([np.int8, np.uint8], [np.int8, np.uint8, np.int16]),
    *itertools.product([np.int16], [np.int8, np.int16, np.int32]),
    *itertools.product([np.int32], [np.int8, np.int16]),
]


@pytest.mark.parametrize(("source", "target"), REQUANTIZED)
def test_quantize_takes_every_pair_of_types_that_litert_does(source, target, device):
    def step(dtype):
        return 1.7 / np.iinfo(dtype).max

    if np.dtype(source).kind == "f":
        x = given(floats(500).astype(source))
    else:
        point = 9 * (np.dtype(source).itemsize == 1)
        x = quantized(500, scale=step(source) * 0.9, zero_point=point, dtype=source, role="input")
    output = result(target, step(target), 3 * (np.dtype(target).itemsize == 1))
    content, feeds = single("QUANTIZE", x, out=output).build()
    assert_matches(content, [feeds], device, steps=int(np.int32 not in (source, target)))


def test_quantize_saturates_an_int32_however_far_out_it_lies(device):
    x = given(i32([-(2**31), -40000, 5, 40000, 2**31 - 1]), 1000.0)
    content, feeds = single("QUANTIZE", x, out=result(np.int16, 1.0)).build()
    assert compiled_on(device, content)(*feeds).tolist() == [-32768, -32768, 5000, 32767, 32767]


def test_the_longest_dot_product_does_not_saturate(device):
    content, feeds = single(
        "FULLY_CONNECTED",
        given(np.full((1, 4096), 127, np.int8), 1.0, -128),
        Tensor(np.int8([[127], [-127]]).repeat(4096, axis=1), 1.0),
        None,
        out=result(np.int8, 255 * 127 * 4096 / 100),
        **DENSE,
    ).build()
    assert compiled_on(device, content)(*feeds).tolist() == [[100, -100]]


@pytest.mark.parametrize("scale", [0.0, 1e-9])
def test_a_channel_of_zero_weights_is_within_one_step(scale, device):
    scales = np.float32([scale, *SCALES[1:]])
    weights = quantized(4, 1, 1, 9, scale=scales)
    weights.data[0] = 0
    image = quantized(1, 4, 4, 9, scale=0.05, zero_point=7, role="input")
    output = result(np.int8, 0.05, 3)
    content, feeds = single(
        "CONV_2D", image, weights, bias(scales * 0.05), out=output, **CONV
    ).build()
    assert_matches(content, [feeds], device, steps=1)


def test_a_bias_beyond_32_bits_is_kept(device):
    offsets = bias(SCALES * 1e-6, np.int64, reach=2**36)
    image = quantized(1, 4, 4, 9, scale=1e-6, dtype=np.int16, role="input")
    weights, output = quantized(4, 1, 1, 9, scale=SCALES), result(np.int16, 0.02)
    content, feeds = single("CONV_2D", image, weights, offsets, out=output, **CONV).build()
    assert_matches(content, [feeds], device, steps=1)


def test_ties_round_without_bias(device):
    image = quantized(1, 64, 64, 8, scale=0.1, role="input")
    window = {"filterHeight": 2, "filterWidth": 1, "strideH": 2, "strideW": 1}
    content, feeds = single(
        "AVERAGE_POOL_2D", image, out=result(np.int8, 0.1), options="Pool2D", **window
    ).build()
    exact = feeds[0].reshape(1, 32, 2, 64, 8).mean(axis=2)
    errors = compiled_on(device, content)(*feeds) - exact
    assert np.abs(errors).max() <= 0.5
    assert abs(errors.mean()) < 0.02


def picture(*shape):
    """Values as images have them, which fall exactly between the steps of an asymmetric scale."""
    pixels = integers(*shape, low=0, high=256)
    pixels.flat[:2] = 0, 255
    return given((pixels / 127.5 - 1).astype(np.float32))


def nibbles(*shape, scale):
    values = integers(*shape, low=-7, high=8).ravel() & 15
    packed = (values[0::2] | values[1::2] << 4).astype(np.uint8)
    return Tensor(packed, scale, fields={"type": schema.TensorType.INT4, "shape": list(shape)})


LEGACY = Tensor(quantized(4, 12, scale=1).data.view(np.uint8), 0.01)
HYBRID = [
    *(
        single(
            "FULLY_CONNECTED",
            given(floats(3, 12) + 1),
            weights,
            floats(4),
            asymmetricQuantizeInputs=flag,
            **DENSE,
        )
        for weights in (
            quantized(4, 12, scale=0.01),
            quantized(4, 12, scale=SCALES),
            LEGACY,
            nibbles(4, 12, scale=SCALES),
        )
        for flag in (False, True)
    ),
    single(
        "FULLY_CONNECTED",
        given(np.zeros((2, 12), np.float32)),
        quantized(4, 12, scale=0.01),
        floats(4),
        asymmetricQuantizeInputs=True,
        **DENSE,
    ),
    *(
        single("CONV_2D", image, quantized(4, 3, 3, 3, scale=scale), floats(4), **CONV)
        for scale in (0.01, SCALES)
        for image in (given(floats(2, 5, 5, 3) + 1), picture(1, 8, 8, 3))
    ),
    single(
        "DEPTHWISE_CONV_2D",
        given(floats(2, 5, 5, 4) + 1),
        quantized(1, 3, 3, 4, scale=SCALES, axis=3),
        floats(4),
        depthMultiplier=1,
        **DEPTHWISE,
    ),
    single(
        "TRANSPOSE_CONV",
        i32([2, 6, 6, 4]),
        quantized(4, 3, 3, 2, scale=SCALES),
        given(floats(2, 3, 3, 2) + 1),
        floats(4),
        options="TransposeConv",
        strideH=2,
        strideW=2,
    ),
    *(
        single(
            "BATCH_MATMUL",
            given(floats(2, 3, 8) + 1),
            quantized(8, 4, scale=0.01),
            options="BatchMatMul",
            asymmetricQuantizeInputs=flag,
        )
        for flag in (False, True)
    ),
]


@pytest.mark.parametrize("case", HYBRID, ids=str)
def test_dynamic_range_operator_rounds_its_input_as_litert_does(case, device):
    content, feeds = case.build()
    assert_heavy_operators_on(device, assert_matches(content, [feeds], device))


@pytest.mark.parametrize(
    "table",
    [quantized(4, 6, scale=0.1), quantized(4, 6, scale=SCALES), nibbles(4, 6, scale=SCALES)],
)
def test_quantized_embedding_table_matches_litert(table, device):
    content, feeds = single("EMBEDDING_LOOKUP", given(i32([3, 0, 3])), table).build()
    assert_matches(content, [feeds], device)


def test_int4_weights_are_within_one_step(device):
    image = quantized(1, 4, 4, 6, scale=0.05, zero_point=7, role="input")
    weights, output = nibbles(4, 3, 3, 6, scale=SCALES * 9), result(np.int8, 0.1, 3)
    content, feeds = single(
        "CONV_2D", image, weights, bias(SCALES * 0.45), out=output, **CONV
    ).build()
    assert_matches(content, [feeds], device, steps=1)


def test_weights_quantized_in_blocks_match_litert(device):
    writer = Writer()
    g = writer.subgraph()
    scales = g.add(floats(4, 2, low=0.01, high=0.1).astype(np.float16))
    weights = nibbles(4, 64, scale=None)
    weights.fields["quantization"] = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales, -1, 32),
    )
    g.gives(g.op("FULLY_CONNECTED", given(floats(3, 64) + 1), weights, floats(4), **DENSE))
    assert_matches(writer.content(), [g.feeds], device, PLAIN)


def compressed(rows, index_type):
    """The level of a sparse tensor that lists the true elements of each row."""
    table, kind = getattr(schema, f"{index_type}T"), getattr(schema.SparseIndexVector, index_type)
    segments = [0, *np.cumsum(rows.sum(axis=1)).tolist()]
    return schema.DimensionMetadataT(
        1, 0, kind, table(segments), kind, table(rows.nonzero()[1].tolist())
    )


@pytest.mark.parametrize(
    ("block", "index_type"), [(1, "Uint8Vector"), (4, "Int32Vector"), (2, "Uint16Vector")]
)
def test_sparse_half_precision_weights_are_read_densely(block, index_type, device):
    blocks = floats(6, 8 // block, block).astype(np.float16)
    kept = floats(6, 8 // block) > 0
    levels = [schema.DimensionMetadataT(0, 6), compressed(kept, index_type)]
    sparsity = schema.SparsityParametersT([0, 1], [], levels)
    if block > 1:
        sparsity = schema.SparsityParametersT(
            [0, 1, 2], [1], [*levels, schema.DimensionMetadataT(0, block)]
        )
    writer = Writer()
    g = writer.subgraph()
    stored = Tensor(blocks[kept], fields={"shape": [6, 8], "sparsity": sparsity})
    weights = g.op("DEQUANTIZE", g.op("DENSIFY", stored, out=result(np.float16)))
    g.gives(g.op("FULLY_CONNECTED", given(floats(2, 8)), weights, None, **DENSE))
    expected = g.feeds[0] @ (blocks * kept[..., None]).reshape(6, 8).T
    np.testing.assert_allclose(litert(writer.content(), [g.feeds])[0][0], expected, atol=1e-5)
    found = results_of(compiled_on(device, writer.content()), [g.feeds])
    np.testing.assert_allclose(found[0][0], expected, atol=1e-5)


def test_negation_follows_the_scales_and_zero_points(device):
    x = given(np.array([-128, -60, 0, 40], np.int8), 0.05, -20)
    content, feeds = single("NEG", x, out=result(np.int8, 0.1, 5)).build()
    ((found,),) = results_of(compiled_on(device, content), [feeds])
    assert found.tolist() == [59, 25, -5, -25]
