"""A driver call and its result, as entries of the record and of the C program."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import nnhal
from nnhal.driver import Array, Execution, Graph, HandleKind, Settings, Signal, Value, encode_graph
from nnhal_saver import program
from nnhal_saver.journal import Journal
from nnhal_saver.program import Span

_STATUSES: dict[type[Exception], str] = {
    nnhal.InvalidModelError: "invalid_graph",
    nnhal.InvalidArgumentError: "invalid_argument",
    nnhal.UnsupportedError: "unsupported",
    nnhal.DeviceUnavailableError: "unavailable",
    nnhal.DeadlineExceededError: "deadline_exceeded",
}


class Call:
    """Collects a call's arguments. Each method adds one, in the order of the C function's."""

    def __init__(self, journal: Journal, number: int) -> None:
        self._journal, self._number = journal, number
        self.fields: dict[str, Any] = {}
        self.arguments: list[str] = []
        self.definitions = ""

    def context(self, number: int) -> None:
        self.fields["context"] = number
        self.arguments.append(f"/* context */ {number}")

    def partition(self, number: int) -> None:
        self.fields["partition"] = number
        self.arguments.append(f"/* partition */ {number}")

    def memory(self, number: int) -> None:
        self.fields["memory"] = number
        self.arguments.append(f"/* memory */ {number}")

    def fence(self, number: int) -> None:
        self.fields["fence"] = number
        self.arguments.append(f"/* fence */ {number}")

    def size(self, size: int) -> None:
        self.fields["size"] = size
        self.arguments.append(f"/* size */ {size}u")

    def kind(self, kind: HandleKind) -> None:
        self.fields["kind"] = kind
        self.arguments.append({"file": "NNHAL_HANDLE_FILE", "native": "NNHAL_HANDLE_NATIVE"}[kind])

    def settings(self, settings: Settings) -> None:
        own = settings.options
        backend, forward = own["backend"] or "", own["forward"] or ""
        tuning = self._journal.store(np.frombuffer(settings.tuning, np.uint8))
        self.fields["settings"] = {
            "precision": settings.precision,
            "threads": settings.threads,
            "preference": settings.preference,
            "target": settings.target,
            "backend": backend,
            "options": own["backend_options"],
            "forward": forward,
            "tuning_seconds": settings.tuning_seconds,
            "tuning": tuning,
        }
        name, theirs = f"setup_{self._number}", replace(settings, options=own["backend_options"])
        self.definitions += program.setup(name, theirs, backend, forward.partition(":")[0], tuning)
        self.arguments.append(f"&{name}")

    def graph(self, graph: Graph) -> None:
        known = self._journal.constants.get(self.fields.get("context", 0), {})
        used: dict[str, Span] = {}

        def store(value: Value) -> str:
            assert value.data is not None
            if value.id not in known:
                known[value.id] = self._journal.store(value.data)
            used[str(value.id)] = known[value.id]
            return str(value.id)

        self.fields |= {"graph": encode_graph(graph, store), "constants": used}
        name = f"graph_{self._number}"
        self.definitions += program.graph(name, graph, known, self._journal.store)
        self.arguments.append(f"&{name}")

    def data(self, data: Array) -> None:
        self.fields["data"] = span = self._journal.store(data)
        self.arguments.append(f"(Span){program.span(span)}")

    def execution(self, execution: Execution) -> None:
        left = execution.deadline_ns - time.monotonic_ns() if execution.deadline_ns else None
        timed = execution.timings_ns is not None
        self.fields |= {"priority": execution.priority, "deadline_ns": left, "timed": timed}
        self.arguments.append(program.execution(execution.priority, left, timed))

    def inputs(self, inputs: Sequence[Array]) -> None:
        self.fields["inputs"] = spans = list(map(self._journal.store, inputs))
        self.arguments.append(program.spans(spans))

    def memories(self, numbers: Sequence[int]) -> None:
        self._numbers("memories", numbers if any(numbers) else ())

    def in_place(self, inputs: Sequence[int]) -> None:
        self._numbers("in_place", inputs if max(inputs, default=-1) >= 0 else ())

    def waits(self, numbers: Sequence[int]) -> None:
        self._numbers("waits", numbers)

    def _numbers(self, name: str, numbers: Sequence[int]) -> None:
        self.fields |= {name: numbers} if numbers else {}
        self.arguments.append(
            f"{name.upper()}({', '.join(map(str, numbers))})" if numbers else "NULL"
        )


@dataclass
class Result:
    """What the call `number` gave. `found` goes into the record as it is."""

    number: int
    status: str = "ok"
    outputs: Sequence[Array] = ()
    found: dict[str, Any] = field(default_factory=dict)


def announce(journal: Journal, function: str, **arguments: Any) -> int:
    """Records that a call is about to be made, and gives its number.

    Each keyword names a method of `Call`, and has its argument.
    """
    with journal.appending() as header:
        header.calls += 1
        call = Call(journal, header.calls)
        for name, value in arguments.items():
            getattr(call, name)(value)
        entry = {"entry": function, "call": header.calls, "thread": threading.get_native_id()}
        source = program.call(header.calls, function, call.arguments, call.definitions)
        journal.add(header, entry | call.fields, source)
    return header.calls


@contextmanager
def recorded(journal: Journal, function: str, **arguments: Any) -> Iterator[Result]:
    """Records a call before the block makes it, and afterwards what came of it."""
    result = Result(announce(journal, function, **arguments))
    try:
        yield result
    except Exception as error:
        kinds = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
        result.status, result.outputs = next(kinds, "failed"), ()
        signal = getattr(arguments.get("execution"), "signal", None)
        if result.status == "deadline_exceeded" and signal is not None and signal == Signal.CANCEL:
            result.status = "cancelled"
        result.found = {"message": str(error), "operation": getattr(error, "operation", None)}
        _conclude(journal, result)
        raise
    _conclude(journal, result)


def _conclude(journal: Journal, result: Result) -> None:
    with journal.appending() as header:
        outputs = list(map(journal.store, result.outputs))
        entry = {"entry": "result", "call": result.number, "status": result.status}
        source = program.result(result.number, result.status, outputs)
        journal.add(header, entry | result.found | {"outputs": outputs}, source)
