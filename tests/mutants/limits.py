"""Faults beyond what a grid, a tile buffer or an index holds, and on a device with few shapes."""

import numpy as np

from nnhal.driver import element_type, evaluate
from tests.mutants.base import Mutant


class _Long(Mutant):
    check, types = "limits", ("float32",)


class HaloLostPast256(_Long):
    """A 3x3 convolution works in strips of 256 columns, which do not overlap."""

    operators = ("Conv",)

    def compute(self, node, y, x, weights, *bias):
        if weights.shape[1:-1] != (3, 3) or x.shape[2] <= 256 or max(node.op.strides) > 1:
            return y
        cut = x.copy()
        cut[:, :, 256:] = 0
        y[:, :, :256] = evaluate(node, [cut, weights, *bias])[0][:, :, :256]
        return y


class SoftmaxGridOf65535(_Long):
    operators = ("Softmax",)

    def compute(self, node, y, x):
        if node.op.axis == x.ndim - 1 and y.size:
            y.reshape(-1, y.shape[-1])[65535:] = 0
        return y


class BatchInAByte(_Long):
    operators, types = ("MaxPool",), ("qint8",)

    def compute(self, node, y, x):
        return y[np.arange(len(y)) % 256]


class KeysIn16Bits(_Long):
    operators = ("Attention",)

    def compute(self, node, y, query, key, value, *mask):
        if key.shape[2] <= 65536:
            return y
        return evaluate(node, [query, key, value[:, :, np.arange(key.shape[2]) % 65536], *mask])[0]


class TextureOf16384Channels(_Long):
    operators = ("Conv",)

    def compute(self, node, y, *inputs):
        y[..., 16384:] = y[..., 16383:16384]
        return y


class _Narrow(Mutant):
    """Takes only tensors of `[1, H, W, 32k]` up to a side of 2,048, and constant weights."""

    searched = True
    claimed = ("Add", "Mul", "Clamp", "Sigmoid", "Conv", "ConvTranspose", "Linear", "MaxPool")
    claimed += ("AveragePool", "Concat", "Resize", "Softmax", "Pad", "ReduceMean", "Maximum")

    def support(self, device, settings, graph):
        return [None if self.claims(node) else "not [1, H, W, 32k]" for node in graph.nodes]

    def claims(self, node):
        weighted = node.op.name in ("Conv", "ConvTranspose", "Linear")
        weights = node.inputs[1:] if weighted else ()
        tensors = [x for x in node.inputs + node.outputs if x not in weights]
        return (
            node.op.name in self.claimed
            and element_type(node) in ("float32", "qint8")
            and all(x.data is not None for x in weights)
            and all(x.rank == 4 and x.shape[0] == 1 and x.shape[3] % 32 == 0 for x in tensors)
            and all(0 < size <= 2048 for x in tensors for size in x.shape)
        )


class WrongAtItsOwnLimit(_Narrow):
    """The greatest width that it claims does not fit the register."""

    operators, types = ("Add",), ("float32",)

    def compute(self, node, y, *inputs):
        return y * 0 if y.shape[2] == 2048 else y


class NarrowTransposeLosesOddBanks(_Narrow):
    operators, types = ("ConvTranspose",), ("qint8",)

    def compute(self, node, y, x, *rest):
        if x.shape[3] == 96 and node.op.strides[1] == 2:
            y[..., -32:] = 0
        return y


class AlignedProductSkipsBias(Mutant):
    """The kernel for whole tiles."""

    operators, types, check = ("Linear",), ("float32",), "forms"

    def compute(self, node, y, x, weights, bias=None):
        whole = x.size and not any(n % 32 for n in (x.size // x.shape[-1], *weights.shape))
        return y - bias if whole and bias is not None else y
