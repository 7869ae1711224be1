"""Drivers for the suite's own tests."""

import os
import time

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Deviation, DeviceInfo, Traits, element_type, evaluate, evaluate_unrounded
from tests.mutants.base import Mutant, Sound

HOSTILE = '<script>alert("x")</script>\x1b[2J[bold]\x00'


class RefusesAll(Sound):
    def support(self, device, settings, graph):
        return [HOSTILE] * len(graph.nodes)

    def devices(self):
        return [DeviceInfo("", "tool", HOSTILE)]

    def traits(self, device, settings):
        return Traits(HOSTILE)


class _Claims(Mutant):
    def support(self, device, settings, graph):
        super().support(device, settings, graph)
        return [None if self.claims(node) else "not here" for node in graph.nodes]


class CoreOnly(_Claims):
    def claims(self, node):
        return not isinstance(node.op, ops.Composite)


class SmallOnly(_Claims):
    def claims(self, node):
        return node.output.type.size < 1000


class SmallCore(SmallOnly):
    def claims(self, node):
        return super().claims(node) and (node.op.name, element_type(node)) == ("Exp", "float32")


class WrongExp(CoreOnly):
    operators, types = ("Exp",), ("float32",)

    def compute(self, node, y, x):
        return y * 1.001


class WrongClamp(Mutant):
    operators = ("Clamp",)

    def compute(self, node, y, x):
        return y + 1


class Tiny(_Claims):
    """Three operators on float32, of which Tanh is wrong."""

    operators = ("Tanh",)

    def claims(self, node):
        return node.op.name in ("Neg", "Abs", "Tanh") and element_type(node) == "float32"

    def compute(self, node, y, x):
        return y / 2

    def traits(self, device, settings):
        return Traits(os.environ.get("NNHAL_TEST_FIRMWARE", "firmware 1"))


class Fragile(Mutant):
    """Prints, crashes on Neg and hangs on Abs."""

    def compute(self, node, y, *inputs):
        print("chatter", flush=True)
        if node.op.name == "Neg":
            os.abort()
        time.sleep(3600 * (node.op.name == "Abs"))
        return y


class DiesAtOnce(Sound):
    def __init__(self):
        os.abort()


class RunningSums(Mutant):
    """The least accurate order in which a sum can honestly be made."""

    operators, types = ("MatMul", "ReduceSum", "ReduceMean", "Cumulative"), ("float32",)

    def compute(self, node, y, x, other=None):
        op = node.op
        if node.quantized or not x.size:
            return y
        if op.name == "Cumulative":
            return op.reference(x)
        if op.name == "MatMul":
            return sum(x[..., k, None] * other[..., k, None, :] for k in range(x.shape[-1]))
        rows = np.moveaxis(x, op.axes, range(len(op.axes))).reshape(op.length(x.shape), -1)
        scale = np.float32(1 / len(rows) if op.name == "ReduceMean" else 1)
        return (np.add.accumulate(rows)[-1] * scale).reshape(y.shape)


class Winograd(Mutant):
    """F(4x4, 3x3) in float32, with matrices from interpolation at 0, 1, -1, 2, -2 and infinity."""

    operators, types, deviations = ("Conv",), ("float32",), Deviation.WINOGRAD

    def compute(self, node, y, x, weights, bias=0):
        op = node.op
        plain = max(*op.strides, *op.dilations, op.groups) == 1 and not node.quantized
        if not plain or weights.shape[1:-1] != (3, 3) or not y.size:
            return y
        at, g = (np.vstack([np.vander([0, 1, -1, 2, -2], n, True), np.eye(n)[-1]]) for n in (4, 3))
        bt = np.linalg.inv(np.vstack([np.vander([0, 1, -1, 2, -2], 6, True), np.eye(6)[-1]])).T
        at, g, bt = (m.astype(np.float32) for m in (at.T, g, bt))
        widths = [
            (a, b + -n % 4) for a, b, n in zip(op.before, op.after, y.shape[1:3], strict=True)
        ]
        padded = np.pad(x, [(0, 0), *widths, (0, 0)])
        tiles = np.lib.stride_tricks.sliding_window_view(padded, (6, 6), (1, 2))[:, ::4, ::4]
        kernels = g @ weights.transpose(0, 3, 1, 2) @ g.T
        mixed = np.einsum("nhwcij,ocij->nhwoij", bt @ tiles @ bt.T, kernels)
        whole = (at @ mixed @ at.T).transpose(0, 1, 4, 2, 5, 3)
        whole = whole.reshape(len(x), 4 * whole.shape[1], -1, len(weights))
        return whole[:, : y.shape[1], : y.shape[2]] + bias


