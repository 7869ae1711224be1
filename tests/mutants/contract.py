"""Breaches of the driver contract."""

import ctypes
import os
import time

import numpy as np

import nnhal
from nnhal.driver import Graph, evaluate
from tests.mutants.base import Mutant, Prepared


class _Plain(Mutant):
    """One that the operators' own cases catch."""

    def compute(self, node, y, *inputs):
        return y


class WritesPastTheEnd(_Plain):
    """The last store is a whole vector of 16 bytes."""

    def store(self, output, result):
        output[...] = result
        ctypes.memset(output.ctypes.data + output.nbytes, 0, -output.nbytes % 16)


class WritesBeforeTheStart(_Plain):
    def store(self, output, result):
        output[...] = result
        ctypes.memset(output.ctypes.data & ~15, 0, output.ctypes.data % 16 * bool(output.size))


class ReadsPastTheEnd(_Plain):
    def execute(self, partition, inputs, outputs, execution):
        for x in inputs:
            ctypes.string_at(x.ctypes.data, x.nbytes + 1)
        super().execute(partition, inputs, outputs, execution)


class NeedsAlignment(_Plain):
    """A tensor of whole vectors takes a path with aligned loads."""

    def execute(self, partition, inputs, outputs, execution):
        if any(x.nbytes % 64 == 0 and x.size and x.ctypes.data % 16 for x in inputs):
            os.abort()
        super().execute(partition, inputs, outputs, execution)


class AssumesZeroedOutputs(_Plain):
    def store(self, output, result):
        np.copyto(output, result, where=result != 0)


class UsesItsInputAsScratch(_Plain):
    operators = ("Softmax",)

    def compute(self, node, y, x):
        if x.flags.writeable and x.shape == y.shape:
            x[...] = y
        return y


class PacksWeightsInPlace(_Plain):
    operators = ("Linear",)

    def compute(self, node, y, x, weights, *bias):
        if node.inputs[1].data is not None:
            ctypes.memmove(weights.ctypes.data, weights.T.tobytes(), weights.nbytes)
        return y


class TrueIsAllOnes(_Plain):
    operators = ("Less",)

    def store(self, output, result):
        output[...] = result
        if output.dtype == bool:
            output.reshape(-1).view(np.uint8)[:] *= 255


class KeepsStateBetweenRuns(_Plain):
    """The second run starts from the first one's last state."""

    operators = ("Gru",)

    def run_node(self, node, inputs, partition, arrays):
        if not self.applies(node) or node.quantized:
            return evaluate(node, inputs)
        results = evaluate(node, [*inputs[:5], vars(partition).get("state", inputs[5])])
        partition.state = results[1]
        return results


class PacksInputWeightsOnce(_Plain):
    """Weights that are inputs are packed on the first run only."""

    operators = ("Conv",)

    def run_node(self, node, inputs, partition, arrays):
        if self.applies(node):
            inputs[1] = vars(partition).setdefault(str(node.inputs[1].id), inputs[1].copy())
        return evaluate(node, inputs)


class SumsInRandomOrder(_Plain):
    operators, types = ("ReduceSum",), ("float32",)

    def compute(self, node, y, x):
        axes = node.op.axes
        x = np.random.default_rng().permutation(x, axes[0]) if axes else x
        return x.sum(axes).reshape(y.shape)


class ClaimsWhatItCannotPrepare(_Plain):
    operators = ("Conv",)

    def prepare(self, context, graph):
        if any(self.applies(node) and max(node.op.dilations) > 1 for node in graph.nodes):
            raise nnhal.UnsupportedError("no dilation")
        return super().prepare(context, graph)


class CrashesOnEmptyTensors(_Plain):
    operators = ("Concat",)

    def compute(self, node, y, *parts):
        return y if all(part.size for part in parts) else os.abort()


class TrapsOnTheLeastInteger(_Plain):
    operators, types = ("Rem",), ("int32",)

    def compute(self, node, y, x, divisor):
        return os.abort() if ((x == -(2**31)) & (divisor == -1)).any() else y


