"""Unsound rewrites and memory plans."""

import numpy as np

from nnhal.driver import evaluate
from tests.mutants.base import Mutant


class _Rewrite(Mutant):
    """`rewrite` gives the result of a node in `second` whose first input comes from `first`."""

    def run_node(self, node, inputs, partition, arrays):
        source = partition.producer(node.inputs[0])
        results = evaluate(node, inputs)
        matches = source and source.op.name in self.first and node.op.name in self.second
        if not matches or node.quantized or source.quantized:
            return results
        given = [arrays[x] if x.data is None else x.data for x in source.inputs]
        y = self.rewrite(source, given, node, inputs, arrays, partition)
        return results if y is None else [y]


class FusesPastAnOutput(_Rewrite):
    """A convolution takes on its activation although its own result is an output too."""

    first, second = ("Conv",), ("Clamp",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        if len(partition.readers(source.output)) == 1:
            arrays[source.output] = evaluate(node, inputs)[0]


class FusesPastASecondReader(_Rewrite):
    first, second = ("Linear", "Conv"), ("Mul", "BatchNorm")

    def rewrite(self, source, given, node, inputs, arrays, partition):
        if source.output not in partition.graph.outputs and node.output.shape == inputs[0].shape:
            arrays[source.output] = evaluate(node, inputs)[0]


class Relu6BecomesRelu(_Rewrite):
    first, second = ("Conv",), ("Clamp",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        return np.maximum(inputs[0], 0) if (node.op.low, node.op.high) == (0, 6) else None


class ActivationAfterResidual(_Rewrite):
    """The epilogue always adds first and clamps last."""

    first, second = ("Clamp",), ("Add",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        product = partition.producer(source.inputs[0])
        if product and product.op.name == "Conv":
            return evaluate(source, [given[0] + inputs[1]])[0]
        return None


class ScaleFoldedWithoutBias(_Rewrite):
    first, second = ("Conv",), ("Mul",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        if len(given) == 3 and node.inputs[1].data is not None:
            return (inputs[0] - given[2]) * inputs[1] + given[2]
        return None


class RowConstantTakenForBias(_Rewrite):
    """A constant that varies along the rows is folded as if it did not."""

    first, second = ("Linear",), ("Add",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        other = node.inputs[1].data
        return inputs[0] + other[..., :1, :] if other is not None and other.ndim > 1 else None


class ZeroPaddingMergedIntoMaxPool(_Rewrite):
    first, second = ("Pad",), ("MaxPool",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        if source.op.mode == "constant" and source.op.value == 0 and given[0].dtype.kind == "f":
            return evaluate(node, evaluate(source, given, source.op.replace(value=-1e9)))[0]
        return None


class AnyPaddingMergedIntoConv(_Rewrite):
    first, second = ("Pad",), ("Conv",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        zeros = evaluate(source, given, source.op.replace(mode="constant", value=0))
        return evaluate(node, [*zeros, *inputs[1:]])[0]


class TransposesCancel(_Rewrite):
    """Two transposes that restore the shape are taken to restore the order."""

    first, second = ("Transpose",), ("Transpose",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        return given[0] if given[0].shape == node.output.shape else None


class CastsCancel(_Rewrite):
    first, second = ("Cast",), ("Cast",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        return given[0] if given[0].dtype == node.output.dtype else None


class SiluOfTheWrongTensor(_Rewrite):
    first, second = ("Sigmoid",), ("Mul",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        return inputs[0] * given[0] if given[0].shape == inputs[1].shape else None


class InPlaceThroughAView(_Rewrite):
    """An activation overwrites a reshaped tensor whose original is still needed."""

    first, second = ("Reshape",), ("Clamp", "Sigmoid", "Tanh")

    def rewrite(self, source, given, node, inputs, arrays, partition):
        if partition.producer(source.inputs[0]):
            arrays[source.inputs[0]] = evaluate(node, inputs)[0].reshape(given[0].shape)


class FreesTooEarly(Mutant):
    """A tensor's memory is reused eight nodes after its birth, whoever still needs it."""

    def run_node(self, node, inputs, partition, arrays):
        nodes = partition.graph.nodes
        old = nodes[nodes.index(node) - 8].output if nodes.index(node) >= 8 else None
        results = evaluate(node, inputs)
        if old is not None and old.type == node.output.type and old not in partition.graph.outputs:
            arrays[old] = results[0]
        return results


class MergesByInputsAlone(Mutant):
    """Two nodes of one operator on the same inputs count as one, whatever their attributes."""

    def run_node(self, node, inputs, partition, arrays):
        for other in partition.graph.nodes[: partition.graph.nodes.index(node)]:
            alike = other.op.name == node.op.name and other.inputs == node.inputs
            if alike and other.output.type == node.output.type:
                return [arrays[value] for value in other.outputs]
        return evaluate(node, inputs)


class PacksByIdAlone(Mutant):
    """Weights packed for Linear also serve MatMul, which needs them transposed."""

    def run_node(self, node, inputs, partition, arrays):
        if node.op.name == "MatMul" and len(set(inputs[1].shape)) == 1:
            users = {other.op.name for other in partition.readers(node.inputs[1])}
            inputs = [inputs[0], inputs[1].T if "Linear" in users else inputs[1]]
        return evaluate(node, inputs)


class _OfPair(_Rewrite):
    subjects = ("pairs",)


class AnyTransposeIsTheLastTwoAxes(_OfPair):
    """A transpose that ends in another axis is taken for a flag of the product."""

    first, second = ("Transpose",), ("MatMul",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        swapped = given[0].swapaxes(-1, -2)
        if source.op.perm == (0, 2, 3, 1) and swapped.shape == inputs[0].shape:
            return evaluate(node, [swapped, inputs[1]])[0]
        return None


class VectorAfterReductionRunsAlongTheWrongAxis(_OfPair):
    first, second = ("ReduceMean",), ("Add", "Mul", "Sub")

    def rewrite(self, source, given, node, inputs, arrays, partition):
        y, vector = inputs
        constant = node.inputs[1].data is not None and vector.ndim == 1
        if constant and y.ndim > 2 and y.shape[1] == vector.size:
            return evaluate(node, [y, vector.reshape(-1, *[1] * (y.ndim - 2))])[0]
        return None


class FusedClampSwallowsNan(_OfPair):
    first, second = ("Linear",), ("Clamp",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        return evaluate(node, [np.where(np.isnan(inputs[0]), -np.inf, inputs[0])])[0]


class ShiftFoldedAcrossPadding(_OfPair):
    first, second = ("Add",), ("Conv",)

    def rewrite(self, source, given, node, inputs, arrays, partition):
        x, shift = given
        by_channel = shift.shape[-1:] == x.shape[-1:] == (shift.size,)
        if source.inputs[1].data is None or not by_channel or x.shape != inputs[0].shape:
            return None
        widths = [(0, 0), *zip(node.op.before, node.op.after, strict=True), (0, 0)]
        none = (0,) * (x.ndim - 2)
        plain = node.op.replace(before=none, after=none)
        return evaluate(node, [np.pad(x, widths) + shift, *inputs[1:]], plain)[0]


class PackedWeightsHoldTheFirstBias(Mutant):
    subjects = ("shared_weights",)

    def run_node(self, node, inputs, partition, arrays):
        if node.op.name == "Conv" and len(inputs) == 3 and not node.quantized:
            first = next(n for n in partition.readers(node.inputs[1]) if len(n.inputs) == 3)
            inputs = [*inputs[:2], arrays.get(first.inputs[2], first.inputs[2].data)]
        return evaluate(node, inputs)


class LivenessInOneWord(Mutant):
    """Outputs past the 64th are not known to be outputs."""

    subjects = ("crowded",)

    def run_node(self, node, inputs, partition, arrays):
        forgotten = node.output in partition.graph.outputs[64:]
        return [y * (not forgotten) for y in evaluate(node, inputs)]


class LayersShareOneCache(Mutant):
    """The converted keys of a decoder's first layer serve its later ones."""

    subjects = ("llama",)

    def run_node(self, node, inputs, partition, arrays):
        if node.op.name == "CacheAttention":
            alike = (n for n in partition.graph.nodes if n.inputs[3:5] == node.inputs[3:5])
            inputs = [inputs[0], arrays.get(next(alike).inputs[1], inputs[1]), *inputs[2:]]
        return evaluate(node, inputs)


class ArenaOverflowsInADeepNetwork(Mutant):
    """The packed weights of the fortieth convolution and later ones get a wrong offset."""

    subjects = ("mobilenet",)

    def run_node(self, node, inputs, partition, arrays):
        if node in [n for n in partition.graph.nodes if n.op.name == "Conv"][40:]:
            inputs = [inputs[0], np.roll(inputs[1], 1), *inputs[2:]]
        return evaluate(node, inputs)
