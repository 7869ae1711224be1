"""What runs beside a case, to leave a driver's scratch dirty and its caches misleading.

Only the case is judged, so a neighbour needs no right result.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Array, Graph, Node, TensorType, Value, is_float
from nnhal.ops import Draw
from nnhal_conformance.cases.case import Case, Precision
from nnhal_conformance.cases.layers import Layers

_POISONS = (math.nan, -math.inf, math.inf)
_MOST_LOOKALIKES = 4
# Types of one size, which a cache of kernels may take for each other.
_SIBLINGS = {"f": "i", "i": "u", "u": "i"}


def varied(data: Array, turn: int = 1) -> Array:
    """Other data from the same distribution."""
    if data.size == 1 and is_float(data.dtype):
        return np.asarray(data / (1 + turn / 4), data.dtype)
    return np.roll(data.reshape(-1)[::-1], turn - 1).reshape(data.shape)


def _poisoned(case: Case, poison: float) -> list[Array]:
    """Indices and divisors stay as they are."""

    def change(value: Value, data: Array) -> Array:
        if is_float(data.dtype):
            return np.full(data.shape, poison, data.dtype)
        if data.dtype.kind in "iu" and (value.quantization or value is case.values[0]):
            limits = np.iinfo(data.dtype)
            return np.full(data.shape, limits.min + 1 if poison < 0 else limits.max, data.dtype)
        return data

    return list(map(change, case.graph.inputs, case.inputs))


def decoy(case: Case) -> list[Array]:
    """The inputs of the run that does not count."""
    kind, inputs = case.settings.decoy, list(case.inputs)
    if kind == "poison":
        return _poisoned(case, _POISONS[sum(x.size for x in inputs) % len(_POISONS)])
    if kind == "zeros":
        return [np.zeros_like(x) for x in inputs]
    if kind == "loud":
        with np.errstate(all="ignore"):
            return [np.asarray(varied(x) * 64, x.dtype) if x.dtype != bool else ~x for x in inputs]
    # The rest differ from the real inputs in less than a sampled hash or one address would show.
    if kind == "middle":
        inputs = [np.array(x) for x in inputs]
        for x in inputs:
            middle = x.reshape(-1)[x.size // 3 + 1 : x.size * 2 // 3]
            middle[:] = varied(middle).copy()
        return inputs
    places = {"first": range(len(inputs))[:1], "last": range(len(inputs))[1:]}.get(kind)
    return [varied(x) if places is None or i in places else x for i, x in enumerate(inputs)]


def predecessors(case: Case) -> Iterator[list[Array]]:
    """Inputs from which the case's could follow, as one step of decoding follows from the last."""
    inputs = list(case.inputs)
    others = [varied(x) for x in inputs]
    # A length advances by one, or by the rows of a query or of an update.
    rows = (x.type.static_shape[-2:-1] for x in case.graph.nodes[0].inputs[:2])
    steps = sorted({1, -1, *itertools.chain(*rows)})
    for place, x in enumerate(inputs[:8]):
        if not x.size:
            continue
        retouched = np.array(x)
        retouched.flat[x.size // 2] = x.flat[0]
        for changed in (others[place], retouched):
            yield [*inputs[:place], changed, *inputs[place + 1 :]]
        if x.dtype.kind == "i" and x.dtype.itemsize >= 4 and x.ndim < 2:
            # A length or a position has moved, and all else either has changed or has not.
            for step, rest in itertools.product(steps, (inputs, others)):
                yield [*rest[:place], np.asarray(x - step, x.dtype), *rest[place + 1 :]]


def neighbours(case: Case) -> Iterator[Case]:
    """In the order in which they are to run. Some are under the other precision."""
    dice = random.Random(case.digest())
    if case.settings.neighbours == "poison":
        for other in (dice.choice(_spoilers()), _enlarged(case)):
            inputs = tuple(_poisoned(other, dice.choice(_POISONS)))
            yield replace(other, inputs=inputs, settings=case.settings)
    elif case.settings.neighbours != "none":
        found = list(_lookalikes(case, dice))
        most = _MOST_LOOKALIKES * (2 if case.settings.neighbours == "each" else 1)
        yield from dice.sample(found, min(len(found), most))


@cache
def _spoilers() -> list[Case]:
    """Operators that need scratch, in shapes that any device takes."""
    pads = {"before": (1, 1), "after": (1, 1)}
    layers: tuple[Any, ...] = (
        lambda n, x: n(ops.Softmax(axis=3), x),
        lambda n, x: n(ops.Attention(scale=0.1, causal=True), x, x, x),
        lambda n, x: n(ops.MaxPool(window=(3, 3), **pads), x),
        lambda n, x: n.conv(x, 64, 3),
        lambda n, x: n(ops.Linear(), x, n.fixed(64, 64)),
        lambda n, x: n(ops.MatMul(), x, n.data(1, 8, 64, 32)),
        lambda n, x: n(ops.ReduceSum(axes=(1,), keep_dims=True), x),
        lambda n, x: n(ops.Add(), n(ops.Add(), x, x), n(ops.Mul(), x, x)),
    )
    cases = []
    for layer in layers:
        n = Layers(Draw("float32", "linked", "spoiler"))
        layer(n, n.data(1, 8, 16, 64))
        cases.append(n.case())
    return cases


def _enlarged(case: Case) -> Case:
    """With its last axis filled up to whole vectors, so that it dirties what pads the case's."""
    depth = case.values[0].type.static_shape[-1:]
    if not depth or not 0 < depth[0] < 1100:
        return case

    def change(_: Value, data: Array) -> Array:
        for axis in (i for i, size in enumerate(data.shape) if (size,) == depth):
            data = data.take(range(depth[0] // 32 * 32 + 32), axis, mode="wrap")
        return data

    if all(x.type.static_shape.count(depth[0]) < 3 for x in case.values):
        with suppress(nnhal.InvalidModelError):
            return case.mapped(change)
    return case


def _lookalikes(case: Case, dice: random.Random) -> Iterator[Case]:
    """The case with one thing changed that the key of a cache may lack."""
    other: Precision = "relaxed" if case.settings.precision == "exact" else "exact"
    yield replace(case, settings=replace(case.settings, precision=other))
    if any(value.data is not None for value in case.values):
        yield case.mapped(lambda value, data: data if value.data is None else varied(data).copy())
    with suppress(nnhal.InvalidModelError):
        yield case.mapped(_with_two_axes_exchanged)
    if len(case.graph.nodes) > 1:
        return
    (node,) = case.graph.nodes
    for name in node.op.attributes:
        twins = [_twin(case, op) for op in other_operators(node.op, name)]
        # One with the same result's shape is the likelier to be mistaken.
        valid = [twin for twin in twins if twin]
        alike = [twin for twin in valid if twin.graph.nodes[0].output.shape == node.output.shape]
        yield from dice.sample(alike or valid, bool(valid))
    if node.quantized:
        for values in (case.graph.inputs[:1], case.graph.inputs[1:], node.outputs):
            types = {x: _requantized(x.type, dice) for x in values if x.quantization}
            yield from filter(None, [types and _twin(case, node.op, types)])
    elif (kind := _SIBLINGS.get(node.output.dtype.kind)) and node.output.dtype.itemsize > 0:
        dtype = np.dtype(f"{kind}{node.output.dtype.itemsize}")
        same = [x for x in case.graph.inputs if x.dtype == node.output.dtype]
        types = {x: TensorType(dtype, x.shape) for x in same}
        yield from filter(None, [types and _twin(case, node.op, types)])


def _with_two_axes_exchanged(value: Value, data: Array) -> Array:
    if value.data is not None or data.ndim < 3:
        return data
    return np.ascontiguousarray(data.swapaxes(-2, -3))


def _requantized(tensor: TensorType, dice: random.Random) -> TensorType:
    old = tensor.quantization
    assert old is not None
    if dice.random() < 0.5:
        new = replace(old, scales=tuple(2 * scale for scale in old.scales))
    else:
        new = replace(old, zero_points=tuple(zero ^ 21 for zero in old.zero_points))
    return replace(tensor, quantization=new)


def with_all_digits(op: ops.Operator) -> ops.Operator:
    """With float attributes that no short text and no narrower type can hold."""

    def changed(value: Any) -> Any:
        return float(np.float32(value * math.pi / 3)) if abs(value) < 1e30 else value

    floats = (a for a in op.schema() if a.kind == "float" and not a.many)
    return op.replace(**{a.name: changed(op.attributes[a.name]) for a in floats})


def other_operators(op: ops.Operator, name: str) -> Iterator[ops.Operator]:
    (attribute,) = (attribute for attribute in op.schema() if attribute.name == name)
    value = op.attributes[name]
    options: list[Any] = list(attribute.choices)
    if isinstance(value, bool):
        options = [not value]
    elif isinstance(value, int):
        options = [value + 1, value - 1, value * 2, value // 2]
    elif isinstance(value, float):
        options = (
            [value + 0.25, value * 1.002] if math.isfinite(value) else [math.copysign(0.25, value)]
        )
    elif isinstance(value, tuple) and value:
        options = [value[::-1], (*value[1:], value[0])]
        options += [(value[0] + step, *value[1:]) for step in (1, -1)]
        options += [(*value[:-1], value[-1] + 1)]
    for option in dict.fromkeys(options):
        with suppress(nnhal.InvalidModelError):
            yield from [op.replace(**{name: option})] * (option != value)
    if name == "before" and value != op.attributes["after"]:
        yield op.replace(before=op.attributes["after"], after=value)


def _twin(
    case: Case, op: ops.Operator, types: dict[Value, TensorType] | None = None
) -> Case | None:
    """The one node with another operator or other types, and the same constants."""
    (node,), types = case.graph.nodes, types or {}
    new = {x: Value(types.get(x, x.type)) for x in case.graph.inputs}
    inputs = tuple(new.get(x, x) for x in node.inputs)
    try:
        op = op.canonical(*(x.type for x in inputs))
        inferred = op.output_types([x.type for x in inputs])
        outputs = tuple(
            Value(types.get(x, x.type).with_shape(real.shape) if x.quantization else real)
            for x, real in zip(node.outputs, inferred, strict=True)
        )
    except nnhal.InvalidModelError:
        return None
    kept = tuple(outputs[node.outputs.index(x)] for x in case.graph.outputs)
    data = tuple(x.view(y.dtype) for x, y in zip(case.inputs, new.values(), strict=True))
    graph = Graph(tuple(new.values()), (Node(op, inputs, outputs),), kept)
    return replace(case, graph=graph, inputs=data)
