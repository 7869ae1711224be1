"""The networks that the tests convert, as expressions over the inputs below.

In `layer(...)(x)`, the layer is made once and gets random parameters.
"""

# ruff: noqa: E501
import ast

import numpy as np

# Letters are sizes that a dynamic export leaves free.
SIZES = ({"n": 2, "t": 5, "h": 7, "w": 6}, {"n": 3, "t": 3, "h": 10, "w": 9})
FLOATS = {
    "x": ("n", 3, 4),
    "y": ("n", 3, 4),
    "positive": ("n", 3, 4),
    "row": (4,),
    "matrix": (5, 4),
    "square": (4, 4),
    "tokens": ("n", "t", 8),
    "signal": ("n", 4, "h"),
    "image": ("n", 4, "h", "w"),
    "volume": ("n", 4, 3, 5, 4),
    "taps": (4, 4, 2),
    "kernel": (4, 2, 3, 2),
    "cube": (4, 4, 2, 2, 2),
    "grid": ("n", 3, 2, 2),
}
# Each has its type, its lowest and highest value, and its shape.
INTEGERS = {
    "i": (np.int32, -9, 9, ("n", 3, 4)),
    "j": (np.int32, 1, 4, ("n", 3, 4)),
    "ids": (np.int32, 0, 3, ("n", "t")),
    "index": (np.int64, 0, 2, (2,)),
    "places": (np.int64, 0, 2, ("n", 3, 2)),
    "lengths": (np.int32, 1, 3, ("n",)),
    "mask": (bool, 0, 1, ("n", 3, 4)),
}
SHAPES = FLOATS | {name: shape for name, (*_, shape) in INTEGERS.items()}


def names_in(case):
    case = (NETWORKS | REFUSED).get(case, case)
    used = {node.id for node in ast.walk(ast.parse(case)) if isinstance(node, ast.Name)}
    return [name for name in SHAPES if name in used]


def inputs_of(case, call=0, dynamic=False):
    arrays = {}
    for name in names_in(case):
        dice = np.random.default_rng([call, *name.encode()])
        shape = [SIZES[call % 2 * dynamic].get(size, size) for size in SHAPES[name]]
        if name in INTEGERS:
            dtype, low, high, _ = INTEGERS[name]
            arrays[name] = dice.integers(low, high + 1, shape).astype(dtype)
        else:
            array = dice.normal(size=shape).astype(np.float32)
            arrays[name] = np.abs(array) + 0.1 if name == "positive" else array
    return arrays


def _lines(text):
    return text.strip().splitlines()


