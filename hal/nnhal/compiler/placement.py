"""Gives each node a device, decomposing the nodes that a device takes only in parts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnhal import ops
from nnhal.adapter.refusals import Refusal, by_cause
from nnhal.compiler.deviations import spoiled
from nnhal.compiler.loop_counters import counting_nodes
from nnhal.compiler.selection import DeviceFailure, Selection
from nnhal.compiler.support import NO_SAMPLE, ask
from nnhal.compiler.zero_results import without_results
from nnhal.driver.access import OpenDevice
from nnhal.errors import DeadlineExceededError, Error, InvalidArgumentError, UnsupportedError
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.operator import HostOperator
from nnhal.graph.subgraphs import enclose
from nnhal.graph.types import BFLOAT16
from nnhal.model.network import Network
from nnhal.model.passes.decomposition import alternatives, correctly_rounded, widened
from nnhal.model.passes.narrowing import Narrower, out_of_range
from nnhal.model.passes.widening import Widener


def _host_work(graph: Graph) -> set[Node]:
    """What the model's devices never get."""
    return {*graph.from_shapes(), *(n for n in graph.nodes if isinstance(n.op, HostOperator))}


def _is_hosts_cast(node: Node, devices: Sequence[OpenDevice]) -> bool:
    """The host converts to and from bfloat16 for devices that lack the type."""
    converts = isinstance(node.op, ops.Cast) and node.has(BFLOAT16)
    return converts and not any(device.knows_bfloat16 for device in devices)


@dataclass(frozen=True)
class Placement:
    """`network` has the graph that will run, and `places` says where, for its subgraphs too.

    A host operator has no device. `refusals` has the reasons by operator and device name.
    """

    network: Network
    places: Mapping[Node, OpenDevice | None]
    refusals: Mapping[tuple[str, str], str]
    # Those of the model, as opposed to the host's own.
    devices: Collection[OpenDevice]
    # Those that get float16 for float32.
    narrowed: Collection[OpenDevice]
    # The accelerators that neither `devices` nor a pin names.
    unnamed: Collection[OpenDevice]

    def is_for_host(self, node: Node) -> bool:
        return self.places[node] not in self.devices


def place(
    network: Network,
    graph: Graph,
    selection: Selection,
    order: Sequence[OpenDevice],
    preferred: Mapping[Node, OpenDevice],
) -> Placement:
    """A node, with those of its subgraphs, is offered to its `preferred` device first."""
    placer, devices = _Placer(selection, order, preferred), set(selection.devices.values())
    placed = placer.place(graph, None)
    if placer.unplaced:
        raise UnsupportedError("\n".join(placer.explain(network)))
    zeroed = {
        node: device.info.name
        for node, device in placer.places.items()
        if device and device in devices and not selection.traits[device.info.name].computes
    }
    if zeroed:
        placed = without_results(network, placed, zeroed)
    unnamed = {*selection.unnamed} - {*selection.pins.values()}
    return Placement(
        replace(network, graph=placed),
        placer.places,
        placer.refusals,
        devices,
        placer.narrowed,
        [device for device in order if device.info.name in unnamed],
    )


class _Narrowed(NamedTuple):
    node: Node
    device: OpenDevice


