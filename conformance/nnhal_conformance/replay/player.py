"""Makes recorded calls on a device. It lives in the worker, which a driver may kill."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import nnhal
from nnhal.driver import (
    Array,
    Context,
    Execution,
    Graph,
    OpenDevice,
    Partition,
    Settings,
    Signal,
)
from nnhal_conformance.replay.config import ReplayConfig
from nnhal_conformance.replay.fallback import FallbackPartition
from nnhal_conformance.replay.memory import Lacking, Memories
from nnhal_conformance.replay.recording import Recording
from nnhal_conformance.replay.schema import Call
from nnhal_conformance.running.checker import Checker


@dataclass
class Outcome:
    """`status` is `ok`, `skipped`, `interrupted` as recorded, `failed`, `crashed` or `hung`."""

    status: str = "ok"
    message: str = ""
    outputs: list[Array] | None = None
    # Whether the device itself computed some of the outputs.
    used: bool = False
    # Recorded operators that the device refused: its reasons, and where some of them ran.
    refused: dict[str, str] = field(default_factory=dict)
    elsewhere: dict[str, str] = field(default_factory=dict)

    @property
    def faulty(self) -> bool:
        return self.status in ("failed", "crashed", "hung")


class _BadInput(Exception):
    """Carries an error that is not the device's past the code that reports those."""

    def __init__(self, error: nnhal.Error) -> None:
        self.error = error


