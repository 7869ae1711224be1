import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from nnhal.driver import Deviation
from nnhal_torch.tensors import from_numpy, to_numpy
from tests.ops.peers import SHARED, check_peer, only_if, round_trip

PLAIN = {
    name: getattr(torch, function)
    for name, function in (
        pair.split("=") if "=" in pair else (pair, pair.lower())
        for pair in """Add Sub Mul Maximum Minimum Neg Abs Floor Round Ceil Trunc Exp Expm1 Log
        Log1p Sqrt Sin Cos Tanh Erf Atan2 Hypot Rsqrt Tan Asin Acos Atan Asinh Acosh Atanh Sigmoid
        Equal=eq Less LessEqual=le NotEqual=ne Select=where BitwiseAnd=bitwise_and
        BitwiseOr=bitwise_or BitwiseXor=bitwise_xor BitwiseNot=bitwise_not MatMul
        ShiftLeft=bitwise_left_shift ShiftRight=bitwise_right_shift""".split()  # noqa: SIM905
    )
}


def widened(function):
    """For kernels that overflow in float32 before their result does."""

    def run(op, *inputs):
        only_if(all((x.abs() < 700).all() or x.dtype != torch.float64 for x in inputs))
        return function(*(x.double() for x in inputs)).to(inputs[0].dtype)

    return run


def parts(transform, x, *length):
    only_if(x.numel())
    y = transform(x, *length)
    return (y.real, y.imag) if y.is_complex() else y


def dividing(real, integer):
    def run(op, x, y):
        if x.is_floating_point():
            only_if(real is torch.div or not (x / y).isinf().any())
            return real(x, y)
        return integer(x.long(), y.long())

    return run


def power(op, x, y):
    only_if(x.is_floating_point() or (y >= 0).all())
    return x**y


def cast(op, x):
    target = from_numpy(np.zeros(0, op.dtype)).dtype
    if x.is_floating_point() and op.dtype.kind in "iu":
        limits = np.iinfo(op.dtype)
        only_if(((x > limits.min) & (x < float(limits.max))).all())
    # PyTorch rounds twice on this way.
    only_if(x.dtype != torch.float64 or target not in (torch.float16, torch.bfloat16))
    return x.to(target)


def slice_(op, x):
    for axis, (start, step, count) in enumerate(zip(op.starts, op.steps, op.shape, strict=True)):
        x = x.index_select(axis, start + step * torch.arange(count))
    return x


def pad(op, x):
    if op.mode == "constant":
        widths = [n for pair in zip(op.before[::-1], op.after[::-1], strict=True) for n in pair]
        return functional.pad(x, widths, value=op.value)
    mode = {"edge": "replicate", "reflect": "reflect", "wrap": "circular"}.get(op.mode)
    for axis, widths in enumerate(zip(op.before, op.after, strict=True)):
        only_if(mode and x.numel() and (mode == "replicate" or max(widths) < x.shape[axis]))
        positions = torch.arange(x.shape[axis], dtype=torch.float64)[None]
        x = x.index_select(axis, functional.pad(positions, widths, mode)[0].long())
    return x


def rows(indices):
    return tuple(indices.long().unbind(-1))


def scatter(x, axis, indices, updates, combine):
    if combine == "replace":
        return x.scatter(axis, indices, updates)
    only_if(x.dtype != torch.bool)
    names = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
    return x.scatter_reduce(axis, indices, updates, names[combine])


def wrapped(indices, size):
    return indices.long() % max(size, 1)


def scatter_nd(op, x, indices, updates):
    targets = torch.arange(x.numel()).reshape(x.shape)[rows(indices)].flatten()
    return scatter(x.flatten(), 0, targets, updates.flatten(), op.combine).reshape(x.shape)


def reducing(function, empty=True):
    def run(op, x):
        only_if(empty or x.numel())
        for axis in op.axes[::-1]:
            x = function(x, axis, keepdim=op.keep_dims)
        return x

    return run


def cumulative(op, x):
    function = {"add": torch.cumsum, "mul": torch.cumprod, "max": torch.cummax, "min": torch.cummin}
    result = function[op.combine](x, op.axis)
    return result if op.combine in ("add", "mul") else result.values


def top_k(op, x):
    ordered = x.sort(dim=op.axis, descending=op.largest, stable=True)
    return tuple(part.narrow(op.axis, 0, op.k) for part in ordered)


