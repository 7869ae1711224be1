"""Faults that a vendor could ship, written from the manual without sight of the cases."""

import dataclasses

import numpy as np

from nnhal.driver import evaluate
from tests.mutants.base import Mutant, steps, stored, with_attributes


class DepthBlocksReapplyBias(Mutant):
    """Linear works in blocks of 1,024 inputs, and a partial last block adds the bias again."""

    operators = ("Linear",)
    types = ("float32",)

    def compute(self, node, y, x, weights, bias=None):
        depth = x.shape[-1]
        return y + bias if bias is not None and depth > 1024 and depth % 1024 else y


class DilatedDepthwiseTakesFastPath(Mutant):
    """The 3x3 depthwise kernel for stride 2 is chosen without a look at the dilation."""

    operators = ("Conv",)

    def compute(self, node, y, x, weights, *bias):
        op = node.op
        if op.groups == 1 or weights.shape[1:] != (3, 3, 1) or tuple(op.strides) != (2, 2):
            return y
        if not y.size or max(op.dilations) == 1:
            return y
        dense = evaluate(node, [x, weights, *bias], op.replace(dilations=(1, 1)))[0]
        return dense[:, : y.shape[1], : y.shape[2]]


class OnlineSoftmaxStartsOnMaskedBlock(Mutant):
    """Attention in blocks of 64 keys gives NaN for a row whose whole first block is masked."""

    operators = ("Attention",)
    types = ("float32", "float16")

    def compute(self, node, y, query, key, value, mask=None):
        if mask is None or key.shape[2] <= 64:
            return y
        hidden = ~mask if mask.dtype == bool else np.isneginf(mask)
        hidden = np.broadcast_to(hidden, (*query.shape[:3], key.shape[2]))
        y[hidden[..., :64].all(-1) & ~hidden.all(-1)] = np.nan
        return y


