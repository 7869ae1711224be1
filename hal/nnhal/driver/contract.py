"""The driver contract in its Python form. `include/nnhal/driver.h` has the same rules for C."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, IntEnum
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

import _nnhal
from nnhal.errors import DeadlineExceededError, InvalidArgumentError
from nnhal.graph.nodes import Graph
from nnhal.graph.operator import FEATURE_LEVEL
from nnhal.graph.types import Array

DeviceKind = Literal["cpu", "gpu", "accelerator", "tool"]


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
    """

    precision: Literal["exact", "relaxed"] = "exact"
    threads: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)
    tuning_seconds: float = 0.0
    tuning: bytes = b""
    preference: Literal["latency", "throughput", "low_power"] = "latency"


@dataclass(frozen=True)
class Traits:
    """How a device behaves under given settings.

    `fingerprint` holds all that results depend on beside the driver's code: libraries, firmware,
    the instruction set. `ignored_settings` names the fields of `Settings` that have no effect.

    `interruptible` promises that `execute` follows its deadline and signal within milliseconds.
    The host then starts urgent work at once, beside the work that it has asked to yield.

    `memory_per_shape` says that each partition holds weights and working memory of its own. The
    host then keeps fewer shapes of a large graph prepared.

    A tool that gives zeros for results clears `computes`. `note` goes into the report.
    """

    fingerprint: str
    deviations: Deviation = Deviation.NONE
    ignored_settings: tuple[str, ...] = ()
    interruptible: bool = False
    computes: bool = True
    note: str = ""
    memory_per_shape: bool = False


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


def current_execution() -> Execution:
    """Of the call that this thread prepares or runs a partition for."""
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
        if own and self.library is None:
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
        """For each node, None if the device can run it, else the reason why not."""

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
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        execution: Execution,
    ) -> None:
        """Fills `outputs`. All arrays are contiguous and aligned. Calls may overlap."""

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

    def _table_with(self, settings: Settings) -> tuple[int, int, object] | None:
        """For the runtime to call it with no Python: the addresses of its C table and of the
        settings, and the owner of the latter.
        """
        return None

    def offers(self, function: str) -> bool:
        """Whether the driver has its own version of an optional function."""
        return getattr(type(self), function) is not getattr(Driver, function)
