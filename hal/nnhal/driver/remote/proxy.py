"""A driver that passes each call to the one in an agent."""

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self, get_args

import numpy as np

from nnhal.driver.contract import (
    Buffer,
    DeviceInfo,
    DeviceKind,
    Driver,
    Execution,
    Settings,
    Traits,
)
from nnhal.driver.flat import attribute_of, operand_bounds
from nnhal.driver.identity import LINKED_IN, code_digest
from nnhal.driver.native import traits_of
from nnhal.driver.remote.connection import Connection, RemoteObject
from nnhal.driver.remote.mirrors import (
    Mirror,
    Place,
    SignalMirror,
    Transfer,
    mirror_of,
    require_success,
)
from nnhal.driver.remote.wire import Command, Field, Garbled, Reader, Reply
from nnhal.errors import InvalidArgumentError
from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array
from nnhal.program.declarations import ffi
from nnhal.program.graphs import FLOATS, STRING, write_graph
from nnhal.program.tables import Constant, code

NO_DEADLINE = 2**63 - 1
_OPTIONAL = ("export_partition", "import_partition", "export_tuning")
_UNFIT = code("NNHAL_UNFIT")
_KINDS = dict(enumerate(get_args(DeviceKind), start=1))


class CallTimes(NamedTuple):
    """In seconds, on the device's clock. `lag` is for how long a run went on after it could know
    that it should stop, and negative if it ended sooner.
    """

    seconds: float
    lag: float = -1.0


@dataclass
class RemotePartition:
    handle: RemoteObject
    constants: list[Mirror]
    output_count: int
    # For each thread that has run it, the mirrors of the last two runs.
    spares: list[tuple[dict[Place, Mirror], dict[Place, Mirror]]] = field(default_factory=list)


