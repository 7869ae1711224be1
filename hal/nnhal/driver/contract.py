"""The driver contract in its Python form. `include/nnhal/driver.h` has the same rules for C."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Flag, IntEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, ValidationError

import _nnhal
from nnhal.errors import DeadlineExceededError, InvalidArgumentError, UnsupportedError
from nnhal.graph.nodes import Graph
from nnhal.graph.operator import FEATURE_LEVEL
from nnhal.graph.types import Array

DeviceKind = Literal["cpu", "gpu", "accelerator", "tool"]
HandleKind = Literal["file", "native"]
_YEAR_SECONDS = 365 * 86400
# The optional functions for memory, fences and in-place outputs, without the other of each pair.
DEVICE_FUNCTIONS = (
    "describe_partition",
    "enqueue",
    "allocate",
    "map_memory",
    "import_memory",
    "export_memory",
)


class Deviation(Flag):
    """Ways in which results may differ from the reference. Conformance has a bound for each."""

    NONE = 0
    WINOGRAD = 1
    HALF_FLOATS = 2
    APPROXIMATE_FUNCTIONS = 4
    NAN_NOT_PROPAGATED = 8
    SIGNED_ZEROS = 16
    DENORMALS_FLUSHED = 32
    INT64_AS_INT32 = 64


@dataclass(frozen=True)
class DeviceInfo:
    """`name` is the part after `driver:`, and empty for a driver's only device."""

    name: str
    kind: DeviceKind
    description: str = ""


@dataclass(frozen=True)
class Settings:
    """`threads` counts the calling thread. `options` are the driver's own, already validated.

    A context uses the choices in `tuning`, which an earlier one exported. While it prepares, it may
    spend `tuning_seconds` in all on timing those that it lacks. With the `preference`
    "throughput" executions overlap, and with "low_power" no thread may spin.

    `target` is the driver's name for hardware that need not be this machine's. Traits, support and
    exported partitions are then that hardware's, and nothing is executed.
    """

    precision: Literal["exact", "relaxed"] = "exact"
    threads: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)
    tuning_seconds: float = 0.0
    tuning: bytes = b""
    preference: Literal["latency", "throughput", "low_power"] = "latency"
    target: str | None = None


@dataclass(frozen=True)
class Traits:
    """How a device behaves under given settings.

    `fingerprint` holds all that results depend on beside the driver's code: libraries, firmware,
    the instruction set. `ignored_settings` names the fields of `Settings` that have no effect.

    `interruptible` promises that `execute` follows its deadline and signal within milliseconds.
    The host then starts urgent work at once, beside the work that it has asked to yield.

    `memory_per_shape` says that each partition holds weights and working memory of its own. The
    host then keeps fewer shapes of a large graph prepared.

    `bfloat16` says that the driver knows that type. Any other never gets a graph that has it.

    A tool that gives zeros for results clears `computes`. `note` goes into the report.

    Arrays come at an address that is a multiple of `alignment`, a power of two, and with `padding`
    bytes past their end that may be read. Each is at most 4,096, and 0 asks for nothing.

    `targets` says that the driver reads `Settings.target`, and refuses a name that it lacks.
    """

    fingerprint: str
    deviations: Deviation = Deviation.NONE
    ignored_settings: tuple[str, ...] = ()
    interruptible: bool = False
    computes: bool = True
    note: str = ""
    memory_per_shape: bool = False
    alignment: int = 0
    padding: int = 0
    bfloat16: bool = False
    targets: bool = False


@dataclass(frozen=True)
class PartitionTraits:
    """`in_place` maps an output's index to that of an input of the same size, which may be the very
    same buffer. A run then changes only those bytes of it that the operator does, even if it fails.

    `memory_bytes` is what releasing the partition would free, on the host and the device.
    """

    in_place: Mapping[int, int] = field(default_factory=dict)
    memory_bytes: int = 0


