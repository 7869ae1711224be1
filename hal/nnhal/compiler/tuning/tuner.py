"""A model's tuning: measured once, and then read from the tuning cache."""

from contextlib import suppress
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Base64Bytes, BaseModel

from nnhal.compiler.cache.keys import check_builds, custom_builds
from nnhal.compiler.lowering import lower
from nnhal.compiler.options import TuningMode
from nnhal.compiler.placement import place
from nnhal.compiler.selection import DeviceFailure, Selection
from nnhal.compiler.support import sample_sizes
from nnhal.compiler.tuning.devices import Search
from nnhal.compiler.tuning.stopwatch import Stopwatch
from nnhal.driver.access import OpenDevice
from nnhal.errors import Error
from nnhal.graph.nodes import Graph, Node
from nnhal.graph.size_check import SizeCheck
from nnhal.graph.sizing import SizedGraph
from nnhal.model.file import Attachment
from nnhal.model.network import Network
from nnhal.progress import progress


class Tuning(BaseModel, defer_build=True):
    # By device name: what its driver exported.
    kernels: dict[str, Base64Bytes] = {}
    # The preferred device of each node of the simplified graph, if placement was measured.
    placement: list[str] = []
    milliseconds: dict[str, float] = {}
    notes: list[str] = []
    custom_operators: list[tuple[str, int, str]] = []

    @classmethod
    def parse(cls, stored: Attachment, selection: Selection) -> Self:
        """Raises unless `stored` is a sound tuning that `selection` can follow."""
        tuning = cls.model_validate_json(stored.checked().tobytes())
        if not selection.devices.keys() >= {*tuning.kernels, *tuning.placement}:
            raise ValueError("it names another device")
        check_builds(tuning.custom_operators)
        return tuning

    def attachment(self) -> Attachment:
        return Attachment.of(np.frombuffer(self.model_dump_json().encode(), np.uint8))

    def apply(self, selection: Selection) -> None:
        for name, choices in self.kernels.items():
            device = selection.devices[name]
            device.settings = replace(device.settings, tuning=choices)

    def preferred(self, graph: Graph, selection: Selection) -> dict[Node, OpenDevice]:
        chosen = (selection.devices[name] for name in self.placement)
        return dict(zip(graph.nodes, chosen, strict=False))


def measure(network: Network, graph: Graph, selection: Selection) -> Tuning:
    """`graph` is the simplified one."""
    options, tuning = selection.options, Tuning(custom_operators=custom_builds(network.graph))
    heterogeneous = options.tuning_mode is TuningMode.HETEROGENEOUS
    with progress("tuning") as show:
        stopwatch = Stopwatch(options.tuning_budget, show)
        tunable = [device for device in selection.in_use if device.tunes]
        for index, device in enumerate(tunable):
            stopwatch.announce(f"the kernels of {device.info.name}")
            share = stopwatch.left / (len(tunable) - index) / (3 if heterogeneous else 1)
            preferred = dict.fromkeys(graph.nodes, device) if heterogeneous else {}
            # A device that fails here fails again when it prepares, and is dealt with then.
            with suppress(Error, DeviceFailure):
                if choices := _time_kernels(network, graph, selection, preferred, device, share):
                    tuning.kernels[device.info.name] = choices
        tuning.apply(selection)
        if heterogeneous:
            search = Search(network, graph, selection, stopwatch)
            search.run()
            tuning.placement = [device.info.name for device in search.choice or ()]
            tuning.milliseconds, tuning.notes = search.milliseconds, search.notes
    return tuning


def _time_kernels(
    network: Network,
    graph: Graph,
    selection: Selection,
    preferred: dict[Node, OpenDevice],
    device: OpenDevice,
    seconds: float,
) -> bytes | None:
    """In a context of its own, so that the model's real one never measures during a call."""
    placement = place(network, graph, selection, selection.order, preferred)
    if not seconds or device not in placement.places.values():
        return None
    context = device.context(replace(device.settings, tuning_seconds=seconds))
    loaded, sizes = lower(placement), sample_sizes(graph)
    for index in range(len(loaded.program.partitions)):
        part = loaded.program.graph(index)
        known = all(symbol.name in sizes for symbol in part.symbols)
        if loaded.device_of(index) is device and known and not SizeCheck(part.nodes).problem(sizes):
            context.prepare(SizedGraph(part, sizes) if part.symbols else part)
    return context.export_tuning()
