"""Calls, conditions, loops, assertions, and the operators that only pass things on."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from nnhal import UnsupportedError, Value
from nnhal.adapter import Complex, product
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import (
    ArrayHandle,
    Decimals,
    Edge,
    Function,
    Handle,
    Refused,
    Table,
    TensorList,
    Variable,
    refused_among,
)
from nnhal_tensorflow.lowerings.lists import Layout, laid_out
from nnhal_tensorflow.lowerings.recurrent import Loop, whole_sequence
from nnhal_tensorflow.lowerings.registry import lowers

_ANYTHING = (Variable, Table, ArrayHandle, Decimals, TensorList, Complex, Refused)


@lowers(
    "Identity",
    "RefIdentity",
    "Snapshot",
    "StopGradient",
    "PreventGradient",
    "PlaceholderWithDefault",
    "DeepCopy",
    "GuaranteeConst",
    takes=_ANYTHING,
    ignores=["message", "shape"],
)
def identity(b: GraphBuilder, x: Edge) -> Edge:
    return x


@lowers("Cast")
def cast(b: GraphBuilder, x: Value) -> Value:
    """Every result is cast to its node's type."""
    return x


@lowers("IdentityN", takes=_ANYTHING)
def identities(b: GraphBuilder, edges: list[Edge]) -> list[Edge]:
    return edges


@lowers(
    "NoOp",
    "DisableCopyOnRead",
    "PrintV2",
    "TensorArrayCloseV3",
    takes=_ANYTHING,
    ignores=["output_stream", "end"],
)
def nothing(b: GraphBuilder, *edges: Edge) -> list[Edge]:
    return []


@lowers("Print", takes=_ANYTHING, ignores=["message", "first_n", "summarize"])
def print_(b: GraphBuilder, x: Edge, printed: list[Edge]) -> Edge:
    return x


@lowers("Assert", takes=(Refused,), ignores=["summarize"])
def assert_(b: GraphBuilder, condition: Value | Refused, printed: list[Edge]) -> list[Edge]:
    if isinstance(condition, Refused):
        b.lose_effect(condition)
    elif (known := b.known(condition)) is None or not known.all():
        text = next((item.text for item in printed if isinstance(item, Refused) and item.text), "")
        b.check(condition, message=f"an assertion of the model failed: {text}".rstrip(": "))
    return []


@lowers("CheckNumerics", "CheckNumericsV2")
def check_numerics(b: GraphBuilder, x: Value, *, message: str) -> Value:
    b.check(b.less(b.abs(x), math.inf), message=f"{message}: a tensor holds NaN or infinity")
    return x


@lowers(
    "PartitionedCall",
    "StatefulPartitionedCall",
    takes=_ANYTHING,
    ignores=["config", "config_proto", "executor_type"],
)
def call(b: GraphBuilder, arguments: list[Edge], *, f: Function) -> list[Edge]:
    return f(arguments)


class _Retrace(Exception):
    """Tracing has learnt something that changes what it began with."""


class _Crossing:
    """Takes edges over the border of a subgraph, which only tensors can cross.

    The states among `operands` cross with them, since the subgraph may assign them.
    """

    def __init__(self, b: GraphBuilder, operands: Sequence[Edge]) -> None:
        self._b = b
        variables = dict.fromkeys(edge for edge in operands if isinstance(edge, Variable))
        self._states = [variable for variable in variables if variable in b.states]
        self._outside = dict(b.contents)
        self._first_symbol = len(b.symbols)
        self._kinds: dict[int, Edge] = {}
        self._layouts: dict[int, Layout] = {}

    def restart(self) -> None:
        self._b.contents = dict(self._outside)

    def flatten(self, edges: Sequence[Edge]) -> list[Value]:
        tensors = [x for position, edge in enumerate(edges) for x in self._tensors(position, edge)]
        return tensors + [self._b.read(v) for v in self._states]

    def _tensors(self, position: int, edge: Edge) -> list[Value]:
        earlier = self._kinds.setdefault(position, edge)
        if refused := refused_among([earlier, edge]):
            self._kinds[position] = refused
            if not isinstance(earlier, Refused):
                raise _Retrace
            return []
        passed_on = isinstance(edge, Handle) and edge is earlier
        if not (passed_on or isinstance(edge, Value | TensorList)):
            raise UnsupportedError("control flow can only give real tensors and lists")
        if not isinstance(edge, TensorList):
            return [edge] if isinstance(edge, Value) else []
        if not edge.blank:
            known = self._layouts.get(position)
            self._layouts[position] = layout = self._widened(known, edge)
            if layout != known and edge is not earlier:
                raise _Retrace
        if position in self._layouts:
            edge = laid_out(self._b, edge, self._layouts[position])
        return [edge.items, edge.sizes] if edge.sizes else [edge.items]

    def _widened(self, known: Layout | None, items: TensorList) -> Layout:
        """A size that is only found inside the subgraph may be another for each item."""
        own = [
            None if axis in items.ragged or self._b.is_from_data(n, since=self._first_symbol) else n
            for axis, n in enumerate(items.items.shape[1:])
        ]
        pairs = zip(own if known is None else known, own, strict=False)
        return [None if new is None else old for old, new in pairs]

    def unflatten(self, tensors: Sequence[Value]) -> list[Edge]:
        rest = iter(tensors)
        edges: list[Edge] = []
        for position, kind in sorted(self._kinds.items()):
            if isinstance(kind, TensorList):
                layout, items = self._layouts.get(position), next(rest)
                ragged = frozenset(axis for axis, size in enumerate(layout or ()) if size is None)
                edges.append(
                    TensorList(items, layout is None, ragged, next(rest) if ragged else None)
                )
            else:
                edges.append(next(rest) if isinstance(kind, Value) else kind)
        self.restart()
        self._b.contents.update(zip(self._states, rest, strict=True))
        return edges

    def traced(self, trace: Callable[[], Sequence[Value]]) -> list[Edge]:
        while True:
            self.restart()
            try:
                return self.unflatten(trace())
            except _Retrace:
                continue


