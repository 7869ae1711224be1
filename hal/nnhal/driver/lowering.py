"""For a driver that translates graphs into those of a library."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from nnhal import ops
from nnhal.driver.long_sums import split_long_sum
from nnhal.errors import UnsupportedError
from nnhal.graph.evaluation import evaluate
from nnhal.graph.nodes import Node, Value
from nnhal.graph.types import FLOAT16, FLOAT32, Array
from nnhal.model.passes.decomposition import decompose

_Lowering = TypeVar("_Lowering", bound=Callable[..., Any])


class Lowerings(dict[type[ops.Operator], Callable[..., Any]]):
    """A function `(emit, op, node)` for each operator, which gives the library's tensor or a list.

    It refuses with an `UnsupportedError`, and never for a size: a claim stands for all sizes.
    """

    def __call__(self, *operators: type[ops.Operator]) -> Callable[[_Lowering], _Lowering]:
        def register(lowering: _Lowering) -> _Lowering:
            self.update(dict.fromkeys(operators, lowering))
            return lowering

        return register

    def translate(self, emit: Any, nodes: Sequence[Node], wanted: Iterable[Value]) -> None:
        """`emit` has `refusal(node)`, `bind(value, tensor)` and `constant(array)`."""
        for index, node in widen_float16(nodes, wanted):
            try:
                if reason := self.refusal(nodes[index]) or emit.refusal(nodes[index]):
                    raise UnsupportedError(reason)
                self._lower(emit, node)
            except UnsupportedError as error:
                error.operation = index
                raise

    def refusal(self, node: Node) -> str | None:
        if type(node.op) not in self:
            return f"the device has no operator that computes {node.op.name}"
        if node.quantized and not isinstance(node.op, ops.Quantize | ops.Dequantize):
            return "quantized tensors are only converted, not computed with"
        return None

    def _lower(self, emit: Any, node: Node) -> None:
        if not all(value.type.size for value in node.inputs + node.outputs):
            results = self._without_elements(emit, node)
        elif parts := split_long_sum(node) if type(node.op) in self else decompose(node):
            # Their constants are new each time, so a context must not keep them by `id`.
            for x in dict.fromkeys(x for part in parts.nodes for x in part.inputs):
                if x.data is not None and x not in node.inputs:
                    emit.bind(x, emit.constant(x.data.astype(x.dtype, copy=False)))
            for part in parts.nodes:
                self._lower(emit, part)
            results = self._call(emit, ops.Reshape(shape=node.output.shape), parts.outputs, node)
        else:
            results = self._call(emit, node.op, node.inputs, node)
        for value, result in zip(node.outputs, results, strict=True):
            emit.bind(value, result)

    def _call(self, emit: Any, op: ops.Operator, inputs: tuple[Value, ...], node: Node) -> Any:
        results = self[type(op)](emit, op, Node(op, inputs, node.outputs))
        return results if isinstance(results, list) else [results]

    def _without_elements(self, emit: Any, node: Node) -> Any:
        """Libraries handle empty tensors badly, so no lowering gets one."""
        op, inputs, y = node.op, node.inputs, node.output
        # A guard reports any index into nothing.
        if not y.type.size or isinstance(op, ops.Gather | ops.GatherElements | ops.GatherNd):
            return list(map(emit.constant, _zeros(node.outputs)))
        if isinstance(op, ops.Concat):
            inputs = tuple(x for x in inputs if x.type.size)
        elif isinstance(op, ops.ScatterElements | ops.ScatterNd):
            op, inputs = ops.Reshape(shape=y.shape), inputs[:1]
        elif isinstance(op, ops.Linear | ops.Conv | ops.ConvTranspose) and len(inputs) == 3:
            op, inputs = ops.Broadcast(shape=y.shape), inputs[2:]
        elif isinstance(op, ops.Attention) and inputs[2].type.size:
            raise UnsupportedError("the queries have no features")
        else:
            return list(map(emit.constant, evaluate(node, _zeros(inputs))))
        return self._call(emit, op, inputs, node)


def _zeros(values: Sequence[Value]) -> list[Array]:
    return [np.zeros(value.type.static_shape, value.dtype) for value in values]


def widen_float16(nodes: Sequence[Node], wanted: Iterable[Value]) -> Iterator[tuple[int, Node]]:
    """Nodes that compute in float32, each with the index of the one that it comes from.

    Only a Cast, a `wanted` value and the operand of a custom operator round to float16. A widened
    constant keeps its `id` and its float16 `data`, so that a context can convert it just once.
    """
    stored = {*wanted, *(x for node in nodes if node.op.namespace for x in node.inputs)}
    wide: dict[Value, Value] = {}
    unrounded: set[Value] = set()
    for index, node in enumerate(nodes):
        casts = isinstance(node.op, ops.Cast)
        if node.op.namespace or (
            (casts or node.op.moves_data) and unrounded.isdisjoint(node.inputs)
        ):
            yield index, node
            continue
        results = [y for y in node.outputs if y.dtype == FLOAT16 and not casts]
        unrounded.update(results)
        for x in (*node.inputs, *results):
            if x.dtype == FLOAT16 and x not in wide:
                wide[x] = replace(x, type=replace(x.type, dtype=FLOAT32))
                if x.data is None and x not in results:
                    yield index, Node(ops.Cast(dtype=FLOAT32), (x,), (wide[x],))
        inputs, outputs = (tuple(wide.get(x, x) for x in xs) for xs in (node.inputs, node.outputs))
        op = _with_float16_limits(node.op) if results else node.op
        yield index, Node(op, inputs, outputs)
        yield from (
            (index, Node(ops.Cast(dtype=FLOAT16), (wide[y],), (y,))) for y in results if y in stored
        )


def _with_float16_limits(op: ops.Operator) -> ops.Operator:
    """The attributes that become elements of a float16 result are float16 numbers."""
    names = {ops.Clamp: ("low", "high"), ops.Pad: ("value",)}.get(type(op), ())
    with np.errstate(over="ignore"):
        return op.replace(**{name: float(np.float16(getattr(op, name))) for name in names})


def windows_meet_input(op: ops.MaxPool | ops.AveragePool) -> bool:
    """Whether no window can lie wholly in the padding, where libraries give no usable result."""
    pads = np.array([op.before, op.after])
    return not pads.any() or (max(op.dilations) == 1 and bool((pads < np.array(op.window)).all()))


def repeat_factors(op: ops.Resize, node: Node) -> list[int] | None:
    """For a nearest resize that repeats each pixel a power of two times, how often on each axis.

    Libraries divide by a scale where we multiply by a step, and may pick other pixels for the rest.
    """
    sizes, counts = (x.type.static_shape[1:-1] for x in (node.inputs[0], node.output))
    factors = [count // size for size, count in zip(sizes, counts, strict=True)]
    repeats = map(np.repeat, map(np.arange, sizes), factors)
    same = all(map(np.array_equal, op.nearest_sources(sizes), repeats))
    return factors if same and all(n.bit_count() == 1 for n in factors) else None


def slice_ends(op: ops.Slice, x: Value) -> Array:
    """A negative end counts from the back, so the one before index 0 lies a whole axis further."""
    ends: Array = np.array(op.starts) + np.array(op.shape) * op.steps
    return np.where(ends < 0, -1 - np.array(x.shape), ends)


def pad_sources(op: ops.Pad, x: Value) -> Iterator[tuple[int, Array]]:
    """Each padded axis, and the indices to gather along it. Not for the mode `constant`."""
    for axis, widths in enumerate(np.array([op.before, op.after]).T):
        if widths.any():
            yield axis, np.pad(np.arange(x.type.static_shape[axis]), widths, op.mode)
