"""Faults at the edges of vectors, tiles and windows, and above a size."""

import numpy as np

from nnhal.driver import evaluate
from tests.mutants.base import Mutant, with_attributes


class LastRowOfTile(Mutant):
    """The last of 5 rows left over from 6-row tiles repeats the one before it."""

    operators, types = ("MatMul",), ("float32",)

    def compute(self, node, y, *inputs):
        if y.shape[-2] > 6 and y.shape[-2] % 6 == 5:
            y[..., -1, :] = y[..., -2, :]
        return y


class BiasMissingInTail(Mutant):
    """Columns past the last full panel of 64 get no bias."""

    operators, types = ("Linear",), ("float32",)

    def compute(self, node, y, x, weights, bias=None):
        full = y.shape[-1] // 64 * 64
        if bias is not None and full:
            y[..., full:] -= bias[full:]
        return y


class BiasInEachBlock(Mutant):
    """A depth above 512 is split into blocks, and each adds the bias."""

    operators, types = ("Linear",), ("float32",)

    def compute(self, node, y, x, weights, bias=None):
        return y + bias if bias is not None and x.shape[-1] > 512 else y


class OddDepthDropped(Mutant):
    """A loop unrolled by two loses the last term of a long sum."""

    operators, types = ("MatMul",), ("float32",)

    def compute(self, node, y, x, other):
        if x.shape[-1] > 1000 and x.shape[-1] % 2:
            return evaluate(node, [x[..., :-1], other[..., :-1, :]])[0]
        return y


class BatchNotBroadcast(Mutant):
    """The right operand's first matrix serves every batch if the left one has none."""

    operators = ("MatMul",)

    def compute(self, node, y, x, other):
        return np.broadcast_to(y[:1], y.shape) if x.ndim == 2 and other.ndim == 3 else y


class WrongAbove1024(Mutant):
    """A buffer of 1,024 elements is not refilled."""

    operators, types = ("Tanh",), ("float32",)

    def compute(self, node, y, x):
        return np.resize(y.reshape(-1)[:1024], y.shape)


class SixteenBitIndex(Mutant):
    """An offset wraps at 65,536."""

    operators, types = ("Transpose",), ("uint8",)

    def compute(self, node, y, x):
        return evaluate(node, [np.resize(x.reshape(-1)[:65536], x.shape)])[0]


class WrongAboveAMillion(Mutant):
    """A streaming path for large tensors skips its last elements."""

    operators, types = ("Mul",), ("float32",)

    def compute(self, node, y, *inputs):
        if y.size > 2**20:
            y.reshape(-1)[-3:] = 0
        return y


class ThreadsLoseRemainder(Mutant):
    """Work is divided evenly among threads, and what is left over is not done."""

    operators, types = ("Add",), ("float32",)

    def run_node(self, node, inputs, partition, arrays):
        (y, *rest), threads = evaluate(node, inputs), partition.context["settings"].threads
        if self.applies(node) and y.size > 32768:
            y = y.copy()
            y.reshape(-1)[y.size // threads * threads :] = 0
        return [y, *rest]


class MaskedLanesAreZero(Mutant):
    """The unused lanes of the last vector take part in a maximum."""

    operators, types = ("ReduceMax",), ("float32",)

    def compute(self, node, y, x):
        tail = x.ndim - 1 in node.op.axes and x.shape[-1] > 16 and x.shape[-1] % 16
        return np.maximum(y, 0) if tail else y


class PaddingOffByOne(Mutant):
    """Uneven padding goes to the wrong side."""

    operators = ("Conv",)

    def compute(self, node, y, *inputs):
        return with_attributes(node, inputs, before=node.op.after, after=node.op.before)


class DepthwiseCorner(Mutant):
    """The 5x5 depthwise kernel with stride 2 has a wrong last pixel."""

    operators, types = ("Conv",), ("float32",)

    def compute(self, node, y, x, weights, bias=None):
        if weights.shape[1:] == (5, 5, 1) and node.op.strides == (2, 2) and x.shape[-1] >= 16:
            y[:, -1, -1] *= 0.96
        return y


class MultiplierOrder(Mutant):
    """The outputs of a depth multiplier are grouped by copy, not by channel."""

    operators = ("Conv",)

    def compute(self, node, y, x, weights, bias=None):
        if weights.shape[-1] > 1 or not y.size:
            return y
        return y.reshape(*y.shape[:-1], node.op.groups, -1).swapaxes(-1, -2).reshape(y.shape)


class PointwiseIgnoresStride(Mutant):
    """A 1x1 window is taken for a plain matrix product, whatever its stride."""

    operators = ("Conv",)

    def compute(self, node, y, *inputs):
        if max(inputs[1].shape[1:-1]) > 1:
            return y
        dense = evaluate(node, inputs, node.op.replace(strides=[1] * (y.ndim - 2)))[0]
        return dense[tuple(map(slice, y.shape))]


class SecondImageOffset(Mutant):
    """The top padding of a later image in the batch reads the image before it."""

    operators, types = ("MaxPool",), ("float32",)

    def compute(self, node, y, x):
        if node.op.before[0] and x.shape[1:] == y.shape[1:]:
            y[1:, 0] = np.maximum(y[1:, 0], x[:-1, -1])
        return y


class PoolPadsWithZero(Mutant):
    """Padding counts as 0 in a maximum."""

    operators = ("MaxPool",)

    def compute(self, node, y, x):
        widths = [(0, 0), *zip(node.op.before, node.op.after, strict=True), (0, 0)]
        none = [0] * (x.ndim - 2)
        return evaluate(node, [np.pad(x, widths)], node.op.replace(before=none, after=none))[0]


class OutputPaddingLacksBias(Mutant):
    """The rows that output padding adds stay 0."""

    operators = ("ConvTranspose",)

    def compute(self, node, y, *inputs):
        if node.op.after[0] < 0:
            y[:, node.op.after[0] :] = 0
        return y


class LongAttentionForgetsKeys(Mutant):
    """Keys past the first block of 512 are left out."""

    operators = ("Attention",)

    def compute(self, node, y, query, key, value, mask=None):
        rest = [] if mask is None else [mask[..., :512]]
        return evaluate(node, [query, key[:, :, :512], value[:, :, :512], *rest])[0]


class RankSixTruncated(Mutant):
    """Strides are kept for five axes."""

    operators = ("Broadcast", "Transpose", "Slice")

    def compute(self, node, y, x):
        return np.broadcast_to(y[:1], y.shape) if y.ndim > 5 else y


class EmptySumIsGarbage(Mutant):
    """With nothing to add, the accumulator is not cleared."""

    operators = ("MatMul",)

    def compute(self, node, y, x, other):
        return y if x.shape[-1] else y + 1


class ConcatOfMany(Mutant):
    """A table of 16 inputs overflows."""

    operators = ("Concat",)

    def compute(self, node, y, *parts):
        return evaluate(node, [*parts[:16], *map(np.zeros_like, parts[16:])])[0]