def branch(
    b: GraphBuilder,
    condition: Edge,
    then: Callable[[], list[Edge]],
    otherwise: Callable[[], list[Edge]],
    operands: Sequence[Edge],
) -> list[Edge]:
    if not isinstance(condition, Value):
        # Both sides are still looked at, so that all that they lack is reported together.
        results = then()
        refused = refused_among([condition, *results, *otherwise()])
        assert refused
        if any(edge in b.assigned for edge in operands if isinstance(edge, Variable)):
            b.lose_effect(refused)
        return [refused] * len(results)
    crossing = _Crossing(b, operands)

    def side(function: Callable[[], list[Edge]]) -> list[Value]:
        crossing.restart()
        return crossing.flatten(function())

    truth = _truth(b, condition)
    return crossing.traced(lambda: b.cond(truth, partial(side, then), partial(side, otherwise)))


def _truth(b: GraphBuilder, x: Value) -> Value:
    """A tensor with axes is true if it has any elements."""
    return b.to(b.scalar(product(x.shape), "int64") if x.rank else x, "bool")


@lowers("If", "StatelessIf", takes=_ANYTHING, ignores=["output_shapes"])
def if_(
    b: GraphBuilder,
    condition: Edge,
    operands: list[Edge],
    *,
    then_branch: Function,
    else_branch: Function,
) -> list[Edge]:
    return branch(
        b, condition, partial(then_branch, operands), partial(else_branch, operands), operands
    )


@lowers("Case", "StatelessCase", takes=_ANYTHING, ignores=["output_shapes"])
def case(
    b: GraphBuilder, index: Edge, operands: list[Edge], *, branches: list[Function]
) -> list[Edge]:
    """An index out of range picks the last branch."""

    def from_(first: int) -> list[Edge]:
        here = partial(branches[first], operands)
        if first == len(branches) - 1:
            return here()
        chosen = b.equal(index, first) if isinstance(index, Value) else index
        return branch(b, chosen, here, partial(from_, first + 1), operands)

    return from_(0)


@lowers(
    "While", "StatelessWhile", takes=_ANYTHING, ignores=["output_shapes", "parallel_iterations"]
)
def while_(b: GraphBuilder, operands: list[Edge], *, cond: Function, body: Function) -> list[Edge]:
    # TensorFlow carries weights through a loop too. Left outside, they stay constants.
    changing = [i for i in range(len(operands)) if not body.passes_through(i)]
    crossing = _Crossing(b, operands)
    outside = [edge.items if isinstance(edge, TensorList) else edge for edge in operands]
    loop = Loop([edge for edge in outside if isinstance(edge, Value)])

    def with_changes(changes: Sequence[Edge]) -> list[Edge]:
        changed = dict(zip(changing, changes, strict=True))
        return [changed.get(i, edge) for i, edge in enumerate(operands)]

    def test(*carried: Value) -> Value:
        arguments = with_changes(crossing.unflatten(carried))
        before = dict(b.contents)
        (result,) = cond(arguments)
        if b.contents != before:
            raise UnsupportedError("a loop's condition assigns a variable")
        if isinstance(result, Refused):
            b.lose_effect(result)
        loop.test = _truth(b, result) if isinstance(result, Value) else b.constant(False)
        return loop.test

    def step(*carried: Value) -> list[Value]:
        results = body(with_changes(crossing.unflatten(carried)))
        loop.carried, loop.results = carried, crossing.flatten([results[i] for i in changing])
        return loop.results

    def trace() -> Sequence[Value]:
        loop.start = crossing.flatten([operands[i] for i in changing])
        results = b.while_loop(test, step, loop.start)
        # The loop stays unused, and is dropped, if one operator can do its work.
        return whole_sequence(b, loop) or results

    return with_changes(crossing.traced(trace))
