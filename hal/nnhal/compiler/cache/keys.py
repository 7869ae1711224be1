"""All that a cached result depends on, beside the model."""

import itertools
from collections.abc import Iterable, Iterator

from nnhal.compiler.cache.folder import Key, fingerprint
from nnhal.compiler.selection import Selection
from nnhal.driver.access import OpenDevice
from nnhal.driver.identity import code_digest, operator_digest, package_digest
from nnhal.graph.nodes import Graph, Node, Operator, Value
from nnhal.model import container
from nnhal.model.decomposition import decomposition_of
from nnhal.model.model import Model, custom_nodes


def device_key(selection: Selection, devices: Iterable[OpenDevice]) -> dict[str, object]:
    named = [(device.info.name, device) for device in devices]
    return {
        "devices": [name for name, _ in named],
        "driver build": [(d.driver.version, code_digest(d.driver)) for _, d in named],
        "hardware or libraries": [selection.traits[name].fingerprint for name, _ in named],
        "driver options": [device.settings.options for _, device in named],
        "precision": selection.options.precision,
        "threads": selection.threads,
    }


def _build(op: Operator) -> str:
    """Empty for a built-in operator."""
    definition: type = type(op)
    return op.namespace and f"{op.name} {op.version} {operator_digest(definition)}"


def _builds(nodes: Iterable[Node]) -> Iterator[str]:
    """Of the custom operators among `nodes`, and of those in their decompositions."""
    for node in (node for node in nodes if node.op.namespace):
        yield _build(node.op)
        if parts := decomposition_of(node, (f"#{number}" for number in itertools.count())):
            yield from _builds(parts.walk())


def placement_key(selection: Selection, model: Model) -> Key:
    certificates = [path.read_bytes().hex() for path in selection.options.certificates]
    pinned = [device for device in selection.devices.values() if device not in selection.order]
    return device_key(selection, [*selection.order, *pinned]) | {
        "devices": [device.info.name for device in selection.order],
        "nnhal build": package_digest("nnhal"),
        "custom operators": sorted(set(_builds(custom_nodes(model)))),
        "pins": selection.pins,
        "devices by default": selection.unnamed,
        "deviations": [traits.deviations.value for traits in selection.traits.values()],
        "certificates": certificates,
    }


def content_of(graph: Graph) -> str:
    """A digest of a partition's operators, types and constants, the same on every machine."""
    numbers: dict[Value, int] = {}
    described: list[tuple[str, str | None]] = []

    def refer(values: tuple[Value, ...]) -> list[int]:
        for value in values:
            if value not in numbers:
                numbers[value] = len(numbers)
                data = None if value.data is None else container.checksum(value.data)
                described.append((repr(value.type), data))
        return [numbers[value] for value in values]

    nodes = [
        (_build(node.op) + repr(node.op), refer(node.inputs), refer(node.outputs))
        for node in graph.nodes
    ]
    return fingerprint(nodes, refer(graph.inputs), refer(graph.outputs), described)
