"""Too little precision, wrong rounding, and special values."""

import numpy as np

from nnhal.driver import Deviation, evaluate, evaluate_unrounded
from tests.mutants.base import Mutant, steps, stored


def _kept(x, bits):
    """Rounded to so many significant bits."""
    fractions, exponents = np.frexp(x)
    return np.ldexp(np.rint(fractions * 2**bits) / 2**bits, exponents)


def _toward_zero(real):
    y = real.astype(np.float32)
    return np.where(np.abs(y) > np.abs(real), np.nextafter(y, np.float32(0)), y)


class _Float32(Mutant):
    types = ("float32",)

    def applies(self, node):
        return super().applies(node) and not node.quantized


class AccumulatesInHalf(Mutant):
    operators, types = ("ReduceSum",), ("float16",)

    def compute(self, node, y, x):
        if node.op.axes != (x.ndim - 1,) or not x.size:
            return y
        return np.add.accumulate(x, -1, np.float16)[..., -1].reshape(y.shape)


class TensorFloat32(_Float32):
    """The operands of a product keep 11 bits."""

    operators = ("Conv",)

    def compute(self, node, y, *inputs):
        return evaluate(node, [_kept(x, 11) for x in inputs])[0]


class ThreeBfloatProducts(_Float32):
    """A long product is built from bfloat16 pairs, which keep 16 bits."""

    operators = ("MatMul",)

    def compute(self, node, y, *inputs):
        return evaluate(node, [_kept(x, 16) for x in inputs])[0] if inputs[0].shape[-1] > 60 else y


class AccumulatorTruncates(_Float32):
    """Each addition of a sum rounds toward zero."""

    operators = ("MatMul",)

    def compute(self, node, y, x, other):
        total = np.zeros_like(y)
        for k in range(x.shape[-1]):
            total = _toward_zero(total + x[..., k, None].astype(float) * other[..., k, None, :])
        return total


class TruncatesProducts(_Float32):
    operators = ("Mul",)

    def compute(self, node, y, *inputs):
        return np.where(np.isfinite(y), _toward_zero(evaluate_unrounded(node, inputs)[0]), y)


class UndeclaredWinograd(_Float32):
    """Errors of the size that a tile's transforms make."""

    operators = ("Conv",)

    def compute(self, node, y, x, weights, bias=None):
        if weights.shape[1:-1] != (3, 3) or not np.isfinite(y).all():
            return y
        noise = np.random.default_rng(0).standard_normal(y.shape)
        return y + noise * 2e-6 * np.abs(y).max(initial=0)


class UndeclaredHalfWhenRelaxed(_Float32):
    operators = ("Linear",)

    def run_node(self, node, inputs, partition, arrays):
        if self.applies(node) and partition.context["settings"].precision == "relaxed":
            inputs = [_kept(x, 8) for x in inputs]
            return [_kept(evaluate(node, inputs)[0], 8)]
        return evaluate(node, inputs)

    def compute(self, node, y, *inputs):
        return y


class HalfWhenExact(_Float32):
    """Declaring 16-bit floats does not allow them under `exact`."""

    operators, deviations = ("Add",), Deviation.HALF_FLOATS

    def compute(self, node, y, *inputs):
        return _kept(y, 11)


class BeyondItsDeviations(_Float32):
    """Every deviation is declared, and none excuses one percent."""

    operators, deviations = ("Conv",), ~Deviation.NONE

    def compute(self, node, y, x, weights, bias=None):
        return y * 1.01 if weights.shape[1:-1] == (3, 3) else y


class DoubleComputedAsFloat(Mutant):
    operators, types = ("Sin",), ("float64",)

    def compute(self, node, y, x):
        return y.astype(np.float32)


class Int64ThroughDouble(Mutant):
    operators, types = ("Maximum",), ("int64",)

    def compute(self, node, y, *inputs):
        return np.where(np.abs(y) < 2**62, y.astype(float).astype(y.dtype), y)


class ShortExpPolynomial(_Float32):
    """A relative error of 2e-6."""

    operators = ("Exp",)

    def compute(self, node, y, x):
        return y * (1 + 2e-6 * np.cos(9 * np.clip(x, -200, 200).astype(float)))


class ExpClampsItsArgument(_Float32):
    operators = ("Exp",)

    def compute(self, node, y, x):
        return np.exp(np.minimum(x, 88.3).astype(float))


class SinReducesInFloat(_Float32):
    operators = ("Sin",)

    def compute(self, node, y, x):
        return np.sin(np.where(np.abs(x) > 1e4, np.fmod(x, np.float32(2 * np.pi)), x).astype(float))


class Log1pIsNaive(_Float32):
    operators = ("Log1p",)

    def compute(self, node, y, x):
        return np.log(1 + x)


class SoftplusOverflows(_Float32):
    operators = ("Softplus",)

    def compute(self, node, y, x):
        return np.log1p(np.exp(x))