class DeviceBuffer(NamedTuple):
    """The first `size` bytes of what the driver's `allocate` or `import_memory` gave."""

    memory: Any
    size: int


# Only a driver with `allocate` gets the second kind, and it takes both in any place.
Buffer: TypeAlias = Array | DeviceBuffer


@dataclass(frozen=True)
class Handle:
    """Memory as another library or process knows it: a file descriptor, or a `cl_mem` or such."""

    kind: HandleKind
    value: int
    offset: int
    size: int


class Signal(IntEnum):
    """What the host asks of a running execution."""

    NONE = 0
    CANCEL = 1
    # Pause while it lasts, but never for good.
    YIELD = 2


@dataclass(frozen=True)
class Execution:
    """What comes with one run beside its tensors.

    `priority` is -1, 0 or 1. `deadline_ns` is on `time.monotonic_ns`, or 0. `signal` is one int32
    to poll, a `Signal`. `timings_ns` has a zeroed uint64 for each node.
    """

    priority: int = 0
    deadline_ns: int = 0
    signal: Array | None = None
    timings_ns: Array | None = None

    def check(self) -> None:
        """Raises `DeadlineExceededError` if the run is late or cancelled. Call it between steps."""
        if self.signal is not None and self.signal.item() == Signal.CANCEL:
            raise DeadlineExceededError("the execution was cancelled")
        if 0 < self.deadline_ns <= time.monotonic_ns():
            raise DeadlineExceededError("the deadline has passed")


# What direct access prepares for, where there is no call.
direct_execution: ContextVar[Execution | None] = ContextVar("execution", default=None)


def current_execution() -> Execution:
    """Of the call that this thread prepares or runs a partition for."""
    if direct := direct_execution.get():
        return direct
    current = _nnhal.current_execution()
    return Execution(current[0], current[1], current[2].view("int32")) if current else Execution()


