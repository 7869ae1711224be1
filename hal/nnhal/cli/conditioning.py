"""How far rounding alone can move a model's results.

The logarithm of a sum near 0 is far off in any float32 arithmetic, and so is all that follows a
tie. Such elements show when the reference runs again, with a rounding error added to each result.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from nnhal.compiler.options import Options
from nnhal.driver.contract import DeviceInfo, Driver, Execution, Settings, Traits
from nnhal.driver.registry import register, unregister
from nnhal.errors import InvalidArgumentError
from nnhal.graph.evaluation import evaluate_unrounded, round_to
from nnhal.graph.nodes import Graph, Node
from nnhal.graph.types import Array, is_float

_UNITS = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
# Each seed runs with its errors, and with their opposites.
_SEEDS = 2
# A device's errors may be this many times the largest effect of ours.
_MARGIN = 3


class _Perturbed(Driver):
    """The reference, with errors of the size that honest arithmetic makes."""

    name, version = "perturbed", "1"

    def __init__(self, seed: int, sign: int, relaxed: bool) -> None:
        self._dice, self._sign, self._relaxed = np.random.default_rng(seed), sign, relaxed

    def devices(self) -> Sequence[DeviceInfo]:
        return [DeviceInfo("", "tool")]

    def traits(self, device: int, settings: Settings) -> Traits:
        return Traits("")

    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        return [None] * len(graph.nodes)

    def prepare(self, context: None, graph: Graph) -> Graph:
        return graph

    def execute(
        self,
        partition: Graph,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        execution: Execution,
    ) -> None:
        arrays = dict(zip(partition.inputs, inputs, strict=True))
        for node in partition.nodes:
            operands = [arrays[x] if x.data is None else x.data for x in node.inputs]
            results = evaluate_unrounded(node, operands)
            if is_float(results[0].dtype) and not node.op.moves_data:
                with np.errstate(all="ignore"):
                    results[0] = np.asarray(results[0] + self._errors(node, results[0], operands))
            arrays.update(
                (y, round_to(r, y.type)) for y, r in zip(node.outputs, results, strict=True)
            )
        for value, output in zip(partition.outputs, outputs, strict=True):
            output[...] = arrays[value]

    def _errors(self, node: Node, y: Array, operands: Sequence[Array]) -> Array:
        reals = [
            x.quantization.dequantize(data)
            if x.quantization
            else data.astype(np.float64 if is_float(data.dtype) else data.dtype)
            for x, data in zip(node.inputs, operands, strict=True)
        ]
        rule, size = node.op.tolerance(y, *reals), np.abs(y)
        unit = _UNITS.get(node.outputs[0].dtype.name, _UNITS["float32"])
        # Sums of 16-bit floats are made in float32, and `relaxed` rounds their terms.
        adding, root = min(unit, _UNITS["float32"]), math.sqrt(rule.length)
        halves = _UNITS["float16"] * self._relaxed
        errors = max(unit, halves) * size * np.minimum(2 * rule.ulps, 4)
        if rule.length:
            errors = errors + max(unit, halves) * size + adding * (rule.terms + root * size / 4)
            errors = errors + halves * rule.terms * min(1, 4 / root)
        signs = self._sign * (2 * self._dice.integers(2, size=y.shape) - 1)
        return np.where(np.isfinite(errors), errors * signs, 0)


def _distance(found: Array, expected: Array) -> Array:
    """Infinite where one is finite and the other is not."""
    a, b = found.astype(np.float64), expected.astype(np.float64)
    with np.errstate(invalid="ignore"):
        apart = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, apart)


def sensitivities(
    run: Callable[[Options], Sequence[Array]], expected: Sequence[Array], relaxed: bool
) -> list[Array]:
    """For each element that `run` gives, the most that rounding errors have moved it."""
    found = [np.zeros(array.shape) for array in expected]
    for seed, sign in ((seed, sign) for seed in range(_SEEDS) for sign in (1, -1)):
        register(driver := _Perturbed(seed, sign, relaxed))
        try:
            # An error may push an index out of range.
            with suppress(InvalidArgumentError):
                results = run(Options(devices=[driver.name], fallback=False))
                for most, result, wanted in zip(found, results, expected, strict=True):
                    if result.shape == wanted.shape:
                        np.maximum(most, _distance(result, wanted), out=most)
        finally:
            unregister(driver.name)
    return found


def explained(found: Array, expected: Array, sensitivity: Array) -> Array:
    """Where rounding accounts for the difference."""
    return np.asarray(_distance(found, expected) <= _MARGIN * sensitivity)