class MixesSamples(Mutant):
    """Declares Winograd, which does not excuse a NaN from another sample."""

    operators, types, deviations = ("Conv",), ("float32",), Deviation.WINOGRAD

    def compute(self, node, y, x, weights, bias=0):
        tiled = max(node.op.strides) == 1 and max(weights.shape[1:-1]) > 1
        return y + 0 * x.sum() if tiled else y


class KeepsFloat32(Sound):
    """Rounds to float16 only in a cast, and where a result leaves the graph."""

    def run_node(self, node, inputs, partition, arrays):
        if node.output.dtype != np.float16 or isinstance(node.op, ops.Cast):
            return evaluate(node, inputs)
        inputs = [x.astype(np.float32) if x.dtype == np.float16 else x for x in inputs]
        results = evaluate_unrounded(node, inputs)
        return [y.astype(np.float32) if y.dtype.kind == "f" else y for y in results]


class _Narrow(Mutant):
    """Holds every tensor in another form, on the way in and on the way out."""

    def run_node(self, node, inputs, partition, arrays):
        if self.deviations is Deviation.HALF_FLOATS and (
            partition.context["settings"].precision == "exact"
        ):
            return evaluate(node, inputs)
        results = evaluate(node, [np.asarray(self.held(x), x.dtype) for x in inputs])
        return [np.asarray(self.held(y), y.dtype) for y in results]


class Float16(_Narrow):
    deviations = Deviation.HALF_FLOATS

    def held(self, x):
        return x.astype(np.float16) if x.dtype == np.float32 else x


class Bfloat16(_Narrow):
    deviations = Deviation.HALF_FLOATS

    def held(self, x):
        if x.dtype != np.float32:
            return x
        fractions, exponents = np.frexp(x)
        return np.ldexp(np.rint(fractions * 256) / 256, exponents)


class Flushing(_Narrow):
    deviations = Deviation.DENORMALS_FLUSHED

    def held(self, x):
        return np.where(np.abs(x) < np.finfo(x.dtype).tiny, x * 0, x) if x.dtype.kind == "f" else x


class OneZero(_Narrow):
    deviations = Deviation.SIGNED_ZEROS

    def run_node(self, node, inputs, partition, arrays):
        return [np.where(y == 0, np.zeros_like(y), y) for y in evaluate(node, inputs)]


class Int32(_Narrow):
    deviations = Deviation.INT64_AS_INT32

    def execute(self, partition, inputs, outputs, execution):
        if any((self.held(x) != x).any() for x in inputs if x.dtype == np.int64):
            raise nnhal.InvalidArgumentError("an input does not fit 32 bits")
        super().execute(partition, inputs, outputs, execution)

    def held(self, x):
        return x.astype(np.int32) if x.dtype == np.int64 else x


class DropsNan(Mutant):
    operators = ("Clamp", "MaxPool", "ReduceMax", "ArgMax", "Exp")
    deviations = Deviation.NAN_NOT_PROPAGATED

    def compute(self, node, y, x):
        return evaluate(node, [np.where(x != x, -np.inf, x)])[0] if x.dtype.kind == "f" else y


class Approximate(Mutant):
    operators = ("Exp", "Tanh", "Sigmoid", "Rsqrt", "Softmax", "LayerNorm", "Gelu")
    types, deviations = ("float32",), Deviation.APPROXIMATE_FUNCTIONS

    def compute(self, node, y, x, *rest):
        return y if rest else y * np.float32(1 + 2**-12)