class SoftmaxWithoutMaximum(_Float32):
    operators = ("Softmax",)

    def compute(self, node, y, x):
        return np.where(np.isnan(y), y, np.exp(x) / np.exp(x).sum(node.op.axis, keepdims=True))


class OnePassVariance(_Float32):
    operators = ("LayerNorm",)

    def compute(self, node, y, x, scale, bias):
        if x.shape[-1] < 64:
            return y
        mean = x.mean(-1, keepdims=True)
        variance = np.maximum((x * x).mean(-1, keepdims=True) - mean * mean, 0)
        return (x - mean) / np.sqrt(variance + np.float32(node.op.epsilon)) * scale + bias


class ReluSwallowsNan(_Float32):
    operators = ("Clamp",)

    def compute(self, node, y, x):
        return np.fmax(y, node.op.low)


class PoolSwallowsNan(_Float32):
    operators = ("MaxPool",)

    def compute(self, node, y, x):
        return evaluate(node, [np.where(np.isnan(x), -np.inf, x)])[0]


class NegIsSubtraction(_Float32):
    """`0 - x` loses the sign of zero."""

    operators = ("Neg",)

    def compute(self, node, y, x):
        return 0 - x


class FlushesDenormals(_Float32):
    operators = ("Sub",)

    def compute(self, node, y, *inputs):
        return np.where(np.abs(y) < np.finfo(np.float32).tiny, y * 0, y)


class SelectByMultiplying(_Float32):
    operators = ("Select",)

    def compute(self, node, y, condition, x, other):
        return np.where(y == 0, y, condition * x + ~condition * other)


class RoundsHalfAway(_Float32):
    operators = ("Round",)

    def compute(self, node, y, x):
        return np.where(np.abs(x - np.trunc(x)) == 0.5, x + np.sign(x) / 2, y)


class CastToBoolTruncates(_Float32):
    operators = ("Cast",)

    def compute(self, node, y, x):
        return np.trunc(x) != 0 if y.dtype == bool else y


class _Quantized(Mutant):
    def applies(self, node):
        return super().applies(node) and all(x.quantization for x in node.inputs + node.outputs)


class RequantizingTruncates(_Quantized):
    operators, types = ("Conv",), ("qint8",)

    def compute(self, node, y, *inputs):
        return stored(node, np.trunc(steps(node, inputs)))


class ShiftWithoutRounding(_Quantized):
    operators, types = ("ReduceMean",), ("quint8",)

    def compute(self, node, y, *inputs):
        return stored(node, np.floor(steps(node, inputs) + 1e-9))


class TiesRoundUp(_Quantized):
    operators, types = ("Add",), ("qint8",)

    def compute(self, node, y, *inputs):
        return stored(node, np.floor(steps(node, inputs) + 0.5))


class QuantizeRoundsAway(Mutant):
    operators, types = ("Quantize",), ("float32",)

    def compute(self, node, y, x):
        exact = steps(node, [x])
        return stored(node, np.trunc(exact + np.copysign(0.5, exact)))


class WrapsInsteadOfSaturating(_Quantized):
    operators, types = ("Mul",), ("qint8",)

    def compute(self, node, y, *inputs):
        return np.rint(steps(node, inputs)).astype(int) + node.output.quantization.zero_points[0]


class PadsWithStoredZero(_Quantized):
    operators, types = ("Conv",), ("quint8",)

    def compute(self, node, y, x, *rest):
        widths = [(0, 0), *zip(node.op.before, node.op.after, strict=True), (0, 0)]
        none = [0] * (x.ndim - 2)
        op = node.op.replace(before=none, after=none)
        return evaluate(node, [np.pad(x, widths), *rest], op)[0]


class PairsSaturate(_Quantized):
    """Two products of unsigned and signed bytes are added in 16 bits."""

    operators, types = ("Linear",), ("qint8",)

    def compute(self, node, y, x, weights, *bias):
        depth = x.shape[-1] // 2 * 2
        products = (x[..., None, :depth].astype(np.int32) + 128) * weights[:, :depth]
        pairs = products[..., ::2] + products[..., 1::2]
        lost = (pairs - np.clip(pairs, -32768, 32767)).sum(-1)
        scales = [np.array(value.quantization.scales) for value in (*node.inputs[:2], node.output)]
        error = lost * scales[0] * scales[1] / scales[2]
        return stored(node, np.rint(steps(node, [x, weights, *bias]) - error))


class ConcatCopiesSteps(_Quantized):
    operators = ("Concat",)

    def compute(self, node, y, *parts):
        return np.concatenate(parts, node.op.axis)


class SixteenByEightOverflows(_Quantized):
    """Products of int16 and int8 are added in 32 bits."""

    operators, types = ("Linear",), ("qint16",)

    def compute(self, node, y, x, weights, *bias):
        sums = x.astype(np.int64) @ weights.T
        return np.where(sums == sums.astype(np.int32), y, ~y)