class HangsOnAHugePower(_Plain):
    operators, types = ("Pow",), ("int64",)

    def compute(self, node, y, x, power):
        time.sleep(3600 * bool((power > 2**40).any()))
        return y


class LeavesRoundingMode(_Plain):
    def execute(self, partition, inputs, outputs, execution):
        super().execute(partition, inputs, outputs, execution)
        # Toward zero, as x86 and as Arm spell it.
        for mode in (0xC00, 0xC00000):
            ctypes.CDLL("libm.so.6").fesetround(mode)


class SharesScratch(Mutant):
    """Scratch memory belongs to the partition, not to the run."""

    def execute(self, partition, inputs, outputs, execution):
        partition.scratch = [np.empty_like(output) for output in outputs]
        super().execute(partition, inputs, partition.scratch, execution)
        for output, result in zip(outputs, partition.scratch, strict=True):
            output[...] = result


class CachesWeightsByShape(Mutant):
    def prepare(self, context, graph):
        partition = super().prepare(context, graph)
        constants = [x for node in graph.nodes for x in node.inputs if x.data is not None]
        earlier = dict(context)
        partition.packed = {x: earlier.get(x.type, x.data) for x in constants}
        context.update({x.type: x.data for x in constants if x.rank == 4})
        return partition

    def execute(self, partition, inputs, outputs, execution):
        graph = partition.graph
        arrays = dict(zip(graph.inputs, inputs, strict=True)) | partition.packed
        for node in graph.nodes:
            results = evaluate(node, [arrays[x] for x in node.inputs])
            arrays.update(zip(node.outputs, results, strict=True))
        for value, output in zip(graph.outputs, outputs, strict=True):
            output[...] = arrays[value]


class ExportLosesOutputOrder(Mutant):
    def import_partition(self, context, graph, data):
        outputs = graph.outputs
        if len(outputs) == 2 and outputs[0].type == outputs[1].type:
            graph = Graph(graph.inputs, graph.nodes, outputs[::-1])
        return super().import_partition(context, graph, data)


class ImportTrustsItsData(Mutant):
    def import_partition(self, context, graph, data):
        return super().import_partition(context, graph, data) or os.abort()


class PreparesAnything(Mutant):
    def prepare(self, context, graph):
        return Prepared(context, graph)


class QuitsAtTheDeadline(Mutant):
    """It stops in time, but reports success."""

    def execute(self, partition, inputs, outputs, execution):
        if not 0 < execution.deadline_ns < time.monotonic_ns():
            super().execute(partition, inputs, outputs, execution)


class TimesOneNodeTooMany(Mutant):
    def execute(self, partition, inputs, outputs, execution):
        super().execute(partition, inputs, outputs, execution)
        if execution.timings_ns is not None:
            ctypes.memset(execution.timings_ns.ctypes.data, 1, execution.timings_ns.nbytes + 8)


class LeaksEachPartition(Mutant):
    def prepare(self, context, graph):
        ctypes.CDLL(None).malloc(200)
        return super().prepare(context, graph)


class LeaksAFileInEachContext(Mutant):
    def create_context(self, device, settings):
        os.open(os.devnull, os.O_RDONLY)
        return super().create_context(device, settings)


class RemembersEachRun(Mutant):
    def execute(self, partition, inputs, outputs, execution):
        super().execute(partition, inputs, outputs, execution)
        partition.context.setdefault("runs", []).append([x.copy() for x in outputs])


class TunedKernelIsWrong(Mutant):
    """A kernel that only tuning chooses loses precision."""

    def export_tuning(self, context):
        return b"fast"

    def execute(self, partition, inputs, outputs, execution):
        super().execute(partition, inputs, outputs, execution)
        if partition.context["settings"].tuning_seconds and outputs[0].dtype == np.float32:
            outputs[0] *= np.float32(1.001)
