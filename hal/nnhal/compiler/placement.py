"""Gives each node a device, decomposing the nodes that a device takes only in parts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from nnhal.compiler.blanks import without_results
from nnhal.compiler.deviations import spoiled
from nnhal.compiler.selection import DeviceFailure, Selection
from nnhal.compiler.support import NO_SAMPLE, ask, enclose
from nnhal.driver.access import OpenDevice
from nnhal.errors import Error, UnsupportedError
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.operator import HostOperator
from nnhal.model.network import Network
from nnhal.model.passes.decomposition import alternatives, widened
from nnhal.model.passes.narrowing import Narrower, out_of_range
from nnhal.model.passes.widening import Widener


class Host(Enum):
    """Work that no device gets."""

    SHAPES = "depends on shapes alone, so it runs once for each set of them"
    DATA = "a host operator, or a cast for a device that has only float16"


Place = OpenDevice | Host


def host_work(graph: Graph) -> dict[Node, Host]:
    work = {}
    from_shapes: set[Value] = set()
    for node in graph.nodes:
        given = all(value.data is not None or value in from_shapes for value in node.inputs)
        if given and not (node.op.binds or node.op.subgraphs):
            work[node] = Host.SHAPES
            from_shapes.update(node.outputs)
        elif isinstance(node.op, HostOperator):
            work[node] = Host.DATA
    return work


@dataclass(frozen=True)
class Placement:
    """`graph` is what will run, and `places` says where, for the nodes of its subgraphs too.

    `refusals` has the reasons by operator and device name.
    """

    # The model, with the placed graph for its own.
    network: Network
    places: Mapping[Node, Place]
    refusals: Mapping[tuple[str, str], str]

    @property
    def graph(self) -> Graph:
        return self.network.graph


def place(
    network: Network, graph: Graph, selection: Selection, preferred: Mapping[Node, OpenDevice]
) -> Placement:
    """A node, with those of its subgraphs, is offered to its `preferred` device first."""
    placer = _Placer(selection, preferred)
    placed = placer.place(graph, None)
    if placer.unplaced:
        raise UnsupportedError("\n".join(placer.explain(network)))
    blank = {
        node: place.info.name
        for node, place in placer.places.items()
        if isinstance(place, OpenDevice) and not selection.traits[place.info.name].computes
    }
    if blank:
        placed = without_results(network, placed, blank)
    return Placement(replace(network, graph=placed), placer.places, placer.refusals)


class _Narrowed(NamedTuple):
    node: Node
    device: OpenDevice


class _Placer:
    def __init__(self, selection: Selection, preferred: Mapping[Node, OpenDevice]) -> None:
        self._selection = selection
        self._preferred = {
            inner: device
            for node, device in preferred.items()
            for inner in Graph((), (node,), ()).walk()
        }
        self._answers: dict[tuple[OpenDevice, Node], str | None] = {}
        self._alternatives: dict[Node, list[Graph]] = {}
        self.unplaced: list[tuple[Node, Sequence[OpenDevice]]] = []
        self.places: dict[Node, Place] = {}
        self.refusals: dict[tuple[str, str], str] = {}

    def _candidates(self, node: Node) -> Sequence[OpenDevice]:
        if pin := self._selection.pins.get(node.origins[0]):
            return [self._selection.devices[pin]]
        return sorted(self._selection.order, key=lambda d: d is not self._preferred.get(node))

    def _answer(self, device: OpenDevice, node: Node, among: Sequence[Node]) -> str | None:
        """Asks about all of `among` at once, since a vendor's compiler judges whole graphs."""
        if (device, node) not in self._answers:
            permit = self._selection.permits.get(device.info.name)
            try:
                answers = ask(device, among)
            except Error as error:
                raise DeviceFailure.of(device, error, f"device '{device.info.name}'") from None
            for other, answer in zip(among, answers, strict=True):
                if answer == NO_SAMPLE and device is self._candidates(other)[-1]:
                    # The last device gets its chance when the sizes are known.
                    answer = None
                answer = answer or spoiled(self._selection, device, other)
                self._answers[device, other] = answer or (permit(other) if permit else None)
        return self._answers[device, node]

    def _spelling(self, devices: Sequence[OpenDevice], node: Node) -> Graph | None:
        """The first alternative to `node` that `devices` can run between them."""
        if node not in self._alternatives:
            self._alternatives[node] = list(alternatives(node))
        return next((g for g in self._alternatives[node] if self._covers(devices, g)), None)

    def _covers(self, devices: Sequence[OpenDevice], graph: Graph) -> bool:
        work = host_work(graph)
        among = [node for node in graph.nodes if node not in work]
        inner = (subgraph for node in work for subgraph in node.op.subgraphs.values())
        return all(
            any(self._answer(device, node, among) is None for device in devices)
            or self._spelling(devices, node)
            for node in among
        ) and all(self._covers(devices, subgraph) for subgraph in inner)

    def _choose(
        self, node: Node, among: Sequence[Node], devices: Sequence[OpenDevice], narrower: Narrower
    ) -> OpenDevice | Graph | _Narrowed | None:
        """The device for `node`, or what stands for it: a placed graph, or itself in float16."""
        for device in devices:
            reason = self._answer(device, node, among)
            if reason is None:
                return device
            if spelling := self._spelling([device], node):
                return self.place(spelling, [device])
            relaxed = device.settings.precision == "relaxed"
            if relaxed and out_of_range(node):
                reason = self._answers[device, node] = f"{reason}; a constant does not fit float16"
            elif relaxed and (narrow := narrower.probe(node)):
                if self._covers([device], enclose([narrow])):
                    return _Narrowed(narrow, device)
                if (other := self._answers[device, narrow]) != reason:
                    reason = self._answers[device, node] = f"{reason}; in float16: {other}"
            for name in node.origins:
                self.refusals.setdefault((name, device.info.name), reason)
        if spelling := self._spelling(devices, node):
            return self.place(spelling, devices)
        self.unplaced.append((node, devices))
        return None

    def _in_float32(self, node: Node, place: object, relays: bool) -> Graph | None:
        """A placed graph for a float16 node that `place` takes, but would round too early."""
        if place is Host.SHAPES and (relays or not node.op.moves_data) and (graph := widened(node)):
            self.places.update(dict.fromkeys(graph.nodes, Host.SHAPES))
            return graph
        if isinstance(place, OpenDevice) and relays and (graph := widened(node)):
            return self.place(graph, [place]) if self._covers([place], graph) else None
        return None

    def place(self, graph: Graph, devices: Sequence[OpenDevice] | None) -> Graph:
        work = host_work(graph)
        among = [node for node in graph.nodes if node not in work]
        aliases: dict[Value, Value] = {}
        nodes, narrower, widener = [], Narrower(), Widener(graph)

        def add(node: Node, place: Place) -> None:
            inputs = tuple(aliases.get(value, value) for value in node.inputs)
            if cast := widener.unrounded_cast(node, inputs):
                if cast.inputs[0].type == cast.output.type:
                    aliases[cast.output] = cast.inputs[0]
                    return
                if isinstance(place, Host) or self._answer(place, cast, [cast]) is None:
                    inputs = cast.inputs
            nodes.append(node if inputs == node.inputs else replace(node, inputs=inputs))
            self.places[nodes[-1]] = place

        def put(node: Node, choice: Place | Graph | _Narrowed | None) -> None:
            # Not recursive: a closure that names itself would keep the devices until a collection.
            after: Sequence[Node] = ()
            if isinstance(choice, _Narrowed):
                before, after = narrower.casts(node)
                for cast in before:
                    add(cast, Host.DATA)
                node, choice = choice.node, self._choose(choice.node, (), [choice.device], narrower)
            assert not isinstance(choice, _Narrowed)
            if isinstance(choice, Graph):
                for part in choice.nodes:
                    add(part, self.places[part])
                for old, new in zip(node.outputs, choice.outputs, strict=True):
                    aliases[old] = aliases.get(new, new)
            elif subgraphs := node.op.subgraphs:
                placed = {name: self.place(inner, devices) for name, inner in subgraphs.items()}
                add(replace(node, op=node.op.replace(**placed)), Host.DATA)
            elif choice is not None:
                add(node, choice)
            for cast in after:
                add(cast, Host.DATA)

        for node in graph.nodes:
            candidates = () if node in work else devices or self._candidates(node)
            choice = work.get(node) or self._choose(node, among, candidates, narrower)
            relays = widener.relays(node, tuple(aliases.get(x, x) for x in node.inputs))
            put(node, self._in_float32(node, choice, relays) or choice)
        placed = Graph(graph.inputs, tuple(nodes), tuple(aliases.get(v, v) for v in graph.outputs))
        return placed.pruned() if narrower.used or widener.used else placed

    def explain(self, network: Network) -> Iterator[str]:
        names = {device.info.name: None for _, devices in self.unplaced for device in devices}
        count = len({name for node, _ in self.unplaced for name in node.origins})
        listed = ", ".join(f"'{name}'" for name in names)
        yield (
            f"device{'s' * (len(names) > 1)} {listed} cannot run {count} of "
            f"{len(network.sources)} operators:"
        )
        for node, devices in self.unplaced:
            reasons = (
                f"{device.info.name}: " * (len(names) > 1) + str(self._answers[device, node])
                for device in devices
            )
            yield f"  {network.describe(node.origins)}: {'; '.join(reasons)}"
        if any(node.origins[0] in self._selection.pins for node, _ in self.unplaced):
            yield "Pin them to another device in op_devices, or unpin them."
        else:
            yield "Allow fallback, or add a device that supports them."