def attention(op, query, key, value, mask=None):
    only_if(op.zero_masked_rows and query.numel() and key.numel() and query.isfinite().all())
    only_if(not (op.causal and (mask is not None or op.scale < 0)))
    return functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=op.causal, scale=op.scale, enable_gqa=True
    )


def first(x):
    only_if(x.numel())
    return x.movedim(-1, 1)


def padded(x, before, after, value=0):
    widths = [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair]
    return functional.pad(x, widths, value=value)


def spatial(name, x):
    return getattr(functional, f"{name}{x.ndim - 2}d")


def conv(op, x, weights, bias=None):
    x = padded(first(x), op.before, op.after)
    y = spatial("conv", x)(x, first(weights), bias, op.strides, 0, op.dilations, op.groups)
    return y.movedim(1, -1)


def conv_transpose(op, x, weights, bias=None):
    weights = first(weights).unflatten(0, (op.groups, -1)).transpose(1, 2).flatten(0, 1)
    function = spatial("conv_transpose", x)
    y = function(first(x), weights, None, op.strides, 0, 0, op.groups, op.dilations)
    y = padded(y, [-n for n in op.before], [-n for n in op.after]).movedim(1, -1)
    return y if bias is None else y + bias


def max_pool(op, x):
    least = -math.inf if x.is_floating_point() else -(2**31)
    x = padded(first(x).double(), op.before, op.after, least)
    return spatial("max_pool", x)(x, op.window, op.strides, 0, op.dilations, return_indices=True)[
        0
    ].movedim(1, -1)


def average_pool(op, x):
    counted = op.counted_before == op.counted_after == op.before
    only_if(op.before == op.after and max(op.dilations) == 1)
    only_if(counted or not any(op.counted_before + op.counted_after))
    only_if(all(2 * pad <= size for pad, size in zip(op.before, op.window, strict=True)))
    only_if(x.ndim < 5 or all(a >= b for a, b in zip(x.shape[1:], op.window, strict=False)))
    y = spatial("avg_pool", x)(first(x), op.window, op.strides, op.before, False, counted)
    return y.movedim(1, -1)


def resize(op, x):
    only_if(not op.steps)
    if op.mode == "nearest":
        modes = {("asymmetric", "floor"): "nearest", ("half_pixel", "half_up"): "nearest-exact"}
        options = {"mode": modes.get((op.coordinates, op.rounding))}
        only_if(options["mode"])
    else:
        only_if(op.coordinates != "asymmetric")
        only_if(op.mode == "linear" or (x.ndim == 4 and op.cubic_a == -0.75))
        prefix = ("", "bi", "tri")[x.ndim - 3]
        options = {"mode": prefix + op.mode, "align_corners": op.coordinates == "align_corners"}
    return functional.interpolate(first(x), op.shape, **options).movedim(1, -1)


def recurrent(function, op, x, states, parameters):
    only_if(x.numel())
    x = x.flip(0) if op.reverse else x
    y, *states = function(x, states, parameters, True, 1, 0, False, False, False)
    return y.flip(0) if op.reverse else y, *(state[0] for state in states)


def lstm(op, x, weights, kept, bias, hidden, cell):
    only_if(op.cell_clip == math.inf)
    return recurrent(torch.lstm, op, x, (hidden[None], cell[None]), (weights, kept, bias, 0 * bias))


def gru(op, x, *rest):
    only_if(op.reset_after)
    return recurrent(torch.gru, op, x, rest[-1][None], rest[:-1])


def finite(x):
    only_if(x.isfinite().all())
    return x


def group_norm(op, x, scale, bias):
    # Its float32 kernel finds the variance from the mean square.
    wide = first(finite(x)).contiguous().double(), op.groups, scale.double(), bias.double()
    return torch.group_norm(*wide, op.epsilon).movedim(1, -1)


