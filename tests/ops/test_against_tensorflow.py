import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from nnhal.driver import Deviation
from tests.ops.peers import SHARED, check_peer, only_if, round_trip

# TensorFlow flushes denormals, and treats NaN and the sign of zero in its own way.
DEVIATIONS = Deviation.DENORMALS_FLUSHED | Deviation.SIGNED_ZEROS
THEMES = ("small", "edge", "long")

PLAIN = {
    name: getattr(tf.math, function)
    for name, function in (
        pair.split("=") if "=" in pair else (pair, pair.lower())
        for pair in """Add Sub=subtract Mul=multiply Maximum Minimum Neg=negative Abs Floor Round
        Ceil Sign Exp Expm1 Log Log1p Sqrt Sin Cos Tanh Erf Atan2 Rsqrt Tan Asin Acos Atan Sinh Cosh
        Asinh Acosh Atanh Sigmoid Softplus Equal NotEqual=not_equal""".split()  # noqa: SIM905
    )
} | {"Select": tf.where, "MatMul": tf.matmul, "Silu": tf.nn.silu, "HardSwish": keras.ops.hard_silu}


def numeric(function):
    def run(op, *inputs):
        only_if(inputs[0].dtype != tf.bool)
        return function(*inputs)

    return run


def bitwise(logical, integer):
    return lambda op, *inputs: (logical if inputs[0].dtype == tf.bool else integer)(*inputs)


def dividing(real, integer):
    def run(op, x, y):
        only_if(x.dtype.is_floating or not np.any(y == -1))
        only_if(real is not None or x.dtype.is_integer)
        return (real if x.dtype.is_floating else integer)(x, y)

    return run


def shifting(function):
    def run(op, x, count):
        # TensorFlow limits the count, and nnhal goes on shifting.
        inside = (count >= 0) & (count < 32)
        beyond = tf.bitwise.right_shift(x, 31) if function is tf.bitwise.right_shift else 0
        return tf.where(inside, function(x, count), beyond)

    return run


def power(op, x, y):
    # In float64, its large powers lose digits.
    only_if(x.dtype == tf.float32 or (x.dtype.is_integer and np.all(y >= 0)))
    return tf.pow(x, y)


def gelu(op, x):
    # Its constants are float32.
    only_if(x.dtype == tf.float32)
    return tf.nn.gelu(x, op.approximate)


def cast(op, x):
    if x.dtype.is_floating and op.dtype.kind in "iu":
        limits = np.iinfo(op.dtype)
        only_if(np.all((x > limits.min) & (x < float(limits.max))))
    only_if(op.dtype != np.float16 or x.dtype == tf.float32)
    return tf.cast(x, op.dtype)


def slice_(op, x):
    spans = zip(op.starts, op.steps, op.shape, strict=True)
    return x[tuple(slice(a, a + s * n if a + s * n >= 0 else None, s) for a, s, n in spans)]


def pad(op, x):
    widths = list(zip(op.before, op.after, strict=True))
    only_if(op.mode in ("constant", "reflect", "symmetric"))
    if op.mode == "constant":
        return tf.pad(x, widths, constant_values=tf.cast(np.float64(op.value), x.dtype))
    only_if(x.dtype != tf.bool and all(max(w) < n for w, n in zip(widths, x.shape, strict=True)))
    return tf.pad(x, widths, op.mode)


def positions(op, x, indices):
    grid = np.indices(indices.shape)
    grid[op.axis] = indices % x.shape[op.axis]
    return np.moveaxis(grid, 0, -1)


def rows(x, indices):
    return indices % x.shape[: indices.shape[-1]]


def scatter(op, x, indices, updates):
    names = {"replace": "update", "add": "add", "max": "max", "min": "min"}
    only_if(op.combine in names and x.dtype != tf.bool and len(indices.shape) > 1)
    return getattr(tf, f"tensor_scatter_nd_{names[op.combine]}")(x, indices, updates)


def reducing(function, logical=None):
    return lambda op, x: (logical if x.dtype == tf.bool else function)(x, op.axes, op.keep_dims)


def arg(function):
    def run(op, x):
        indices = function(x, op.axis)
        return tf.expand_dims(indices, op.axis) if op.keep_dims else indices

    return run


def cumulative(op, x):
    only_if(op.combine in ("add", "mul"))
    return (tf.cumsum if op.combine == "add" else tf.math.cumprod)(x, op.axis)


def top_k(op, x):
    only_if(op.largest)
    found = tf.math.top_k(np.moveaxis(x, op.axis, -1), op.k)
    return tuple(np.moveaxis(part, -1, op.axis) for part in found)