class _Placer:
    def __init__(
        self,
        selection: Selection,
        order: Sequence[OpenDevice],
        preferred: Mapping[Node, OpenDevice],
    ) -> None:
        self._selection, self._order = selection, order
        self._preferred = {
            inner: device
            for node, device in preferred.items()
            for inner in Graph((), (node,), ()).walk()
        }
        self._answers: dict[tuple[OpenDevice, Node], str | None] = {}
        self._alternatives: dict[Node, list[Graph]] = {}
        self._counting: set[Node] = set()
        self.unplaced: list[tuple[Node, Sequence[OpenDevice]]] = []
        self.places: dict[Node, OpenDevice | None] = {}
        self.narrowed: set[OpenDevice] = set()
        self.refusals: dict[tuple[str, str], str] = {}

    def _candidates(self, node: Node) -> Sequence[OpenDevice]:
        if pin := self._selection.pins.get(node.origins[0]):
            return [self._selection.devices[pin]]
        return sorted(self._order, key=lambda d: d is not self._preferred.get(node))

    def _is_hosts(self, device: OpenDevice) -> bool:
        return device is not self._selection.devices.get(device.info.name)

    def _would_stall(self, node: Node, device: OpenDevice) -> bool:
        """Whether each round of a loop would wait for a copy of its condition."""
        unpinned = node in self._counting and node.origins[0] not in self._selection.pins
        return unpinned and device.offers("allocate")

    def _answer(self, device: OpenDevice, node: Node, among: Sequence[Node]) -> str | None:
        """Asks about all of `among` at once, since a vendor's compiler judges whole graphs."""
        if (device, node) not in self._answers:
            permit = self._selection.permits.get(device.info.name)
            try:
                answers = ask(device, among)
            except (InvalidArgumentError, DeadlineExceededError) as error:
                # A wrong or late call is no device's failure.
                raise DeviceFailure(device, error).error from None
            except Error as error:
                raise DeviceFailure(device, error) from None
            for other, answer in zip(among, answers, strict=True):
                # The last device gets its chance when the sizes are known.
                if self._is_hosts(device):
                    last = device is self._selection.host_devices[-1]
                    self._answers[device, other] = None if last else answer
                    continue
                if answer == NO_SAMPLE and device is self._candidates(other)[-1]:
                    answer = None
                answer = answer or spoiled(self._selection, device, other)
                self._answers[device, other] = answer or (permit(other) if permit else None)
        return self._answers[device, node]

    def _alternative(self, devices: Sequence[OpenDevice], node: Node) -> Graph | None:
        """The first alternative to `node` that `devices` can run between them."""
        if node not in self._alternatives:
            self._alternatives[node] = list(alternatives(node))
        return next((g for g in self._alternatives[node] if self._covers(devices, g)), None)

    def _covers(self, devices: Sequence[OpenDevice], graph: Graph) -> bool:
        work = _host_work(graph)
        among = [node for node in graph.nodes if node not in work]
        inner = (subgraph for node in work for subgraph in node.op.subgraphs.values())
        return all(
            any(self._answer(device, node, among) is None for device in devices)
            or _is_hosts_cast(node, devices)
            or self._alternative(devices, node)
            for node in among
        ) and all(self._covers(devices, subgraph) for subgraph in inner)

    def _choose(
        self, node: Node, among: Sequence[Node], devices: Sequence[OpenDevice], narrower: Narrower
    ) -> OpenDevice | Graph | _Narrowed | None:
        """The device for `node`, or what stands for it: a placed graph, or itself in float16."""
        if self._is_hosts(devices[0]) and (precise := correctly_rounded(node)):
            return self.place(precise, self._selection.host_devices)
        if _is_hosts_cast(node, devices):
            return self._selection.host_devices[0]
        for device in devices:
            reason = self._answer(device, node, among)
            if reason is None:
                return device
            if alternative := self._alternative([device], node):
                return self.place(alternative, [device])
            relaxed = device.settings.precision == "relaxed"
            if relaxed and out_of_range(node):
                reason = self._answers[device, node] = f"{reason}; a constant does not fit float16"
            elif relaxed and (narrow := narrower.probe(node)):
                if self._covers([device], enclose([narrow])):
                    return _Narrowed(narrow, device)
                if (other := self._answers[device, narrow]) != reason:
                    reason = self._answers[device, node] = f"{reason}; in float16: {other}"
            for name in () if self._is_hosts(device) else node.origins:
                self.refusals.setdefault((name, device.info.name), reason)
        if alternative := self._alternative(devices, node):
            return self.place(alternative, devices)
        self.unplaced.append((node, devices))
        return None

    def _in_float32(self, node: Node, place: object, relays: bool) -> Graph | None:
        """A placed graph for a 16-bit node that `place` takes, but would round too early."""
        if isinstance(place, OpenDevice) and relays and (graph := widened(node)):
            return self.place(graph, [place]) if self._covers([place], graph) else None
        return None

    def place(self, graph: Graph, devices: Sequence[OpenDevice] | None) -> Graph:
        work = _host_work(graph)
        among = [node for node in graph.nodes if node not in work]
        on_shapes = [n for n in graph.nodes if n in work and not isinstance(n.op, HostOperator)]
        aliases: dict[Value, Value] = {}
        nodes, narrower, widener = [], Narrower(), Widener(graph)

        def add(node: Node, place: OpenDevice | None) -> None:
            inputs = tuple(aliases.get(value, value) for value in node.inputs)
            if cast := widener.unrounded_cast(node, inputs):
                if cast.inputs[0].type == cast.output.type:
                    aliases[cast.output] = cast.inputs[0]
                    return
                if place is None or self._answer(place, cast, [cast]) is None:
                    inputs = cast.inputs
            nodes.append(node if inputs == node.inputs else replace(node, inputs=inputs))
            self.places[nodes[-1]] = place

        def put(node: Node, choice: OpenDevice | Graph | _Narrowed | None) -> None:
            # Not recursive: a closure that names itself would keep the devices until a collection.
            after: Sequence[Node] = ()
            if isinstance(choice, _Narrowed):
                self.narrowed.add(choice.device)
                before, after = narrower.casts(node)
                for cast in before:
                    add(cast, self._selection.host_devices[0])
                node, choice = choice.node, self._choose(choice.node, (), [choice.device], narrower)
            assert not isinstance(choice, _Narrowed)
            if isinstance(choice, Graph):
                for part in choice.nodes:
                    add(part, self.places[part])
                for old, new in zip(node.outputs, choice.outputs, strict=True):
                    aliases[old] = aliases.get(new, new)
            elif subgraphs := node.op.subgraphs:
                self._counting |= (
                    counting_nodes(node.op) if isinstance(node.op, ops.While) else set()
                )
                placed = {name: self.place(inner, devices) for name, inner in subgraphs.items()}
                add(replace(node, op=node.op.replace(**placed)), None)
            else:
                add(node, choice)
            for cast in after:
                add(cast, self._selection.host_devices[0])

        for node in graph.nodes:
            choice: OpenDevice | Graph | _Narrowed | None = None
            if node not in work and self._would_stall(node, (devices or self._candidates(node))[0]):
                choice = self._choose(node, [node], self._selection.host_devices, narrower)
            elif node not in work:
                choice = self._choose(node, among, devices or self._candidates(node), narrower)
            elif not isinstance(node.op, HostOperator):
                choice = self._choose(node, on_shapes, self._selection.host_devices, narrower)
            elif node.quantized and not node.op.subgraphs:
                choice = self.place(next(alternatives(node)), self._selection.host_devices)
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
        refusals = []
        for node, devices in self.unplaced:
            reasons = (
                f"{device.info.name}: " * (len(names) > 1) + str(self._answers[device, node])
                for device in devices
            )
            place = network.sources.get(node.origins[0]) or node.origins[0]
            alone = network.describe(node.origins)
            refusals.append(Refusal(node.op.name, place, "; ".join(reasons), alone))
        yield from by_cause(dict.fromkeys(refusals))
        if any(node.origins[0] in self._selection.pins for node, _ in self.unplaced):
            yield "Pin them to another device in op_devices, or unpin them."
        else:
            yield "Allow fallback, or add a device that supports them."
