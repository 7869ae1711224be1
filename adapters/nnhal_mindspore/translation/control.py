"""Calls, conditions and loops.

MindIR has no loops. A loop's header is a graph that calls itself last, by way of its body, and
the code after the loop is another branch of the header. So the header is evaluated three times:
for whether it comes back to itself, for the arguments with which it does, and, after the last
round, for its result.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal.adapter import Expr, limits, trees
from nnhal_mindspore.file.records import Graph, Opaque, Program
from nnhal_mindspore.lowerings.site import Site
from nnhal_mindspore.translation.items import Choice, Closure, leaves, tensors_in, unwrapped
from nnhal_mindspore.translation.memory import Escapes, Memory, Tensor

_RECURSION = "a function that calls itself is supported only as a loop"
_GROWTH = "a loop that is not unrolled must keep the lengths of its lists, and its functions"
_CARRIED = (Tensor, int, float, Expr)


class _Unreachable(Exception):
    """The path that is being evaluated cannot be the one that a run takes."""


class Raised(Exception):
    """The model's own `raise`, with its message."""


def _unreachable(*_: Any) -> NoReturn:
    raise _Unreachable


@dataclass(frozen=True)
class _Round(Opaque):
    """What stands for the rest of a loop. No operator takes it, so only a last call can give it."""

    content: Any
    description: str = field(default=f"recursive, and {_RECURSION}", init=False)


@dataclass(frozen=True)
class _Loop:
    """`members` are the graphs that lead back to the header. After the loop there is no `leave`."""

    members: set[Graph]
    repeat: Callable[[Sequence[Any]], _Round]
    leave: Callable[[], _Round] | None


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a is b or (a.value is b.value and a.seen == b.seen)
    return type(a) is type(b) and bool(a == b)


def _differences(first: Any, second: Any, problem: str) -> set[trees.Path]:
    """The places of the tensors and numbers that differ. Nothing else may."""
    a, b = leaves(first), leaves(second)
    if list(a) != list(b):
        raise UnsupportedError(problem)
    paths = {path for path in a if not _same(a[path], b[path])}
    if not all(isinstance(side[path], _CARRIED) for side in (a, b) for path in paths):
        raise UnsupportedError(problem)
    return paths


def _replaced(item: Any, items: Mapping[trees.Path, Any]) -> Any:
    return trees.map_leaves(items.get, item)


def _content(result: Any) -> Any:
    if not isinstance(result, _Round):
        raise UnsupportedError(_RECURSION)
    return result.content


