"""Conditions and loops, traced from Python functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from nnhal.errors import UnsupportedError
from nnhal.graph import limits
from nnhal.graph.dims import Dim, Symbol
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.types import INT32, INT64, DType, TensorType
from nnhal.ops.builder.quantizing import QuantizingMethods
from nnhal.ops.control import If, While


class _Probed(Exception):
    pass


class ControlMethods(QuantizingMethods):
    _depth = 0

    def cond(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> tuple[Value, ...]:
        """The results of one of two functions, which may use any value built so far.

        Their results may differ in sizes, but not in rank or element type.
        """
        known = self.known(condition)
        if known is not None and known.dtype == bool and known.size == 1:
            return tuple(then() if known.item() else otherwise())
        branches = [self._trace(branch, ()) for branch in (then, otherwise)]
        sizes: list[Symbol] = []
        first, second = ([value.type for value in branch.outputs] for branch in branches)
        results = self._covering(first, second, sizes, "the branches of a condition")
        captured, (then_graph, otherwise_graph) = _close(branches)
        op = If(
            then=then_graph, otherwise=otherwise_graph, results=tuple(results), sizes=tuple(sizes)
        )
        return self.apply(op, condition, *captured)

    def while_loop(
        self,
        condition: Callable[..., Value],
        body: Callable[..., Sequence[Value]],
        start: Sequence[Value],
    ) -> tuple[Value, ...]:
        """`while condition(*values): values = body(*values)`, from `start`.

        Sizes may change from one round to the next; `body` is then traced more than once.
        """
        types = [value.type for value in start]
        sizes: list[Symbol] = []
        while True:
            carried = tuple(map(Value, types))
            traced = self._trace(body, carried)
            results = [value.type for value in traced.outputs]
            wider = self._covering(types, results, sizes, "the rounds of a loop")
            if wider == types:
                break
            types = wider
        test = self._trace(lambda *values: [condition(*values)], carried)
        return self._loop(test, traced, start, sizes)

    def _loop(
        self, test: Graph, body: Graph, start: Sequence[Value], sizes: Sequence[Symbol]
    ) -> tuple[Value, ...]:
        captured, (test, body) = _close([test, body])
        op = While(condition=test, body=body, sizes=tuple(sizes))
        return self.apply(op, *start, *captured)

    def probe(self, body: Callable[..., Sequence[Any]], start: Sequence[Value]) -> Sequence[Any]:
        """What a loop's body gives, for the sake of its types. Nothing stays in the model."""

        def trace(*values: Value) -> NoReturn:
            raise _Probed(body(*values))

        try:
            return self.while_loop(trace, trace, start)
        except _Probed as probed:
            results: Sequence[Any] = probed.args[0]
            return results

    def repeat(
        self,
        count: Dim,
        body: Callable[..., Sequence[Value]],
        start: Sequence[Value],
        samples: Sequence[Value],
        *,
        reverse: bool = False,
        dtype: DType = INT64,
    ) -> tuple[Value, ...]:
        """`count` rounds of `*values, *rows = body(index, *values)`. Gives the values and all rows.

        The index has the type `dtype`, and counts down with `reverse`. The rows have the types of
        `samples`. They are written at the index into tensors of their final size, so that every
        round has the same shapes and the body is prepared once.
        """

        def step(done: Value, *values: Value) -> list[Value]:
            index = self.sub(count - 1, done) if reverse else done
            results, place = body(index, *values[: len(start)]), self.unsqueeze(index, 0)
            pairs = zip(values[len(start) :], results[len(start) :], strict=True)
            tables = [self.scatter_nd(table, place, row) for table, row in pairs]
            return [self.add(done, 1), *results[: len(start)], *tables]

        tables = [self.full((count, *sample.shape), 0, sample.dtype) for sample in samples]
        first = [self.constant(0, dtype), *start, *tables]
        return self.while_loop(lambda done, *_: self.less(done, count), step, first)[1:]

    def scan(
        self,
        step: Callable[..., Sequence[Value]],
        sequences: Sequence[Value],
        states: Sequence[Value],
        *,
        reverse: bool = False,
    ) -> tuple[Value, ...]:
        """A recurrence: `states = step(*rows, *states)` for each row of the `sequences`.

        Gives the first state after each step, at its row's index, and then the last states.
        """

        def body(index: Value, *old: Value) -> list[Value]:
            new = step(*(self.gather(x, index, axis=0) for x in sequences), *old)
            new = [self.as_shape(state, like.shape) for state, like in zip(new, old, strict=True)]
            return [*new, new[0]]

        steps = sequences[0].shape[0]
        *last, y = self.repeat(steps, body, states, states[:1], reverse=reverse, dtype=INT32)
        return y, *last

    def _trace(self, function: Callable[..., Sequence[Value]], inputs: tuple[Value, ...]) -> Graph:
        limits.NESTING.check(self._depth + 1, "the model")
        outer, self._nodes = self._nodes, []
        # A symbol that is bound inside has no value outside.
        self._short_sizes = self._short_sizes.new_child()
        self._depth += 1
        try:
            outputs = tuple(function(*inputs))
            return Graph(inputs, tuple(self._nodes), outputs).pruned()
        finally:
            self._nodes, self._short_sizes = outer, self._short_sizes.parents
            self._depth -= 1

    def _covering(
        self, first: list[TensorType], second: list[TensorType], sizes: list[Symbol], role: str
    ) -> list[TensorType]:
        """Types that fit both lists. The symbols that this takes are added to `sizes`."""
        if len(first) != len(second) or not all(map(TensorType.is_like, first, second)):
            one, other = (", ".join(map(str, side)) for side in (first, second))
            raise UnsupportedError(
                f"{role} must agree in ranks and element types, but give ({one}) and ({other})"
            )
        covering = []
        for a, b in zip(first, second, strict=True):
            shape = list(a.shape)
            for axis, (dim, other_dim) in enumerate(zip(a.shape, b.shape, strict=True)):
                if dim != other_dim and dim not in sizes:
                    sizes.append(self.new_symbol())
                    shape[axis] = sizes[-1]
            covering.append(a.with_shape(shape))
        return covering


def _close(graphs: Sequence[Graph]) -> tuple[list[Value], list[Graph]]:
    """The values that the graphs take from outside, and the graphs with those as last inputs."""
    captured: dict[Value, None] = {}
    for graph in graphs:
        inside = {*graph.inputs, *(value for node in graph.nodes for value in node.outputs)}
        used = (*(value for node in graph.nodes for value in node.inputs), *graph.outputs)
        captured.update({v: None for v in used if v.data is None and v not in inside})
    return [*captured], [Graph((*g.inputs, *captured), g.nodes, g.outputs) for g in graphs]
