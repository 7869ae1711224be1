"""What shape inference cannot decide for symbolic sizes. A program checks it for actual ones."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from nnhal.errors import InvalidModelError
from nnhal.graph import dims
from nnhal.graph.dims import Dim, Expr
from nnhal.graph.nodes import Node
from nnhal.graph.types import TensorType

# Stands for each of a constraint's arguments in its message.
ARGUMENT = "\x01"


class Constraint(NamedTuple):
    """One of `zero` must be 0, or one of `not_negative` at least 0."""

    zero: tuple[Dim, ...]
    not_negative: tuple[Dim, ...]
    message: str
    arguments: tuple[Dim, ...]


_undecided: ContextVar[list[Constraint] | None] = ContextVar("undecided", default=None)


def require_any(
    problem: str, *subjects: object, zero: Sequence[Dim] = (), not_negative: Sequence[Dim] = ()
) -> None:
    """Refuses what holds for no sizes. `problem` has a `{}` for each of `subjects`."""
    if 0 in zero or any(dims.bounds(dim)[0] >= 0 for dim in not_negative):
        return
    zero = tuple(dim for dim in zero if not dims.differ(dim, 0))
    not_negative = tuple(dim for dim in not_negative if dims.bounds(dim)[1] >= 0)
    if not (zero or not_negative):
        raise InvalidModelError(problem.format(*(_text(subject, None) for subject in subjects)))
    if (undecided := _undecided.get()) is not None:
        arguments: list[Dim] = []
        message = problem.format(*(_text(subject, arguments) for subject in subjects))
        undecided.append(Constraint(zero, not_negative, message, tuple(arguments)))


def _text(subject: object, arguments: list[Dim] | None) -> str:
    if isinstance(subject, TensorType):
        return str(subject).partition("[")[0] + _text(subject.shape, arguments)
    if isinstance(subject, tuple | list):
        return f"[{', '.join(_text(item, arguments) for item in subject)}]"
    if isinstance(subject, Expr) and arguments is not None:
        arguments.append(subject)
        return ARGUMENT
    return str(subject).replace(ARGUMENT, "?")


@contextmanager
def recorded() -> Iterator[list[Constraint]]:
    undecided: list[Constraint] = []
    token = _undecided.set(undecided)
    try:
        yield undecided
    finally:
        _undecided.reset(token)


def require_equal(
    found: Sequence[Dim], expected: Sequence[Dim], problem: str, *subjects: object
) -> None:
    for a, b in zip(found, expected, strict=True):
        if a != b:
            require_any(problem, *subjects, zero=[a - b])


def constraints_of(nodes: Iterable[Node]) -> list[tuple[Node, Constraint]]:
    """Each distinct one, with the first node that needs it."""
    kinds: set[object] = set()
    found: dict[object, tuple[Node, Constraint]] = {}
    for node in nodes:
        if not node.symbols:
            continue
        # A network's layers repeat, and one of each kind is enough.
        kind = (node.op, *(value.shape for value in node.inputs + node.outputs))
        if kind in kinds:
            continue
        kinds.add(kind)
        with recorded() as undecided:
            inferred = node.op.output_types([value.type for value in node.inputs])
            for tensor, value in zip(inferred, node.outputs, strict=True):
                problem = "it gives {} where the model expects {}"
                require_equal(tensor.shape, value.shape, problem, tensor, value.type)
        for constraint in undecided:
            found.setdefault(constraint[:2], (node, constraint))
    return list(found.values())
