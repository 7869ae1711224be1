"""For a driver that translates graphs into those of a library."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from nnhal import ops
from nnhal.driver.integer_kernels import integer_refusal
from nnhal.driver.long_sums import split_long_sum
from nnhal.errors import UnsupportedError
from nnhal.graph import dims
from nnhal.graph.dims import Dim, Expr
from nnhal.graph.evaluation import evaluate
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import FLOAT16, FLOAT32, Array
from nnhal.model.passes.decomposition import decompose

_Lowering = TypeVar("_Lowering", bound=Callable[..., Any])


class _Table(dict[type[ops.Operator], Callable[..., Any]]):
    def __call__(self, *operators: type[ops.Operator]) -> Callable[[_Lowering], _Lowering]:
        def register(lowering: _Lowering) -> _Lowering:
            self.update(dict.fromkeys(operators, lowering))
            return lowering

        return register


class Lowerings(_Table):
    """A function `(emit, op, node)` for each operator, which gives the library's tensor or a list.

    It may also give a graph of simpler nodes, whose one output is reshaped to the node's. It
    refuses with an `UnsupportedError`, and never for a size: a claim stands for all sizes.
    `quantized` is such a table for nodes in 8 bits.
    """

    def __init__(self) -> None:
        super().__init__()
        self.quantized = _Table()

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
        if not _computes_quantized(node):
            return None
        if type(node.op) not in self.quantized:
            return f"the device has no integer kernel for {node.op.name}"
        return integer_refusal(node)

    def _lower(self, emit: Any, node: Node) -> None:
        known, quantized = type(node.op) in self, _computes_quantized(node)
        empty = any(value.type.size == 0 for value in node.inputs + node.outputs)
        if empty and not (quantized and node.output.type.size != 0):
            results = self._without_elements(emit, node)
        elif empty or not known:
            results = [decompose(node)]
        elif quantized:
            results = [self.quantized[type(node.op)](emit, node.op, node)]
        elif parts := split_long_sum(node):
            results = [parts]
        else:
            results = self._call(emit, node.op, node.inputs, node)
        if isinstance(results[0], Graph):
            results = self._in_parts(emit, node, results[0])
        for value, result in zip(node.outputs, results, strict=True):
            emit.bind(value, result)

    def _in_parts(self, emit: Any, node: Node, parts: Graph) -> Any:
        # Their constants are new each time, so a context must not keep them by `id`.
        for x in dict.fromkeys(x for part in parts.nodes for x in part.inputs):
            if x.data is not None and x not in node.inputs and not x.quantization:
                emit.bind(x, emit.constant(x.data.astype(x.dtype, copy=False)))
        for part in parts.nodes:
            self._lower(emit, part)
        return self._call(emit, ops.Reshape(shape=node.output.shape), parts.outputs, node)

    def _call(self, emit: Any, op: ops.Operator, inputs: tuple[Value, ...], node: Node) -> Any:
        results = self[type(op)](emit, op, Node(op, inputs, node.outputs))
        return results if isinstance(results, list) else [results]

    def _without_elements(self, emit: Any, node: Node) -> Any:
        """Libraries handle empty tensors badly, so no lowering gets one."""
        op, inputs, y = node.op, node.inputs, node.output
        # A guard reports any index into nothing.
        if y.type.size == 0 or isinstance(op, ops.Gather | ops.GatherElements | ops.GatherNd):
            return list(map(emit.constant, _zeros(node.outputs)))
        if isinstance(op, ops.Concat):
            inputs = tuple(x for x in inputs if x.type.size != 0)
        elif isinstance(op, ops.ScatterElements | ops.ScatterNd):
            op, inputs = ops.Reshape(shape=y.shape), inputs[:1]
        elif isinstance(op, ops.Linear | ops.Conv | ops.ConvTranspose) and len(inputs) == 3:
            op, inputs = ops.Broadcast(shape=y.shape), inputs[2:]
        elif isinstance(op, ops.Attention) and inputs[2].type.size != 0:
            raise UnsupportedError("the queries have no features")
        else:
            return list(map(emit.constant, evaluate(node, _zeros(inputs))))
        return self._call(emit, op, inputs, node)


def _computes_quantized(node: Node) -> bool:
    return node.quantized and not isinstance(node.op, ops.Quantize | ops.Dequantize)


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


def averages_natively(op: ops.AveragePool) -> bool:
    """Whether its windows are dense, and all of its padding counts or none."""
    counted = op.counted_before + op.counted_after
    uniform = counted == op.before + op.after or not any(counted)
    return uniform and max(op.dilations) == 1 and windows_meet_input(op)


def repeat_factors(op: ops.Resize, node: Node) -> list[int] | None:
    """For a nearest resize that repeats each pixel a power of two times, how often on each axis.

    Libraries divide by a scale where we multiply by a step, and may pick other pixels for the rest.
    """
    sizes, counts = (x.shape[1:-1] for x in (node.inputs[0], node.output))
    quotients = (count // size for size, count in zip(sizes, counts, strict=True))
    factors = [n for n in quotients if isinstance(n, int) and n.bit_count() == 1]
    if [size * n for size, n in zip(sizes, factors, strict=False)] != list(counts):
        return None
    # Where the rule depends on a symbolic size, these show it.
    for sample in (1, 2, 7, 1001):
        tried = tuple(size if isinstance(size, int) else sample for size in sizes)
        sized = op.replace(shape=[size * n for size, n in zip(tried, factors, strict=True)])
        repeats = map(np.repeat, map(np.arange, tried), factors)
        if not all(map(np.array_equal, sized.nearest_sources(tried), repeats)):
            return None
    return factors


def slice_ends(op: ops.Slice, x: Value) -> list[Dim]:
    """A negative end counts from the back, so the one before index 0 lies a whole axis further."""
    axes = zip(op.starts, op.shape, op.steps, x.shape, strict=True)
    ends = ((start + count * step, step, size) for start, count, step, size in axes)
    return [end if step > 0 else dims.if_negative(end, -1 - size, end) for end, step, size in ends]


def reshape_pattern(shape: Sequence[Dim], before: Sequence[Dim] = ()) -> list[Dim]:
    """`shape` with 0 for each symbolic size that the input has there, and -1 for a last one."""
    kept = dict(enumerate(before))
    pattern = [0 if isinstance(n, Expr) and n == kept.get(i) else n for i, n in enumerate(shape)]
    unknown = sum(isinstance(size, Expr) or size == -1 for size in pattern)
    return [-1 if unknown == 1 and isinstance(size, Expr) else size for size in pattern]


def pad_sources(op: ops.Pad, x: Value) -> Iterator[tuple[int, Array]]:
    """Each padded axis, and the indices to gather along it. Not for the mode `constant`."""
    for axis, widths in enumerate(np.array([op.before, op.after]).T):
        if widths.any():
            yield axis, np.pad(np.arange(*dims.static([x.shape[axis]])), widths, op.mode)
