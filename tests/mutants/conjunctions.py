"""Faults that need two conditions at once, written without sight of the cases."""

import numpy as np

from nnhal.driver import evaluate, evaluate_unrounded
from tests.mutants.base import Mutant

FLOAT32 = ("float32",)
EIGHT_BITS = ("qint8", "quint8")


def _stored(real, value):
    return value.quantization.quantize(real, value.dtype)


def _per_tensor(*values):
    return all(value.quantization and value.quantization.axis is None for value in values)


def _data(value, arrays):
    return arrays[value] if value.data is None else value.data


def _private_producer(partition, value, name):
    """The node called `name` that gives `value`, if it has one reader and is no output."""
    node = partition.producer(value)
    private = len(partition.readers(value)) == 1 and value not in partition.graph.outputs
    return node if node and node.op.name == name and private else None


# Tiles, tails and hardware limits


class ConvStripesForgetDilationInTheirHalo(Mutant):
    """Rows are cut into stripes of 128 outputs, whose halo is sized for an undilated window."""

    operators, types = ("Conv",), FLOAT32
    check = "crossed"

    def compute(self, node, y, *inputs):
        (x, weights, *bias), op = inputs, node.op
        if op.dilations[-1] == 1:
            return y
        for end in range(128, y.shape[-2], 128):
            loaded = x.copy()
            last = (end - 1) * op.strides[-1] + weights.shape[-2] - op.before[-1]
            loaded[..., max(last, 0) :, :] = 0
            (stripe,) = evaluate(node, [loaded, weights, *bias])
            y[..., end - 128 : end, :] = stripe[..., end - 128 : end, :]
        return y