class RemoteDriver(Driver):
    """The C driver of the `nnhal-agent` that `command` starts. Close it after use.

    Each execution runs `repeats` times, and `busy_seconds` adds up the last of each.
    """

    # Whether to upload what outputs hold before a run, and to watch all that is not the run's.
    _thorough = False

    def __init__(self, command: str, timeout: float = 120.0) -> None:
        self.repeats, self.busy_seconds = 1, 0.0
        self._thread, self._uploading = threading.local(), threading.Lock()
        self._constants: dict[int, Mirror] = {}
        self._padding = 0
        self._connection = Connection(command, timeout)
        try:
            self._open(self._connection.ask([("open",)])[0].checked())
        except BaseException:
            self.close()
            raise

    def _open(self, fields: Reader) -> None:
        self.name, self.version, library, self.build_id = (fields.text() for _ in range(4))
        self.digest = library or LINKED_IN + self.build_id
        self.feature_level, self._functions = fields.word(), fields.text().split()
        self._devices = [
            DeviceInfo(fields.text(), _KINDS.get(fields.word(), "tool"), fields.text())
            for _ in range(fields.word())
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def _ask(
        self, commands: Sequence[Command], meanwhile: Callable[[], None] | None = None
    ) -> list[Reply]:
        return self._connection.ask(commands, meanwhile)

    def _call(self, *command: Field) -> Reader:
        return self._ask([command])[0].checked()

    def settle(self) -> None:
        """Releases on the device what has been released here. Raises if the agent is lost."""
        self._ask([])

    def usage(self) -> dict[str, int]:
        """What the driver's process holds: its heap, address space, files and threads."""
        fields, usage = self._call("usage"), {}
        while fields:
            kind = fields.text()
            usage[kind] = fields.word()
        return usage

    @property
    def last_call(self) -> CallTimes:
        """Of this thread's last run, or wait for a fence."""
        times: CallTimes = self._thread.times
        return times

    def device_named(self, name: str | None) -> str:
        """`name`, which must be of this driver, or by default its first device."""
        if name is not None and name.partition(":")[0] != self.name:
            raise InvalidArgumentError(
                f"the driver of `{self._connection.command}` is '{self.name}', not '{name}'"
            )
        return name or self.name

    def offers(self, function: str) -> bool:
        return function in _OPTIONAL and function in self._functions

    def devices(self) -> Sequence[DeviceInfo]:
        return self._devices

    @property
    def _in_c(self) -> bool:
        return True

    def traits(self, device: int, settings: Settings) -> Traits:
        data = self._call("get_traits", device, *_settings(settings)).data()
        struct = ffi.new("nnhal_traits *")
        if len(data) != ffi.sizeof(struct[0]):
            raise Garbled("the agent is of another release of nnhal; build it from this one")
        ffi.memmove(struct, data, len(data))
        self._padding = max(self._padding, struct.padding)
        return traits_of(struct)

    def _constant(self, data: Array) -> Mirror:
        """It is uploaded once, however many graphs and contexts have it."""
        with self._uploading:
            if id(data) not in self._constants:
                self._constants[id(data)] = mirror_of(self._connection, data)
                weakref.finalize(data, self._constants.pop, id(data)).atexit = False
            return self._constants[id(data)]

    def _graph(self, graph: Graph) -> tuple[list[Field], list[Mirror]]:
        sized = graph if isinstance(graph, SizedGraph) else SizedGraph(graph, {})
        symbols = sorted(sized.template.symbols, key=str)
        stored, values = write_graph(sized.template, symbols)
        constants = list(map(Constant.of, values))
        mirrors = [self._constant(constant.data) for constant in constants]
        fields: list[Field] = [stored.tobytes(), len(symbols)]
        fields += [*(int(sized.sizes[symbol.name]) for symbol in symbols), len(constants)]
        for mirror, constant in zip(mirrors, constants, strict=True):
            fields += mirror.number, constant.id
        return fields, mirrors

    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        arguments = [device, *_settings(settings), *self._graph(graph)[0]]
        arguments.append(len(bounds := list(operand_bounds(graph))))
        for index, place, *sizes in bounds:
            arguments += index, place, *(np.array(x, "<i8").tobytes() for x in sizes)
        fields = self._call("get_support", *arguments)
        answers = [(fields.word(), fields.text()) for _ in graph.nodes]
        return [None if claimed else reason or "not supported" for claimed, reason in answers]

    def create_context(self, device: int, settings: Settings) -> RemoteObject:
        context = RemoteObject(self._connection)
        self._call("create_context", context.number, device, *_settings(settings))
        return context

    def release_context(self, context: RemoteObject) -> None:
        context.release()

    def _prepare(
        self, context: RemoteObject, graph: Graph, *command: Field
    ) -> tuple[Reply, RemotePartition]:
        handle, (fields, constants) = RemoteObject(self._connection), self._graph(graph)
        (reply,) = self._ask([(*command, handle.number, context.number, *fields)])
        outputs = (graph.template if isinstance(graph, SizedGraph) else graph).outputs
        return reply, RemotePartition(handle, constants, len(outputs))

    def prepare(self, context: RemoteObject, graph: Graph) -> RemotePartition:
        reply, partition = self._prepare(context, graph, "prepare")
        reply.checked()
        return partition

    def import_partition(
        self, context: RemoteObject, graph: Graph, data: Array
    ) -> RemotePartition | None:
        if not self.offers("import_partition"):
            return None
        mirror = mirror_of(self._connection, data)
        reply, partition = self._prepare(context, graph, "import_partition", mirror.number)
        if reply.status == _UNFIT:
            return None
        reply.checked()
        return partition

    def release_partition(self, partition: RemotePartition) -> None:
        partition.handle.release()

    def export_partition(self, partition: RemotePartition) -> bytes | None:
        importable = self.offers("import_partition")
        return self._export("export_partition", partition.handle) if importable else None

    def export_tuning(self, context: RemoteObject) -> bytes | None:
        return self._export("export_tuning", context)

    def _export(self, function: str, handle: RemoteObject) -> bytes | None:
        return bytes(self._call(function, handle.number).data()) if self.offers(function) else None

    def _buffer(self, transfer: Transfer, buffer: Buffer, role: str, written: bool) -> list[int]:
        assert isinstance(buffer, np.ndarray)
        return transfer.add(buffer, role, written, self._thorough or not written)

    def _run(
        self,
        transfer: Transfer,
        partition: RemotePartition,
        sides: tuple[Sequence[Buffer], Sequence[Buffer]],
        execution: Execution,
    ) -> tuple[list[int], SignalMirror | None]:
        """The arguments that `execute` and `enqueue` share."""
        fields = [partition.handle.number, execution.priority]
        for buffers, role in zip(sides, ("an input", "an output"), strict=True):
            fields.append(len(buffers))
            for buffer in buffers:
                fields += self._buffer(transfer, buffer, role, role == "an output")
        signal, timings = None, execution.timings_ns
        if execution.signal is not None:
            signal = SignalMirror(self._connection, execution.signal)
        fields.append(signal.number if signal else 0)
        fields.append(0 if timings is None else transfer.add(timings, "the timings", True)[0])
        transfer.watch(partition.constants * self._thorough, "a constant")
        return [*fields, time_left(execution.deadline_ns or NO_DEADLINE)], signal

    def execute(
        self,
        partition: RemotePartition,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        execution: Execution,
    ) -> None:
        older = last = dict[Place, Mirror]()
        with suppress(IndexError):
            older, last = partition.spares.pop()
        transfer = Transfer(self._connection, self._padding, earlier := older | last)
        fields, signal = self._run(transfer, partition, (inputs, outputs), execution)
        if self._thorough:
            transfer.watch(earlier.values(), "a buffer of an earlier run")
        command: Command = ("execute", self.repeats, *fields)
        replies = self._ask(
            [*transfer.before, command, *transfer.after], signal.forward if signal else None
        )
        require_success(replies[: len(transfer.before)])
        run, *later = replies[len(transfer.before) :]
        if run.results:
            self._thread.times = CallTimes(run.results.word() / 1e9, run.results.word() / 1e9)
            self.busy_seconds += self.last_call.seconds
        transfer.finish(later)
        partition.spares.append((last, transfer.used))
        if signal and self._thorough:
            signal.require_intact()
        run.checked()


def time_left(deadline_ns: int) -> int:
    """The device has another clock."""
    return NO_DEADLINE if deadline_ns >= NO_DEADLINE else deadline_ns - time.monotonic_ns()


def _settings(settings: Settings) -> list[Field]:
    fields: list[Field] = [
        code(f"NNHAL_PRECISION_{settings.precision.upper()}"),
        settings.threads,
        code(f"NNHAL_PREFERENCE_{settings.preference.upper()}"),
        int(settings.tuning_seconds * 1e9),
        settings.tuning,
        settings.target or "",
        len(settings.options),
    ]
    for name, value in settings.options.items():
        kind, items = attribute_of(value)
        numbers = "<f8" if kind == FLOATS else "<i8"
        fields += name, kind, items[0] if kind == STRING else np.array(items, numbers).tobytes()
    return fields


code_digest.register(RemoteDriver, lambda driver: driver.digest)
