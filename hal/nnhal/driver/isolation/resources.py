"""What a worker holds for a model, in a form that lets the next worker make it again."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import cloudpickle

from nnhal.driver import registry
from nnhal.driver.contract import Settings
from nnhal.driver.isolation import graphs
from nnhal.driver.isolation.protocol import Checked, Layout, Opened, RemoteCall
from nnhal.driver.isolation.supervisor import Resource, Task
from nnhal.errors import DeviceUnavailableError
from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array


class CheckedOptions(dict[str, Any]):
    """A driver's options as JSON. The host keeps their real form, `pickled`, and never opens it."""

    def __init__(self, checked: Checked) -> None:
        super().__init__(checked.plain)
        self.pickled = checked.pickled


def for_worker(settings: Settings) -> tuple[Settings, str | None]:
    if isinstance(settings.options, CheckedOptions):
        return replace(settings, options={}), settings.options.pickled
    return settings, None


def pickled_drivers(devices: Iterable[str]) -> dict[str, bytes]:
    """By name, those drivers of the devices that a worker cannot find by itself."""
    pickled, registered = {}, registry.registered()
    for name in registered.keys() & {device.partition(":")[0] for device in devices}:
        try:
            pickled[name] = cloudpickle.dumps(registered[name])
        except (pickle.PicklingError, TypeError, ValueError) as error:
            raise DeviceUnavailableError(
                f"driver '{name}' cannot go to a worker: {error}. "
                "Make it picklable, or give it an entry point."
            ) from None
    return pickled


class RemoteDevice(Resource):
    """`drivers` has its own driver, pickled, and those to which that one passes calls on."""

    def __init__(self, name: str) -> None:
        super().__init__(None)
        self._name, self.drivers = name, pickled_drivers([name])
        self.opened: Opened

    def create(self, task: Task) -> None:
        self.opened = task.ask(RemoteCall("open", (self.number, self._name, self.drivers)), Opened)
        # A bare driver name may mean another device after a restart.
        self._name = self.opened.info.name


class RemoteContext(Resource):
    """`sent` has the ids of the constants that the worker has."""

    def __init__(self, device: RemoteDevice, settings: Settings) -> None:
        super().__init__(device)
        self._device, self.settings = device, settings
        self.graphs: dict[Graph, RemoteGraph] = {}
        self.sent: set[int] = set()

    def create(self, task: Task) -> None:
        self.sent = set()
        arguments = (self.number, self._device.number, for_worker(self.settings))
        task.ask(RemoteCall("create_context", arguments))


class RemoteGraph(Resource):
    """It may have symbols, so that a new shape sends only their values."""

    def __init__(self, context: RemoteContext, graph: Graph) -> None:
        super().__init__(context)
        self._context, self._graph = context, graph

    def create(self, task: Task) -> None:
        parts, fresh = graphs.pack(self._graph, self._context.sent)
        task.ask(RemoteCall("add_graph", (self.number, self._context.number), parts))
        self._context.sent.update(fresh)


class RemotePartition(Resource):
    """`stored` is its exported form. `seconds` is what the last execution took."""

    def __init__(self, context: RemoteContext, graph: Graph, stored: Array | None = None) -> None:
        template, sizes = (
            (graph.template, graph.sizes) if type(graph) is SizedGraph else (graph, {})
        )
        if template not in context.graphs:
            context.graphs.setdefault(template, RemoteGraph(context, template))
        super().__init__(parent := context.graphs[template])
        self._arguments = self.number, parent.number, dict(sizes)
        self._stored, self._tuning_seconds = stored, context.settings.tuning_seconds
        types = [value.type.sized(sizes) for value in template.inputs + template.outputs]
        self.layout = Layout(types, len(template.nodes))
        self.seconds = 0.0

    def load(self, task: Task) -> bool:
        """Imports it, if it can be."""
        if self._stored is None:
            return False
        return bool(
            task.ask(RemoteCall("import_partition", self._arguments, [self._stored.data]), bool)
        )

    def create(self, task: Task) -> None:
        if not self.load(task):
            task.ask(RemoteCall("prepare", self._arguments), extra_seconds=self._tuning_seconds)
