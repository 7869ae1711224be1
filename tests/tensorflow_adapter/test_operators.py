"""Each lowering against TensorFlow's own kernel, with fixed and with symbolic sizes."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tensorflow_adapter.comparing import (
    assert_matches,
    check,
    compiled,
    floats,
    integers,
    operator_types,
)

raw = tf.raw_ops
X, Y, UNIT = floats(3, 4), floats(3, 4, seed=1), floats(3, 4, low=0.1, high=0.9)
CUBE, IMAGE, VOLUME = floats(2, 3, 4), floats(2, 6, 7, 4), floats(1, 4, 5, 4, 2)
INTS, FLAGS = integers(3, 4, low=-9, high=9), X > 0
ODD = np.array([np.nan, np.inf, -np.inf, 0, 1e4, -1e4, 0.5, 1.5, 2.5, -2.5], np.float32)
PAIR = np.array([-7, 7, 7, -7], np.int32), np.array([2, -2, 2, -2], np.int32)
BOXES = np.concatenate([floats(20, 2, low=0, high=0.5), floats(20, 2, low=0.5, high=1.1)], 1)
SCORES, IDS = floats(20, low=0, high=1), np.array([0, 0, 3], np.int32)


def each(names, **keywords):
    def function(*inputs):
        operators = (getattr(raw, name) for name in names.split())
        return [op(**dict(zip(keywords or "xy", inputs, strict=False))) for op in operators]

    return function


def on(functions, *args, **kwargs):
    return lambda *inputs: [function(*inputs, *args, **kwargs) for function in functions]


CASES = {
    "functions": (
        each(
            "Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Inv Log "
            "Log1p Neg Reciprocal Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh"
        ),
        UNIT,
    ),
    "acosh": (tf.acosh, UNIT + 1),
    "erfc tail": (lambda x: tf.math.log(tf.math.erfc(x)), floats(40, low=-3, high=8)),
    "activations": (each("Elu Relu Relu6 Selu Softplus Softsign LeakyRelu", features=1), X * 4),
    "non-finite": (each("IsNan IsInf IsFinite Round Rint Tanh Sigmoid"), ODD),
    "nan through relu and max": (lambda x: [tf.nn.relu(x), tf.maximum(x, 0.0)], ODD),
    "gelu far out": (lambda x: [tf.nn.gelu(x), tf.nn.gelu(x, approximate=True)], ODD[3:]),
    "softmax far out": (on([tf.nn.softmax, tf.nn.log_softmax]), ODD[4:6]),
    "half precision": (on([tf.nn.softplus, tf.reduce_logsumexp]), np.array([20], np.float16)),
    "arithmetic": (
        each(
            "Add AddV2 Sub Mul RealDiv FloorDiv FloorMod Mod TruncateDiv Maximum Minimum "
            "SquaredDifference"
        ),
        X,
        Y[:1],
    ),
    "pow and atan2": (on([tf.pow, tf.atan2]), UNIT, X),
    "floor division rounds first": (each("FloorDiv"), np.float32([1]), np.float32([0.1])),
    "guarded": (
        each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py"),
        np.float32([0, 0, 1, 2]),
        np.float32([0, 3, 0, 4]),
    ),
    "integer division": (each("FloorDiv FloorMod Div TruncateDiv Mod TruncateMod"), *PAIR),
    "true division": (lambda x, y: x / y, *PAIR),
    "large integers": (
        lambda x: [x + 1, x // 3, tf.pad(x, [[1, 0]], constant_values=2**60 + 1)],
        np.int64([2**60 + 3]),
    ),
    "wrap-around": (lambda x: x * x + 200, np.uint8([16, 100])),
    "integer activations": (on([tf.nn.relu, tf.nn.relu6, tf.round, tf.sign]), INTS),
    "bits": (each("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift"), INTS, INTS[::-1] * 5),
    "bitcast": (lambda x: [tf.bitcast(x, tf.uint32), tf.bitwise.invert(x)], INTS),
    "bitcast between widths": (
        lambda x: [tf.bitcast(x, tf.uint8), tf.bitcast(x, tf.int64), tf.bitcast(x, tf.int32)],
        floats(3, 2),
    ),
    "comparisons": (each("Equal NotEqual Less LessEqual Greater GreaterEqual"), INTS, INTS[::-1]),
    "logic": (lambda x, y: [x & y, x | y, ~x, x ^ y], FLAGS, Y > 0),
    "casts": (lambda x: [tf.cast(x, t) for t in (tf.int32, tf.bool, tf.half, tf.double)], X),
    "select": (lambda c, x, y: [tf.where(c, x, y), tf.compat.v1.where(c[:, 0], x, y)], FLAGS, X, Y),
    "clip": (
        lambda x: [
            raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=0.5),
            tf.add_n([x, x, x]),
        ],
        X,
    ),
    "bucketize": (lambda x: raw.Bucketize(input=x, boundaries=[-1, 0, 4]), INTS),
    "shapes": (lambda x: [tf.shape(x), tf.size(x), tf.rank(x), *tf.shape_n([x, x[0]])], CUBE),
    "reshape": (lambda x: [tf.reshape(x, [tf.shape(x)[0], -1]), tf.squeeze(x[:1], 0)], CUBE),
    "made from shapes": (
        lambda x: [
            tf.fill(tf.shape(x), 3),
            tf.zeros_like(x),
            tf.ones_like(x),
            tf.eye(tf.shape(x)[0]),
        ],
        CUBE,
    ),
    "ensure shape": (lambda x: tf.ensure_shape(x, [2, None, 4]) + 1, CUBE),
    "ranges": (
        lambda x: [
            tf.range(tf.shape(x)[1], -3, -2),
            tf.range(0.0, x[0, 0] + 5, 0.7),
            tf.linspace(x[0, 0], 4.0, 5),
        ],
        X,
    ),
    "one hot": (lambda x: [tf.one_hot(x, 5), tf.one_hot(x, 3, 2, -1, axis=0)], INTS),
    "broadcast and tile": (
        lambda x: [
            tf.broadcast_to(x, [2, 3, 4]),
            tf.tile(x, [2, 3]),
            tf.tile(x[:1], [2, 1]),
            tf.repeat(x, 2, 1),
        ],
        X,
    ),
    "repeat by data": (lambda x, n: tf.repeat(x, n, axis=0), X, IDS + 1),
    "join": (lambda x, y: [tf.concat([x, y], -1), tf.stack([x, y], -1)], X, Y),
    "split": (lambda x: [*tf.split(x, 2, -1), *tf.split(x, [1, -1], 0), *tf.unstack(x, 3)], X),
    "slices": (
        lambda x: [
            x[1:, ::-2],
            x[..., None, -1],
            x[:, 1:99],
            x[:, 2:1],
            tf.slice(x, [0, 1, 1], [-1, 2, -1]),
        ],
        CUBE,
    ),
    "slices by data": (
        lambda x, i: [
            x[i],
            x[:, i, 1],
            x[..., i, :2],
            x[0, None, -i, i],
            x[i:],
            x[:, :-i],
            x[i, ..., i],
        ],
        CUBE,
        np.array(1, np.int32),
    ),
    "slice update": (
        lambda x: raw.TensorStridedSliceUpdate(
            input=x, begin=[0, 1], end=[2, 4], strides=[1, 2], value=x[:2, :2]
        ),
        X,
    ),
    "reorder": (
        lambda x: [tf.transpose(x), tf.reverse(x, [0, -1]), tf.roll(x, [1, -5], [1, 2])],
        CUBE,
    ),
    "pad": (
        lambda x: [
            *(tf.pad(x, [[1, 2], [2, 0]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
            tf.pad(x, [[1, 0], [0, 1]], constant_values=x[0, 0]),
        ],
        X,
    ),
    "depth and space": (
        lambda x: [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x[:, :, 1:], 2)],
        IMAGE,
    ),
    "batch and space": (
        lambda x: [
            tf.space_to_batch(x, [2, 3], [[1, 1], [0, 2]]),
            tf.batch_to_space(x, [2, 1], [[1, 2], [0, 1]]),
        ],
        IMAGE,
    ),
    "gather": (
        lambda x, i: [
            tf.gather(x, i, axis=-1),
            tf.gather(x, i, batch_dims=1),
            tf.gather(x, i, axis=2, batch_dims=1),
            tf.gather_nd(x, tf.reshape(i, [-1, 2])),
        ],
        CUBE,
        integers(2, 5, high=2),
    ),
    "scatter": (
        lambda x, y: [
            *on(
                [
                    tf.tensor_scatter_nd_update,
                    tf.tensor_scatter_nd_add,
                    tf.tensor_scatter_nd_sub,
                    tf.tensor_scatter_nd_max,
                    tf.tensor_scatter_nd_min,
                ]
            )(x, [[2], [0]], y[:2]),
            tf.scatter_nd([[1], [1], [4]], y, [5, 4]),
        ],
        X,
        Y,
    ),
    "sequences": (
        lambda x, n: [
            tf.reverse_sequence(x, n, 1, 0),
            tf.sequence_mask(n),
            tf.math.invert_permutation(tf.argsort(n)),
        ],
        X,
        IDS + 1,
    ),
    "segments": (
        lambda x, ids: [
            *on(
                [
                    tf.math.segment_sum,
                    tf.math.segment_mean,
                    tf.math.segment_max,
                    tf.math.segment_prod,
                ]
            )(x, ids),
            *on([tf.math.unsorted_segment_sum, tf.math.unsorted_segment_mean], 4)(x, ids - 1),
            tf.math.unsorted_segment_min(x, ids % 2, 2),
        ],
        X,
        IDS,
    ),
    "bincount": (
        lambda x: [
            tf.math.bincount(x),
            tf.math.bincount(x, maxlength=3, axis=-1, binary_output=True),
        ],
        integers(3, 4),
    ),
    "search": (
        lambda x, y: [tf.searchsorted(tf.sort(x), y, side) for side in ("left", "right")],
        INTS,
        INTS[::-1],
    ),
    "reductions": (
        lambda x: [
            reduce(x, axis, keepdims=axis == -1)
            for reduce in (
                tf.reduce_sum,
                tf.reduce_mean,
                tf.reduce_prod,
                tf.reduce_max,
                tf.reduce_min,
                tf.math.reduce_std,
                tf.math.reduce_euclidean_norm,
            )
            for axis in (None, -1, [0, 2], [])
        ],
        CUBE,
    ),
    "other reductions": (
        lambda x, c: [
            tf.reduce_mean(x, 1),
            tf.reduce_any(c, 0),
            tf.reduce_all(c, 1),
            tf.math.count_nonzero(c),
        ],
        INTS,
        FLAGS,
    ),
    "empty": (
        lambda x: [
            tf.reduce_sum(x, 0),
            x + 1,
            tf.concat([x, x], 1),
            tf.matmul(x, x, transpose_a=True),
        ],
        floats(0, 3),
    ),
    "scalar": (
        lambda x: [x * 2, tf.reduce_sum(x), x[None], tf.stack([x, x])],
        np.array(1.5, np.float32),
    ),
    "rank 6": (
        lambda x: tf.reduce_max(tf.transpose(x, [5, 0, 3, 1, 4, 2]), [1, -2]),
        floats(2, 1, 3, 2, 2, 3),
    ),
    "ties": (
        lambda x: [
            tf.argmax(x, 1),
            tf.argmin(x, 0, tf.int32),
            *tf.math.top_k(x, 3),
            tf.argsort(x, stable=True),
        ],
        integers(3, 6, high=2),
    ),
    "running totals": (
        lambda x: [
            f(x, 1, e, r)
            for f in (tf.cumsum, tf.math.cumprod)
            for e in (False, True)
            for r in (False, True)
        ],
        X,
    ),
    "losses": (
        lambda x, i: [
            tf.nn.l2_loss(x),
            tf.math.in_top_k(i, x, 2),
            tf.nn.sparse_softmax_cross_entropy_with_logits(i, x),
            tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(i, 4), x),
        ],
        X,
        IDS,
    ),
    "products": (
        lambda x, y: [
            tf.matmul(x, y, transpose_b=True),
            tf.matmul(y, y, transpose_a=True),
            tf.einsum("bij,kj->kbi", x, y),
            tf.tensordot(x, y, [[1, 2], [0, 1]]),
            tf.linalg.cross(y[:, :3], y[:, 1:]),
        ],
        CUBE,
        Y,
    ),
    "diagonals": (
        lambda x: [
            tf.linalg.band_part(x, 1, 0),
            tf.linalg.band_part(x, -1, 1),
            *(tf.linalg.diag_part(x, k=k) for k in (-1, 0, 2)),
            tf.linalg.diag(x[0], k=-1, padding_value=7),
            tf.linalg.set_diag(x, x[:, :, 0], k=1),
            tf.linalg.trace(x),
        ],
        CUBE,
    ),
    "local response": (lambda x: tf.nn.lrn(x, 1, 2.0, 0.3, 0.75), IMAGE),
    "fused batch norm": (
        lambda x, p: [
            raw.FusedBatchNormV3(
                x=x,
                scale=p[0],
                offset=p[1],
                mean=p[2],
                variance=p[2],
                is_training=training,
                exponential_avg_factor=0.3,
            )[: 1 + 2 * training]
            for training in (False, True)
        ],
        IMAGE,
        UNIT,
    ),
    "convolution": (
        lambda x: [
            tf.nn.conv2d(x, floats(2, 3, 4, 3), 2, "SAME"),
            tf.nn.conv2d(x, floats(3, 2, 4, 3), 1, [[0, 0], [1, 2], [0, 3], [0, 0]], dilations=2),
            tf.nn.depthwise_conv2d(x, floats(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
            tf.nn.depthwise_conv2d(x, floats(3, 3, 4, 2), [1, 1, 1, 1], "SAME", dilations=[2, 2]),
            tf.nn.atrous_conv2d(x, floats(2, 2, 4, 3), 3, "VALID"),
            tf.nn.conv1d(x[0], floats(3, 4, 2), 2, "SAME"),
            tf.nn.conv2d_transpose(x, floats(3, 2, 5, 4), [2, 11, 14, 5], 2, "SAME"),
            tf.nn.conv2d_transpose(x, floats(3, 2, 5, 4), [2, 14, 14, 5], 2, "VALID"),
        ],
        IMAGE,
    ),
    "volumes": (
        lambda x: [
            tf.nn.conv3d(x, floats(2, 3, 2, 2, 3), [1, 2, 1, 2, 1], "SAME"),
            tf.nn.conv3d_transpose(x, floats(3, 3, 3, 3, 2), [1, 8, 9, 8, 3], 2, "SAME"),
            *on([tf.nn.max_pool3d, tf.nn.avg_pool3d], 3, 2, "SAME")(x),
        ],
        VOLUME,
    ),
    "pooling": (
        lambda x: [
            *on([tf.nn.max_pool2d, tf.nn.avg_pool2d], [3, 2], 2, "SAME")(x),
            tf.nn.max_pool2d(x - 5, 3, 1, [[0, 0], [1, 2], [2, 0], [0, 0]]),
            tf.nn.max_pool2d(tf.pad(x - 5, [[0, 0], [1, 1], [1, 1], [0, 0]]), 2, 2, "VALID"),
        ],
        IMAGE,
    ),
    "patches": (
        lambda x: [
            tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 2, 1, 1], "SAME"),
            tf.nn.dilation2d(x, floats(2, 3, 4), [1, 1, 2, 1], "SAME", "NHWC", [1, 2, 1, 1]),
        ],
        IMAGE,
    ),
    "resize": (
        lambda x: [
            tf.image.resize(x, size, method, antialias=antialias)
            for size, antialias in (([9, 4], False), ([1, 1], False), ([4, 10], True))
            for method in (
                "bilinear",
                "nearest",
                "bicubic",
                "area",
                "lanczos3",
                "gaussian",
                "mitchellcubic",
            )
        ],
        IMAGE,
    ),
    "resize as in version 1": (
        lambda x: [
            tf.compat.v1.image.resize(x, size, method, align_corners)
            for size in ([9, 4], [1, 13])
            for method in (0, 1, 2)
            for align_corners in (False, True)
        ],
        IMAGE,
    ),
    "resize integers": (
        lambda x: [
            tf.image.resize(x, tf.shape(x)[1:3] * 3 // 2, m) for m in ("nearest", "bilinear")
        ],
        integers(1, 4, 5, 2, high=255, dtype=np.uint8),
    ),
    "crop and resize": (
        lambda x, boxes: [
            tf.image.crop_and_resize(x, boxes, tf.range(20) % 2, size, method, 9)
            for size, method in (([3, 4], "bilinear"), ([1, 3], "nearest"))
        ],
        IMAGE,
        BOXES,
    ),
    "image adjustments": (
        lambda x: [
            tf.image.adjust_contrast(x, 1.5),
            tf.image.per_image_standardization(x),
            tf.image.rgb_to_grayscale(x[..., :3]),
        ],
        IMAGE,
    ),
    "fake quantization": (
        lambda x: [
            tf.quantization.fake_quant_with_min_max_args(x, -1.1, 1.7),
            tf.quantization.fake_quant_with_min_max_vars(x, 0.2, 1.5, 4, narrow_range=True),
            tf.quantization.fake_quant_with_min_max_vars(x, 0.0, 0.0),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x, -UNIT[0], UNIT[1], 3),
        ],
        IMAGE,
    ),
    "where": (lambda x: [tf.where(x > 0), tf.boolean_mask(x, x[:, 0] > 0), x[x > 0], x[x > 9]], X),
    "unique": (lambda x: list(tf.unique_with_counts(x)), integers(12)),
    "partition and stitch": (
        lambda x, i: [*tf.dynamic_partition(x, i % 2, 2), tf.dynamic_stitch([[2, 0, 1]], [x])],
        X,
        IDS,
    ),
    "suppression": (
        lambda boxes, scores: [
            tf.image.non_max_suppression(boxes, scores, 9, 0.4, 0.2),
            *tf.image.non_max_suppression_with_scores(boxes, scores, 3),
            *raw.NonMaxSuppressionV4(
                boxes=boxes,
                scores=scores,
                max_output_size=15,
                iou_threshold=0.3,
                score_threshold=0.0,
                pad_to_max_output_size=True,
            ),
        ],
        BOXES,
        SCORES,
    ),
    "suppression by class": (
        lambda boxes, scores: [
            list(tf.image.combined_non_max_suppression(own, scores, 3, total, 0.4, 0.6, pad, pad))
            for own, total, pad in (
                (boxes[:, :, :1], 5, False),
                (boxes, 9, True),
                (boxes, 9, False),
            )
        ],
        BOXES.reshape(2, 5, 2, 4),
        SCORES.reshape(2, 5, 2),
    ),
    "pooling with places": (
        lambda x: [
            list(tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=batch))
            for batch in (False, True)
        ],
        IMAGE,
    ),
    "spectra": (
        lambda x: [
            tf.abs(tf.signal.stft(x, 12, 5)),
            tf.math.imag(tf.transpose(tf.signal.rfft(x, [64]))[1:]),
            tf.signal.irfft(tf.complex(x, x * x), [30]),
        ],
        floats(2, 50),
    ),
}


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("name", CASES)
def test_matches_tensorflow(name, symbolic):
    check(*CASES[name], symbolic=symbolic)


@settings(max_examples=25)
@given(st.integers(7, 10), st.integers(1, 4), st.integers(1, 3), st.sampled_from(["SAME", "VALID"]))
def test_window_geometry_matches_tensorflow(size, window, stride, padding):
    def windows(x):
        y = tf.nn.conv2d(x, floats(window, 2, 2, 3), stride, padding)
        back = tf.nn.conv2d_transpose(y, floats(window, 2, 2, 3), tf.shape(x), stride, padding)
        return [y, back, *on([tf.nn.max_pool2d, tf.nn.avg_pool2d], window, stride, padding)(x)]

    check(windows, floats(1, size, 8, 2), symbolic=size % 2 == 0)


def test_channels_first_equals_channels_last():
    def network(x, layout):
        y = tf.nn.conv2d(x, floats(3, 2, 2, 4), [2, 1], "SAME", layout)
        y = tf.nn.bias_add(y, UNIT[0], layout)
        y = tf.compat.v1.nn.fused_batch_norm(y, *UNIT, UNIT[0], 1e-3, layout, False)[0]
        return tf.nn.depth_to_space(tf.nn.avg_pool2d(y, [2, 3], 1, "SAME", layout), 2, layout)

    x = floats(2, 2, 6, 7)
    got = compiled(tf.function(lambda x: network(x, "NCHW"), autograph=False), x)(x)
    assert_matches(got, tf.transpose(network(x.transpose(0, 2, 3, 1), "NHWC"), [0, 3, 1, 2]))


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_dilation_spelled_with_the_batch_is_one_convolution(symbolic):
    def dilated(x):
        x = tf.ensure_shape(x, [None, None, None, 4])
        y = tf.nn.depthwise_conv2d(x, floats(3, 2, 4, 1), [1] * 4, "SAME", dilations=[2, 3])
        return tf.nn.convolution(y[:, 0], floats(3, 4, 2), padding="VALID", dilations=2)

    assert "Pad" not in operator_types(check(dilated, IMAGE, symbolic=symbolic))