class Driver(ABC):
    """A vendor's driver. Its entry point, in `nnhal.drivers`, is the class or a factory.

    `device` is an index into `devices()`. Contexts and partitions are any objects that the driver
    likes. Graphs have static shapes, no host operators, and distinct outputs that nodes compute.
    A driver reports a fault by raising an `nnhal.Error`; any other exception is a `DriverError`.
    """

    name: str
    version: str
    feature_level: int = FEATURE_LEVEL
    # A C driver's shared library.
    library: Path | None = None
    # A C driver's own name for its build, by which certificates know it where it is linked in.
    build_id: str = ""
    # What validates the driver's entry in `Options.driver_options`. A C driver checks its own.
    options_type: type[BaseModel] | None = None

    @abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """Raises `DeviceUnavailableError`, with the reason, where the hardware is absent."""

    def checked_options(
        self, own: Mapping[str, Any], others: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """What `Settings.options` will hold. The host asks once for each compiled model.

        `others` has the options of every driver, for one that passes its calls on.
        """
        where = f"driver_options['{self.name}']"
        if self.options_type is not None:
            try:
                return self.options_type.model_validate(own).model_dump()
            except ValidationError as error:
                problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
                raise InvalidArgumentError(f"{where}: {'; '.join(problems)}") from None
        if own and not self._in_c:
            raise InvalidArgumentError(f"{where}: this driver has no options")
        for name, value in own.items():
            items = value if isinstance(value, list | tuple) else [value]
            if not (isinstance(value, str) or all(isinstance(x, int | float) for x in items)):
                raise InvalidArgumentError(f"{where}: {name} must be a string, or numbers")
        return dict(own)

    @abstractmethod
    def traits(self, device: int, settings: Settings) -> Traits: ...

    @abstractmethod
    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        """For each node, None if the device can run it, else the reason why not.

        A model with symbolic sizes comes at sample sizes. `size_bounds` tells what others it has.
        """

    def create_context(self, device: int, settings: Settings) -> Any:
        """What one model's partitions share, such as weights packed once for each `Value.id`."""
        return None

    def release_context(self, context: Any) -> None:
        return None

    @abstractmethod
    def prepare(self, context: Any, graph: Graph) -> Any:
        """An immutable partition. Called again for each new set of shapes."""

    def release_partition(self, partition: Any) -> None:
        return None

    @abstractmethod
    def execute(
        self,
        partition: Any,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        execution: Execution,
    ) -> None:
        """Fills `outputs`. Calls may overlap.

        Each buffer is a contiguous, aligned array or, for a driver with memory, a `DeviceBuffer`.
        """

    def export_partition(self, partition: Any) -> bytes | None:
        """What `import_partition` needs, or None if the driver does not export."""
        return None

    def import_partition(self, context: Any, graph: Graph, data: Array) -> Any | None:
        """The partition for `graph` from exported bytes, or None if they are unfit."""
        return None

    def export_tuning(self, context: Any) -> bytes | None:
        """The context's choices, given and timed, or None if the driver does not tune.

        Equal choices give equal bytes.
        """
        return None

    def describe_partition(self, partition: Any) -> PartitionTraits:
        return PartitionTraits()

    def enqueue(
        self,
        partition: Any,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        execution: Execution,
        waits: Sequence[Any],
    ) -> Any:
        """Starts what `execute` does, and gives its fence at once.

        The work touches no buffer before the fences `waits` have fired, and fails if one has.
        """
        raise UnsupportedError("the driver has no queue")

    def wait_fence(self, fence: Any, deadline_ns: int) -> bool:
        """Whether it has fired by then. Raises the error of its work, as often as it is asked.

        This one is for a fence that is a `concurrent.futures.Future`.
        """
        seconds = max(deadline_ns - time.monotonic_ns(), 0) / 1e9
        try:
            error = fence.exception(seconds if seconds < _YEAR_SECONDS else None)
        except TimeoutError:
            return False
        if error:
            # Its own traceback would keep the caller's frames, and with them the fence.
            raise copy.copy(error) from error
        return True

    def release_fence(self, fence: Any) -> None:
        return None

    def allocate(self, device: int, size: int) -> Any:
        """Memory that belongs to no context. A driver that has this has `copy` too."""
        raise UnsupportedError("the driver has no memory")

    def release_memory(self, memory: Any) -> None:
        return None

    def copy(self, device: int, source: Buffer, target: Buffer, waits: Sequence[Any]) -> Any:
        """Starts a copy as `enqueue` starts a run. At most one buffer is an array, of uint8."""
        raise UnsupportedError("the driver has no memory")

    def map_memory(self, memory: Any) -> Array:
        """All of it as a writable array of uint8. No work uses it until `unmap_memory`."""
        raise UnsupportedError("the driver cannot map its memory")

    def unmap_memory(self, memory: Any) -> None:
        return None

    def import_memory(self, device: int, handle: Handle) -> Any:
        """The handle's own bytes, with a reference of the driver's, or `UnsupportedError`."""
        raise UnsupportedError("the driver cannot import memory")

    def export_memory(self, memory: Any, kind: HandleKind) -> Handle:
        """A handle that lasts as long as the memory, or `UnsupportedError` for this kind."""
        raise UnsupportedError("the driver cannot export memory")

    def configured(self, device: int, settings: Settings) -> "Driver":
        """The driver that has the functions from `describe_partition` on, under these settings.

        Memory has no settings, so a driver that passes its calls on gives one for each destination.
        """
        return self

    @property
    def _in_c(self) -> bool:
        return self.library is not None

    def _table_with(self, settings: Settings) -> tuple[int, int, object] | None:
        """For the runtime to call it with no Python: the addresses of its C table and of the
        settings, and the owner of the latter.
        """
        return None

    def offers(self, function: str) -> bool:
        """Whether the driver has its own version of an optional function."""
        return getattr(type(self), function) is not getattr(Driver, function)