class Player:
    def __init__(self, config: ReplayConfig, checker: Checker) -> None:
        self.recording, self._config = Recording(config.folder), config
        self._checked = {repr(checker.target.options): checker.facts.options}
        self._contexts: dict[int, Context] = {}
        self._partitions: dict[int, tuple[Graph, Partition | FallbackPartition]] = {}
        self._memories = Memories(self.device)

    def play(self, number: int) -> Outcome:
        call = self.recording.calls[number]
        live = call.partition in self._partitions or call.context in self._contexts
        if (call.partition or call.context) and not live:
            return Outcome("skipped", "an earlier call has failed")
        graph = self.recording.graph(call) if call.graph else None
        if call.runs:
            graph = self._partitions[call.partition][0]
        inputs = (
            self.recording.arrays(call.inputs, graph.inputs) if graph and call.partition else []
        )
        function: Callable[..., Outcome | None] = getattr(self, f"_{call.entry}", self._of_memory)
        try:
            return function(call, graph=graph, inputs=inputs) or Outcome()
        except Lacking as reason:
            return Outcome("skipped", str(reason))
        except _BadInput as bad:
            raise bad.error from None
        except nnhal.Error as error:
            nodes = dict(enumerate(graph.nodes if graph else ()))
            node = None if error.operation is None else nodes.get(error.operation)
            where = f" at {node.op.name} ({', '.join(node.origins)})" if node else ""
            late = isinstance(error, nnhal.DeadlineExceededError) and self._interruption(call)
            status = "interrupted" if late else "failed"
            return Outcome(status, f"{type(error).__name__}{where}: {error}")

    def _interruption(self, call: Call) -> str:
        result = self.recording.returns.get(call.call)
        late = result and result.status in ("deadline_exceeded", "cancelled")
        return result.status if result and late else ""

    def device(self, call: Call) -> OpenDevice:
        setup, config = self.recording.setup(call), self._config
        assert setup is not None
        options, settings = config.driver_options(setup), config.settings(setup)
        device = OpenDevice(config.device)
        if repr(options) not in self._checked:
            self._checked[repr(options)] = device.driver.checked_options(options, {})
        own = setup.forward.partition(":")[0] == config.driver
        device.settings = Settings(
            settings.precision,
            settings.threads,
            self._checked[repr(options)],
            setup.tuning_seconds,
            self.recording.raw(setup.tuning).tobytes() if own else b"",
            setup.preference,
            setup.target if own else None,
        )
        return device

    def _get_devices(self, call: Call, **_: Any) -> None:
        OpenDevice(self._config.device)

    def _get_traits(self, call: Call, **_: Any) -> None:
        self.device(call).traits()

    def _get_support(self, call: Call, graph: Graph, **_: Any) -> None:
        self.device(call).support(graph)

    def _create_context(self, call: Call, **_: Any) -> None:
        self._contexts[call.call] = self.device(call).context()

    def _release_context(self, call: Call, **_: Any) -> None:
        del self._contexts[call.context]

    def _prepare(self, call: Call, graph: Graph, **_: Any) -> Outcome:
        context = self._contexts[call.context]
        answers = zip(graph.nodes, context.device.support(graph), strict=True)
        refused = {", ".join(n.origins) or n.op.name: why for n, why in answers if why is not None}
        if not refused:
            self._partitions[call.call] = graph, context.prepare(graph)
            return Outcome(used=True)
        try:
            partition = self._with_fallback(call, graph, context)
        except nnhal.UnsupportedError as error:
            raise _BadInput(error) from None
        self._partitions[call.call] = graph, partition
        return Outcome(used=partition.used, refused=refused, elsewhere=partition.elsewhere)

    def _with_fallback(self, call: Call, graph: Graph, context: Context) -> FallbackPartition:
        options = self._config.driver_options(self.recording.setup(call))
        return FallbackPartition(graph, context.device, options, self._config.fallback)

    def partition(
        self, call: Call, graph: Graph, context: Context
    ) -> Partition | FallbackPartition:
        """As the call would prepare it, for another graph and context than its own."""
        refused = any(reason is not None for reason in context.device.support(graph))
        return self._with_fallback(call, graph, context) if refused else context.prepare(graph)

    def _import_partition(self, call: Call, graph: Graph, **_: Any) -> Outcome:
        """The recorded bytes may be machine code, so the device imports an export of its own."""
        result = self.recording.returns.get(call.call)
        if result and result.status == "unfit":
            return Outcome("skipped", "the recorded data was unfit")
        outcome = self._prepare(call, graph)
        prepared = self._partitions[call.call][1]
        if isinstance(prepared, Partition) and (data := prepared.export()) is not None:
            imported = prepared.context.import_partition(graph, data)
            self._partitions[call.call] = graph, imported or prepared
        return outcome

    def _release_partition(self, call: Call, **_: Any) -> None:
        del self._partitions[call.partition]

    def _execute(self, call: Call, graph: Graph, inputs: list[Array]) -> Outcome:
        partition = self._partitions[call.partition][1]
        if isinstance(partition, FallbackPartition):
            return Outcome(outputs=partition.run(inputs))
        # A slower machine must not miss a deadline that the recorded one met.
        stop = self._interruption(call)
        late = stop == "deadline_exceeded" and call.deadline_ns is not None
        execution = Execution(
            call.priority,
            max(1, time.monotonic_ns() + (call.deadline_ns or 0)) if late else 0,
            np.array([Signal.CANCEL], np.int32) if stop == "cancelled" else None,
            np.zeros(len(graph.nodes), np.uint64) if call.timed else None,
        )
        return Outcome(outputs=self._memories.run(call, partition, inputs, execution))

    _enqueue = _execute

    def _describe_partition(self, call: Call, **_: Any) -> None:
        partition = self._partitions[call.partition][1]
        if isinstance(partition, Partition):
            partition.traits()

    def _copy(self, call: Call, **_: Any) -> None:
        self._memories.copy(call, self.recording.raw(call.inputs[0]))

    def _of_memory(self, call: Call, **_: Any) -> None:
        result = self.recording.returns.get(call.call)
        if call.size and result and result.status != "ok":
            raise Lacking("the recorded call gave no memory")
        getattr(self._memories, call.entry)(call)

    def _export_partition(self, call: Call, **_: Any) -> None:
        partition = self._partitions[call.partition][1]
        if isinstance(partition, Partition):
            partition.export()

    def _export_tuning(self, call: Call, **_: Any) -> None:
        self._contexts[call.context].export_tuning()


_players: dict[str, Player] = {}


def play(config: ReplayConfig, recording: str, number: int, checker: Checker) -> Outcome:
    """Makes one call of the recording that has this id, after those before it."""
    if recording not in _players:
        _players[recording] = Player(config, checker)
    if _players[recording].recording.id != recording:
        raise nnhal.InvalidArgumentError(f"another recording has just replaced {config.folder}")
    return _players[recording].play(number)
