"""The worker's side: it answers each of the host's connections on a thread of its own."""

import copy
import json
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from nnhal.driver import registry
from nnhal.driver.access import Context, OpenDevice, Partition
from nnhal.driver.contract import Execution, Settings, Traits
from nnhal.driver.identity import code_digest
from nnhal.driver.isolation import graphs, memory, protocol
from nnhal.driver.isolation.channel import Channel, Parts
from nnhal.driver.isolation.protocol import Checked, Layout, Opened
from nnhal.errors import DeviceUnavailableError, DriverError, Error
from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array

_OPTIONAL = ("export_partition", "import_partition", "export_tuning")
_Parts = Sequence[memoryview]
_Sent = tuple[Settings, str | None]


@dataclass
class _Model:
    context: Context
    constants: dict[int, Value] = field(default_factory=dict)


class Server:
    """One connection's view of what the worker holds, under numbers that the host chose."""

    def __init__(self, held: dict[int, Any]) -> None:
        self._held = held
        self._arena: Array

    def serve(self, channel: Channel) -> None:
        with suppress(EOFError, ConnectionError):
            while message := channel.receive():
                if message.descriptor is None:
                    channel.send(self._answer(*message.parts))
                else:
                    self._arena = memory.mapped(message.descriptor, writable=True)
                    os.close(message.descriptor)

    def _answer(self, head: memoryview, *parts: memoryview) -> Parts:
        method = "reading a request"
        try:
            released, method, arguments = pickle.loads(head)
            for number in released:
                self._held.pop(number, None)
            return protocol.success(getattr(self, method)(*arguments, *[parts] * bool(parts)))
        except Error as error:
            return protocol.failure(error)
        except Exception as error:
            reason = f"the worker failed in {method}: {type(error).__name__}: {error}"
            return protocol.failure(DriverError(reason))

    def start(self) -> None:
        return None

    def names(self) -> list[str]:
        return registry.driver_names()

    def devices(self, name: str, drivers: dict[str, bytes]) -> list[registry.Device]:
        self.register(drivers)
        return registry.devices_of(name)

    def open(self, number: int, name: str, drivers: dict[str, bytes]) -> Opened:
        self.register(drivers)
        self._held[number] = device = OpenDevice(name)
        return Opened(device.info, [entry for entry in _OPTIONAL if device.driver.offers(entry)])

    def register(self, drivers: dict[str, bytes]) -> None:
        """Takes in the pickled drivers, which the host has with no entry point."""
        for name in drivers.keys() - registry.registered().keys():
            try:
                registry.register(pickle.loads(drivers[name]))
            except Exception as error:
                raise DeviceUnavailableError(
                    f"driver '{name}' cannot be loaded in a worker: {type(error).__name__}: {error}"
                ) from None

    def digest(self, device: int) -> str:
        return code_digest(self._held[device].driver)

    def checked_options(self, device: int, own: Any, others: Any) -> Checked:
        options = self._held[device].driver.checked_options(own, others)
        plain = json.loads(json.dumps(options, default=str))
        return Checked(plain, cloudpickle.dumps(options).hex())

    def _configured(self, device: int, sent: _Sent) -> OpenDevice:
        opened: OpenDevice = copy.copy(self._held[device])
        opened.settings, options = sent
        if options is not None:
            opened.settings = replace(opened.settings, options=pickle.loads(bytes.fromhex(options)))
        return opened

    def traits(self, device: int, settings: _Sent) -> Traits:
        return self._configured(device, settings).traits()

    def support(
        self, device: int, settings: _Sent, sizes: Sizes, parts: _Parts
    ) -> list[str | None]:
        graph = graphs.unpack(parts, {})
        return self._configured(device, settings).support(
            SizedGraph(graph, sizes) if sizes else graph
        )

    def create_context(self, number: int, device: int, settings: _Sent) -> None:
        self._held[number] = _Model(self._configured(device, settings).context())

    def add_graph(self, number: int, context: int, parts: _Parts) -> None:
        model = self._held[context]
        self._held[number] = model.context, graphs.unpack(parts, model.constants)

    def _sized(self, graph: int, sizes: Sizes) -> tuple[Context, Graph]:
        context, template = self._held[graph]
        return context, SizedGraph(template, sizes) if sizes else template

    def prepare(self, number: int, graph: int, sizes: Sizes) -> None:
        context, sized = self._sized(graph, sizes)
        self._keep(number, graph, context.prepare(sized))

    def import_partition(self, number: int, graph: int, sizes: Sizes, parts: _Parts) -> bool:
        context, sized = self._sized(graph, sizes)
        if partition := context.import_partition(sized, np.asarray(parts[0])):
            self._keep(number, graph, partition)
        return partition is not None

    def _keep(self, number: int, graph: int, partition: Partition) -> None:
        types = partition.input_types + partition.output_types
        self._held[number] = partition, Layout(types, len(self._held[graph][1].nodes))

    def export_partition(self, partition: int) -> bytes | None:
        data: bytes | None = self._held[partition][0].export()
        return data

    def export_tuning(self, context: int) -> bytes | None:
        data: bytes | None = self._held[context].context.export_tuning()
        return data

    def execute(self, number: int, priority: int, deadline_ns: int, timed: bool) -> None:
        partition, layout = self._held[number]
        signal, *tensors, timings = layout.views(self._arena)
        count = len(partition.input_types)
        for tensor in tensors[:count]:
            tensor.flags.writeable = False
        execution = Execution(priority, deadline_ns, signal, timings if timed else None)
        partition._fill(tensors[:count], tensors[count:], execution)


def main(channel: Channel) -> NoReturn:
    """Ends when the host hangs up, with no wait for threads that a driver may have started."""
    held: dict[int, Any] = {}
    with suppress(EOFError, ConnectionError):
        while (message := channel.receive()) and message.descriptor is not None:
            arguments = (Server(held).serve, Channel(message.descriptor))
            threading.Thread(target=_or_end, args=arguments, daemon=True).start()
    held.clear()
    _end(0)


def _or_end(serve: Callable[[Channel], None], channel: Channel) -> None:
    try:
        serve(channel)
    except SystemExit as error:
        _end(error.code if isinstance(error.code, int) else 1)
    except BaseException:
        traceback.print_exc()
        _end(1)


def _end(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(status)
