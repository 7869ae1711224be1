"""Direct access to a device: no passes, no decomposition and no fallback.

A driver's handles are released when the last reference to their wrapper goes, so never during a
run, and never in the child of a fork.
"""

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nnhal.driver import registry
from nnhal.driver.contract import (
    Buffer,
    DeviceBuffer,
    Driver,
    Execution,
    Handle,
    PartitionTraits,
    Settings,
    Traits,
    direct_execution,
)
from nnhal.driver.device_memory import Entries, Fence, Memory
from nnhal.driver.host_buffers import HostBuffers
from nnhal.driver.output_guard import run_guarded
from nnhal.errors import DeviceMemoryError, DriverError, Error, InvalidArgumentError
from nnhal.forks import when_collected
from nnhal.graph.cached import cached_property
from nnhal.graph.nodes import Graph, Node
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.subgraphs import enclose
from nnhal.graph.types import BFLOAT16, Array, DType, TensorType

_Result = TypeVar("_Result")
_PLAIN = Execution()
_IMPORT_ALIGNMENT = 64
_MOST_ALIGNMENT = _MOST_PADDING = 4096
# Of a memory, a run or a copy uses as many of the first bytes as it needs.
Operand: TypeAlias = Array | Memory


class OpenDevice:
    """The device `name` under given settings. `info` describes it."""

    _host_buffers: HostBuffers | None = None

    def __init__(self, name: str, settings: Settings | None = None) -> None:
        self.driver, self.index, self.info = self._find(name)
        self.settings = settings or Settings()

    def _find(self, name: str) -> tuple[Driver, int, registry.Device]:
        return registry.find(name)

    @property
    def exports(self) -> bool:
        return self.driver.offers("export_partition") and self.driver.offers("import_partition")

    @property
    def tunes(self) -> bool:
        return self.driver.offers("export_tuning")

    def guarded(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """Calls into the driver, so that whatever goes wrong is an `nnhal.Error`."""
        try:
            return function(*args)
        except Error:
            raise
        except Exception as error:
            raise (DeviceMemoryError if isinstance(error, MemoryError) else DriverError)(
                f"device '{self.info.name}' failed in {function.__name__}: "
                f"{type(error).__name__}: {error}"
            ) from error

    def traits(self) -> Traits:
        traits = self.guarded(self.driver.traits, self.index, self.settings)
        alignment, padding = traits.alignment, traits.padding
        within = 0 <= alignment <= _MOST_ALIGNMENT and 0 <= padding <= _MOST_PADDING
        if not within or alignment & (alignment - 1):
            raise DriverError(
                f"device '{self.info.name}' asks for an alignment of {alignment} and a padding of "
                f"{padding}; each is at most {_MOST_PADDING}, and the first is a power of two"
            )
        self._host_buffers = HostBuffers(alignment, padding)
        return traits

    @property
    def host_buffers(self) -> HostBuffers:
        """Makes arrays with the alignment and the padding that `copy` and `enqueue` need."""
        if self._host_buffers is None:
            self.traits()
        assert self._host_buffers is not None
        return self._host_buffers

    @cached_property
    def _driver_for_memory(self) -> Driver:
        return self.guarded(self.driver.configured, self.index, self.settings)

    @property
    def entries(self) -> Entries:
        return Entries(self.info.name, self._driver_for_memory, self.index, self.guarded)

    def offers(self, function: str) -> bool:
        """Whether the device has an optional function, such as `allocate` or `enqueue`."""
        return self._driver_for_memory.offers(function)

    def allocate(self, size: int) -> Memory:
        if not 0 < size < 2**64:
            raise InvalidArgumentError(f"a memory cannot have {size} bytes")
        return Memory(entries := self.entries, entries("allocate", self.index, size), size)

    def import_memory(self, handle: Handle) -> Memory:
        if not (0 < handle.size < 2**64 and 0 <= handle.offset < 2**64):
            raise InvalidArgumentError(f"{handle} has no bytes")
        entries = self.entries
        return Memory(entries, entries("import_memory", self.index, handle), handle.size)

    def copy(
        self, source: Operand, target: Operand, waits: Sequence[Fence] = (), size: int | None = None
    ) -> Fence:
        """Starts a copy of `size` bytes, by default those of the array, or else of the source."""
        arrays = [x for x in (source, target) if isinstance(x, np.ndarray)]
        if len(arrays) == 2 or source is target:
            raise InvalidArgumentError("a copy is between a memory and an array or another memory")
        if size is None:
            size = arrays[0].nbytes if arrays else source.size
        if not all(x.flags.c_contiguous and x.nbytes == size for x in arrays):
            raise InvalidArgumentError(f"the array of a copy must be contiguous, of {size} bytes")
        _require_writable([target])
        ends = [
            x if isinstance(x, Memory) else x.reshape(-1).view(np.uint8) for x in (source, target)
        ]
        buffers = self._buffers(ends, [size, size])
        return self._start("copy", (self.index, *buffers), buffers, waits, ends)

    def to_device(self, array: Array) -> Memory:
        """New memory with the bytes of any array."""
        memory = self.allocate(array.nbytes or 1)
        if array.size:
            self.copy(self.host_buffers.complying(array), memory).wait()
        return memory

    def to_host(self, memory: Memory, shape: tuple[int, ...], dtype: DType) -> Array:
        """A new array with the first bytes of the memory."""
        array = self.host_buffers.empty(shape, np.dtype(dtype))
        if array.size:
            self.copy(memory, array).wait()
        return array

    def _own(self, thing: Memory | Fence) -> Any:
        if not thing.entries.same_device(self.entries):
            kind, other = type(thing).__name__.lower(), thing.entries.name
            raise InvalidArgumentError(f"a {kind} of '{other}' was given to '{self.info.name}'")
        return thing.handle

    def _buffers(self, operands: Sequence[Operand], sizes: Sequence[int]) -> list[Buffer]:
        for x, size in zip(operands, sizes, strict=True):
            if isinstance(x, Memory) and not 0 <= size <= x.size:
                raise InvalidArgumentError(f"a memory has {x.size} bytes, and {size} are needed")
        return [
            DeviceBuffer(self._own(x), size) if isinstance(x, Memory) else x
            for x, size in zip(operands, sizes, strict=True)
        ]

    def _start(
        self,
        function: str,
        arguments: tuple[Any, ...],
        buffers: Sequence[Buffer],
        waits: Sequence[Fence],
        kept: object,
    ) -> Fence:
        # A copy in an array's place would be made before the work that it waits for.
        if not all(map(self.host_buffers.admits, buffers)):
            raise InvalidArgumentError(
                f"device '{self.info.name}' needs arrays with {self.host_buffers}; "
                "make them with its `host_buffers`"
            )
        entries = self.entries
        return Fence(entries, entries(function, *arguments, list(map(self._own, waits))), kept)

    def support(self, graph: Graph) -> list[str | None]:
        """For each node, None if the device claims it, else its reason."""
        template = graph.template if isinstance(graph, SizedGraph) else graph
        if not any(map(self._too_new, template.nodes)):
            return self._support(graph)
        others = [node for node in graph.nodes if not self._too_new(node)]
        answers = dict(zip(others, self._support(enclose(others)) if others else (), strict=True))
        return [answers.get(node, self._too_new(node)) for node in graph.nodes]

    def _too_new(self, node: Node) -> str | None:
        """Why the driver may not see a node that it could mistake for one that it knows."""
        if node.has(BFLOAT16) and not self.knows_bfloat16:
            return "the driver does not know bfloat16"
        if (level := node.op.added_at()) > self.driver.feature_level:
            return f"an attribute's value needs feature level {level}"
        return None

    @cached_property
    def knows_bfloat16(self) -> bool:
        return self.traits().bfloat16

    def _support(self, graph: Graph) -> list[str | None]:
        answers = list(self.guarded(self.driver.support, self.index, self.settings, graph))
        if len(answers) != len(graph.nodes) or not all(isinstance(a, str | None) for a in answers):
            raise DriverError(
                f"device '{self.info.name}' must answer None or a reason for each of "
                f"{len(graph.nodes)} operators, but gave {answers!r:.200}"
            )
        return answers

    def context(self, settings: Settings | None = None) -> "Context":
        arguments = (self.index, settings or self.settings)
        return Context(self, self.guarded(self.driver.create_context, *arguments))


class Context:
    """One model's share of a device."""

    def __init__(self, device: OpenDevice, handle: Any) -> None:
        self.device, self.handle = device, handle
        self.lock: AbstractContextManager[object] = threading.RLock()
        # The graphs that have had a sound run, at any sizes.
        self.proven: weakref.WeakSet[Graph] = weakref.WeakSet()
        _release_with(self, device.driver.release_context, handle, None)

    def prepare(self, graph: Graph, deadline_ns: int = 0) -> "Partition":
        """The driver may give up at the deadline, which is on `time.monotonic_ns`."""
        given = Execution(deadline_ns=deadline_ns) if deadline_ns else direct_execution.get()
        token = direct_execution.set(given)
        try:
            with self.lock:
                handle = self.device.guarded(self.device.driver.prepare, self.handle, graph)
        finally:
            direct_execution.reset(token)
        return Partition(self, graph, handle)

    def export_tuning(self) -> bytes | None:
        with self.lock:
            return self.device.guarded(self.device.driver.export_tuning, self.handle)

    def import_partition(self, graph: Graph, data: bytes | Array) -> "Partition | None":
        """None if the driver finds the data unfit. Aligned data is used in place."""
        with self.lock:
            function = self.device.driver.import_partition
            handle = self.device.guarded(function, self.handle, graph, importable(data))
        return None if handle is None else Partition(self, graph, handle)


class Partition:
    """A graph that a device has prepared."""

    def __init__(self, context: Context, graph: Graph, handle: Any) -> None:
        self.context, self.handle = context, handle
        self._device = context.device
        sized = graph if isinstance(graph, SizedGraph) else SizedGraph(graph, {})
        self.input_types = [x.type.sized(sized.sizes) for x in sized.template.inputs]
        self.output_types = [y.type.sized(sized.sizes) for y in sized.template.outputs]
        self._unproven = None if sized.template in context.proven else sized.template
        _release_with(self, self._device.driver.release_partition, handle, context)

    def traits(self) -> PartitionTraits:
        if not self._device.offers("describe_partition"):
            return PartitionTraits()
        traits: PartitionTraits = self._device.entries("describe_partition", self.handle)
        inputs, outputs = (dict(enumerate(side)) for side in self._sizes)
        fitting = all(outputs.get(y, -1) == inputs.get(x) for y, x in traits.in_place.items())
        if not fitting or len(set(traits.in_place.values())) < len(traits.in_place):
            raise DriverError(
                f"device '{self._device.info.name}' names the inputs {dict(traits.in_place)} for "
                "outputs in place; each must be an input of the output's size, and named once"
            )
        return traits

    @cached_property
    def _sizes(self) -> list[list[int]]:
        sides = self.input_types, self.output_types
        return [[math.prod(t.static_shape) * t.dtype.itemsize for t in side] for side in sides]

    def _buffers(
        self, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> tuple[list[Buffer], list[Buffer]]:
        _check("inputs", inputs, self.input_types)
        _check("outputs", outputs, self.output_types)
        _require_writable(outputs)
        convert, sizes = self._device._buffers, self._sizes
        return convert(inputs, sizes[0]), convert(outputs, sizes[1])

    def execute(
        self, inputs: Sequence[Operand], outputs: Sequence[Operand], execution: Execution = _PLAIN
    ) -> None:
        """Fills `outputs`, after checking every buffer."""
        buffers = self._buffers(inputs, outputs)
        self._device.host_buffers.run(partial(self._execute, execution), *buffers)

    def enqueue(
        self,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        execution: Execution = _PLAIN,
        waits: Sequence[Fence] = (),
    ) -> Fence:
        """Starts what `execute` does, once `waits` have fired."""
        given, wanted = self._buffers(inputs, outputs)
        arguments = (self.handle, given, wanted, execution)
        kept = (self, execution, *inputs, *outputs)
        return self._device._start("enqueue", arguments, given + wanted, waits, kept)

    def run(self, inputs: Sequence[Array], execution: Execution = _PLAIN) -> list[Array]:
        """New outputs for `inputs`, which must be contiguous, aligned and of the right types."""
        empty = self._device.host_buffers.empty
        outputs = [empty(tensor.static_shape, tensor.dtype) for tensor in self.output_types]
        self._fill(inputs, tuple(outputs), execution)
        return outputs

    def _execute(
        self, execution: Execution, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> object:
        device = self._device
        return device.guarded(device.driver.execute, self.handle, inputs, outputs, execution)

    def _fill(
        self, inputs: Sequence[Array], outputs: Sequence[Array], execution: Execution
    ) -> None:
        device, graph = self._device, self._unproven
        execute = partial(device.host_buffers.run, partial(self._execute, execution), inputs)
        if graph is None:
            execute(outputs)
            return
        run_guarded(execute, outputs, device.info.name, device.host_buffers)
        self.context.proven.add(graph)
        self._unproven = None

    def export(self) -> bytes | None:
        with self.context.lock:
            return self._device.guarded(self._device.driver.export_partition, self.handle)


def importable(data: bytes | Array) -> Array:
    """The bytes, aligned as a driver's `import_partition` needs them."""
    return HostBuffers(_IMPORT_ALIGNMENT).complying(np.frombuffer(data, np.uint8))


def _check(role: str, operands: Sequence[Operand], types: Sequence[TensorType]) -> None:
    def fits(x: Operand, tensor: TensorType) -> bool:
        if isinstance(x, Memory):
            return True
        dense = x.flags.c_contiguous and x.flags.aligned
        return dense and (x.dtype, x.shape) == (tensor.dtype, tensor.shape)

    if len(operands) != len(types) or not all(map(fits, operands, types)):
        expected = ", ".join(map(str, types))
        raise InvalidArgumentError(f"the {role} must be contiguous, aligned arrays: {expected}")


def _require_writable(outputs: Sequence[Operand]) -> None:
    if not all(isinstance(output, Memory) or output.flags.writeable for output in outputs):
        raise InvalidArgumentError("the outputs must be writable")


def _release_with(
    owner: object, release: Callable[[Any], None], handle: Any, context: Context | None
) -> None:
    """`context` is kept until then, so that it outlives its partitions."""

    def finalize() -> None:
        with context.lock if context else nullcontext():
            release(handle)

    when_collected(owner, finalize)
