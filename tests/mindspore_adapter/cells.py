"""Cells for the tests that need MindSpore, and for the script that records its results."""

import ast
import importlib.util
import sys
import tempfile
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

import nnhal_mindspore.tensors  # noqa: F401
from tests.mindspore_adapter.cases import names_in

_SOURCE = """
import mindspore as ms
from mindspore import Tensor, mint, nn, ops
from mindspore.mint.nn import functional as F

class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        {layers}

    def construct(self, {inputs}):
        return {result}
"""
# MindSpore compiles a cell from its source file.
_FOLDER = tempfile.TemporaryDirectory()


def randomized(cell):
    dice = np.random.default_rng(0)
    for name, parameter in cell.parameters_and_names():
        values = dice.normal(size=parameter.shape) / max(np.prod(parameter.shape[1:]), 4) ** 0.5
        values = values + 1 if name.endswith("gamma") else values
        values = np.abs(values) + 0.5 if "var" in name else values
        parameter.set_data(Tensor(values, parameter.dtype))
    return cell


def cell_of(case):
    if case.isidentifier():
        return randomized(globals()[case]())
    tree, layers = ast.parse(case), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Call):
            layers.append(f"self.layer{len(layers)} = {ast.unparse(node.func)}")
            node.func = ast.Name(layers[-1].partition(" ")[0])
    path = Path(tempfile.mkstemp(".py", dir=_FOLDER.name)[1])
    inputs = ", ".join(names_in(case))
    path.write_text(
        _SOURCE.format(layers="; ".join(layers), inputs=inputs, result=ast.unparse(tree))
    )
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return randomized(module.Net())


class Residual(nn.Cell):
    def __init__(self, channels):
        super().__init__()
        self.body = nn.SequentialCell(
            nn.Conv2d(channels, channels, 3, group=channels),
            nn.BatchNorm2d(channels),
            nn.HSwish(),
            nn.Conv2d(channels, channels, 1),
        )
        self.gate = nn.SequentialCell(nn.Conv2d(channels, channels, 1, has_bias=True), nn.Sigmoid())

    def construct(self, x):
        y = self.body(x)
        y *= self.gate(y.mean((2, 3), keep_dims=True))
        y += x
        return ops.relu(y)


class Cnn(nn.Cell):
    def __init__(self):
        super().__init__()
        self.features = nn.SequentialCell(
            nn.Conv2d(4, 8, 3, pad_mode="pad", padding=1),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, "same"),
            Residual(8),
            nn.AdaptiveAvgPool2d(1),
        )
        self.head = nn.SequentialCell(nn.Flatten(), nn.Dropout(p=0.2), nn.Dense(8, 5))

    def construct(self, image):
        return self.head(self.features(image))


class Encoder(nn.Cell):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(4, 8), nn.Embedding(16, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm((8,)))

    def construct(self, ids):
        x = self.words(ids) + self.positions(ops.arange(ids.shape[1]))
        return self.encoder(x, src_key_padding_mask=ids > ids[:, :1])


class Branches(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Dense(4, 4), nn.Dense(4, 4)

    def construct(self, x):
        if x.sum() > 0:
            y = self.first(x)
        elif x.max() > 1.8:
            return x * 2
        else:
            y = self.second(x)
        y += x
        return y


class Loop(nn.Cell):
    def __init__(self):
        super().__init__()
        self.step = nn.Dense(4, 4)

    def construct(self, x):
        count, total = Tensor(0, ms.int32), ops.zeros_like(x)
        while total.sum() < 60:
            x = ops.tanh(self.step(x))
            total += x.abs()
            count += 1
        return total, count


class NestedLoops(nn.Cell):
    def construct(self, x, lengths):
        i = lengths[0] * 0
        while i < lengths[0] + 4:
            i = i + 1
            if i == 2:
                continue
            j = i * 0
            while j < i:
                x = x * 1.1 + 0.25
                j = j + 1
            if x.max() > 9:
                break
        return x, i


class Accumulator(nn.Cell):
    def __init__(self):
        super().__init__()
        self.total = ms.Parameter(ops.zeros(4), name="total")
        self.last = ms.Parameter(ops.zeros(4), name="last")

    def construct(self, row):
        before = self.total * self.last
        ops.assign_add(self.total, row)
        if row.sum() > 0:
            self.last = row * 2
        return before + self.total


class Writes(nn.Cell):
    def construct(self, x, y, index, mask):
        z = x * 2
        z[0] = y[1]
        z[:, 1:, ::2] = 3.0
        z[:, index] += 1
        z[mask] = -1.0
        z += y
        return z


class InPlace(nn.Cell):
    def construct(self, x, y):
        z = x * 2
        before = z + 1
        z.add_(y)
        if y.sum() > 0:
            z.mul_(3)
        return before, z


class HalfCnn(Cnn):
    def __init__(self):
        super().__init__()
        self.head.to_float(ms.float16)


class Decoder(nn.Cell):
    """Attention as it is written by hand, with rotary embeddings."""

    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(4, 8), nn.LayerNorm((8,))
        self.project, self.out = nn.Dense(8, 24), nn.Dense(8, 8)
        self.rates = Tensor([1.0, 0.1, 1.0, 0.1])

    def rotated(self, x):
        angles = ops.outer(ops.arange(x.shape[2]).astype(ms.float32), self.rates)
        return x * angles.cos() + ops.cat((-x[..., 2:], x[..., :2]), -1) * angles.sin()

    def construct(self, ids):
        batch, length = ids.shape
        x = self.words(ids)
        heads = self.project(self.norm(x)).reshape(batch, length, 3, 2, 4).transpose(2, 0, 3, 1, 4)
        scores = ops.matmul(self.rotated(heads[0]), self.rotated(heads[1]).swapaxes(-1, -2)) * 0.5
        future = ops.arange(length)[:, None] < ops.arange(length)
        weights = ops.softmax(scores.masked_fill(future, -1e9), -1)
        y = self.out(ops.matmul(weights, heads[2]).swapaxes(1, 2).reshape(batch, length, -1))
        y += x
        return ops.matmul(y, self.words.embedding_table.T)


class Experts(nn.Cell):
    def __init__(self):
        super().__init__()
        self.experts = nn.CellList([nn.Dense(4, 2) for _ in range(3)])

    def construct(self, x, index):
        return self.experts[index[0].astype(ms.int32)](x)


class Guarded(nn.Cell):
    def construct(self, x):
        if x.max() > 100:
            raise ValueError("the input is too large")
        return x * 2


def ScaledSum(x, y):
    return x + 0.5 * y


class Mapped(nn.Cell):
    def __init__(self):
        super().__init__()
        self.sum = ops.Custom(ScaledSum, lambda x, y: x, lambda x, y: x, "pyfunc")
        self.sum.add_prim_attr("alpha", 0.5)

    def construct(self, x, y):
        return ops.relu(self.sum(x * 2, y))


class Training(Cnn):
    def __init__(self):
        super().__init__()
        self.set_train()


class ThroughView(nn.Cell):
    def construct(self, x):
        y = x * 2
        ms.mint.narrow(y, 0, 0, 1).add_(1)
        return y


class IntoInput(nn.Cell):
    def construct(self, x):
        x += 1
        return x


def doubled(x):
    if x.abs().sum() > 1000:
        return x
    return doubled(x * 2) + 1


class Recursive(nn.Cell):
    def construct(self, x):
        return doubled(x)


class Calling(nn.Cell):
    def __init__(self, primitive):
        super().__init__()
        self.primitive = primitive

    def construct(self, *inputs):
        return self.primitive(*inputs)