class SkinnyMatMulSplitsDepthAndDropsTheRemainder(Mutant):
    """Up to 4 rows with a depth of 1,024 or more go to 8 workers, of `depth // 8` terms each."""

    operators, types = ("MatMul",), FLOAT32

    def compute(self, node, right, *inputs):
        x, y = inputs
        rows, depth = x.shape[-2:]
        if rows > 4 or depth < 1024:
            return right
        return evaluate(node, [x[..., : depth // 8 * 8], y[..., : depth // 8 * 8, :]])[0]


class GroupNormMergesUnequalChunksWithEqualWeights(Mutant):
    """Statistics of chunks of 1,024 positions are averaged as if the last chunk were full."""

    operators, types = ("GroupNorm",), FLOAT32

    def compute(self, node, y, *inputs):
        x, scale, bias = inputs
        positions = int(np.prod(x.shape[1:-1]))
        if positions <= 1024 or positions % 1024 == 0 or not x.size:
            return y
        grouped = x.astype(np.float64).reshape(len(x), positions, node.op.groups, -1)
        chunks = np.split(grouped, range(1024, positions, 1024), axis=1)
        mean = np.mean([c.mean((1, 3), keepdims=True) for c in chunks], 0)
        variance = np.mean([((c - mean) ** 2).mean((1, 3), keepdims=True) for c in chunks], 0)
        normal = (grouped - mean) / np.sqrt(variance + node.op.epsilon)
        return normal.reshape(x.shape) * scale + bias


class TopKMergePrefersTheLaterBlockAmongEquals(Mutant):
    """Blocks of 256 are sorted stably, but their merge takes ties from the later block first."""

    operators, types = ("TopK",), FLOAT32

    def compute(self, node, y, *inputs):
        (x,), axis = inputs, node.op.axis
        size = x.shape[axis]
        if size <= 256:
            return y
        order = np.concatenate(np.split(np.arange(size), range(256, size, 256))[::-1])
        values, indices = evaluate(node, [x.take(order, axis)])
        return values, order[indices]


class GatherDescriptorsHoldSixteenBitRowNumbers(Mutant):
    """Whole rows are fetched by DMA descriptors whose row number wraps at 65,536."""

    operators, types = ("Gather",), FLOAT32
    check = "limits"

    def compute(self, node, y, *inputs):
        (x, indices), axis = inputs, node.op.axis
        if x.shape[axis] <= 65536 or np.prod(x.shape[axis + 1 :]) < 2:
            return y
        return x.take(indices % x.shape[axis] % 65536, axis)


class RunningSumCarriesOnlyThePreviousBlock(Mutant):
    """Each block of 1,024 adds the total of the block before it, not of all earlier ones."""

    operators, types = ("Cumulative",), ("int32",)
    check = "crossed"

    def compute(self, node, y, *inputs):
        if node.op.combine == "add":
            lanes = np.moveaxis(y, node.op.axis, 0)
            right = lanes.copy()
            for start in range(2048, len(lanes), 1024):
                lanes[start : start + 1024] -= right[start - 1025]
        return y


# Special values, accumulators and rounding


class OnlineSoftmaxFailsOnAMaskedFirstBlock(Mutant):
    """If a row's first 128 scores are all -inf, the rescaling `exp(-inf + inf)` makes it NaN."""

    operators, types = ("Softmax",), FLOAT32
    check = "crossed"

    def compute(self, node, y, *inputs):
        (x,), axis = inputs, node.op.axis
        if x.shape[axis] <= 128:
            return y
        masked = np.isneginf(x.take(range(128), axis)).all(axis, keepdims=True)
        return np.where(masked, np.nan, y)


class HalfRmsNormSquaresBeforeWidening(Mutant):
    """The sum is in float32 but the squares are float16, so an outlier of 256 overflows."""

    operators, types = ("RmsNorm",), ("float16",)

    def compute(self, node, y, *inputs):
        x, scale = inputs
        overflows = np.isinf(x * x).any(-1, keepdims=True) & ~np.isnan(x).any(-1, keepdims=True)
        return np.where(overflows, x * np.float16(0) * scale, y)


class DivisionByAConstantPowerOfTwoIsAShift(Mutant):
    """Strength reduction omits the correction for negative dividends, which so round down."""

    operators, types = ("Div",), ("int32",)
    check = "scalars"

    def compute(self, node, right, *inputs):
        x, y = inputs
        if node.inputs[1].data is not None and y.size == 1:
            divisor = y.item()
            if divisor > 1 and divisor & (divisor - 1) == 0:
                return x // y
        return right


class MixedLinearNarrowsItsInputForLongPrompts(Mutant):
    """From 64 rows on, the matrix unit takes over, and rounds the input to the weights' type."""

    operators, types = ("MixedLinear",), FLOAT32

    def compute(self, node, y, *inputs):
        x, weights, *bias = inputs
        if np.prod(x.shape[:-1]) < 64:
            return y
        return evaluate(node, [x.astype(weights.dtype).astype(np.float32), weights, *bias])[0]


class BlockLinearFlushesSubnormalHalfScales(Mutant):
    """Float16 scales are widened by a bit trick that takes those below 2**-14 for zero."""

    operators, types = ("BlockLinear",), FLOAT32

    def compute(self, node, y, *inputs):
        x, codes, scales, *rest = inputs
        if scales.dtype != np.float16:
            return y
        flushed = np.where(np.abs(scales) < 2.0**-14, np.float16(0), scales)
        return evaluate(node, [x, codes, flushed, *rest])[0]


# Attribute combinations, broadcasting and padding


class ConvTransposeLeavesTheBiasOutOfItsExtension(Mutant):
    """The rows that a negative `after` appends are cleared, and never get the bias."""

    operators, types = ("ConvTranspose",), FLOAT32

    def compute(self, node, y, *inputs):
        for axis, after in enumerate(node.op.after, 1):
            if after < 0:
                np.moveaxis(y, axis, 0)[after:] = 0
        return y


class LstmClipsTheCellOnlyWhenStoringIt(Mutant):
    """The hidden state comes from the register that holds the cell before `cell_clip`."""

    operators, types = ("Lstm",), FLOAT32

    def compute(self, node, y, *inputs):
        if np.isinf(node.op.cell_clip):
            return y
        x, weights, recurrent, bias, hidden, cell = (a.astype(np.float64) for a in inputs)
        for t in range(len(x))[:: -1 if node.op.reverse else 1]:
            gates = x[t] @ weights.T + hidden @ recurrent.T + bias
            admit, forget, _, emit = np.split(1 / (1 + np.exp(-gates)), 4, -1)
            cell = forget * cell + admit * np.tanh(np.split(gates, 4, -1)[2])
            y[t] = hidden = emit * np.tanh(cell)
            cell = np.clip(cell, -node.op.cell_clip, node.op.cell_clip)
        return y, hidden, cell


class GroupedDecodeAttentionSharesTheMaskOfAGroup(Mutant):
    """For one query, a group's heads are packed as rows, and all read its first head's mask."""

    operators, types = ("Attention",), FLOAT32

    def compute(self, node, y, *inputs):
        query, key, value, *masks = inputs
        if not masks or query.shape[2] != 1 or masks[0].shape[1] <= 1:
            return y
        share = query.shape[1] // key.shape[1]
        return evaluate(node, [query, key, value, masks[0][:, ::share].repeat(share, 1)])[0]


class RotaryEmbeddingReadsTheFirstSequencesAngles(Mutant):
    """The tables have no batch stride, so sequences at different positions get the first's."""

    operators, types = ("RotaryEmbedding",), FLOAT32

    def compute(self, node, y, *inputs):
        x, cos, sin = inputs
        if cos.ndim != 4:
            return y
        return evaluate(node, [x, cos[:1], sin[:1]])[0]


class SlidingWindowSkipsKeyTilesByTheLastQuery(Mutant):
    """Tiles of 64 keys before the last query's window are skipped for earlier queries too."""

    operators, types = ("CacheAttention",), FLOAT32

    def compute(self, node, y, *inputs):
        query, key, value, length, start, *mask = inputs
        window = node.op.window
        if not window:
            return y
        count = query.shape[2]
        first_position = np.clip(length, 0, key.shape[2]).astype(np.int64) - count
        for row in range(0, count, 16):
            last = first_position + min(row + 16, count) - 1
            first_key = (last - window + 1) // 64 * 64
            if (first_key > 0).any():
                skipped = np.asarray(np.maximum(start, first_key))
                (tile,) = evaluate(node, [query, key, value, length, skipped, *mask])
                y[:, :, row : row + 16] = tile[:, :, row : row + 16]
        return y


# Zero points and scales


class QuantizedAddSwapsOperandsButNotZeroPoints(Mutant):
    """To broadcast its first operand it swaps data and scales, but leaves the zero points."""

    operators, types = ("Add",), EIGHT_BITS

    def compute(self, node, right, *inputs):
        x, y = inputs
        if x.size >= y.size or not _per_tensor(*node.inputs, node.output):
            return right
        p, q = (value.quantization for value in node.inputs)
        real = (x.astype(np.float64) - q.zero_points[0]) * p.scales[0]
        real = real + (y.astype(np.float64) - p.zero_points[0]) * q.scales[0]
        return _stored(real, node.output)


class RequantizationCannotShiftLeft(Mutant):
    """A Linear's multiplier `input * weight / output scale` saturates at one."""

    operators, types = ("Linear",), EIGHT_BITS

    def compute(self, node, y, *inputs):
        x, weights = node.inputs[:2]
        if not _per_tensor(x, node.output) or not weights.quantization:
            return y
        if weights.quantization.axis not in (None, 0):
            return y
        ratio = x.quantization.scales[0] / node.output.quantization.scales[0]
        multipliers = np.array(weights.quantization.scales) * ratio
        (real,) = evaluate_unrounded(node, inputs)
        return _stored(real / np.maximum(multipliers, 1), node.output)


class ConcatCopiesWhenOnlyTheScalesMatch(Mutant):
    """The test for a plain copy compares scales, and forgets the zero points."""

    operators, types = ("Concat",), EIGHT_BITS

    def compute(self, node, y, *inputs):
        if not _per_tensor(*node.inputs, node.output):
            return y
        output, start = node.output, 0
        for value, x in zip(node.inputs, inputs, strict=True):
            part = np.moveaxis(x, node.op.axis, 0)
            if (value.dtype, value.quantization.scales) == (y.dtype, output.quantization.scales):
                np.moveaxis(y, node.op.axis, 0)[start : start + len(part)] = part
            start += len(part)
        return y


class SixteenBitLinearAccumulatesInInt32(Mutant):
    """Products of int16 activations and int8 weights wrap in 32 bits, where 48 are needed."""

    operators, types = ("Linear",), ("qint16",)

    def compute(self, node, y, *inputs):
        p, q = (value.quantization for value in node.inputs[:2])
        if not _per_tensor(node.inputs[0], node.output) or not q or q.axis not in (None, 0):
            return y
        if inputs[1].itemsize != 1:
            return y
        x = inputs[0].astype(np.int64) - p.zero_points[0]
        sums = x @ (inputs[1] - q.aligned(2)[1]).astype(np.int64).T
        lost = (sums - sums.astype(np.int32)) * p.scales[0] * np.array(q.scales)
        return _stored(evaluate_unrounded(node, inputs)[0] - lost, node.output)


class ConvTakesOneZeroPointForAllChannels(Mutant):
    """Weights have a scale for each channel, but the first channel's zero point serves all."""

    operators, types = ("Conv",), EIGHT_BITS

    def compute(self, node, y, *inputs):
        x, weights, *bias = inputs
        q = node.inputs[1].quantization
        if not q or len(set(q.zero_points)) <= 1:
            return y
        shifted = weights + q.aligned(weights.ndim)[1] - q.zero_points[0]
        return evaluate(node, [x, shifted, *bias])[0]


# Fusions of neighbours


class ConvEpilogueAddsTheResidualBeforeTheActivation(Mutant):
    """Conv, Clamp, Add is matched to the epilogue of ResNet's Conv, Add, Clamp."""

    operators, types = ("Conv", "Clamp", "Add"), FLOAT32
    subjects = ("chains",)

    def run_node(self, node, inputs, partition, arrays):
        if not self.applies(node) or node.op.name != "Add" or inputs[0].shape != inputs[1].shape:
            return evaluate(node, inputs)
        for value, residual in zip(node.inputs, inputs[::-1], strict=True):
            clamp = _private_producer(partition, value, "Clamp")
            if clamp and _private_producer(partition, clamp.inputs[0], "Conv"):
                return evaluate(clamp, [arrays[clamp.inputs[0]] + residual])
        return evaluate(node, inputs)


class TransposeFoldedIntoMatMulLosesItsBatchOrder(Mutant):
    """A Transpose that swaps the last two axes becomes a flag, whatever it does to the others."""

    operators, types = ("Transpose", "MatMul"), FLOAT32
    subjects, first, second = ("pairs",), ("Transpose",), ("MatMul",)

    def run_node(self, node, inputs, partition, arrays):
        if not self.applies(node) or node.op.name != "MatMul":
            return evaluate(node, inputs)
        operands = list(inputs)
        for i, value in enumerate(node.inputs):
            transpose = _private_producer(partition, value, "Transpose")
            if transpose and tuple(transpose.op.perm[-2:]) == (value.rank - 1, value.rank - 2):
                source = _data(transpose.inputs[0], arrays)
                operands[i] = source.swapaxes(-1, -2).reshape(inputs[i].shape)
        return evaluate(node, operands)


class DynamicLinearsShareTheFirstOnesRoundedInput(Mutant):
    """Projections of one tensor round it once, by the first one's scheme and granularity."""

    operators, types = ("DynamicLinear",), FLOAT32
    check = "twins"

    def run_node(self, node, inputs, partition, arrays):
        if not self.applies(node):
            return evaluate(node, inputs)
        first = next(
            n for n in partition.graph.nodes if self.applies(n) and n.inputs[0] is node.inputs[0]
        )
        return evaluate(node, inputs, first.op)


# Caches, state and export


class ResizeTablesAreKeyedOnSizesAndModeAlone(Mutant):
    """A context's tables of positions are reused by a Resize with other coordinates."""

    operators, types = ("Resize",), FLOAT32
    check = "twins"

    def run_node(self, node, inputs, partition, arrays):
        if not self.applies(node):
            return evaluate(node, inputs)
        key = (inputs[0].shape[1:-1], tuple(node.op.shape), node.op.mode)
        return evaluate(node, inputs, partition.context.setdefault(key, node.op))


class LookupTablesAreKeyedWithoutTheirAttributes(Mutant):
    """A context keys 8-bit activation tables on operator and quantization, but not on `alpha`."""

    operators, types = ("LeakyRelu", "Elu", "HardSigmoid"), EIGHT_BITS
    check = "twins"

    def run_node(self, node, inputs, partition, arrays):
        if not self.applies(node):
            return evaluate(node, inputs)
        ends = (*node.inputs, node.output)
        key = (node.op.name, *((value.dtype, value.quantization) for value in ends))
        return evaluate(node, inputs, partition.context.setdefault(key, node.op))


class PackedBlocksAreKeyedOnTheirCodesAlone(Mutant):
    """Scales are packed in with the codes, so layers that share codes get the first's scales."""

    operators, types = ("BlockLinear",), FLOAT32
    check = "twins"

    def run_node(self, node, inputs, partition, arrays):
        if not self.applies(node) or any(value.data is None for value in node.inputs[1:4]):
            return evaluate(node, inputs)
        key = (node.inputs[1].id, node.op.bits, node.op.block_size)
        packed = partition.context.setdefault(key, [np.array(x) for x in inputs[1:4]])
        return evaluate(node, [inputs[0], *packed, *inputs[4:]])


class PackedKeysSurviveAReorderOfTheCache(Mutant):
    """While the length grows by the queries' count, only new keys are packed: beams go stale."""

    operators, types = ("CacheAttention",), FLOAT32
    check = "sequences"

    def run_node(self, node, inputs, partition, arrays):
        if not self.applies(node):
            return evaluate(node, inputs)
        query, key, value, length, *rest = inputs
        packs = vars(partition).setdefault("packs", {})
        filled, packed = packs.get(node.output, (None, None))
        keys = key.copy()
        if filled is not None and np.array_equal(filled + query.shape[2], length):
            old = np.arange(key.shape[2])[:, None] < filled.reshape(-1, 1, 1, 1)
            keys = np.where(old, packed, key)
        packs[node.output] = (np.array(length), keys)
        return evaluate(node, [query, keys, value, length, *rest])


class ConvScratchKeepsTheBorderOfAnotherShape(Mutant):
    """A context's padded image is cleared only when it grows, so a smaller one has stale edges."""

    operators, types = ("Conv",), FLOAT32
    check = "context"

    def run_node(self, node, inputs, partition, arrays):
        if not self.applies(node):
            return evaluate(node, inputs)
        (x, weights, *bias), op = inputs, node.op
        if not any((*op.before, *op.after)) or node.inputs[1].data is None:
            return evaluate(node, inputs)
        edges = list(zip(op.before, x.shape[1:-1], op.after, strict=True))
        shape = (len(x), *map(sum, edges), x.shape[-1])
        size, key = int(np.prod(shape)), (node.inputs[1].id, op)
        if key not in partition.context or partition.context[key].size < size:
            partition.context[key] = np.zeros(size, x.dtype)
        scratch = partition.context[key][:size].reshape(shape)
        inside = (slice(None), *(slice(before, before + n) for before, n, _ in edges))
        padded = scratch.copy()
        padded[inside] = scratch[inside] = x
        none = (0,) * len(edges)
        return evaluate(node, [padded, weights, *bias], op.replace(before=none, after=none))


class ExportPrintsEpsilonWithSixDecimals(Mutant):
    """Exports write attributes with `%f`: 1e-5 and 1e-6 survive, and BERT's 1e-12 becomes 0."""

    operators, types = ("LayerNorm",), FLOAT32
    check = "export"

    def import_partition(self, context, graph, data):
        partition = super().import_partition(context, graph, data)
        if partition:
            partition.imported = True
        return partition

    def run_node(self, node, inputs, partition, arrays):
        if not self.applies(node) or not hasattr(partition, "imported"):
            return evaluate(node, inputs)
        return evaluate(node, inputs, node.op.replace(epsilon=float(f"{node.op.epsilon:f}")))
