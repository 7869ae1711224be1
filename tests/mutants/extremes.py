"""Faults that need a large attribute on ordered data, or an extreme scale."""

import numpy as np

from nnhal.driver import evaluate
from tests.mutants.base import Mutant, steps, stored


class TopKKeeps32CandidatesPerBlock(Mutant):
    """Rows above 512 elements are cut in blocks, each of which hands on only its best 32."""

    operators, types = ("TopK",), ("float32",)
    check = "ordered"

    def compute(self, node, y, x):
        op, x = node.op, np.moveaxis(x, node.op.axis, -1)
        if x.shape[-1] <= 512 or op.k <= 32 or not x.size:
            return y
        along, found = op.replace(axis=x.ndim - 1), []
        for start in range(0, x.shape[-1], 512):
            block = x[..., start : start + 512]
            first = along.replace(k=min(32, block.shape[-1]))
            found.append(evaluate(node, [block], first)[1] + start)
        indices = np.sort(np.concatenate(found, -1), -1)
        if indices.shape[-1] < op.k:
            # The general sort takes over.
            return y
        values, order = evaluate(node, [np.take_along_axis(x, indices, -1)], along)
        results = values, np.take_along_axis(indices, order, -1)
        return tuple(np.moveaxis(result, -1, op.axis) for result in results)


class RequantizationShiftWrapsForDeadChannels(Mutant):
    """The right shift has five bits, so a nearly dead channel's multiplier below 2**-32 wraps."""

    operators, types = ("Conv",), ("qint8", "quint8")
    check = "scales"

    def compute(self, node, y, *inputs):
        x, w, result = (value.quantization for value in (*node.inputs[:2], node.output))
        if not (x and w and result) or (x.axis, result.axis) != (None, None) or w.axis:
            return y
        multipliers = x.scales[0] * np.array(w.scales) / result.scales[0]
        shifts = np.maximum(-np.frexp(multipliers)[1], 0)
        if shifts.max(initial=0) < 32:
            return y
        return stored(node, np.rint(steps(node, inputs) * 2.0 ** (shifts // 32 * 32)))