ELEMENTWISE = _lines("""
x + y, x - 2, 3 * x, x / y, 2 / positive, -x, positive ** y, x ** 2, 2 ** x
i + j, i * 2, i / j, i // j, i // -j, i % j, i % -j, i + x, i * 0.5, x // positive, x % positive
x < y, x <= 0, x > y, x >= 0.5, i == j, i != 2
ops.abs(x), ops.exp(x), ops.expm1(x), ops.log(positive), ops.log1p(positive), ops.square(x)
ops.sqrt(positive), ops.rsqrt(positive), ops.reciprocal(x), ops.log2(positive), ops.log10(positive)
ops.sin(x), ops.cos(x), ops.tan(x / 3), ops.sinh(x), ops.cosh(x), ops.atan(x), ops.atan2(x, y)
ops.asin(x / 4), ops.acos(x / 4), ops.asinh(x), ops.acosh(positive + 1), ops.atanh(x / 4)
ops.floor(x), ops.ceil(x), ops.round(i / 2), ops.trunc(x), ops.sign(x), ops.erf(x), ops.erfc(x)
ops.maximum(x, y), ops.minimum(x, 0), ops.clamp(x, -0.5, 0.5), ops.clip_by_value(x, y, y + 1)
ops.div(x, positive, rounding_mode="floor"), ops.div(i, j, rounding_mode="trunc"), ops.fmod(x, y)
ops.RealDiv()(x, y), ops.Div()(i, j), ops.Mod()(i, j), ops.TruncateDiv()(i, j)
ops.SquaredDifference()(x, y), ops.DivNoNan()(x, ops.floor(y)), ops.addn([x, y, x]), ops.Inv()(x)
ops.logical_and(mask, x > 0), ops.logical_or(mask, x > 0), ops.logical_xor(mask, x > 0), ~mask
ops.bitwise_and(i, j), ops.bitwise_or(i, j), ops.bitwise_xor(i, j), ops.Invert()(i)
ops.isnan(ops.log(x)), ops.isinf(x / ops.floor(y)), ops.isfinite(ops.log(x))
ops.nan_to_num(ops.floor(x) / ops.floor(y), 1.0, 2.0, -3.0)
ops.where(mask, x, y), ops.select(mask, x, y), ops.where(mask, x, 0.0), x.masked_fill(mask, -9.0)
(x * 3).astype(ms.int32), i.float(), x.astype(ms.float16), i.astype(ms.bool_), mask.astype(ms.uint8)
ops.lerp(x, y, 0.25), ops.addcmul(x, y, y, Tensor(0.5)), ops.addcdiv(x, y, positive, Tensor(0.5))
ops.stop_gradient(x), ops.Identity()(y), nn.Identity()(x), nn.Dropout(p=0.5)(y)
nn.ReLU()(x), nn.ReLU6()(x * 5), nn.LeakyReLU(0.1)(x), nn.PReLU(3)(x), nn.ELU()(x), nn.CELU(2.0)(x)
nn.GELU()(x), nn.GELU(False)(x), nn.FastGelu()(x), nn.SiLU()(x), nn.Mish()(x), nn.SeLU()(x)
nn.Sigmoid()(x), nn.Tanh()(x), nn.HSigmoid()(x * 3), nn.HSwish()(x * 3), nn.LogSigmoid()(x)
nn.Softsign()(x), ops.softplus(x), ops.Softplus()(x), nn.Hardtanh()(x), nn.Tanhshrink()(x)
nn.SoftShrink(0.4)(x), nn.HShrink(0.4)(x), nn.Threshold(0.2, 5)(x), nn.GLU()(x)
nn.Softmax()(x), nn.Softmax(1)(x), nn.LogSoftmax(0)(x), nn.Softmin()(x)
""")
LAYERS = _lines("""
nn.Dense(8, 3)(tokens), nn.Dense(4, 2, has_bias=False, activation="relu")(matrix)
x @ square, ops.matmul(matrix, row), ops.matmul(row, square), ops.bmm(x, y.swapaxes(1, 2))
ops.MatMul(True, False)(square, square), ops.BatchMatMul(False, True)(x, y), ops.dense(x, matrix)
ops.addmm(row, matrix, square, beta=0.5, alpha=2), ops.outer(row, row), ops.dot(x, square)
nn.Conv2d(4, 6, 3)(image)
nn.Conv2d(4, 6, (2, 4), stride=2, has_bias=True)(image)
nn.Conv2d(4, 8, 3, pad_mode="pad", padding=(1, 2, 0, 3), dilation=2, group=4)(image)
nn.Conv2d(4, 2, 3, stride=(2, 1), pad_mode="valid", group=2)(image)
nn.Conv1d(4, 3, 2, stride=2, has_bias=True)(signal)
nn.Conv3d(4, 2, 2, stride=(1, 2, 1), has_bias=True)(volume)
nn.Conv3d(4, 2, 2, pad_mode="pad", padding=(1, 0, 0, 1, 2, 0))(volume)
nn.Conv2dTranspose(4, 3, 3, stride=2, has_bias=True)(image)
nn.Conv2dTranspose(4, 6, (3, 4), stride=2, pad_mode="pad", padding=(1, 0, 2, 1), group=2)(image)
nn.Conv2dTranspose(4, 2, 2, stride=3, pad_mode="valid")(image)
nn.Conv2dTranspose(4, 2, 3, stride=2, pad_mode="pad", padding=1, output_padding=1)(image)
nn.Conv1dTranspose(4, 2, 4, stride=2, dilation=2)(signal)
nn.Conv3dTranspose(4, 2, 3, stride=2, pad_mode="pad", padding=1, output_padding=1)(volume)
nn.Conv3dTranspose(4, 2, 3, stride=2)(volume)
nn.MaxPool2d(3, 2)(image), nn.MaxPool2d(2, 2, "same")(image - 9), nn.MaxPool1d(3, 2)(signal)
nn.MaxPool2d(3, 2, "pad", padding=1)(image - 9)
nn.MaxPool2d(3, 2, "pad", padding=1, ceil_mode=True)(image)
nn.MaxPool2d(2, 2, "pad", dilation=2, return_indices=True)(image)[0]
ops.MaxPool3D(2, 2, "same")(volume), ops.MaxPool3D(2, 2, "pad", 1, True)(volume)
nn.AvgPool2d(3, 2)(image), nn.AvgPool2d(3, 2, "same")(image), nn.AvgPool1d(3, 2)(signal)
nn.AvgPool2d(3, 2, "pad", 1, ceil_mode=True)(image)
nn.AvgPool2d(3, 2, "pad", 1, ceil_mode=True, count_include_pad=False)(image)
nn.AvgPool3d(2, 2, "pad", 1, divisor_override=3)(volume), nn.AvgPool3d(2, 2, "same")(volume)
nn.AdaptiveAvgPool2d(1)(image), nn.AdaptiveAvgPool2d((3, None))(image)
nn.AdaptiveMaxPool2d(1)(image), nn.AdaptiveMaxPool2d((3, 2))(image)
nn.AdaptiveAvgPool3d((2, 2, 2))(volume), nn.AdaptiveAvgPool1d(1)(signal)
nn.BatchNorm2d(4)(image), nn.BatchNorm1d(4, eps=0.1)(matrix), nn.BatchNorm3d(4)(volume)
nn.LayerNorm((8,))(tokens), nn.LayerNorm((3, 4), 1, 1, epsilon=0.1)(x)
nn.LayerNorm((4,), 1, 2)(x)
nn.GroupNorm(2, 4)(image)
ops.L2Normalize(1)(x), ops.L2Normalize(-1, 2.0)(x)
ops.LRN(1, 2.0, 0.5, 0.75)(image)
nn.EmbeddingLookup(3, 2)(ids)
nn.Embedding(4, 3)(ids), nn.Embedding(4, 3, use_one_hot=True)(ids)
ops.interpolate(image, size=(9, 4)), ops.interpolate(signal, size=10)
ops.interpolate(image, size=(9, 4), mode="bilinear")
ops.interpolate(image, size=(9, 4), mode="bilinear", align_corners=True)
ops.interpolate(image, size=(9, 4), mode="bicubic")
ops.interpolate(image, size=(9, 4), mode="bicubic", align_corners=True)
ops.interpolate(image, size=(9, 4), mode="nearest-exact")
ops.interpolate(image, size=(3, 4), mode="area")
ops.interpolate(signal, size=10, mode="linear")
ops.interpolate(volume, scale_factor=1.5, mode="trilinear"), ops.interpolate(volume, (4, 4, 7))
ops.ResizeNearestNeighbor((9, 4))(image), ops.ResizeNearestNeighbor((13, 4), True)(image)
ops.ResizeBilinearV2()(image, (9, 4))
ops.grid_sample(image, grid), ops.grid_sample(image, grid, "nearest", "border", True)
ops.grid_sample(image, grid, padding_mode="reflection")
nn.PixelShuffle(2)(image), nn.PixelUnshuffle(2)(image[:, :, :6]), nn.ChannelShuffle(2)(image)
ops.DepthToSpace(2)(image), ops.SpaceToDepth(2)(image[:, :, :6])
nn.LSTM(8, 3, batch_first=True)(tokens)
nn.LSTM(8, 3, 2, has_bias=False, bidirectional=True)(tokens)
nn.LSTM(8, 3, batch_first=True, bidirectional=True)(tokens[:, :3], None, lengths)
nn.GRU(8, 3, bidirectional=True)(tokens)
nn.RNN(8, 3, nonlinearity="relu")(tokens)
nn.LSTMCell(4, 4)(square, (square, square)), nn.GRUCell(4, 4)(square, square)
nn.MultiheadAttention(8, 2, batch_first=True)(tokens, tokens, tokens, ids > 2)
nn.TransformerDecoderLayer(8, 2, 12, batch_first=True)(tokens, tokens * 2)
""")
MOVEMENT = _lines("""
x.reshape(-1, 6), x.view(4, -1), ops.flatten(x), nn.Flatten()(image), x.flatten(start_dim=1)
x.transpose(2, 0, 1), x.swapaxes(0, -1), matrix.T, ops.permute(x, (1, 0, 2)), ops.movedim(x, 0, 2)
x.expand_dims(1), x.unsqueeze(-1), x[:, :1].squeeze(1), ops.squeeze(x[:1, :1])
ops.broadcast_to(row, (2, 4)), ops.broadcast_to(x[:, :1], (-1, 5, -1)), row.expand_as(x)
ops.tile(x, (2, 1, 2)), ops.tile(row, (2, 2)), x.repeat_interleave(2, 1), ops.flip(x, (0, 2))
ops.cat((x, y), 1), ops.stack((x, y), -1), ops.unstack(x, 1), ops.split(x, 2, 2), ops.chunk(x, 2, 1)
ops.split(x, [1, 3], 2), ops.narrow(x, 1, 1, 2), ops.slice(x, (0, 1, 1), (1, -1, 2))
x[0], x[:, -1], x[..., 1:3], x[:, None, ::2], x[:, 1:99], x[-1, 0, 2]
x[:, ::-1, 3:0:-2]
x[:, index], x[..., index], matrix[index, index], matrix[ids]
x[mask], ops.masked_select(x, mask), ops.nonzero(mask)
ops.gather(x, index, 1), ops.gather(x, places[:, 0], 1, 1), ops.index_select(x, 2, index)
ops.gather_elements(x, 2, places), ops.gather_nd(square, places)
ops.tensor_scatter_add(square, places, x[..., 0]), ops.scatter_nd(places, x[..., 0], (3, 4))
ops.tensor_scatter_elements(x, places, y[..., :2], 2, "add")
ops.unsorted_segment_sum(matrix, ids[0], 4)
ops.one_hot(ids - 1, 3), ops.one_hot(ids, 4, Tensor(2.0), Tensor(-1.0), 1)
ops.pad(image, (1, 2, 0, 1), value=3.0), ops.pad(image, (1, -2)), nn.ZeroPad2d(1)(image)
ops.pad(image, (1, 2, 2, 1), "reflect"), ops.pad(image, (1, 2, 2, 1), "replicate")
ops.pad(signal, (1, 2), "circular")
nn.Pad(((0, 0), (1, 2), (0, 1)))(x), nn.Pad(((1, 2), (0, 1)), "SYMMETRIC")(matrix)
ops.tril(x), ops.triu(x, 1), ops.tril(matrix, -1)
ops.zeros_like(x) + x, ops.ones_like(i) + i, ops.zeros(x.shape) + x, ops.full((3, 1), 2.0) * x
ops.arange(4) * x, ops.arange(1, 9, 2, dtype=ms.float32) + x, ops.eye(3, 4) * x
ops.meshgrid(row, matrix[:, 0]), ops.meshgrid(row, matrix[:, 0], row[:2], indexing="ij")
x.sum(), x.sum(1), ops.ReduceSum(True)(x, (0, -1)), i.sum(0)
x.mean(), x.mean((1, 2), True), x.prod(1), ops.amax(x, 1), ops.amin(x), mask.sum(1)
mask.any(1), mask.all(), ops.logsumexp(x, 1), ops.norm(x, dim=-1)
ops.var(x, 1), ops.std(x, -1, True, True)
ops.max(x, 1), ops.min(x, -1, True), ops.argmax(x, 1), ops.argmin(x), ops.Argmax(0)(x)
ops.cumsum(x, 1), ops.CumSum(True, True)(x, -1), ops.cumprod(x, 2)
ops.topk(x, 2), ops.topk(x, 2, 1, False), ops.sort(x, 1, True), ops.argsort(x)
(x + 1, (y, [x * y]))
""")
# MindSpore runs most of these only on Ascend. They mean what PyTorch's do.
MINT = _lines("""
mint.add(x, y, alpha=2), mint.sub(x, 3, alpha=2), mint.add(i, 0.5), mint.mul(x, 2), mint.mul(i, x)
mint.div(i, j), mint.div(x, 2), mint.div(i, -2, rounding_mode="floor"), mint.floor_divide(i, j)
mint.remainder(i, -3), mint.remainder(x, y), mint.fmod(i, 3), mint.fmod(x, y), mint.pow(x, 2)
mint.pow(2, x), mint.pow(positive, y), mint.exp2(x), mint.frac(x), mint.sqrt(j), mint.lerp(x, y, 0.3)
mint.asin(x / 4), mint.acos(x / 4), mint.atan(x), mint.asinh(x), mint.atan2(x, y)
mint.eq(i, 2), mint.greater_equal(i, 0.5), mint.less(x, y), mint.where(mask, x, 1.0)
mint.clamp(x, -0.5, 0.5), mint.clamp(x, max=y), mint.clamp(i, 0.5), mint.round(x, decimals=1)
mint.bitwise_and(i, j), mint.bitwise_or(i, 3), mint.bitwise_not(i), mint.logaddexp(x, y)
F.relu(x), F.relu6(x * 5), F.leaky_relu(x, 0.2), F.elu(x, 0.5), F.selu(x), F.mish(x), F.silu(x)
F.gelu(x), F.gelu(x, approximate="tanh"), F.softplus(x * 3, 2, 4), F.logsigmoid(x), F.glu(x)
F.hardtanh(x, -0.5, 0.7), F.threshold(x, 0.2, 5.0), F.prelu(signal, row), F.hardswish(x)
F.softmax(x, 1), F.log_softmax(x, -1), F.normalize(x, dim=1)
ops.rms_norm(x, row, 0.1)[0]
F.linear(x, square, row), mint.matmul(x, row), mint.matmul(x, square), mint.mm(matrix, square)
mint.bmm(x, mint.transpose(y, 1, 2)), mint.addmm(row, matrix, square, beta=0.5, alpha=2)
mint.baddbmm(x[..., :3], x, mint.transpose(y, 1, 2), beta=2), mint.mv(matrix, row), mint.dot(row, row)
mint.einsum("bij,bkj->bik", x, y)
F.conv2d(image, kernel, row, 2, (1, 2), 1, 2), F.conv2d(image[0], kernel, None, 1, "same", 1, 2)
F.conv1d(signal, taps, row, 2, 1), F.conv3d(volume, cube, row, 1, 1)
F.conv_transpose2d(image, kernel, row, 2, 1, 1, 2, (1, 2))
F.max_pool2d(image, 3, 2, 1, 1, True), F.max_pool2d(image, 2)
F.avg_pool2d(image, 3, 2, 1, True), F.avg_pool2d(image, 3, 2, 1, True, False, 2)
F.avg_pool1d(signal, 2), F.avg_pool3d(volume, 2, 1, 1)
F.adaptive_avg_pool2d(image, (3, 2)), F.adaptive_avg_pool1d(signal, 3)
F.batch_norm(image, row, row * row, row, -row), F.layer_norm(x, (4,), row, row), F.layer_norm(x, (3, 4))
F.group_norm(image, 2, row, -row), F.embedding(ids, matrix), F.one_hot(places, 3)
F.interpolate(image, scale_factor=1.5), F.interpolate(image, (9, 4), mode="bilinear")
F.interpolate(signal, 9, mode="linear"), F.interpolate(image, (9, 4), None, "bicubic", True)
F.pad(image, (1, -2, 0, 1), value=3.0), F.pad(image, (1, 2, 2, 1), "reflect")
F.pad(signal, (1, 2), "replicate")
F.pixel_shuffle(image, 2)
mint.reshape(x, (-1, 6)), mint.flatten(image, 1, 2), mint.permute(x, (2, 0, 1)), mint.t(matrix)
mint.unsqueeze(x, 1), mint.squeeze(x[:, :1], (0, 1)), mint.broadcast_to(row, (2, 4)), mint.clone(x)
mint.cat((x, y), -1), mint.stack((x, y), 1), mint.split(x, 3, 2), mint.split(x, [1, 2], 1)
mint.chunk(x, 2, 1), mint.unbind(x, 1), mint.narrow(x, 2, -3, 2), mint.select(x, 1, -1)
mint.tile(x, (2, 1)), x.repeat(1, 2, 1), mint.repeat_interleave(x, 2, 1), mint.flip(x, (1,))
mint.roll(x, 1), mint.roll(x, (1, -2), (1, 2)), mint.tril(x, 1), mint.triu(x)
mint.gather(x, 2, places), mint.index_select(x, 1, index), mint.scatter_add(x, 2, places, y)
mint.scatter(x, 2, places[..., :1], y), mint.scatter(x, 1, places, 2.0)
mint.zeros_like(x) + x, mint.ones_like(i) + i, mint.full((3, 1), 2.0) * x, mint.full_like(x, 3) * x
mint.arange(4) * x, mint.linspace(0, 1, 4) + x, x.new_ones((3, 1)) + x, x.new_zeros((4,)) + x
mint.sum(x), mint.sum(x, 1, True), mint.sum(i, 0), mint.mean(x, (0, 2)), mint.prod(x, 1)
mint.max(x), mint.min(x, 1), mint.max(x, -1, True), mint.argmax(x), mint.argmin(x, 1, True)
mint.any(mask, 1), mint.all(mask), mint.var(x, 1), mint.std(x, -1, correction=0, keepdim=True)
mint.var_mean(x, 1), mint.logsumexp(x, 1), mint.norm(x, 2, 1), mint.linalg.vector_norm(x, 1, -1)
mint.cumsum(x, 1), mint.topk(x, 2, 1), mint.sort(x, dim=1, descending=True), mint.argsort(x)
""")
DYNAMIC = _lines("""
x.reshape(x.shape[0] * 3, -1), ops.flatten(image), tokens.view(tokens.shape[:2] + (2, 4))
tokens[:, -1], tokens[:, 1:], tokens[:, : tokens.shape[1] // 2], image[..., ::2], tokens[0]
tokens / tokens.shape[1] ** 0.5, tokens * (tokens.shape[0] % 2), image.mean((2, 3)) * image.size
ops.arange(ids.shape[1]) + ids, ops.ones((ids.shape[1], ids.shape[1])).tril() * tokens.sum()
ops.broadcast_to(row, (x.shape[0], 4)), ops.tile(row, (x.shape[0], 1)), ops.zeros_like(x) + x
tokens @ tokens.swapaxes(1, 2), nn.Dense(8, 3)(tokens), nn.Embedding(4, 3)(ids)
nn.Conv2d(4, 2, 2, stride=2)(image), nn.MaxPool2d(3, 2, "same")(image), nn.GroupNorm(2, 4)(image)
nn.Conv2dTranspose(4, 3, 3, stride=2)(image)
ops.ResizeBilinearV2()(image, (image.shape[2] * 2, image.shape[3] * 2))
nn.LSTM(8, 3, batch_first=True, bidirectional=True)(tokens)
nn.MultiheadAttention(8, 2, batch_first=True)(tokens, tokens, tokens * 2)[0]
x + 1 if x.shape[0] > 2 else x * 2
""")
# The cells of that name in `cells.py`, with their inputs.
NETWORKS = {
    "Cnn": "image",
    "HalfCnn": "image",
    "Encoder": "ids",
    "Decoder": "ids",
    "Branches": "x",
    "Loop": "x",
    "NestedLoops": "x, lengths",
    "Experts": "x, index",
    "Accumulator": "row",
    "Writes": "x, y, index, mask",
    "InPlace": "x, y",
    "Guarded": "x",
    "Mapped": "x, y",
}
DYNAMIC += ["Cnn", "Encoder", "Decoder", "Loop"]
# MindSpore runs these rightly on a CPU only when it has compiled them.
COMPILED = ["Experts", "InPlace"]
# Its kernel for a CPU does not reverse the middle axis.
AS_NUMPY = "x[:, ::-1, 3:0:-2]"
REFUSED = {"Training": "image", "ThroughView": "x", "IntoInput": "x", "Recursive": "x"}
# Each output has thousands of samples.
RANDOM = _lines("""
ops.randn(9000) * 2 + row[0], ops.rand(9000), ops.randint(-2, 3, (9000,))
ops.bernoulli(ops.tile(row, (2250,)), 0.3), ops.multinomial(row.abs(), 9000), ops.random_categorical(row[None], 9000)
""")
STATIC = [*NETWORKS, *ELEMENTWISE, *LAYERS, *MOVEMENT, *MINT]
