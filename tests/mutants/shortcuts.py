"""Shortcuts whose condition is too weak, which only a coincidence shows."""

from dataclasses import replace

import numpy as np

from nnhal import ops
from nnhal.driver import evaluate
from tests.mutants.base import Mutant


class ResizeToTheSameSizeIsACopy(Mutant):
    """A scale such as 1.1 keeps a small size, but moves the positions."""

    operators, types = ("Resize",), ("float32",)
    check = "coincidences"

    def compute(self, node, y, x):
        return x if x.shape == y.shape else y


class SelectTakesAVectorConditionForRows(Mutant):
    """By TensorFlow 1's rule, a vector as long as the first axis selects rows."""

    operators, types = ("Select",), ("float32",)
    check = "coincidences"

    def compute(self, node, y, condition, a, b):
        if a.ndim < 2 or not a.shape == b.shape == y.shape or condition.shape != a.shape[:1]:
            return y
        return np.where(condition.reshape(len(a), *[1] * (a.ndim - 1)), a, b)


class ArgMaxOrdersZerosByTheirBits(Mutant):
    operators, types = ("ArgMax",), ("float32",)
    check = "coincidences"

    def compute(self, node, y, x):
        return evaluate(node, [np.where((x == 0) & np.signbit(x), np.float32(-1e-45), x)])[0]


class ChannelSliceOfAPackedTensorStartsAtATexel(Mutant):
    """Conv leaves channels in fours. A slice of whole fours is a view, whatever its start."""

    operators, types = ("Slice",), ("float32",)
    subjects, first, second = ("pairs",), ("Conv",), ("Slice",)

    def run_node(self, node, inputs, partition, arrays):
        op, source = node.op, node.inputs and partition.producer(node.inputs[0])
        packed = self.applies(node) and source and isinstance(source.op, ops.Conv)
        if packed and set(op.steps) == {1} and op.shape[-1] % 4 == 0:
            op = op.replace(starts=(*op.starts[:-1], op.starts[-1] & ~3))
        return evaluate(node, inputs, op)


class ExportPrintsFloatsWithSixDigits(Mutant):
    """The exported source of a kernel has its attributes as `%g`."""

    operators, types = ("LeakyRelu",), ("float32",)
    check = "export"

    def import_partition(self, context, graph, data):
        def printed(node):
            if not self.applies(node):
                return node
            return replace(node, op=node.op.replace(alpha=float(f"{node.op.alpha:g}")))

        return super().import_partition(context, graph.mapped(printed), data)


class PixelShuffleHasTensorFlowsOrder(Mutant):
    """Reshape, Transpose and Reshape become a depth-to-space, whichever factor comes first."""

    operators, types = ("Reshape", "Transpose"), ("float32",)
    subjects = ("rearrangements",)

    def run_node(self, node, inputs, partition, arrays):
        split = isinstance(node.op, ops.Transpose) and partition.producer(node.inputs[0])
        if split and split.inputs[0].rank == 4 and node.op.perm == (0, 1, 4, 2, 5, 3):
            n, c, p, q, h, w = inputs[0].shape
            return [inputs[0].reshape(n, p, q, c, h, w).transpose(0, 3, 4, 1, 5, 2)]
        return evaluate(node, inputs)


class ConvAccumulatesIntoALiveResidual(Mutant):
    operators, types = ("Conv", "Add"), ("float32",)
    subjects = ("still_read",)

    def run_node(self, node, inputs, partition, arrays):
        results = evaluate(node, inputs)
        makers = [partition.producer(value) for value in node.inputs]
        if isinstance(node.op, ops.Add) and all(makers) and isinstance(makers[0].op, ops.Conv):
            residual = node.inputs[1]
            if residual.type == node.output.type and residual not in partition.graph.outputs:
                arrays[residual] = results[0]
        return results


class MergedConvolutionsShareAClamp(Mutant):
    operators, types = ("Conv", "Clamp"), ("float32",)
    subjects = ("abreast",)

    def run_node(self, node, inputs, partition, arrays):
        def layer(clamp):
            conv = isinstance(clamp.op, ops.Clamp) and partition.producer(clamp.inputs[0])
            return conv and (conv.op, conv.inputs[0])

        alike = (other for other in partition.graph.nodes if layer(other) == layer(node))
        return evaluate(node, inputs, next(alike).op if layer(node) else node.op)