OPERATORS = {
    name: lambda op, *inputs, f=function: f(*inputs) for name, function in PLAIN.items()
} | {
    "Div": dividing(torch.div, lambda x, y: torch.div(x, y, rounding_mode="trunc")),
    "Rem": dividing(torch.fmod, torch.fmod),
    "FloorDiv": dividing(torch.floor_divide, torch.floor_divide),
    "Mod": dividing(torch.remainder, torch.remainder),
    "Pow": power,
    "Sign": lambda op, x: torch.where(x != x, x, x.sign()),
    "Sinh": widened(torch.sinh),
    "Cosh": widened(torch.cosh),
    "Clamp": lambda op, x: x.clamp(op.low, op.high),
    "Silu": lambda op, x: functional.silu(x),
    "Gelu": lambda op, x: functional.gelu(
        finite(x), approximate="tanh" if op.approximate else "none"
    ),
    "HardSigmoid": lambda op, x: functional.hardsigmoid(6 * (op.alpha * x + op.beta) - 3),
    "HardSwish": lambda op, x: functional.hardswish(x),
    "LeakyRelu": lambda op, x: functional.leaky_relu(x, op.alpha),
    "Prelu": lambda op, x, y: torch._prelu_kernel(x, finite(y)),
    "Elu": lambda op, x: functional.elu(x, op.alpha),
    "Softplus": lambda op, x: functional.softplus(x, threshold=40),
    "Cast": cast,
    "Reshape": lambda op, x: x.reshape(op.shape),
    "Transpose": lambda op, x: x.permute(op.perm),
    "Broadcast": lambda op, x: x.expand(op.shape),
    "Slice": slice_,
    "Concat": lambda op, *parts: torch.cat(parts, op.axis),
    "Pad": pad,
    "Gather": lambda op, x, indices: x[(*[slice(None)] * op.axis, indices.long())],
    "GatherElements": lambda op, x, i: x.gather(op.axis, wrapped(i, x.shape[op.axis])),
    "GatherNd": lambda op, x, indices: x[rows(indices)],
    "ScatterElements": lambda op, x, i, updates: scatter(
        x, op.axis, wrapped(i, x.shape[op.axis]), updates, op.combine
    ),
    "ScatterNd": scatter_nd,
    "ReduceSum": reducing(torch.sum),
    "ReduceProd": reducing(torch.prod),
    "ReduceMax": reducing(torch.amax, empty=False),
    "ReduceMin": reducing(torch.amin, empty=False),
    "ReduceMean": reducing(torch.mean, empty=False),
    "ArgMax": lambda op, x: x.argmax(op.axis, op.keep_dims),
    "ArgMin": lambda op, x: x.argmin(op.axis, op.keep_dims),
    "Cumulative": cumulative,
    "TopK": top_k,
    "Linear": lambda op, *inputs: functional.linear(*inputs),
    "Attention": attention,
    "Softmax": lambda op, x: x.softmax(op.axis),
    "LogSoftmax": lambda op, x: x.log_softmax(op.axis),
    "LayerNorm": lambda op, x, *rest: functional.layer_norm(x, x.shape[-1:], *rest, op.epsilon),
    "RmsNorm": lambda op, x, scale: functional.rms_norm(x, x.shape[-1:], scale, op.epsilon),
    "GroupNorm": group_norm,
    "BatchNorm": lambda op, x, scale, bias, mean, variance: (
        functional.batch_norm(
            first(x.reshape(1, -1, x.shape[-1]) if x.numel() else x),
            mean,
            variance,
            scale,
            bias,
            eps=op.epsilon,
        )
        .movedim(1, -1)
        .reshape(x.shape)
    ),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "Resize": resize,
    "Lstm": lstm,
    "Gru": gru,
    "Fft": lambda op, *z: parts(torch.fft.ifft if op.inverse else torch.fft.fft, torch.complex(*z)),
    "RealFft": lambda op, x: parts(torch.fft.rfft, x),
    "InverseRealFft": lambda op, *z: parts(torch.fft.irfft, torch.complex(*z), op.length),
}


def run(node, arrays):
    only_if(not node.quantized)
    results = OPERATORS[node.op.name](node.op, *(from_numpy(np.array(x)) for x in arrays))
    return [to_numpy(y) for y in (results if isinstance(results, tuple) else [results])]


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """With more, the order of repeated scatters is open."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", SHARED)
def test_pytorch_agrees_with_the_reference_within_its_bounds(name):
    check_peer(name, run, Deviation.NONE)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantizing_and_back_is_pytorchs_fake_quantization(dtype):
    x = np.arange(-600, 600, dtype=np.float32) / 16
    limits = np.iinfo(dtype)
    wanted = torch.fake_quantize_per_tensor_affine(
        torch.tensor(x), 0.125, 9, limits.min, limits.max
    )
    np.testing.assert_array_equal(round_trip(x, dtype, 0.125, 9), wanted)