class ControlFlow:
    """`run` evaluates a graph's nodes."""

    def __init__(
        self, b: Site, memory: Memory, program: Program, run: Callable[[Graph, Sequence[Any]], Any]
    ) -> None:
        self._b, self._memory, self._run = b, memory, run
        self._loops: dict[Graph, _Loop] = {}
        self._depth = self._searched = 0
        self._callers = defaultdict[Graph, set[Graph]](set)
        for graph in program.graphs.values():
            for name in (name for node in graph.nodes for name in (node.callee, *node.inputs)):
                if isinstance(name, str) and name in program.graphs:
                    self._callers[program.graphs[name]].add(graph)

    def call(self, callee: Any, arguments: Sequence[Any]) -> Any:
        if isinstance(callee, Choice):
            return self._choose(callee, arguments)
        if not isinstance(callee, Closure):
            raise InvalidModelError("it calls something that is not a function")
        graph, arguments = callee.graph, (*callee.arguments, *arguments)
        if graph in self._loops:
            return self._loops[graph].repeat(arguments)
        limits.NESTING.check(self._depth + 1, "the model")
        self._depth += 1
        try:
            if graph in (members := self._leading_to(graph)):
                return self._loop(graph, members, arguments)
            return self._run(graph, arguments)
        finally:
            self._depth -= 1

    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        results: list[Any] = []
        written: list[Tensor] = []

        def trace(side: Callable[[], Any]) -> list[Value]:
            with self._memory.region(written):
                results.append(result := side())
                return self._values([*written, *_carried(result).values()])

        def both() -> Sequence[Value]:
            results.clear()
            return self._b.cond(condition, partial(trace, then), partial(trace, otherwise))

        try:
            outputs = _carrying(written, both)
        except (_Unreachable, Raised) as end:
            if isinstance(end, Raised):
                holds = condition if results else self._b.bitwise_not(condition)
                self._b.check(holds, message=str(end))
            return then() if results else otherwise()
        rounds = any(isinstance(result, _Round) for result in results)
        first, second = map(_content, results) if rounds else results
        paths = _differences(first, second, "the branches of a condition differ in structure")
        for tensor, value in zip(written, outputs, strict=False):
            self._memory.write(tensor, value)
        if first is True and second is False:
            merged = self._memory.new(condition)
        else:
            sides = leaves(first), leaves(second)
            either = {
                path: self._memory.view(value, tensors_in([side[path] for side in sides]))
                for path, value in zip(_carried(first), outputs[len(written) :], strict=True)
                if path in paths
            }
            merged = _replaced(first, either)
        return _Round(merged) if rounds else merged

    def _choose(self, choice: Choice, arguments: Sequence[Any]) -> Any:
        closures = choice.then, choice.otherwise
        sides: list[Callable[[], Any]] = [partial(self.call, f, arguments) for f in closures]
        loop = next((loop for loop in reversed(self._loops.values()) if loop.leave), None)
        inside = [loop is not None and _may_call(f, loop.members) for f in closures]
        if loop and loop.leave and inside[0] != inside[1]:
            sides[inside.index(False)] = loop.leave
        return self.branch(choice.condition, *sides)

    def _leading_to(self, header: Graph) -> set[Graph]:
        """The graphs from which calls reach it, other than through a loop around it."""
        found: set[Graph] = set()
        pending = [header]
        while pending:
            callers = self._callers[pending.pop()]
            self._searched += len(callers)
            limits.OPERATORS.check(self._searched, "the model")
            pending += (new := {g for g in callers if g not in found and g not in self._loops})
            found |= new
        return found

    def _loop(self, header: Graph, members: set[Graph], start: Sequence[Any]) -> Any:
        """What no round changes, such as a weight, stays as it is. The rounds carry the rest."""
        first = leaves(start)
        written: list[Tensor] = []
        varying: list[trees.Path] = []
        # For each argument that a round replaces, the tensors whose memory it may be in.
        origins = defaultdict[trees.Path, list[Tensor]](list)

        def evaluate(repeat: Any, leave: Any, values: Sequence[Value]) -> Any:
            for tensor, value in zip(written, values, strict=False):
                self._memory.write(tensor, value)
            pairs = zip(varying, values[len(written) :], strict=True)
            current = {path: self._memory.view(value, origins[path]) for path, value in pairs}
            self._loops[header] = _Loop(members, repeat, leave)
            try:
                return self._run(header, _replaced(start, current))
            finally:
                del self._loops[header]

        def note(arguments: Sequence[Any]) -> _Round:
            found = leaves(arguments)
            for path in _differences(start, arguments, _GROWTH):
                origins[path] = [*{*origins[path], *tensors_in([first[path], found[path]])}]
            return _Round([found[path] for path in varying])

        def step(*values: Value) -> list[Value]:
            with self._memory.region(written):
                following = _content(evaluate(note, _unreachable, values))
                return self._values([*written, *following])

        def goes_on(*values: Value) -> Value:
            with self._memory.region(written):
                answer = evaluate(lambda _: _Round(True), lambda: _Round(False), values)
                return self._values([_content(answer)])[0]

        def rounds() -> Sequence[Value]:
            while True:
                varying[:] = [path for path in first if path in origins]
                initial = self._values([*written, *(first[path] for path in varying)])
                self._b.probe(step, initial)
                if len(origins) == len(varying):
                    last = self._b.while_loop(goes_on, step, initial)
                    if len(origins) == len(varying):
                        return last

        try:
            last = _carrying(written, rounds)
        except (_Unreachable, Raised):
            # No round comes back to the header.
            last, written[:], varying[:] = (), [], []
        try:
            return evaluate(_unreachable, None, last)
        except _Unreachable:
            if self._loops:
                raise
            raise UnsupportedError("a loop never ends") from None

    def _values(self, items: Sequence[Any]) -> list[Value]:
        return list(map(self._b.tensor, unwrapped(items)))


def _may_call(function: Any, graphs: set[Graph]) -> bool:
    if isinstance(function, Choice):
        return _may_call(function.then, graphs) or _may_call(function.otherwise, graphs)
    return function.graph in graphs


def _carrying(written: list[Tensor], trace: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """Traces until `written` has each tensor from outside that the trace changes."""
    while True:
        try:
            return trace()
        except Escapes as escape:
            written.append(escape.tensor)


def _carried(result: Any) -> dict[trees.Path, Any]:
    found = leaves(result.content if isinstance(result, _Round) else result)
    return {path: leaf for path, leaf in found.items() if isinstance(leaf, _CARRIED)}