class GroupVarianceInOnePass(Mutant):
    """GroupNorm takes the variance as E[x*x] - E[x]**2 in float32."""

    operators = ("GroupNorm",)
    types = ("float32",)

    def compute(self, node, y, x, scale, bias):
        if not x.size:
            return y
        runs = x.reshape(x.shape[0], -1, node.op.groups, x.shape[-1] // node.op.groups)
        mean = runs.mean((1, 3), keepdims=True, dtype=np.float64).astype(np.float32)
        square = (runs * runs).mean((1, 3), keepdims=True, dtype=np.float64).astype(np.float32)
        variance = np.maximum(square - mean * mean, 0)
        return ((runs - mean) / np.sqrt(variance + node.op.epsilon)).reshape(x.shape) * scale + bias


class HalfSquaresOverflow(Mutant):
    """RmsNorm squares float16 elements before it widens them, so those above 255 overflow."""

    operators = ("RmsNorm",)
    types = ("float16",)

    def compute(self, node, y, x, scale):
        overflows = np.isinf(x * x).any(-1, keepdims=True)
        return np.where(overflows & np.isfinite(y), 0, y)


class ArgMaxChunksPreferLater(Mutant):
    """ArgMax merges chunks of 1,024 with >=, so a tie between chunks goes to the later."""

    operators = ("ArgMax",)

    def compute(self, node, y, x):
        rows = np.moveaxis(x, node.op.axis, -1)
        if rows.shape[-1] <= 1024 or not y.size:
            return y
        best, found = rows.max(-1, keepdims=True), y.reshape(rows.shape[:-1])
        for start in range(0, rows.shape[-1], 1024):
            equal = rows[..., start : start + 1024] == best
            found = np.where(equal.any(-1), start + equal.argmax(-1), found)
        return found.reshape(y.shape)


class GatherIndexInSixteenBits(Mutant):
    """Gather holds row numbers in 16 bits, which a large vocabulary passes."""

    operators = ("Gather",)

    def compute(self, node, y, x, indices):
        size = x.shape[node.op.axis]
        if size <= 65536:
            return y
        rows = (indices.astype(np.int64) % size) & 0xFFFF
        return evaluate(node, [x, np.asarray(rows).astype(indices.dtype)])[0]


class ScanCarriesOneBlockOnly(Mutant):
    """A running sum in blocks of 256 adds the previous block's total, not that of all before."""

    operators = ("Cumulative",)
    types = ("float32", "int32", "int64")

    def compute(self, node, y, x):
        if node.op.combine == "add":
            right, rows = np.moveaxis(y.copy(), node.op.axis, 0), np.moveaxis(y, node.op.axis, 0)
            for start in range(512, len(rows), 256):
                rows[start : start + 256] -= right[start - 257]
        return y


class IntegerDivisionByDoubles(Mutant):
    """FloorDiv of int64 goes through float64."""

    operators = ("FloorDiv",)
    types = ("int64",)

    def compute(self, node, y, x, divisor):
        quotient = np.floor(x / divisor)
        return np.where(np.abs(quotient) < 2.0**63, quotient.astype(np.int64), y)


class CellClippedOnlyWhenStored(Mutant):
    """Lstm limits the cell that it carries on, but makes the output from the unlimited one."""

    operators = ("Lstm",)
    types = ("float32",)

    def compute(self, node, y, *inputs):
        if np.isinf(node.op.cell_clip) or not y.size:
            return y
        x, weights, recurrent, bias, hidden, cell = (a.astype(np.float64) for a in inputs)
        for t in range(len(x))[:: -1 if node.op.reverse else 1]:
            i, f, g, o = np.split(x[t] @ weights.T + hidden @ recurrent.T + bias, 4, -1)
            cell = cell / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
            y[t] = hidden = np.tanh(cell) / (1 + np.exp(-o))
            cell = np.clip(cell, -node.op.cell_clip, node.op.cell_clip)
        return y, hidden, cell


class DoublingIgnoresGivenSteps(Mutant):
    """Resize picks its kernel for doubling by the shapes alone, whatever `steps` says."""

    operators = ("Resize",)

    def compute(self, node, y, x):
        doubles = y.shape[1:-1] == tuple(2 * size for size in x.shape[1:-1])
        return with_attributes(node, [x], steps=()) if doubles and node.op.steps else y


class PoolVectorTailDropsNan(Mutant):
    """MaxPool keeps NaN in whole vectors of 16 channels, and loses it in the tail after them."""

    operators = ("MaxPool",)
    types = ("float32",)

    def compute(self, node, y, x):
        whole = x.shape[-1] // 16 * 16
        if whole:
            y[..., whole:] = evaluate(node, [np.where(np.isnan(x), -np.inf, x)])[0][..., whole:]
        return y


class QuantizedMeanSumsInSixteenBits(Mutant):
    """ReduceMean of 8-bit tensors keeps its sum in an int16 that saturates."""

    operators = ("ReduceMean",)
    types = ("qint8", "quint8")

    def compute(self, node, y, x):
        source, target = node.inputs[0].quantization, node.output.quantization
        if not x.size or target is None or source.axis is not None or target.axis is not None:
            return y
        limit = 32767 * source.scales[0] / target.scales[0] / (x.size // y.size)
        exact = steps(node, [x])
        return np.where(abs(exact) > limit, stored(node, np.rint(np.sign(exact) * limit)), y)


class ConcatComparesScalesOnly(Mutant):
    """Concat copies a part's bytes if its scale is the output's, though its zero point is not."""

    operators = ("Concat",)
    types = ("qint8", "quint8")

    def compute(self, node, y, *parts):
        start, target = 0, node.output.quantization
        for value, part in zip(node.inputs, parts, strict=True):
            rows, source = np.moveaxis(part, node.op.axis, 0), value.quantization
            if source and target and source.scales == target.scales and part.dtype == y.dtype:
                np.moveaxis(y, node.op.axis, 0)[start : start + len(rows)] = rows
            start += len(rows)
        return y


class PaddingFoldedIntoAverage(Mutant):
    """A zero Pad is merged into the AveragePool after it, as padding that is not counted."""

    def run_node(self, node, inputs, partition, arrays):
        results = evaluate(node, inputs)
        if node.op.name != "AveragePool" or node.quantized:
            return results
        pad = partition.producer(node.inputs[0])
        if not pad or pad.op.name != "Pad" or pad.op.mode != "constant" or pad.op.value:
            return results
        if any(pad.op.before[i] or pad.op.after[i] for i in (0, -1)):
            return results
        inside = evaluate(pad, [np.ones(pad.inputs[0].shape, pad.inputs[0].dtype)])
        share = evaluate(node, inside)[0] / evaluate(node, [np.ones_like(inputs[0])])[0]
        return [np.where(share > 0, results[0] / share, results[0])]


class ResidualAddedAfterActivation(Mutant):
    """Conv, Add and Clamp are fused into a kernel that clamps before it adds the residual."""

    def run_node(self, node, inputs, partition, arrays):
        add = partition.producer(node.inputs[0]) if node.op.name == "Clamp" else None
        if add and add.op.name == "Add" and not add.quantized and not node.quantized:
            for branch, skip in (add.inputs, add.inputs[::-1]):
                conv = partition.producer(branch)
                residual = skip.data is None and skip.shape == branch.shape
                if conv and conv.op.name == "Conv" and residual:
                    return [evaluate(node, [arrays[branch]])[0] + arrays[skip]]
        return evaluate(node, inputs)


class InPlaceThroughReshape(Mutant):
    """An activation overwrites a Reshape that only it reads, though the source is still live."""

    def run_node(self, node, inputs, partition, arrays):
        results = evaluate(node, inputs)
        if node.op.name in ("Clamp", "Sigmoid", "Tanh", "Gelu", "Silu") and not node.quantized:
            view = partition.producer(node.inputs[0])
            if view and view.op.name == "Reshape" and len(partition.readers(view.output)) == 1:
                source, visible = view.inputs[0], partition.graph.outputs
                if partition.producer(source) and source not in visible:
                    arrays[source] = results[0].reshape(source.shape)
        return results


class PackedWeightsFoundByPrefix(Mutant):
    """A context shares packed weights between constants of one shape and first 256 bytes."""

    def run_node(self, node, inputs, partition, arrays):
        if node.op.name in ("Conv", "Linear", "MatMul") and node.inputs[1].data is not None:
            weights, packed = inputs[1], partition.context.setdefault("packed", {})
            key = (weights.shape, weights.dtype.str, weights.tobytes()[:256])
            inputs = [inputs[0], packed.setdefault(key, weights), *inputs[2:]]
        return evaluate(node, inputs)


class RunTimeBiasPackedOnce(Mutant):
    """A bias that is an input is packed with the constant weights on the first run, and kept."""

    def run_node(self, node, inputs, partition, arrays):
        biased = node.op.name in ("Conv", "ConvTranspose", "Linear") and len(inputs) == 3
        if biased and node.inputs[1].data is not None and node.inputs[2].data is None:
            packed = vars(partition).setdefault("biases", {})
            inputs = [*inputs[:2], packed.setdefault(node, inputs[2].copy())]
        return evaluate(node, inputs)


class ExportPrintsSixDecimals(Mutant):
    """An exported partition holds epsilon as "%f" text, so a tiny one comes back as 0."""

    def import_partition(self, context, graph, data):
        partition = super().import_partition(context, graph, data)
        if partition is not None:
            partition.imported = True
        return partition

    def run_node(self, node, inputs, partition, arrays):
        if getattr(partition, "imported", False) and hasattr(node.op, "epsilon"):
            op = node.op.replace(epsilon=float(f"{node.op.epsilon:f}"))
            node = dataclasses.replace(node, op=op)
        return evaluate(node, inputs)
