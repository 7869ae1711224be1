"""Each float and integer operator gives what LiteRT's reference kernel gives."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import given as generated
from hypothesis import strategies as st

from tests.tflite_adapter.oracle import PLAIN, XNNPACK, assert_matches, compiled_on, litert
from tests.tflite_adapter.writing import (
    Writer,
    floats,
    given,
    i32,
    integers,
    reseed,
    result,
    single,
)

reseed()

BOOL, INT32, INT64 = result(bool), result(np.int32), result(np.int64)
SAME, VALID = 0, 1
f32 = np.float32


def x(*shape):
    return given(floats(*shape))


def flags(*shape):
    return given(floats(*shape) > 0)


def positive(*shape):
    return given(floats(*shape, low=0.1))


ELEMENTWISE = [
    *(
        single(name, given(floats(3, 9) * 4))
        for name in """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1
        RELU_N1_TO_1 SIGN SIN SQUARE TANH LOG_SOFTMAX""".split()  # noqa: SIM905
    ),
    *(single(name, positive(3, 9)) for name in ("LOG", "RSQRT", "SQRT")),
    *(single(name, given(f32([1e4, -1e4, 0]))) for name in ("TANH", "LOGISTIC", "HARD_SWISH")),
    single("ROUND", given(f32([0.5, 1.5, 2.5, -0.5, -1.6]))),
    single("LOGICAL_NOT", flags(9), out=BOOL),
    *(
        single(name, x(2, 1, 5), x(4, 1))
        for name in ("MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD", "SQUARED_DIFFERENCE")
    ),
    single("PRELU", x(2, 4, 5), floats(4, 1)),
    single("ATAN2", x(9), x(9)),
    single("POW", positive(4, 3), x(3)),
    *(
        single(name, given(integers(9, 3, low=0, high=3)), i32([0, 1, 2]), out=BOOL)
        for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    ),
    *(
        single(name, flags(9, 4), given([True, False, False, True]), out=BOOL)
        for name in ("LOGICAL_AND", "LOGICAL_OR")
    ),
    *(
        single(name, given(i32([-7, 7, 9, -8])), given(i32([2, -2, 4, -3])), out=INT32)
        for name in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR", "RIGHT_SHIFT")
    ),
    single("DIV", given(i32([-7, 7, 9])), given(i32([2, -2, 4])), out=INT32, options="Div"),
    single("ADD", given(np.int64([2**53, 5])), np.int64([1, 2]), out=INT64, options="Add"),
    single("ADD", given(integers(20)), i32(2), out=INT32, options="Add", fusedActivationFunction=3),
    *(
        single(name.upper(), x(2, 3, 1), x(4), options=name, fusedActivationFunction=activation)
        for activation, name in enumerate(["Add", "Sub", "Mul", "Div"])
    ),
    single("ADD_N", x(5), x(5), x(5)),
    single("LEAKY_RELU", x(9), options="LeakyRelu", alpha=0.3),
    *(single("GELU", x(30), options="Gelu", approximate=flag) for flag in (False, True)),
    single("SELECT", given([True, False, True]), x(3, 3), x(3, 3)),
    single("SELECT_V2", given([True, False, True]), x(3, 3), x(1)),
    single(
        "BUCKETIZE", given(f32([-3, 0, 0.5, 9])), out=INT32, options="Bucketize", boundaries=[0, 1]
    ),
    single("CAST", given(f32([-1.7, 2.9, 0])), out=INT32),
    single("CAST", given(i32([300, -1, 0])), out=result(np.uint8)),
    single("CAST", given(np.int8([3, -1]), 0.5, 2)),
    single("BITCAST", given(i32([-1, 7])), out=result(np.uint32)),
    single("BITCAST", given(np.float32([-0.0, 1.5])), out=result(np.int16)),
    single("FAKE_QUANT", x(50), options="FakeQuant", min=-0.93, max=1.4, numBits=5),
    single("SOFTMAX", x(2, 3, 5), options="Softmax", beta=0.6),
    single("SOFTMAX", given(f32([[1e4, -1e4]])), options="Softmax", beta=1.0),
    single("L2_NORMALIZATION", given(f32([[3, 4], [0, 0]])), options="L2Norm"),
]

STEPS = {"strideH": 2, "strideW": 1}
STEPS_3D = {"options": "Conv3D", "strideD": 1, "strideH": 2, "strideW": 3}
WINDOWS = [
    *(
        case
        for padding in (SAME, VALID)
        for case in (
            single(
                "CONV_2D",
                x(2, 8, 7, 4),
                floats(6, 2, 3, 2),
                floats(6),
                options="Conv2D",
                padding=padding,
                dilationWFactor=2,
                fusedActivationFunction=1,
                **STEPS,
            ),
            single(
                "DEPTHWISE_CONV_2D",
                x(1, 8, 7, 3),
                floats(1, 3, 2, 6),
                floats(6),
                options="DepthwiseConv2D",
                padding=padding,
                depthMultiplier=2,
                **STEPS,
            ),
            single(
                "CONV_3D",
                x(1, 4, 6, 7, 2),
                floats(2, 3, 2, 2, 3),
                floats(3),
                padding=padding,
                **STEPS_3D,
            ),
            *(
                single(
                    name,
                    x(2, 6, 7, 3),
                    options="Pool2D",
                    padding=padding,
                    filterHeight=3,
                    filterWidth=2,
                    **STEPS,
                )
                for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
            ),
        )
    ),
    *(
        single(
            "TRANSPOSE_CONV",
            i32([1, height, width, 2]),
            floats(2, taps, 2, 3),
            x(1, 4, 5, 3),
            floats(2),
            options="TransposeConv",
            padding=padding,
            **STEPS,
        )
        for padding, taps, height, width in [
            (SAME, 3, 8, 5),
            (SAME, 4, 7, 5),
            (SAME, 1, 8, 5),
            (VALID, 3, 9, 6),
            (VALID, 3, 10, 6),
        ]
    ),
    single(
        "CONV_3D_TRANSPOSE",
        i32([1, 2, 6, 6, 3]),
        floats(2, 3, 2, 3, 2),
        x(1, 2, 3, 2, 2),
        **STEPS_3D,
    ),
    *(
        single(name, x(1, 4, 6, 2), i32(size), options=table, **flag)
        for name, table in [
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        ]
        for flag in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
        for size in ([6, 9], [1, 3], [7, 4])
    ),
    single("FULLY_CONNECTED", x(2, 3, 4), floats(5, 6), floats(5), options="FullyConnected"),
    single(
        "FULLY_CONNECTED", x(2, 3, 4), x(5, 4), None, options="FullyConnected", keepNumDims=True
    ),
    single("BATCH_MATMUL", x(2, 1, 3, 4), x(3, 4, 5), options="BatchMatMul"),
    single("BATCH_MATMUL", x(2, 4, 3), floats(5, 4), options="BatchMatMul", adjX=True, adjY=True),
]

MOVEMENT = [
    single("SHAPE", x(2, 3), out=INT64, options="Shape", outType=4),
    single("BROADCAST_ARGS", given(i32([3, 1])), given(i32([2, 1, 4])), out=INT32),
    single("RANGE", given(i32(9)), given(i32(-2)), i32(-3), out=INT32),
    single("RANGE", given(i32(1)), given(i32(8)), given(i32(2)), out=INT32),
    single("RANGE", given(f32(0.5)), f32(3), f32(0.75)),
    single("RESHAPE", x(2, 6), i32([3, -1])),
    single("RESHAPE", x(2, 6), given(i32([2, -1, 2]))),
    single("RESHAPE", x(2, 6), given(i32([4, 3]))),
    single("RESHAPE", x(2, 6), options="Reshape", newShape=[-1, 4]),
    single("SQUEEZE", x(1, 3, 1), options="Squeeze"),
    single("SQUEEZE", x(1, 3, 1), options="Squeeze", squeezeDims=[-1]),
    single("EXPAND_DIMS", x(2, 3), i32(-1)),
    single("TRANSPOSE", x(2, 1, 3, 2, 2, 3), i32([5, 0, -2, 1, 3, 2])),
    single("BROADCAST_TO", x(3, 1), given(i32([2, 3, 4]))),
    single("TILE", x(2, 3, 2), i32([2, 1, 3])),
    single("REVERSE_V2", x(2, 3, 4), i32([1, 2])),
    single("CONCATENATION", x(2, 3), x(2, 0), x(2, 1), options="Concatenation", axis=-1),
    single("PACK", x(2, 3), x(2, 3), options="Pack", valuesCount=2, axis=-1),
    single("UNPACK", x(2, 3), out=[result()] * 3, options="Unpack", num=3, axis=-1),
    single("SPLIT", i32(-2), x(4, 3), out=[result()] * 2, options="Split", numSplits=2),
    single(
        "SPLIT_V",
        x(2, 7),
        i32([2, -1, 1]),
        i32(1),
        out=[result()] * 3,
        options="SplitV",
        numSplits=3,
    ),
    single("SLICE", x(4, 5), i32([1, 2]), i32([2, -1])),
    single("SLICE", x(4, 5), given(i32([1, 2])), given(i32([2, -1]))),
    *(
        single("STRIDED_SLICE", x(4, 5, 6), *map(i32, limits), options="StridedSlice", **masks)
        for limits, masks in [
            (([1, -1, 0], [99, 0, 5], [1, -2, 2]), {}),
            (
                ([1, -1, 0], [2, 0, 5], [1, 1, -1]),
                {"shrinkAxisMask": 2, "beginMask": 4, "endMask": 5},
            ),
            (([0, 0, 1], [0, 0, 4], [1, 1, 1]), {"ellipsisMask": 1, "newAxisMask": 2}),
            (([1, 2, 1], [2, 2, 4], [1, 1, 2]), {"offset": True}),
        ]
    ),
    single(
        "STRIDED_SLICE", x(9), given(i32([-6])), given(i32([7])), i32([2]), options="StridedSlice"
    ),
    single("PAD", x(2, 3), np.int64([[1, 0], [2, 1]])),
    single("PADV2", x(2, 3), i32([[1, 0], [2, 1]]), f32(-7)),
    single("PADV2", x(2, 3), given(i32([[1, 0], [2, 1]])), x()),
    *(
        single("MIRROR_PAD", x(3, 4), i32([[2, 1], [0, 3]]), options="MirrorPad", mode=mode)
        for mode in (0, 1)
    ),
    single("SPACE_TO_DEPTH", x(2, 4, 6, 3), options="SpaceToDepth", blockSize=2),
    single("DEPTH_TO_SPACE", x(2, 2, 3, 8), options="DepthToSpace", blockSize=2),
    single("SPACE_TO_BATCH_ND", x(2, 5, 4, 2), i32([2, 3]), i32([[1, 0], [1, 1]])),
    single("SPACE_TO_BATCH_ND", x(2, 5, 2), i32([3]), i32([[0, 1]])),
    single("BATCH_TO_SPACE_ND", x(12, 3, 2, 2), i32([2, 3]), i32([[1, 0], [1, 1]])),
]

INDEXING = [
    single("GATHER", x(3, 4, 2), given(i32([[3, 0], [1, 1]])), options="Gather", axis=-2),
    single(
        "GATHER", x(2, 3, 4, 2), given(i32([[3, 0], [1, 2]])), options="Gather", axis=2, batchDims=1
    ),
    single("GATHER_ND", x(3, 4, 2), given(np.int64([[2, 0], [1, 3]]))),
    single("EMBEDDING_LOOKUP", given(i32([2, 0])), floats(3, 4)),
    single("SCATTER_ND", given(i32([[1], [3], [1]])), x(3, 2), i32([4, 2])),
    single(
        "SPARSE_TO_DENSE",
        given(i32([[0, 1], [2, 0]])),
        i32([3, 2]),
        x(2),
        f32(9),
        options="SparseToDense",
    ),
    single("SPARSE_TO_DENSE", given(i32([0, 2])), i32([4]), x(), f32(9), options="SparseToDense"),
    single("DYNAMIC_UPDATE_SLICE", x(3, 5, 2), x(3, 2, 2), given(i32([1, 9, 0]))),
    single("DYNAMIC_UPDATE_SLICE", x(3, 5), x(1, 2), given(i32([-1, 2]))),
    single("SEGMENT_SUM", x(4, 2), given(i32([0, 0, 1, 2]))),
    *(
        single(f"UNSORTED_SEGMENT_{kind}", x(4, 2), given(i32([2, -1, 0, 2])), i32([4]))
        for kind in ("SUM", "PROD", "MAX", "MIN")
    ),
    single(
        "ONE_HOT", given(i32([[0, 2], [-1, 5]])), i32(3), f32(5), f32(-1), options="OneHot", axis=1
    ),
    single(
        "REVERSE_SEQUENCE", x(4, 2, 3), given(i32([3, 0, 4])), options="ReverseSequence", batchDim=2
    ),
    single("MATRIX_DIAG", x(2, 3)),
    *(single("MATRIX_SET_DIAG", x(2, *sizes), x(2, 3)) for sizes in ((3, 5), (5, 3))),
    single("WHERE", flags(3, 4), out=INT64),
    single("UNIQUE", given(f32([3, 1, 3, 2, 1])), out=[result(), INT32], options="Unique"),
    *(
        single(name, x(2, 3, 4), i32([-1, 0, 2]), options="Reducer", keepDims=keep)
        for name in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
        for keep in (False, True)
    ),
    single("MEAN", given(integers(6, 3)), i32(1), out=INT32, options="Reducer"),
    *(
        single(name, flags(30, 2), i32(1), out=BOOL, options="Reducer")
        for name in ("REDUCE_ALL", "REDUCE_ANY")
    ),
    single(
        "ARG_MAX",
        given(f32([[1, 3, 3], [2, 2, 0]])),
        i32(-1),
        out=INT32,
        options="ArgMax",
        outputType=2,
    ),
    single("ARG_MIN", x(4, 9), i32([0]), out=INT64, options="ArgMin", outputType=4),
    single(
        "TOPK_V2", given(f32([[1, 3, 3, 0], [2, 2, 5, 2]])), given(i32(3)), out=[result(), INT32]
    ),
    *(
        single("CUMSUM", x(3, 4), i32(-1), options="Cumsum", exclusive=exclusive, reverse=reverse)
        for exclusive in (False, True)
        for reverse in (False, True)
    ),
]

# LiteRT's set of reference kernels lacks these, and its normalisation drops a window's last tap.
WITHOUT_REFERENCE = [
    single(
        "LOCAL_RESPONSE_NORMALIZATION",
        x(1, 2, 2, 7),
        options="LocalResponseNormalization",
        radius=2,
        bias=1.5,
        alpha=0.4,
        beta=0.7,
    ),
    *(
        single(f"STABLEHLO_{name}", x(2, 3), x(2, 3))
        for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")
    ),
    *(
        single(f"STABLEHLO_{name}", given(integers(9)), integers(9, low=0), out=INT32)
        for name in ("AND", "SHIFT_LEFT")
    ),
    single(
        "STABLEHLO_GATHER",
        x(3, 4, 2),
        given(i32([[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [0, 9]]])),
        options="StablehloGather",
        out=result(shape=(2, 3, 2, 2)),
        offsetDims=[2, 3],
        collapsedSliceDims=[0],
        startIndexMap=[1, 0],
        indexVectorDim=2,
        sliceSizes=[1, 2, 2],
    ),
    single(
        "STABLEHLO_GATHER",
        x(3, 4),
        given(i32([[3], [1]])),
        options="StablehloGather",
        out=result(shape=(3, 2)),
        offsetDims=[0],
        collapsedSliceDims=[1],
        startIndexMap=[1],
        indexVectorDim=1,
        sliceSizes=[3, 1],
    ),
    single("DILATE", x(2, 3), i32([2, 3]), f32(7)),
    single(
        "STABLEHLO_PAD",
        x(3, 4),
        f32(7),
        options="StablehloPad",
        edgePaddingLow=[1, -2],
        edgePaddingHigh=[-1, 2],
        interiorPadding=[0, 1],
    ),
]


@pytest.mark.parametrize("case", ELEMENTWISE + WINDOWS + MOVEMENT + INDEXING, ids=str)
def test_operator_matches_litert(case, device):
    content, feeds = case.build()
    assert_matches(content, [feeds], device)


@pytest.mark.parametrize("case", WITHOUT_REFERENCE, ids=str)
def test_operator_without_a_reference_kernel_matches_litert(case, device):
    content, feeds = case.build()
    assert_matches(content, [feeds], device, PLAIN)


def test_constant_tensors_match_litert(device):
    writer = Writer()
    g = writer.subgraph()
    source = g.add(x(2, 3))
    filled = g.op("FILL", given(i32([2, 1, 3])), f32(4)), g.op("FILL", i32([2]), x())
    g.gives(*filled, g.op("ZEROS_LIKE", source), g.op("RANK", source, out=INT32))
    assert_matches(writer.content(), [g.feeds], device)


@pytest.mark.parametrize("lengths", [[1, 16], [4, 8], [2, 32]])
def test_spectrum_matches_litert(lengths, device):
    writer, spectrum = Writer(), result(np.complex64)
    g = writer.subgraph()
    z = g.op("RFFT2D", x(2, 3, 12), i32(lengths), out=spectrum)
    z = g.op("RESHAPE", z, i32([2, -1]), out=spectrum)
    g.gives(*(g.op(name, z) for name in ("REAL", "IMAG", "COMPLEX_ABS")))
    assert_matches(writer.content(), [g.feeds], device)


@pytest.mark.parametrize("padding", [1, 2])
def test_mediapipe_transposed_convolution_matches_xnnpack(padding, device):
    content, feeds = single(
        "Convolution2DTransposeBias",
        x(1, 4, 4, 3),
        floats(2, 2, 2, 3),
        floats(2),
        out=result(shape=(1, 8, 8, 2)),
        custom=struct.pack("<3i", padding, 2, 2),
    ).build()
    assert_matches(content, [feeds], device, XNNPACK)


@generated(
    size=st.integers(4, 9),
    taps=st.integers(1, 4),
    stride=st.integers(1, 3),
    padding=st.sampled_from([SAME, VALID]),
    name=st.sampled_from(["MAX_POOL_2D", "AVERAGE_POOL_2D"]),
)
def test_window_geometry_of_a_free_size_matches_litert(size, taps, stride, padding, name):
    image = given(floats(1, size, 5, 2), shapeSignature=[1, -1, 5, 2])
    window = {"filterHeight": taps, "filterWidth": 2, "strideH": stride, "strideW": 2}
    content, feeds = single(name, image, options="Pool2D", padding=padding, **window).build()
    (expected,) = litert(content, [feeds])[0]
    np.testing.assert_allclose(compiled_on("cpu", content)(*feeds), expected, atol=1e-5)


def test_a_convolution_between_batch_moves_becomes_a_dilated_one(device):
    writer, blocks = Writer(), i32([2, 3])
    graph = writer.subgraph()
    x = graph.op("SPACE_TO_BATCH_ND", given(floats(1, 7, 8, 2)), blocks, i32([[2, 3], [3, 4]]))
    settings = {"options": "Conv2D", "padding": 1, "strideH": 1, "strideW": 1}
    x = graph.op("CONV_2D", x, floats(3, 3, 3, 2), floats(3), **settings)
    graph.gives(graph.op("BATCH_TO_SPACE_ND", x, blocks, i32([[0, 1], [0, 1]])))
    compiled = assert_matches(writer.content(), [graph.feeds], device)
    assert [op.type for op in compiled.model.ops] == ["Conv"]


def test_the_front_end_of_speech_models(device):
    frames = {"window_size": 100, "stride": 30, "magnitude_squared": True}
    bands = {"filterbank_channel_count": 12, "dct_coefficient_count": 7}
    bands |= {"upper_frequency_limit": 3900.5, "lower_frequency_limit": 20}
    writer = Writer()
    graph = writer.subgraph()
    x = given(floats(500, 2))
    power = graph.op("AudioSpectrogram", x, custom=bytes(flexbuffers.Dumps(frames)))
    graph.gives(graph.op("Mfcc", power, i32([8000]), custom=bytes(flexbuffers.Dumps(bands))), power)
    assert_matches(writer.content(), [graph.feeds], device)
