"""Finds prepared partitions in a model's file or in the cache, and puts new ones in the cache."""

from collections.abc import Mapping

from nnhal.compiler.cache.folder import Folder, fingerprint
from nnhal.compiler.cache.keys import content_of, device_key
from nnhal.compiler.selection import Selection
from nnhal.driver.access import Context, OpenDevice, Partition
from nnhal.errors import Error
from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array
from nnhal.model import container

_KIND = "partition"


def shipping_name(device: OpenDevice, content: str, sizes: Mapping[str, int]) -> str:
    """It leaves out the driver's build and the hardware: whether those fit is the driver's call."""
    settings = device.settings
    parts = (device.info.name, settings.precision, settings.options, content, sizes)
    return f"{_KIND}.{fingerprint(*parts)}"


class Partitions:
    """`found` and `missed` count the partitions that drivers imported, and those they did not."""

    def __init__(
        self, selection: Selection, folder: Folder | None, shipped: Mapping[str, tuple[Array, str]]
    ) -> None:
        self._selection, self._folder, self._shipped = selection, folder, shipped
        self.active = bool(folder or shipped)
        self._contents: dict[Graph, str] = {}
        self.found = self.missed = 0
        self.notes: list[str] = []

    def prepare(self, context: Context, graph: Graph, worth_storing: bool) -> Partition:
        device, folder = context.device, self._folder
        sized = graph if isinstance(graph, SizedGraph) else SizedGraph(graph, {})
        if sized.template not in self._contents:
            self._contents[sized.template] = content_of(sized.template)
        content = self._contents[sized.template]
        if shipped := self._shipped.get(shipping_name(device, content, sized.sizes)):
            data, checksum = shipped
            if container.checksum(data) != checksum:
                self.notes.append("a partition in the model's file is damaged")
            elif partition := self._import(context, graph, data):
                return partition
        if not worth_storing:
            return context.prepare(graph)
        key = device_key(self._selection, [device])
        key |= {"sizes": sized.sizes, "tuning": device.settings.tuning.hex()}
        cached = folder.get_bytes(_KIND, content, key) if folder and device.exports else None
        if cached is not None and (partition := self._import(context, graph, cached)):
            return partition
        partition = context.prepare(graph)
        self.missed += device.exports
        if folder and device.exports:
            try:
                if (exported := partition.export()) is not None:
                    folder.put_bytes(_KIND, content, key, exported)
            except Error as error:
                self.notes.append(f"'{device.info.name}' could not export a partition: {error}")
        return partition

    def _import(self, context: Context, graph: Graph, data: Array) -> Partition | None:
        try:
            partition, reason = context.import_partition(graph, data), "it is unfit"
        except Error as error:
            partition, reason = None, str(error)
        if partition is None:
            self.notes.append(
                f"'{context.device.info.name}' prepared a stored partition again: {reason}"
            )
        self.found += partition is not None
        return partition
