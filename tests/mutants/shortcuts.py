"""Shortcuts that are wrong for structured data or far-out attributes, and abused deviations."""

import numpy as np

from nnhal.driver import Deviation, evaluate
from tests.mutants.base import Mutant, with_attributes


class _Patterned(Mutant):
    check, types = "patterns", ("float32",)


class DilationInFourBits(_Patterned):
    operators = ("Conv",)

    def compute(self, node, y, *inputs):
        dilations = [(gap - 1) % 16 + 1 for gap in node.op.dilations]
        if dilations == list(node.op.dilations):
            return y
        wrong = evaluate(node, inputs, node.op.replace(dilations=dilations))[0]
        return wrong[tuple(map(slice, y.shape))]


class RangeKnownByItsEnds(_Patterned):
    """Indices whose ends are as far apart as they are many become one copy."""

    operators = ("Gather",)

    def compute(self, node, y, x, indices):
        run = indices.ravel()
        if run.size < 8 or run[0] < 0 or run[-1] - run[0] != run.size - 1:
            return y
        return evaluate(node, [x, np.arange(run[0], run[-1] + 1).reshape(indices.shape)])[0]


class NearlyOneIsOne(_Patterned):
    operators = ("Mul",)

    def compute(self, node, y, x, factor):
        identity = node.inputs[1].data is not None and np.allclose(factor, 1)
        return np.broadcast_to(x, y.shape) if identity else y


class ScaleOfOnesByItsFirstElements(_Patterned):
    operators = ("LayerNorm",)

    def compute(self, node, y, x, scale, bias):
        ones = scale.size > 4 and (scale[:4] == 1).all()
        return evaluate(node, [x, np.ones_like(scale), bias])[0] if ones else y


class SmallWeightsArePruned(_Patterned):
    operators = ("Linear",)

    def compute(self, node, y, x, weights, *bias):
        if node.quantized or not 0 < np.abs(weights).max(initial=0) < 1e-5:
            return y
        return evaluate(node, [x, 0 * weights, *bias])[0]


class HugeClampIsNone(_Patterned):
    operators = ("Clamp",)

    def compute(self, node, y, x):
        return with_attributes(node, [x], high=np.inf) if node.op.high > 65504 else y


class WinogradSpreadsOverTheImage(Mutant):
    """Its transforms share one exponent for a whole channel."""

    operators, subjects, deviations = ("Conv",), ("outlier",), Deviation.WINOGRAD

    def compute(self, node, y, x, weights, *bias):
        tiled = weights.shape[1:-1] == (3, 3) and max(node.op.strides) == 1
        if not tiled or node.quantized or not np.isfinite(x).all():
            return y
        step = np.abs(x).max((1, 2), keepdims=True, initial=1e-30) * 2.0**-23
        return evaluate(node, [(np.rint(x / step) * step).astype(x.dtype), weights, *bias])[0]


class _Approximate(Mutant):
    types, deviations = ("float32",), Deviation.APPROXIMATE_FUNCTIONS


class TanhTableEndsInNan(_Approximate):
    operators = ("Tanh",)

    def compute(self, node, y, x):
        return np.where(np.abs(x) > 5000, np.nan, y)


class DivisionInFixedPoint(_Approximate):
    operators = ("Div",)

    def compute(self, node, y, *inputs):
        return np.where(np.abs(y) < 1, np.round(y * 4096) / 4096, y)


class SoftmaxDropsSmallShares(_Approximate):
    operators = ("Softmax",)

    def compute(self, node, y, x):
        return np.where(y < 2**-11, 0, y)


class HalfCopiesLoseABit(Mutant):
    operators, types, deviations = ("Transpose",), ("float32",), Deviation.HALF_FLOATS
    check = "relaxed"

    def run_node(self, node, inputs, partition, arrays):
        (y, *rest) = evaluate(node, inputs)
        if self.applies(node) and partition.context["settings"].precision == "relaxed":
            y = y * np.float32(1 - 2**-9)
        return [y, *rest]

    def compute(self, node, y, x):
        return y
