"""What each output of a case must be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnhal.driver import (
    BFLOAT16,
    Array,
    Deviation,
    Node,
    TensorType,
    Value,
    evaluate,
    evaluate_unrounded,
    is_float,
)
from nnhal.ops import Tolerance
from nnhal_conformance.cases.case import Case
from nnhal_conformance.verification.bounds import arithmetic, assess, is_exact, real_inputs

# On the change that errors of the full size make in a graph's output.
_FLOAT_MARGIN, _QUANTIZED_MARGIN = 4, 2


@dataclass
class Expected:
    """An element must be `rounded`, or within `bound` of `ideal`, unless it is `open`.

    For a quantized output, `ideal` and `bound` count steps. Errors of independent sums are also
    held to their `spread`, and those of quantized elements to a mean near 0: both of the
    `unbiased` ones, and of the `ties`.
    """

    rounded: Array
    ideal: Array
    bound: Any = 0
    open: Any = False
    signed_zeros: bool = False
    spread: Array | None = None
    unbiased: Array | None = None
    ties: Array | None = None
    signs: Any = None


def expect(case: Case, deviations: Deviation) -> list[Expected]:
    """Raises `nnhal.InvalidArgumentError` where the driver must."""
    arrays = {value: value.data for value in case.values if value.data is not None}
    arrays.update(zip(case.graph.inputs, case.inputs, strict=True))
    expected: dict[Value, Expected] = {}
    with np.errstate(all="ignore"):
        for node in case.graph.nodes:
            found = _of_node(node, [arrays[value] for value in node.inputs], deviations)
            expected.update(zip(node.outputs, found, strict=True))
            arrays.update((value, expected[value].rounded) for value in node.outputs)
        _propagate(case, arrays, expected, deviations)
    return [expected[value] for value in case.graph.outputs]


def _of_node(node: Node, inputs: Sequence[Array], deviations: Deviation) -> list[Expected]:
    results, tolerance = assess(node, inputs)
    found = []
    for value, result in zip(node.outputs, results, strict=True):
        if value.quantization:
            found.append(_quantized(node, value.type, result, tolerance))
        elif is_float(value.dtype):
            found.append(_float(node, inputs, value.type, result, tolerance, deviations))
        else:
            found.append(_integer(result.astype(value.dtype), deviations))
    if Deviation.NAN_NOT_PROPAGATED in deviations and not node.op.moves_data:
        _open_after_nan(node, inputs, results, found)
    return found


def _integer(result: Array, deviations: Deviation) -> Expected:
    narrow = result.dtype.itemsize == 8 and Deviation.INT64_AS_INT32 in deviations
    return Expected(
        result, result, open=narrow and result != result.astype(f"{result.dtype.kind}4")
    )


def _float(
    node: Node,
    inputs: Sequence[Array],
    tensor: TensorType,
    real: Array,
    tolerance: Tolerance,
    deviations: Deviation,
) -> Expected:
    numbers = arithmetic(tensor.dtype, deviations)
    finite = np.isfinite(real)
    bound = 0 if _selects(node, tolerance) else numbers.bound(real, tolerance)
    free = numbers.overflows(tolerance) | (finite & ~np.isfinite(bound))
    if Deviation.HALF_FLOATS in deviations:
        free = free | (finite & (np.abs(real) + bound > numbers.greatest))
    if Deviation.WINOGRAD in deviations and tolerance.tiled is not None:
        free = free | ~np.isfinite(tolerance.tiled())
    if Deviation.APPROXIMATE_FUNCTIONS in deviations and tolerance.functions is not None:
        far_out = _far_out(node, inputs, real, tolerance.reach)
        free = free | (np.abs(real) > numbers.greatest / 8) | far_out
    return Expected(
        real.astype(tensor.dtype),
        real,
        np.where(finite, bound, 0) if np.ndim(bound) or bound else 0,
        free,
        tolerance.signed_zeros and Deviation.SIGNED_ZEROS not in deviations,
        numbers.spread(real, tolerance) if tolerance.independent else None,
    )


def _selects(node: Node, tolerance: Tolerance) -> bool:
    """Whether the result is exact in any format that holds the inputs, whatever the deviations."""
    types = {value.type.dtype for value in node.inputs if is_float(value.type.real.dtype)}
    rounds = any(attribute.kind == "float" for attribute in node.op.schema())
    return is_exact(tolerance) and types == {node.output.dtype} and not rounds


def _far_out(node: Node, inputs: Sequence[Array], real: Array, reach: float) -> Any:
    """Where an elementwise argument lies beyond the range that approximations are made for."""
    sizes = [np.abs(x) for x in real_inputs(node, inputs) if x.shape == real.shape]
    return np.any([(size > reach) | ((size < 2.0**-100) & (size > 0)) for size in sizes], axis=0)


def _quantized(node: Node, tensor: TensorType, real: Array, tolerance: Tolerance) -> Expected:
    assert tensor.quantization is not None
    along = [-1 if axis == tensor.quantization.axis else 1 for axis in range(real.ndim)]
    scale = np.reshape(tensor.quantization.scales, along)
    zero = np.reshape(tensor.quantization.zero_points, along)
    rounded = tensor.quantization.quantize(real, tensor.dtype)
    steps = real / scale + zero
    off = np.abs(steps - rounded)
    given = [value.quantization for value in node.inputs if value.quantization]
    copies = is_exact(tolerance) and all(other == tensor.quantization for other in given)
    # Only with such scales does float32 arithmetic see a tie as one.
    binary = all(np.frexp(s)[0] == 0.5 for q in (*given, tensor.quantization) for s in q.scales)
    return Expected(
        rounded,
        rounded,
        np.where(off < 1e-6, 0, 1) if copies else 1,
        # Integer kernels have no NaN or infinity to saturate.
        bool(given) and ~np.isfinite(real),
        unbiased=off < 0.499,
        ties=(off == 0.5) if binary else None,
        signs=np.sign(rounded - zero),
    )


def _open_after_nan(
    node: Node, inputs: Sequence[Array], results: Sequence[Array], found: Sequence[Expected]
) -> None:
    """Frees what is NaN, and what changes when an infinity stands in for each NaN."""
    others = []
    if any(is_float(x.dtype) and np.isnan(x).any() for x in inputs):
        for fill in (np.inf, -np.inf):
            filled = [np.where(x != x, fill, x) if is_float(x.dtype) else x for x in inputs]
            others.append(evaluate_unrounded(node, filled))
    for result, expected, *variants in zip(results, found, *others, strict=True):
        expected.open = expected.open | np.any([result != x for x in (result, *variants)], axis=0)


def _propagate(
    case: Case, arrays: dict[Value, Array], expected: dict[Value, Expected], deviations: Deviation
) -> None:
    """Widens the bounds by what the errors of earlier nodes can do to each output.

    The reference runs again with every result moved by its node's tolerance, in random directions
    and then in the opposite ones. An output may err by a multiple of the largest change.
    """
    read = {value for node in case.graph.nodes for value in node.inputs}
    if read.isdisjoint(expected):
        return
    _allow_other_roundings(case, expected, deviations)
    noises = {x: _noise(x, found, deviations) for x, found in expected.items() if x in read}
    outputs = case.graph.outputs
    changes = dict.fromkeys(outputs, 0.0)
    # Few elements are a small sample, and cheap to sample again.
    pairs = 1 if min(arrays[value].size for value in outputs) >= 64 else 4
    inexact = {value for value, noise in noises.items() if np.any(noise)}
    affected = _downstream(case, inexact)
    for run in range(2 * pairs * bool(inexact)):
        rng, moved = np.random.default_rng(run // 2), dict(arrays)
        for node in case.graph.nodes:
            results = [arrays[value] for value in node.outputs]
            if node.output in affected:
                results = evaluate(node, [moved[value] for value in node.inputs])
            for value, result in zip(node.outputs, results, strict=True):
                real = is_float(result.dtype) or value.quantization
                if value in changes and value in affected and real:
                    before, found = arrays[value].astype(np.float64), expected[value]
                    change = np.abs(result - before)
                    if not (finite := np.isfinite(change)).all():
                        kept = (result == before) | (np.isnan(result) & np.isnan(before))
                        found.open = found.open | ~(finite | kept)
                    changes[value] = max(changes[value], change.max(initial=0, where=finite))
                if value in inexact:
                    signs = rng.integers(0, 2, result.shape, np.int8) * 2 - 1
                    result = np.asarray(result + (-1.0) ** run * signs * noises[value])
                moved[value] = result
    doubtful = _downstream(case, {x for x, found in expected.items() if _is_doubtful(x, found)})
    for value in outputs:
        found = expected[value]
        found.open = found.open | (value in doubtful)
        found.signed_zeros = False
        if value in affected:
            margin = _QUANTIZED_MARGIN if value.quantization else _FLOAT_MARGIN
            own = 0 if value.quantization else _noise(value, found, deviations)
            found.bound = np.maximum(found.bound, own) + margin * changes[value]
            found.spread = found.unbiased = found.ties = None


def _allow_other_roundings(
    case: Case, expected: dict[Value, Expected], deviations: Deviation
) -> None:
    """However small its error, a result may round the other way into a narrower float."""
    loose: set[Value] = set()
    for node in case.graph.nodes:
        widths = [value.dtype.itemsize for value in node.inputs if value in loose]
        for value in node.outputs:
            found = expected[value]
            if is_float(value.dtype) and max(widths, default=0) > value.dtype.itemsize:
                step = arithmetic(value.dtype, deviations).ulp(np.abs(found.ideal))
                found.bound = found.bound + step
            if widths or np.any(found.bound):
                loose.add(value)


def _is_doubtful(value: Value, found: Expected) -> bool:
    """A driver that keeps float32 between float16 operators does not overflow where others do."""
    overflows = value.dtype in (np.float16, BFLOAT16) and np.isinf(found.rounded) & np.isfinite(
        found.ideal
    )
    return bool(np.any(found.open | overflows))


def _noise(value: Value, found: Expected, deviations: Deviation) -> Any:
    if value.quantization or not np.any(found.bound):
        return found.bound
    # A fused kernel rounds other partial results, which may be as large as the largest result.
    finite = np.isfinite(found.ideal)
    largest = np.abs(found.ideal).max(initial=0, where=finite)
    own = found.bound if found.spread is None else 2 * found.spread
    return np.where(finite, arithmetic(value.dtype, deviations).ulp(largest) + own, 0)


def _downstream(case: Case, sources: set[Value]) -> set[Value]:
    reached: set[Value] = set()
    for node in case.graph.nodes:
        if any(value in sources or value in reached for value in node.inputs):
            reached.update(node.outputs)
    return reached
