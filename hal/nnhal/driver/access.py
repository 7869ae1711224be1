"""Direct access to a device: no passes, no decomposition and no fallback.

A driver's handles are released when the last reference to their wrapper goes, so never during a
run, and never in the child of a fork.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nnhal.driver import registry
from nnhal.driver.contract import Driver, Execution, Settings, Traits
from nnhal.driver.output_guard import run_guarded
from nnhal.errors import DeviceMemoryError, DriverError, Error, InvalidArgumentError
from nnhal.forks import when_collected
from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array, TensorType

_Result = TypeVar("_Result")
_PLAIN = Execution()
_IMPORT_ALIGNMENT = 64


class OpenDevice:
    """The device `name` under given settings. `info` describes it."""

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
        return self.guarded(self.driver.traits, self.index, self.settings)

    def support(self, graph: Graph) -> list[str | None]:
        """For each node, None if the device claims it, else its reason."""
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

    def prepare(self, graph: Graph) -> "Partition":
        with self.lock:
            handle = self.device.guarded(self.device.driver.prepare, self.handle, graph)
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

    def execute(
        self, inputs: Sequence[Array], outputs: Sequence[Array], execution: Execution = _PLAIN
    ) -> None:
        """Fills `outputs`, after checking every array."""
        _check("inputs", inputs, self.input_types)
        _check("outputs", outputs, self.output_types)
        if not all(output.flags.writeable for output in outputs):
            raise InvalidArgumentError("the outputs must be writable")
        self._device.guarded(self._device.driver.execute, self.handle, inputs, outputs, execution)

    def run(self, inputs: Sequence[Array], execution: Execution = _PLAIN) -> list[Array]:
        """New outputs for `inputs`, which must be contiguous, aligned and of the right types."""
        outputs = [np.empty(tensor.static_shape, tensor.dtype) for tensor in self.output_types]
        self._fill(inputs, tuple(outputs), execution)
        return outputs

    def _fill(
        self, inputs: Sequence[Array], outputs: Sequence[Array], execution: Execution
    ) -> None:
        device, graph = self._device, self._unproven
        if graph is None:
            device.guarded(device.driver.execute, self.handle, inputs, outputs, execution)
            return
        execute = partial(device.guarded, device.driver.execute, self.handle, inputs)
        run_guarded(lambda buffers: execute(buffers, execution), outputs, device.info.name)
        self.context.proven.add(graph)
        self._unproven = None

    def export(self) -> bytes | None:
        with self.context.lock:
            return self._device.guarded(self._device.driver.export_partition, self.handle)


def importable(data: bytes | Array) -> Array:
    """The bytes, aligned as a driver's `import_partition` needs them."""
    given = np.frombuffer(data, np.uint8)
    if not given.ctypes.data % _IMPORT_ALIGNMENT:
        return given
    padded = np.empty(given.size + _IMPORT_ALIGNMENT, np.uint8)
    aligned = padded[-padded.ctypes.data % _IMPORT_ALIGNMENT :][: given.size]
    aligned[:] = given
    return aligned


def _check(role: str, arrays: Sequence[Array], types: Sequence[TensorType]) -> None:
    given = [(a.dtype, a.shape, a.flags.c_contiguous and a.flags.aligned) for a in arrays]
    if given != [(tensor.dtype, tensor.shape, True) for tensor in types]:
        expected = ", ".join(map(str, types))
        raise InvalidArgumentError(f"the {role} must be contiguous, aligned arrays: {expected}")


def _release_with(
    owner: object, release: Callable[[Any], None], handle: Any, context: Context | None
) -> None:
    """`context` is kept until then, so that it outlives its partitions."""

    def finalize() -> None:
        with context.lock if context else nullcontext():
            release(handle)

    when_collected(owner, finalize)
