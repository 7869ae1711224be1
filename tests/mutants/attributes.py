"""Attributes that are ignored, and definitions that are misread."""

import math

import numpy as np

from nnhal.driver import evaluate
from tests.mutants.base import Mutant, with_attributes


class _Assumes(Mutant):
    def compute(self, node, y, *inputs):
        return with_attributes(node, inputs, **self.assumed)


def _assuming(operator, **assumed):
    fields = {"operators": (operator,), "assumed": assumed, "__module__": __name__}
    name = f"{operator}Assumes{next(iter(assumed)).title().replace('_', '')}"
    globals()[name] = type(name, (_Assumes,), fields)


_assuming("Gelu", approximate=True)
_assuming("Elu", alpha=1)
_assuming("HardSigmoid", alpha=1 / 6)
_assuming("LayerNorm", epsilon=1e-5)
_assuming("Attention", zero_masked_rows=False)
_assuming("Resize", cubic_a=-0.75)
_assuming("Resize", rounding="half_up")
_assuming("Resize", steps=())
_assuming("Pad", value=0)
_assuming("Lstm", cell_clip=math.inf)
_assuming("Gru", reset_after=True)
_assuming("ScatterNd", combine="replace")


class ReflectIsSymmetric(Mutant):
    operators = ("Pad",)

    def compute(self, node, y, x):
        return with_attributes(node, [x], mode="symmetric") if node.op.mode == "reflect" else y


class AverageCountsAllPadding(Mutant):
    operators = ("AveragePool",)

    def compute(self, node, y, x):
        op = node.op
        counted = any(op.counted_before)
        return with_attributes(node, [x], counted_after=op.after) if counted else y


class CausalFromTheEnd(Mutant):
    """The diagonal is aligned with the last key."""

    operators = ("Attention",)

    def compute(self, node, y, query, key, value, mask=None):
        if not node.op.causal or mask is not None:
            return y
        rows, keys = query.shape[2], key.shape[2]
        mask = np.tri(rows, keys, keys - rows, bool)[None, None]
        return node.op.replace(causal=False).reference(query, key, value, mask)


class HeadsInterleaved(Mutant):
    """Head `h` takes group `h % G`."""

    operators = ("Attention",)

    def compute(self, node, y, query, key, value, *mask):
        share = (1, query.shape[1] // key.shape[1], 1, 1)
        return evaluate(node, [query, np.tile(key, share), np.tile(value, share), *mask])[0]


class ReversedOutputs(Mutant):
    """A reversed sequence's outputs are left in the order of the steps."""

    operators = ("Lstm",)

    def compute(self, node, y, *inputs):
        return y[::-1] if node.op.reverse else y


class ArgMaxTakesLast(Mutant):
    operators = ("ArgMax",)

    def compute(self, node, y, x):
        axis = node.op.axis
        return x.shape[axis] - 1 - evaluate(node, [np.flip(x, axis)])[0]


class TopKUnstable(Mutant):
    operators = ("TopK",)

    def compute(self, node, y, x):
        axis = node.op.axis
        return y, x.shape[axis] - 1 - evaluate(node, [np.flip(x, axis)])[1]


class ScatterFirstWins(Mutant):
    operators = ("ScatterElements",)

    def compute(self, node, y, x, *rest):
        return evaluate(node, [x, *(np.flip(array, node.op.axis) for array in rest)])[0]


class SampleVariance(Mutant):
    """The variance of a long row divides by one less."""

    operators, types = ("RmsNorm",), ("float32",)

    def compute(self, node, y, x, scale):
        return y * math.sqrt(1 - 1 / x.shape[-1]) if x.shape[-1] >= 2048 else y


class FloorDivTruncates(Mutant):
    operators, types = ("FloorDiv",), ("int32",)

    def compute(self, node, y, x, divisor):
        return y + ((x % divisor != 0) & ((x < 0) != (divisor < 0)))


class ShiftCountWraps(Mutant):
    operators, types = ("ShiftLeft",), ("int32",)

    def compute(self, node, y, x, count):
        return x << (count & 31)


class UnsignedComparedAsSigned(Mutant):
    operators, types = ("Less",), ("uint32",)

    def compute(self, node, y, x, other):
        return x.astype(np.int32) < other.astype(np.int32)


class IntegersSaturate(Mutant):
    operators, types = ("Add",), ("uint8",)

    def compute(self, node, y, x, other):
        return np.minimum(x.astype(int) + other, 255)


class IndexClamped(Mutant):
    """An index out of range reads the edge instead of being reported."""

    operators = ("Gather",)

    def run_node(self, node, inputs, partition, arrays):
        if self.applies(node):
            size = inputs[0].shape[node.op.axis]
            inputs = [inputs[0], np.minimum(inputs[1], size - 1)]
        return evaluate(node, inputs)

    def compute(self, node, y, *inputs):
        return y