def attention(op, query, key, value, mask=None):
    key, value = (tf.repeat(x, query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = op.scale * tf.einsum("bhsd,bhtd->bhst", query, key)
    if mask is not None:
        scores = tf.where(mask, scores, -math.inf) if mask.dtype == tf.bool else scores + mask
    if op.causal:
        lower = tf.linalg.band_part(tf.ones(scores.shape[2:], tf.int32), -1, 0)
        scores = tf.where(lower == 1, scores, -math.inf)
    only_if(np.isfinite(tf.reduce_max(scores, 3)).all())
    return tf.einsum("bhst,bhte->bhse", tf.nn.softmax(scores), value)


def standardized(op, x, axes):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, None, None, op.epsilon)


def group_norm(op, x, scale, bias):
    grouped = tf.reshape(x, (x.shape[0], -1, op.groups, x.shape[-1] // op.groups))
    return tf.reshape(standardized(op, grouped, [1, 3]), x.shape) * scale + bias


def padded(x, before, after, value=0):
    return tf.pad(x, [(0, 0), *zip(before, after, strict=True), (0, 0)], constant_values=value)


def strided(y, strides):
    return y[(slice(None), *(slice(None, None, stride) for stride in strides))]


def by_group(op, x, weights, function):
    only_if(op.groups <= 8)
    parts = zip(tf.split(x, op.groups, -1), tf.split(weights, op.groups), strict=True)
    return tf.concat([function(part, kernel.numpy()) for part, kernel in parts], -1)


def conv(op, x, weights, bias=0):
    def one(part, kernel):
        return tf.nn.convolution(part, np.moveaxis(kernel, 0, -1), dilations=op.dilations)

    return strided(by_group(op, padded(x, op.before, op.after), weights, one), op.strides) + bias


def conv_transpose(op, x, weights, bias=0):
    only_if(max(op.dilations) == 1)
    axes = zip(x.shape[1:-1], op.strides, weights.shape[1:-1], strict=True)
    full = [(size - 1) * stride + window for size, stride, window in axes]

    def one(part, kernel):
        shape = (x.shape[0], *full, len(kernel))
        return tf.nn.conv_transpose(part, np.moveaxis(kernel, 0, -2), shape, op.strides, "VALID")

    y = by_group(op, x, weights, one)
    y = padded(y, np.maximum(np.negative(op.before), 0), np.maximum(np.negative(op.after), 0))
    crops = (
        slice(max(a, 0), -b if b > 0 else None) for a, b in zip(op.before, op.after, strict=True)
    )
    return y[(slice(None), *crops)] + bias


def pool(op, x, kind):
    only_if(x.dtype == tf.float32 and max(op.dilations) == 1)
    return tf.nn.pool(x, op.window, kind, padding="VALID")


def max_pool(op, x):
    only_if(x.dtype == tf.float32)
    y = strided(pool(op, padded(x, op.before, op.after, -math.inf), "MAX"), op.strides)
    only_if(np.all(y > -1e38))
    return y


def average_pool(op, x):
    counted = padded(tf.ones_like(x), op.counted_before, op.counted_after, 1)
    rest = np.subtract((op.before, op.after), (op.counted_before, op.counted_after))
    share = pool(op, padded(counted, *rest), "AVG")
    return strided(pool(op, padded(x, op.before, op.after), "AVG") / share, op.strides)


def resize(op, x):
    only_if(len(x.shape) == 4 and not op.steps and op.mode != "cubic" and x.dtype == tf.float32)
    options = {
        "images": x,
        "size": op.shape,
        "align_corners": op.coordinates == "align_corners",
        "half_pixel_centers": op.coordinates == "half_pixel",
    }
    if op.mode == "linear":
        return tf.raw_ops.ResizeBilinear(**options)
    only_if(op.rounding == ("floor" if op.coordinates == "asymmetric" else "half_up"))
    return tf.raw_ops.ResizeNearestNeighbor(**options)


def recurrent(op, cell, weights, x, states):
    only_if(len(x) <= 8)
    cell.build(x.shape[1:])
    cell.set_weights(weights)
    y = []
    for step in x[:: -1 if op.reverse else 1]:
        output, states = cell(step, states)
        y.append(output)
    return tf.stack(y[:: -1 if op.reverse else 1]), *states


def lstm(op, x, weights, kept, bias, hidden, cell):
    only_if(op.cell_clip == math.inf)
    layer = keras.layers.LSTMCell(
        hidden.shape[1], recurrent_initializer="zeros", dtype=x.dtype.name
    )
    return recurrent(op, layer, [np.transpose(w) for w in (weights, kept, bias)], x, [hidden, cell])


def gru(op, x, weights, kept, bias, kept_bias, hidden):
    def reordered(gates):
        reset, update, candidate = np.split(gates.numpy(), 3)
        return np.concatenate([update, reset, candidate]).T

    layer = keras.layers.GRUCell(
        hidden.shape[1],
        reset_after=op.reset_after,
        recurrent_initializer="zeros",
        dtype=x.dtype.name,
    )
    biases = np.stack([reordered(bias), reordered(kept_bias)])
    parameters = [reordered(weights), reordered(kept), biases if op.reset_after else biases.sum(0)]
    return recurrent(op, layer, parameters, x, [hidden])


OPERATORS = {
    name: lambda op, *inputs, f=function: f(*inputs) for name, function in PLAIN.items()
} | {
    "Div": dividing(tf.divide, tf.truncatediv),
    "Rem": dividing(tf.truncatemod, tf.truncatemod),
    # For floats it rounds the quotient first.
    "FloorDiv": dividing(None, tf.math.floordiv),
    "Mod": dividing(tf.math.floormod, tf.math.floormod),
    "Pow": power,
    "Trunc": lambda op, x: tf.sign(x) * tf.floor(tf.abs(x)),
    "Clamp": lambda op, x: tf.clip_by_value(x, *tf.cast(np.array([op.low, op.high]), x.dtype)),
    "Gelu": gelu,
    "HardSigmoid": lambda op, x: keras.ops.hard_sigmoid(6 * (op.alpha * x + op.beta) - 3),
    "LeakyRelu": lambda op, x: tf.nn.relu(x) - op.alpha * tf.nn.relu(-x),
    "Prelu": lambda op, x, y: tf.nn.relu(x) - y * tf.nn.relu(-x),
    "Elu": lambda op, x: keras.ops.elu(x, op.alpha),
    "Less": numeric(tf.less),
    "LessEqual": numeric(tf.less_equal),
    "BitwiseAnd": bitwise(tf.logical_and, tf.bitwise.bitwise_and),
    "BitwiseOr": bitwise(tf.logical_or, tf.bitwise.bitwise_or),
    "BitwiseXor": bitwise(tf.math.logical_xor, tf.bitwise.bitwise_xor),
    "BitwiseNot": bitwise(tf.logical_not, tf.bitwise.invert),
    "ShiftLeft": shifting(tf.bitwise.left_shift),
    "ShiftRight": shifting(tf.bitwise.right_shift),
    "Cast": cast,
    "Reshape": lambda op, x: tf.reshape(x, op.shape),
    "Transpose": lambda op, x: tf.transpose(x, op.perm),
    "Broadcast": lambda op, x: tf.broadcast_to(x, op.shape),
    "Slice": slice_,
    "Concat": lambda op, *parts: tf.concat(parts, op.axis),
    "Pad": pad,
    "Gather": lambda op, x, indices: tf.gather(x, indices % x.shape[op.axis], axis=op.axis),
    "GatherElements": lambda op, x, indices: tf.gather_nd(x, positions(op, x, indices)),
    "GatherNd": lambda op, x, indices: tf.gather_nd(x, rows(x, indices)),
    "ScatterElements": lambda op, x, i, updates: scatter(op, x, positions(op, x, i), updates),
    "ScatterNd": lambda op, x, indices, updates: scatter(op, x, rows(x, indices), updates),
    "ReduceSum": reducing(tf.reduce_sum),
    "ReduceProd": reducing(tf.reduce_prod),
    "ReduceMax": reducing(tf.reduce_max, tf.reduce_any),
    "ReduceMin": reducing(tf.reduce_min, tf.reduce_all),
    "ReduceMean": reducing(tf.reduce_mean),
    "ArgMax": arg(tf.argmax),
    "ArgMin": arg(tf.argmin),
    "Cumulative": cumulative,
    "TopK": top_k,
    "Linear": lambda op, x, weights, bias=0: tf.einsum("...i,oi->...o", x, weights) + bias,
    "Attention": attention,
    "Softmax": lambda op, x: tf.nn.softmax(x, op.axis),
    "LogSoftmax": lambda op, x: tf.nn.log_softmax(x, op.axis),
    "LayerNorm": lambda op, x, scale, bias: standardized(op, x, [-1]) * scale + bias,
    "RmsNorm": lambda op, x, scale: keras.ops.rms_normalization(x, scale, epsilon=op.epsilon),
    "GroupNorm": group_norm,
    "BatchNorm": lambda op, x, scale, bias, mean, variance: tf.nn.batch_normalization(
        x, mean, variance, bias, scale, op.epsilon
    ),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "Resize": resize,
    "Lstm": lstm,
    "Gru": gru,
    "Hypot": lambda op, x, y: tf.abs(tf.complex(x, y)),
    "Fft": lambda op, *z: parts((tf.signal.ifft if op.inverse else tf.signal.fft)(tf.complex(*z))),
    "RealFft": lambda op, x: parts(tf.signal.rfft(x)),
    "InverseRealFft": lambda op, *z: tf.signal.irfft(tf.complex(*z), [op.length]),
}


def parts(z):
    return tf.math.real(z), tf.math.imag(z)


def run(node, arrays):
    only_if(not node.quantized and all(x.size for x in arrays))
    results = OPERATORS[node.op.name](node.op, *map(tf.constant, arrays))
    return [np.asarray(y) for y in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize("name", SHARED)
def test_tensorflow_agrees_with_the_reference_within_its_bounds(name):
    check_peer(name, run, DEVIATIONS, THEMES)


def test_quantizing_and_back_is_tensorflows():
    x = np.arange(-600, 600, dtype=np.float32) / 16
    wanted = tf.raw_ops.QuantizeAndDequantizeV4(
        input=x, input_min=-16, input_max=127 / 8, range_given=True, round_mode="HALF_TO_EVEN"
    )
    np.testing.assert_array_equal(round_trip(x, np.int8, 0.125, 0), wanted)
