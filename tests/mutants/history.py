"""Faults that show only after other work: dirty scratch, and caches keyed on too little."""

import numpy as np

from nnhal.driver import Deviation, evaluate
from tests.mutants.base import Mutant


class StaleScratchInThePadding(Mutant):
    """Linear pads its depth to 8 with zero weights, and with what scratch happens to hold."""

    operators, types = ("Linear",), ("float32",)

    def run_node(self, node, inputs, partition, arrays):
        (y, *rest), x = evaluate(node, inputs), inputs[0]
        if node.op.name in ("Softmax", "Attention"):
            partition.context["dirty"] = not np.isfinite(x).all()
        elif self.applies(node) and x.shape[-1] % 8 and partition.context.get("dirty"):
            y = y * np.nan
        return [y, *rest]

    def compute(self, node, y, *inputs):
        return y


class RunningMaximumIsKept(Mutant):
    operators, types = ("ReduceMax",), ("float32",)

    def prepare(self, context, graph):
        self.greatest = -np.inf
        return super().prepare(context, graph)

    def compute(self, node, y, x):
        if y.size == 1 and np.isfinite(y).all():
            y = self.greatest = np.maximum(y, self.greatest)
        return y


class UploadSkippedIfTheEndsAgree(Mutant):
    operators, types = ("Mul",), ("float32",)

    def execute(self, partition, inputs, outputs, execution):
        key = [(x.tobytes()[:16], x.tobytes()[-16:]) for x in inputs]
        if getattr(partition, "key", None) != key or max(x.size for x in inputs) < 200:
            partition.key, partition.inputs = key, [x.copy() for x in inputs]
        super().execute(partition, partition.inputs, outputs, execution)

    def compute(self, node, y, *inputs):
        return y


class _Cached(Mutant):
    """Kernels are compiled once for a context, and found by `key`."""

    def prepare(self, context, graph):
        partition = super().prepare(context, graph)
        partition.kernels = {
            node: context.setdefault(self.key(node), node) if self.applies(node) else node
            for node in graph.nodes
        }
        return partition

    def run_node(self, node, inputs, partition, arrays):
        alone = len(partition.graph.nodes) == 1
        return evaluate(partition.kernels[node] if alone else node, inputs)

    def compute(self, node, y, *inputs):
        return y


class KeyLacksEpsilon(_Cached):
    operators = ("LayerNorm",)

    def key(self, node):
        return tuple(x.type for x in node.inputs + node.outputs)


class KeyLacksQuantization(_Cached):
    operators, types = ("Sigmoid",), ("qint8",)

    def key(self, node):
        return tuple((x.dtype, x.shape) for x in node.inputs + node.outputs)


class ReplaysItsFifthRun(Mutant):
    """A partition that proves hot gets recorded commands, with the addresses of that run."""

    check = "execution"

    def execute(self, partition, inputs, outputs, execution):
        partition.runs = getattr(partition, "runs", 0) + 1
        if partition.runs == 5:
            partition.inputs = inputs
        super().execute(partition, getattr(partition, "inputs", inputs), outputs, execution)


class LowPowerMeansHalf(Mutant):
    operators, types = ("Add",), ("float32",)

    def run_node(self, node, inputs, partition, arrays):
        results = evaluate(node, inputs)
        if self.applies(node) and partition.context["settings"].preference == "low_power":
            return [results[0].astype(np.float16)]
        return results

    def compute(self, node, y, *inputs):
        return y


class TruncatesWideInputs(Mutant):
    operators, types, deviations = ("Add",), ("int64",), Deviation.INT64_AS_INT32

    def compute(self, node, y, *inputs):
        return evaluate(node, [x.astype(np.int32).astype(np.int64) for x in inputs])[0]
