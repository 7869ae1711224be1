"""Goes through a graph's nodes, and hands each primitive to its lowering."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from nnhal import InvalidModelError, UnsupportedError, Value, ops
from nnhal.adapter import NO_MAPPING, Expr, Refusals, limits, trees
from nnhal_mindspore.file.records import MONAD, Graph, Node, Opaque, Primitive, Program
from nnhal_mindspore.lowerings import LOWERINGS
from nnhal_mindspore.lowerings.site import Site
from nnhal_mindspore.translation import custom
from nnhal_mindspore.translation.control import ControlFlow, Raised
from nnhal_mindspore.translation.items import Choice, Closure, leaves, tensors_in, unwrapped
from nnhal_mindspore.translation.memory import Memory, Tensor

# What Python and NumPy raise when a lowering meets inputs or attributes that do not fit together.
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_VIEWS = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast)
_LONGEST_MESSAGE = 400
_WAY_OUT = "Spell them with other operators, or map them in an operator package."


class _Located(Exception):
    """Carries an error that names its node already."""


class Interpreter:
    """`states` has a value for those of the program's weights that it writes."""

    def __init__(self, b: Site, memory: Memory, program: Program, states: Mapping[str, Value]):
        self._b, self._memory, self._program = b, memory, program
        self._control = ControlFlow(b, memory, program, self._run)
        self._values: dict[int, Value] = {}
        self._work = 0
        self._functions = {name: Closure(graph) for name, graph in program.graphs.items()}
        self.weights = {
            name: memory.new(states[name]) if name in states else self._item(data)
            for name, data in program.weights.items()
        }
        self._structural: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(["MakeTuple", "RealMakeTuple"], lambda *items: items),
            **dict.fromkeys(["MakeList", "make_list", "RealMakeList"], lambda *items: [*items]),
            **dict.fromkeys(["TupleGetItem", "RealTupleGetItem", "list_getitem"], self._get),
            "make_dict": lambda keys, items: dict(zip(keys, items, strict=True)),
            "dict_getitem": lambda items, key, *_: items[key],
            "Depend": lambda item, *_: item,
            "UpdateState": lambda *_: MONAD,
            "Load": lambda x, *_: memory.view(x.read(), [x]) if isinstance(x, Tensor) else x,
            **dict.fromkeys(["Clone", "TensorMove"], self._copy),
            "Partial": self._partial,
            "Switch": self._switch,
            "switch_layer": self._switch_layer,
            "JoinedStr": lambda *parts: "".join(map(_text, parts))[:_LONGEST_MESSAGE],
            "raise": _raise,
        }

    def evaluate(self, inputs: Sequence[Any]) -> Any:
        self._survey()
        try:
            return self._control.call(Closure(self._program.main), inputs)
        except _Located as located:
            raise located.args[0] from located.__cause__
        except Raised as raised:
            raise InvalidModelError(f"the model always raises {raised}") from None

    def _survey(self) -> None:
        """Refuses all unknown operators at once."""
        refusals = Refusals()
        for node in (node for graph in self._program.graphs.values() for node in graph.nodes):
            if not isinstance(callee := node.callee, Primitive):
                continue
            known = callee.operator in self._structural or callee.operator in LOWERINGS
            if not (known or custom.mapped(callee)):
                reason = f"nnhal has no lowering for it, and {NO_MAPPING}"
                refusals.add(custom.names_of(callee)[0], node.source, reason)
        refusals.check(_WAY_OUT)

    def _item(self, constant: Any) -> Any:
        def convert(_: trees.Path, leaf: Any) -> Any:
            self._count()
            if not isinstance(leaf, np.ndarray):
                return leaf
            if id(leaf) not in self._values:
                self._values[id(leaf)] = self._b.constant(leaf, copy=False)
            return self._memory.new(self._values[id(leaf)])

        return trees.map_leaves(convert, constant)

    def _count(self, *_: Any) -> None:
        """Graphs are evaluated once for each call, and nested sequences may share their items."""
        self._work += 1
        limits.OPERATORS.check(self._work // 16, "the model")

    def _run(self, graph: Graph, arguments: Sequence[Any]) -> Any:
        if len(arguments) != len(graph.inputs):
            raise InvalidModelError(f"a graph of {len(graph.inputs)} inputs gets {len(arguments)}")
        frame = dict(zip(graph.inputs, arguments, strict=True))

        def find(name: str) -> Any:
            if name not in frame and name in self._program.constants:
                frame[name] = self._item(self._program.constants[name])
            for table in (frame, self.weights, self._functions):
                if name in table:
                    return table[name]
            raise InvalidModelError(f"'{name}' is not defined, so the file is truncated or damaged")

        for node in graph.nodes:
            callee = node.callee
            label = custom.names_of(callee)[0] if isinstance(callee, Primitive) else "a call"
            try:
                with self._b.source(node.source):
                    inputs = list(map(find, node.inputs))
                    trees.map_leaves(self._count, [node, inputs])
                    if isinstance(callee, Primitive):
                        frame[node.name] = self._apply(node, callee, inputs)
                    else:
                        frame[node.name] = self._control.call(find(callee), inputs)
            except UnsupportedError as error:
                refusal = UnsupportedError(f"cannot convert {label} ({node.source}): {error}")
                raise _Located(refusal) from error
            except (InvalidModelError, *_MISFITS) as error:
                problem = str(error).replace(f" ({node.source}):", ":")
                if not isinstance(error, InvalidModelError):
                    problem = f"its inputs and attributes do not fit together ({problem})"
                raise _Located(InvalidModelError(f"{label} ({node.source}): {problem}")) from error
        return find(graph.output)

    def _apply(self, node: Node, primitive: Primitive, inputs: list[Any]) -> Any:
        if primitive.operator in self._structural:
            return self._structural[primitive.operator](*inputs)
        inputs = [item for item in inputs if item is not MONAD]
        lowering = LOWERINGS.get(primitive.operator)
        with self._b.recording() as added:
            if lowering:
                given = unwrapped(self._item(dict(primitive.attributes)))
                results = lowering(self._b, unwrapped(inputs), given, node.declared)
            else:
                results = custom.lower(self._b, primitive, unwrapped(inputs), node.declared)
        if lowering and lowering.in_place:
            target = inputs[0]
            self._memory.write(target, self._b.expanded(results, target.value.shape))
            return target
        viewed = []
        if all(isinstance(each.op, _VIEWS) for each in added):
            used = {*leaves(results).values(), *(x for each in added for x in each.inputs)}
            viewed = [tensor for tensor in tensors_in(inputs) if tensor.value in used]
        return trees.map_leaves(
            lambda _, x: self._memory.view(x, viewed) if isinstance(x, Value) else x, results
        )

    def _copy(self, x: Any) -> Any:
        return self._memory.new(x.read()) if isinstance(x, Tensor) else x

    def _get(self, items: Sequence[Any], index: Any) -> Any:
        if isinstance(items, Opaque):
            raise UnsupportedError(f"an input is {items.description}")
        if not isinstance(items, tuple | list):
            raise UnsupportedError("only a sequence of a fixed length can be indexed")
        if isinstance(index, int):
            return items[index]
        if not all(isinstance(item, Closure) for item in items):
            raise UnsupportedError("an index into a sequence of tensors must be constant")
        return self._switch_layer(index, items)

    def _tensors(self, items: Sequence[Any]) -> list[Value]:
        return list(map(self._b.tensor, unwrapped(items)))

    def _partial(self, function: Any, *arguments: Any) -> Closure:
        if not isinstance(function, Closure):
            raise UnsupportedError("only a graph can be given its arguments in parts")
        limits.ENTRIES.check(len(function.arguments), "a call")
        return replace(function, arguments=(*function.arguments, *arguments))

    def _switch(self, condition: Any, then: Any, otherwise: Any) -> Any:
        truth = self._b.as_shape(self._b.typed(self._tensors([condition])[0], bool), ())
        known = self._b.known(truth)
        decided = truth if known is None or known.dtype != bool else bool(known)
        if isinstance(then, Closure) and isinstance(otherwise, Closure):
            return Choice(decided, then, otherwise)
        return self._control.branch(decided, lambda: then, lambda: otherwise)

    def _switch_layer(self, index: Any, functions: Sequence[Any]) -> Any:
        b, count = self._b, len(functions)
        place = b.as_shape(b.to(self._tensors([index])[0], np.int64), ())
        b.check(b.within(place, -count, count - 1), message=f"no layer of {count} has this index")
        place = b.mod(place, count)

        def among(first: int, end: int) -> Any:
            if (middle := (first + end) // 2) == first:
                return functions[first]
            return Choice(b.less(place, middle), among(first, middle), among(middle, end))

        return among(0, count)


def _text(part: Any) -> str:
    return str(part) if isinstance(part, str | int | float | Expr) else "..."


def _raise(kind: Any, *parts: Any) -> NoReturn:
    """Each part of the message is followed by a word on how to quote it."""
    words = [_text(part) for part in parts[::2] if part is not MONAD]
    raise Raised(f"{_text(kind)}: {' '.join(words)}"[:_LONGEST_MESSAGE])
